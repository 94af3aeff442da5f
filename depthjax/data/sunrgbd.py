"""SUN RGB-D's test set, on which NYU models are scored without training."""

from collections.abc import Iterator

import numpy as np
from etils import epath

from depthjax.data.downloads import Download
from depthjax.data.frames import Dataset, Listing
from depthjax.data.lists import Row, listed_records
from depthjax.data.published import SUNRGBD_LIST
from depthjax.errors import InputError
from depthjax.shapes import DepthMap

URL = "https://rgbd.cs.princeton.edu/data/SUNRGBD.zip"
TOP = "SUNRGBD/"
HOW_TO_GET = "`depthjax prepare sunrgbd --download` fetches SUNRGBD.zip; if you have it, set --config.data.root."


def decode(stored: np.ndarray, units_per_metre: float) -> DepthMap:
    """The files hold millimetres rotated left by 3 bits. Dividing by 8000 would wrap at 8.192 m."""
    stored = stored.astype(np.uint16)
    return ((stored >> 3) | (stored << 13)).astype(np.float32) / np.float32(units_per_metre)


def _rows(root: epath.Path, listed: str) -> tuple[list[Row], list[str]]:
    rows, notes = SUNRGBD_LIST.rows(root, listed)
    if any("depth_bfx" in (row.depth or "") for row in rows):
        notes.append("depth_bfx is in-painted depth, so this is not comparable with the papers.")
    return [Row(image.removeprefix(TOP), depth and depth.removeprefix(TOP)) for image, depth, *_ in rows], notes


def _find(root: epath.Path, split: str, listed: str) -> Listing:
    folder = root / TOP if (root / TOP).is_dir() else root
    if not any((folder / sensor).is_dir() for sensor in ("kv1", "kv2", "xtion", "realsense")):
        raise InputError(f"There is no SUNRGBD folder in {root}. {HOW_TO_GET}")
    rows, notes = _rows(root, listed)
    return Listing(listed_records(folder, rows), notes)


def _downloads(root: epath.Path, lists: dict[str, str]) -> Iterator[list[Download]]:
    yield [Download(URL, TOP, [path for row in _rows(root, lists["val"])[0] for path in row.files])]


SUNRGBD = Dataset(
    _find, "sunrgbd", depth_scale=1000, decode=decode, splits=("val",), downloads=_downloads, how_to_get=HOW_TO_GET
)
