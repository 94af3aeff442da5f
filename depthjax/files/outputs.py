"""A command's output files: checked before any work, and never replaced without --overwrite."""

import os
from collections.abc import Iterable, Mapping

from etils import epath

from depthjax.errors import InputError, some_of
from depthjax.files.paths import as_path, is_remote, write_whole
from depthjax.files.streams import map_in_threads


def check_output_directory(directory: epath.Path) -> None:
    """Raises `InputError` if `directory`, or one of its local ancestors, is a file."""
    for path in [directory] if is_remote(directory) else [directory, *directory.parents]:
        if path.exists() and not path.is_dir():
            raise InputError(f"The output needs the directory {path}, but that is a file. Choose another --out.")


def _is_occupied(path: epath.Path) -> bool:
    return path.exists() if is_remote(path) else os.path.lexists(path)


def check_outputs(paths: Iterable[epath.Path], overwrite: bool, inputs: Iterable[epath.PathLike | None] = ()) -> None:
    """Raises `InputError` unless every file in `paths` may be written. `overwrite` never applies to `inputs`."""
    paths = list(paths)
    # Some file systems are case-insensitive.
    reserved = {os.path.realpath(as_path(path)).casefold(): f"the input {path}" for path in inputs if path}
    for path in paths:
        key = os.path.realpath(path).casefold()
        if key in reserved:
            raise InputError(f"The output {path} would overwrite {reserved[key]}. Rename an input, or change --out.")
        reserved[key] = "an output of another input"
    for directory in {path.parent for path in paths}:
        check_output_directory(directory)
    existing = [path for path, occupied in zip(paths, map_in_threads(_is_occupied, paths), strict=True) if occupied]
    if directories := [path for path in existing if path.is_dir()]:
        raise InputError(f"An output file cannot replace a directory: {some_of(directories)}. Choose another --out.")
    if existing and not overwrite:
        raise InputError(
            f"Output already exists: {some_of(existing)}. Nothing was changed. "
            "Pass --overwrite (overwrite=True in Python) to replace it, or choose another output path."
        )


def write_outputs(directory: epath.Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Writes `files`, which maps names to contents, in order and each atomically."""
    for name, contents in files.items():
        write_whole(directory / name, contents, overwrite)
