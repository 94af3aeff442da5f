"""Users' mistakes, which the command line shows without a traceback."""

from collections.abc import Mapping, Sequence

PLUGIN_HINT = "If it is your own, pass the file that registers it, as --plugin=FILE, or import that file first."


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the remedy."""


class TrainingStopped(Exception):
    """A signal stopped a run, which is saved and can resume."""

    def __init__(self, step: int, num_steps: int, signal_number: int):
        super().__init__(
            f"Stopped and saved at step {step:,}. The same command resumes from there, to step {num_steps:,}."
        )
        self.exit_status = 128 + signal_number  # As a shell reports a process that the signal killed.


def look_up[T](table: Mapping[str, T], name: str, kind: str, hint: str = "") -> T:
    if name not in table:
        raise InputError(f"There is no {kind} called {name!r}. Choose from: {', '.join(table)}. {hint}".strip())
    return table[name]


def some_of(names: Sequence[object], most: int = 3) -> str:
    """Lists the first few names, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def printable(text: str) -> str:
    """A file's name need not be valid text. Its other bytes are shown as escapes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
