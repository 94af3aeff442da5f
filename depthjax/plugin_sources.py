"""Hashes of the source code of registered plug-ins, by which a model notices that its code has changed."""

import ast
import dataclasses
import hashlib
import importlib.util
import inspect
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from depthjax.errors import InputError, some_of

type SourceHashes = dict[str, str]  # From a hash to the base name of the file that has it.
type PluginRecord = dict[str, SourceHashes]  # By the kind and the name of a plug-in, as in "decoder mine".

REGISTERED: PluginRecord = {}
changes_allowed = ContextVar("changes_allowed", default=False)
_PACKAGE = Path(__file__).parent
_LIBRARY_DIRECTORIES = (_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")))
_FIELDS = "its constructor arguments"


def _list_functions(plugin: Any) -> Iterator[FunctionType]:
    """The user's own functions in a function, a partial, a module or a `Dataset`."""
    if isinstance(plugin, partial):
        yield from _list_functions(plugin.func)
    elif isinstance(function := inspect.unwrap(getattr(plugin, "fget", plugin)), FunctionType):
        package = (function.__module__ or "").partition(".")[0]
        if (
            package not in ("depthjax", "flax", *sys.stdlib_module_names)
            and function.__code__.co_filename != "<string>"
        ):
            yield function
    elif dataclasses.is_dataclass(plugin) and not isinstance(plugin, type):
        members = [member for base in type(plugin).__mro__ for member in vars(base).values()]
        for member in (*members, *_get_arguments(plugin).values()):
            yield from _list_functions(member)


def _get_arguments(plugin: Any) -> dict[str, Any]:
    """Only those that differ from their defaults, so that a new field of a base class changes nothing."""
    fields = dataclasses.fields(plugin) if dataclasses.is_dataclass(plugin) else ()
    values = {field: getattr(plugin, field.name) for field in fields if field.name not in ("parent", "name")}
    return {field.name: value for field, value in values.items() if value is not field.default}


def _list_imported_files(source: str, package: str | None) -> Iterator[tuple[str, str | None]]:
    """The file and the package of each module that `source` imports, other than installed libraries."""
    names: list[str] = []
    with suppress(SyntaxError, ImportError):  # A notebook cell need not be plain Python.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    for name in names:
        # Finding a module imports its parent, so only those of imported packages are looked for.
        if "." not in name or hasattr(sys.modules.get(name.rpartition(".")[0]), "__path__"):
            with suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(name)
                path = Path(spec.origin or "") if spec else Path()
                if spec and path.suffix == ".py" and not any(map(path.is_relative_to, _LIBRARY_DIRECTORIES)):
                    yield str(path), spec.parent


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def record_source(kind: str, name: str, plugin: Any) -> None:
    """Hashes the files that define `plugin`, the user's files that those import, and its arguments."""
    hashes: SourceHashes = {}
    pending = {
        function.__code__.co_filename: function.__globals__.get("__package__") for function in _list_functions(plugin)
    }
    while pending:
        filename, package = pending.popitem()
        linecache.checkcache(filename)
        source = "".join(linecache.getlines(filename))  # It also holds the cells of a notebook.
        if _hash_text(source) not in hashes:
            hashes[_hash_text(source)] = Path(filename).name
            pending.update(_list_imported_files(source, package))
    arguments = plugin.keywords if isinstance(plugin, partial) else _get_arguments(plugin)
    hashes[_hash_text(re.sub(r" at 0x[0-9a-f]+", "", repr(arguments)))] = _FIELDS
    REGISTERED[f"{kind} {name}"] = hashes


def get_record(plugins: Iterable[str]) -> PluginRecord:
    """`plugins` are as in "decoder mine". Built-in parts are omitted."""
    return {plugin: REGISTERED[plugin] for plugin in plugins if plugin in REGISTERED}


def check_unchanged(stored: PluginRecord, current: PluginRecord, model: object) -> list[str]:
    """Raises `InputError` if a plug-in of `current` differs from `stored`. If that is allowed, returns warnings."""
    warnings = []
    for plugin in [plugin for plugin in current if plugin in stored]:
        if changed := {(stored[plugin] | current[plugin])[key] for key in stored[plugin].keys() ^ current[plugin]}:
            change = f"The {plugin} has changed in {some_of(sorted(changed))} since"
            if not changes_allowed.get():
                raise InputError(
                    f"{change} {model} was trained with it. Restore it, or train into another --workdir. If the edit "
                    "is harmless, pass --allow-plugin-changes (in Python, call plugins.allow_changes())."
                )
            warnings.append(f"{change} training began.")
    return warnings
