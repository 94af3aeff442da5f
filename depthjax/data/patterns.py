"""Files that a glob pattern matches, and their pairing by what its wildcards matched."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from etils import epath

from depthjax.errors import InputError
from depthjax.files.listing import names_in
from depthjax.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES

type Key = tuple[str, ...]  # What each wildcard matched.
MOST_FOLDER_DEPTH = 16
_WILDCARD = re.compile(r"(\*\*/|\*+|\?+|\[[^]]+\])")
# Seconds with a decimal point, or Unix time in s, ms, us or ns. Other integers, such as dates, have no known unit.
_TIMESTAMP = re.compile(r"\d{1,20}\.\d+|1\d{9}(\d{3}){0,3}")


def has_wildcards(pattern: str) -> bool:
    return _WILDCARD.search(pattern) is not None


def _expression(pattern: str) -> re.Pattern[str]:
    """A last `.*` only allows for any suffix, so it is no part of the key."""

    def group(wildcard: str) -> str:
        if wildcard == "**/":
            return "((?:.*/)?)"
        if wildcard[0] == "[":
            return f"({wildcard.replace('[!', '[^')})"
        return "([^/]*)" if wildcard[0] == "*" else f"([^/]{{{len(wildcard)}}})"

    parts = _WILDCARD.split(pattern.removesuffix(".*"))
    text = "".join(group(part) if index % 2 else re.escape(part) for index, part in enumerate(parts))
    try:
        return re.compile(text + (r"\.[^./]+" if pattern.endswith(".*") else ""), re.IGNORECASE)
    except re.error as error:
        raise InputError(f"{pattern} is not a glob pattern: {error}.") from error


def _walk(root: epath.Path, folder: str, segments: list[str]) -> Iterator[str]:
    """Lists only the folders that the pattern leads to, and each once."""
    first, *rest = segments
    if first == "**" and rest:
        yield from _walk(root, folder, rest)
        for name in names_in(root / folder) if folder.count("/") < MOST_FOLDER_DEPTH else ():
            if not name.lower().endswith(PHOTO_SUFFIXES + DEPTH_SUFFIXES):
                yield from _walk(root, f"{folder}{name}/", segments)
        return
    for name in filter(_expression(first).fullmatch, names_in(root / folder)):
        yield from _walk(root, f"{folder}{name}/", rest) if rest else [folder + name]


def matching(root: epath.Path, pattern: str, suffixes: tuple[str, ...] = ("",)) -> dict[str, Key]:
    """By their paths under the root, sorted. Letter case does not matter."""
    pattern = pattern.replace("\\", "/").removeprefix(f"{root}/").removeprefix("./")
    if pattern.endswith("*") and not pattern.endswith(".*"):  # So that rgb/* pairs a JPEG with a PNG.
        pattern += ".*"
    expression = _expression(pattern)
    paths = sorted(path for path in _walk(root, "", pattern.split("/")) if path.lower().endswith(suffixes))
    return {path: found.groups() for path in paths if (found := expression.fullmatch(path))}


def wildcard_count(pattern: str) -> int:
    return _expression(pattern).groups


def _timelines(files: dict[str, Key]) -> dict[Key, tuple[np.ndarray, list[str]]]:
    """For each sequence: the seconds and the paths of its files, in order of time."""
    stamped = defaultdict(list)
    for path, key in files.items():
        if key and _TIMESTAMP.fullmatch(key[-1]):
            seconds = float(key[-1] if "." in key[-1] else f"{key[-1][:10]}.{key[-1][10:]}")
            stamped[key[:-1]].append((seconds, path))
    timelines = {}
    for sequence, entries in stamped.items():
        times, paths = zip(*sorted(entries), strict=True)
        timelines[sequence] = np.array(times), list(paths)
    return timelines


def _nearest(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    return np.searchsorted((among[1:] + among[:-1]) / 2, wanted)


def _index_by_key(files: dict[str, Key]) -> dict[Key, str]:
    """Inverts `files`, and raises InputError if two have one key."""
    by_key = dict(zip(files.values(), files, strict=True))
    if len(by_key) < len(files):
        path, other = next((path, by_key[key]) for path, key in files.items() if by_key[key] != path)
        raise InputError(f"{path} and {other} have one name. Narrow their pattern, or keep one of them.")
    return by_key


def pair(photos: dict[str, Key], others: dict[str, Key], tolerance: float) -> dict[str, str]:
    """Each photo's file: that with the same key, or else the nearest in time, if the photo is its nearest too."""
    by_key = _index_by_key(others)
    _index_by_key(photos)
    pairs = {photo: by_key[key] for photo, key in photos.items() if key in by_key}
    if len(pairs) == len(photos) or not (theirs := _timelines(others)):
        return pairs
    for sequence, (times, paths) in _timelines(photos).items():
        if sequence in theirs:
            their_times, their_paths = theirs[sequence]
            partners = _nearest(times, their_times)
            mutual = _nearest(their_times, times)[partners] == np.arange(len(times))
            for index in np.flatnonzero(mutual & (np.abs(their_times[partners] - times) <= tolerance)).tolist():
                pairs[paths[index]] = their_paths[partners[index]]
    return {photo: pairs[photo] for photo in photos if photo in pairs}
