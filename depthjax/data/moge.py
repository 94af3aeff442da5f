"""MoGe's ten evaluation sets (Wang et al., CVPR 2025), in the layout that they are published in."""

import json
import logging
import re

from etils import epath
from ml_collections import ConfigDict

from depthjax.camera import Intrinsics
from depthjax.config.loading import from_dict
from depthjax.data.calibration import Calibration
from depthjax.data.frames import Dataset, LazyRecords, Listing, Record
from depthjax.errors import InputError
from depthjax.files.listing import names_in
from depthjax.files.paths import as_path
from depthjax.images import read_header

INDEX = ".index.txt"
WITHOUT_SCALE = ("gso", "sintel", "spring")
HOW_TO_GET = (
    "Unzip sets from the Hugging Face data set Ruicheng/monocular-geometry-evaluation, and set data.root to one of "
    "them or to the folder that holds them."
)
NOTE = "MoGe's own scorer first warps each frame to a fixed size, so these scores are not those of its tables."
log = logging.getLogger(__name__)


def _calibration(meta: epath.Path, image: epath.Path) -> Calibration | None:
    """Its matrix is in units of the image's width and height, from the corner."""
    try:
        (fx, _, cx), (_, fy, cy), _ = json.loads(meta.read_bytes())["intrinsics"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the intrinsics in {meta}: {error!r}.") from error
    size = read_header(image).size
    return size and Calibration(Intrinsics(fx, fy, cx - 0.5, cy - 0.5).resized((1, 1), size), size, str(meta))


def _find(root: epath.Path, split: str, listed: str) -> Listing:
    index = as_path(listed) if listed else root / INDEX
    if not index.exists():
        raise InputError(f"There is no {index}. {HOW_TO_GET}")
    names = [name for line in index.read_text("utf-8-sig").splitlines() if (name := line.strip())]

    def record(position: int) -> Record:
        folder = root / names[position]
        calibration = _calibration(folder / "meta.json", folder / "image.jpg")
        return Record(names[position], folder / "image.jpg", folder / "depth.png", calibration=calibration)

    return Listing(LazyRecords(len(names), record), [NOTE])


def _needs_alignment(root: str, config: ConfigDict) -> bool:
    return as_path(root).name.lower() in WITHOUT_SCALE and config.eval.align == "none"


def check_has_scale(config: ConfigDict) -> None:
    if config.data.name == "moge" and _needs_alignment(config.data.root, config):
        raise InputError(f"The depth in {config.data.root} is not in metres. Set eval.align to score it.")


def with_a_source_for_each_set(config: ConfigDict) -> ConfigDict:
    """For a root that holds several sets. Any other config is returned as it is."""
    root = as_path(config.data.root or "data/moge")
    if config.data.name != "moge" or config.sources or (root / INDEX).exists():
        return config
    sets = [name for name in sorted(names_in(root)) if (root / name / INDEX).exists()]
    if left_out := [name for name in sets if _needs_alignment(name, config)]:
        log.info(f"These sets are not in metres, and are left out unless eval.align is set: {', '.join(left_out)}.")
    sources = {
        re.sub(r"[^\w-]", "_", name): {"name": "moge", "root": str(root / name)}
        for name in sets
        if name not in left_out
    }
    return from_dict(config.to_dict() | {"sources": sources})


MOGE = Dataset(_find, "moge", depth_scale=1.0, splits=("val",), how_to_get=HOW_TO_GET, any_distance=True)
