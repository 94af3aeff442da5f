"""Finds the files that the user means, and gives each an output name of its own."""

import glob
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from depthjax.camera import resized_pair
from depthjax.data.lists import stem
from depthjax.errors import InputError
from depthjax.files.listing import files_under
from depthjax.files.paths import as_path
from depthjax.files.streams import map_in_threads
from depthjax.images import PHOTO_SUFFIXES, VIDEO_SUFFIXES, describe_size, read_header
from depthjax.shapes import Size

_LISTED = (*PHOTO_SUFFIXES, *VIDEO_SUFFIXES)


class Input(NamedTuple):
    path: epath.Path
    name: str  # Of its outputs, relative to the output folder and without a suffix.
    size: Size | None = None  # Of a photo, as it is stored.

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1] if self.size else 0

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


class Found(NamedTuple):
    inputs: list[Input]
    empty: list[str]  # The arguments that name no input.
    other_files: list[epath.Path]  # Neither photos nor videos.
    depth_maps: list[epath.Path]


def _expand(argument: str, out: epath.Path, found: Found) -> list[Input]:
    """Adds what it leaves out to `found`."""
    path = as_path(argument)
    others: list[epath.Path] = []
    if path.is_dir():
        if os.path.realpath(path) == os.path.realpath(out):
            raise InputError(f"Outputs would be mixed with the inputs in {path}. Choose another --out.")
        items = [Input(path / name, stem(name)) for name in files_under(path, _LISTED, others=others)]
    elif path.exists():
        return [Input(path, path.stem, read_header(path).size)]
    else:
        matches = list(map(as_path, sorted(glob.glob(os.path.expanduser(argument), recursive=True))))
        items = [Input(match, match.stem) for match in matches if match.name.lower().endswith(_LISTED)]
        others = [match for match in matches if not match.name.lower().endswith(_LISTED) and not match.is_dir()]
    if not path.is_relative_to(out):  # An output folder inside the input folder holds an earlier call's files.
        items = [item for item in items if not item.path.is_relative_to(out)]
        others = [other for other in others if not other.is_relative_to(out)]
    found.other_files.extend(others)

    # One deep channel is depth if it lies among ordinary photos. On its own it is a thermal or scientific camera's.
    headers = list(map_in_threads(read_header, (item.path for item in items)))
    among_photos = any(header.size and not header.could_be_depth for header in headers)
    kept = []
    for item, header in zip(items, headers, strict=True):
        if among_photos and header.could_be_depth:
            found.depth_maps.append(item.path)
        else:
            kept.append(item._replace(size=header.size))
    return kept


def _told_apart(alike: list[Input]) -> list[Input]:
    """Inputs that share a name get their folders in it, and then their suffixes."""
    if len(alike) == 1:
        return alike
    if len({item.path.parent for item in alike}) > 1:
        top = os.path.commonpath([item.path.parent for item in alike])
        alike = [item._replace(name=stem(os.path.relpath(item.path, top))) for item in alike]
    if len({item.name.casefold() for item in alike}) < len(alike):
        alike = [item._replace(name=f"{item.name}_{item.path.suffix[1:]}") for item in alike]
    return alike


def find_inputs(arguments: Sequence[str], out: epath.Path) -> Found:
    found = Found([], [], [], [])
    unique: dict[epath.Path, Input] = {}
    for argument in arguments:
        items = _expand(argument, out, found)
        unique |= {item.path: item for item in items}
        if not items:
            found.empty.append(argument)
    by_name = defaultdict(list)
    for item in unique.values():
        by_name[item.name.casefold()].append(item)  # Some file systems ignore case.
    inputs = [item for alike in by_name.values() for item in _told_apart(alike)]
    return found._replace(inputs=inputs, depth_maps=[path for path in found.depth_maps if path not in unique])


def check_one_focal_fits(inputs: Sequence[Input]) -> None:
    by_size = {item.size: item for item in inputs if item.size}
    if pair := resized_pair(by_size):
        first, second = pair
        raise InputError(
            f"--focal is in pixels, but {by_size[first].path.name} is {describe_size(first)} and "
            f"{by_size[second].path.name} is {describe_size(second)}. Give --fov, or predict them apart."
        )
