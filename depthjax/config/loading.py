"""Configs from files, from the command line and from stored JSON."""

import ast
import difflib
import json
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depthjax.config.base import OPEN_SECTIONS, base_config, source_config
from depthjax.config.keys import find_key
from depthjax.errors import InputError
from depthjax.files.paths import as_path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# Setting one of these on the command line unsets the key that would take precedence over it.
_PRECEDENCE = {"num_examples": "num_steps", "optimizer.warmup_fraction": "optimizer.warmup_steps"}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", tuple: "numbers, such as 192,256"}


def _stored_config(name: str) -> ConfigDict:
    try:
        return from_dict(json.loads(as_path(name).read_bytes())["config"])
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not the config.json of a run or a model: {error!r}.") from error


def load_config(name: str) -> ConfigDict:
    """Runs a Python file's `get_config`. A bare name, such as "quickstart", is a bundled config.

    What follows a colon, as in "ablations:trap_s_ta", is passed to `get_config`. A model's config.json serves too.
    """
    if name.endswith(".json"):
        return _stored_config(name)
    file, *argument = name.rsplit(":", 1) if not name.endswith(".py") else [name]
    path = Path(file) if file.endswith(".py") else BUNDLED / f"{file}.py"
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in BUNDLED.glob("*.py")))
        raise InputError(f"There is no config {name!r}. Give a .py file, or one of: {names}.")
    try:
        config = runpy.run_path(str(path))["get_config"](*argument)
        return from_dict(config.to_dict())
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"get_config() in {path} failed: {type(error).__name__}: {error}") from error


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping | ConfigDict)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: _as_tuples(value)}
    return flat


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _add_source(config: ConfigDict, label: str) -> None:
    if not re.fullmatch(r"\w[\w-]*", label) or hasattr(ConfigDict, label):
        raise InputError(f"A source cannot be called {label!r}. Use another name, of letters, digits, _ and -.")
    config.sources[label] = source_config().lock()


def _source_of(key: str) -> str | None:
    found = re.fullmatch(r"sources\.(.*)\.\w+", key)
    return found[1] if found else None


def _locate(config: ConfigDict, key: str) -> tuple[ConfigDict, str]:
    if (label := _source_of(key)) is not None and label not in config.sources.keys():  # noqa: SIM118
        _add_source(config, label)
    known = flatten(config)
    section, _, name = key.rpartition(".")
    if key not in known and section not in OPEN_SECTIONS:
        close = difflib.get_close_matches(key, known, 1) or [k for k in known if k.endswith(f".{key}")]
        hint = f"Did you mean {close[0]}?" if close else "`depthjax config` lists them all."
        raise InputError(f"There is no config key {key!r}. {hint}")
    return config[section] if section else config, name


def from_dict(values: Mapping[str, Any]) -> ConfigDict:
    """The base config with these values set."""
    config = base_config()
    for key, value in flatten(values).items():
        section, name = _locate(config, key)
        section[name] = value
    return config


def _check_new_source(label: str, labels: list[str], texts: Mapping[str, str]) -> None:
    """Rejects a `label` that resembles one of `labels`, unless `texts` show that it is meant as a further source."""
    for close in difflib.get_close_matches(label, labels, 1, 0.85):
        if f"sources.{label}.name" not in texts and not (label.startswith(close) and f"sources.{label}.root" in texts):
            raise InputError(f"There is no source {label!r}. Did you mean {close}? To add one, set its name and root.")


def override(config: ConfigDict, texts: Mapping[str, str]) -> ConfigDict:
    """A copy with values set from text, as in {"data.size": "192,256"}. "None" unsets an optional key."""
    config, labels = from_dict(config.to_dict()), list(config.sources)
    for key, text in texts.items():
        if (label := _source_of(key)) and label not in labels:
            _check_new_source(label, labels, texts)
        section, name = _locate(config, key)
        if (definition := find_key(key)) is None:  # A field of the encoder, the decoder or the head.
            with section.ignore_type():
                section[name] = _parse_option(text)
        elif (definition.default is None or definition.nullable) and text.lower() in ("", "none", "()"):
            section[name] = None
        elif definition.value_type is str:
            section[name] = text
        else:
            section[name] = _parse(key, text, definition.value_type)
    for key, preceding_key in _PRECEDENCE.items():
        section, name = _locate(config, preceding_key)
        if key in texts and preceding_key in texts and section[name] is not None:
            raise InputError(f"{key} would have no effect beside {preceding_key}. Give only one of them.")
        if key in texts:
            section[name] = None
    return config


def _parse_option(text: str) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return _as_tuples(ast.literal_eval({"true": "True", "false": "False"}.get(text, text)))
    except (ValueError, SyntaxError):
        return text


def _parse(key: str, text: str, kind: type) -> Any:
    spelled = text.replace("x", ",") if kind is tuple else text.capitalize()
    try:
        value = _as_tuples(ast.literal_eval(spelled))
    except (ValueError, SyntaxError):
        value = None
    is_number = type(value) in (int, float)
    if kind is not tuple and is_number and abs(value) < 2**63 and kind(value) == value:
        return kind(value)
    if type(value) is not kind:
        raise InputError(f"{key} must be {_KINDS[kind]}, not {text!r}.")
    return value
