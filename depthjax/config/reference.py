"""The config keys as text, for `depthjax config` and for docs/config.md.

python -m depthjax.config.reference > docs/config.md
"""

import textwrap
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from depthjax.config.keys import ANY_SOURCE, SECTIONS, find_key
from depthjax.config.loading import flatten
from depthjax.errors import InputError

_INTRODUCTION = """# Config keys

`--config.KEY=VALUE` sets any of these. `None` unsets an optional key, and a tuple is written as `192,256`.
`depthjax config [--config=NAME] [TEXT]` prints the keys that contain `TEXT`, or all, with that config's values.

`sources.NAME` replaces `data` to [train on several data sets](data.md#several-data-sets-at-once).
Each source has every key of `data`, and two more.
This page is generated from [keys.py](../depthjax/config/keys.py)."""


def _format_value(value: Any) -> str:
    """As the command line takes it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else "''" if value == "" else str(value)


def _list_defaults(section: str) -> dict[str, Any]:
    return {f"{section}.{name}".lstrip("."): key.default for name, key in SECTIONS[section].items()}


def format_keys(config: ConfigDict, patterns: Sequence[str] = ()) -> str:
    """Lists each key that contains one of `patterns`, with its value in `config`, its default and its meaning."""
    values, entries = flatten(config), []
    defaults = {name: default for section in SECTIONS for name, default in _list_defaults(section).items()}
    for name, value in (defaults | values).items():
        if (patterns and not any(pattern in name for pattern in patterns)) or (ANY_SOURCE in name and config.sources):
            continue
        key = find_key(name)
        entry = f"{name} = {_format_value(value)}"
        if key is not None:  # Otherwise it is a field of the encoder, the decoder or the head.
            entry += f"  (default: {_format_value(key.default)})" if value != key.default else ""
            entry += "\n" + textwrap.indent(textwrap.fill(key.meaning.replace("`", ""), 96), "    ")
        entries.append(entry)
    if not entries:
        raise InputError(f"No config key contains {' or '.join(map(repr, patterns))}. `depthjax config` lists all.")
    return "\n".join(entries)


def format_markdown() -> str:
    lines = [_INTRODUCTION]
    for section, keys in SECTIONS.items():
        lines += ["", f"## {section or 'The run'}", "", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for name, key in zip(_list_defaults(section), keys.values(), strict=True):
            lines.append(f"| `{name}` | {key.value_type.__name__} | `{_format_value(key.default)}` | {key.meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(format_markdown(), end="")
