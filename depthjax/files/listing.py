"""Finding many files with few calls, which matters on a network disk or in a bucket."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator

from etils import epath

from depthjax.files.paths import is_remote


def names_in(folder: epath.Path) -> list[str]:
    """Leaves out hidden files, such as the ._NAME twins that macOS writes."""
    if not folder.is_dir():
        return []
    names = [path.name for path in folder.iterdir()] if is_remote(folder) else os.listdir(folder)
    return [name for name in names if not name.startswith(".")]


def files_under(
    folder: epath.Path, suffixes: tuple[str, ...], most_depth: int = 16, others: list[epath.Path] | None = None
) -> Iterator[str]:
    """Relative paths, sorted, of the files in a folder and below it that have one of the suffixes in any case.

    The files that have none of them are added to `others`.
    """
    for name in sorted(names_in(folder)):
        if name.lower().endswith(suffixes):
            yield name
        elif most_depth and (folder / name).is_dir():
            yield from (f"{name}/{path}" for path in files_under(folder / name, suffixes, most_depth - 1, others))
        elif others is not None and name.lower() not in ("thumbs.db", "desktop.ini"):
            others.append(folder / name)


def absent(root: epath.Path, paths: Iterable[str]) -> list[str]:
    """Those of the paths that do not exist, found with one listing for each folder."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[posixpath.dirname(path)].append(path)
    missing = []
    for folder, inside in by_folder.items():
        present = set(names_in(root / folder))
        missing += [path for path in inside if posixpath.basename(path) not in present]
    return missing


def first_folder(root: epath.Path, candidates: Iterable[str], containing: str) -> str | None:
    """The first candidate prefix, such as "sync/" or "", under which the folder `containing` lies."""
    return next((prefix for prefix in candidates if (root / (prefix + containing)).is_dir()), None)
