"""What a command prints, and what it keeps libraries from printing, for as long as it runs."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from depthjax.errors import printable


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        tqdm.write(printable(record.getMessage()), stream)
        stream.flush()


def _unless_a_closed_loop(unraisable: "sys.UnraisableHookArgs") -> None:
    """After one of a checkpoint's reads or writes fails, each of the others would print a traceback."""
    if "Event loop is closed" not in str(unraisable.exc_value):
        sys.__unraisablehook__(unraisable)


@contextmanager
def console(even_if_configured: bool) -> Iterator[logging.Logger]:
    """Gives depthjax's logger. Messages go to the caller's handlers if it has any, and all is restored afterwards."""
    ours, root = logging.getLogger("depthjax"), logging.getLogger()
    noisy = [logging.getLogger(name) for name in ("absl", "gcsfs")]  # They log every error that they also raise.
    with warnings.catch_warnings(), ExitStack() as restore:
        for logger in (ours, root, *noisy):  # absl gives the root a handler when it first logs.
            restore.callback(logger.setLevel, logger.level)
            restore.callback(setattr, logger, "handlers", list(logger.handlers))
            restore.callback(setattr, logger, "propagate", logger.propagate)
        restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)

        if even_if_configured or not ours.hasHandlers():
            ours.handlers, ours.propagate = [_AboveProgressBars()], False
        ours.setLevel(ours.level or logging.INFO)
        for logger in noisy:
            logger.setLevel(logging.CRITICAL)
        sys.unraisablehook = _unless_a_closed_loop
        warnings.filterwarnings("ignore", message=".*decompression bomb")  # We have a limit of our own.
        yield ours
