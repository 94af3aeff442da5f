"""Labels that are not depth along the optical axis: converting them, and telling when they were not declared."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from depthjax.camera import Intrinsics
from depthjax.data.calibration import Calibration
from depthjax.data.distortion import DistortedView, compute_rays
from depthjax.errors import InputError
from depthjax.images import size_of
from depthjax.shapes import DepthMap, Size

CARLA_SCALE = (2**24 - 1) / 1000  # Only a 24-bit colour has these units.
GRID = 17  # Points on each side of the grid on which a scene's shape is judged.
FLAT = 1e-3  # Rounding alone bends a plane by less than this.
ENOUGH_FRAMES = 8  # For the ground alone to tell, where noise hides the planes.
_FOCALS_OVER_WIDTH = np.geomspace(0.3, 1.5, 24)  # Fields of view from 118 to 37 degrees.
_NAMES_OF_KINDS = {
    "disparity": r"disp(arity|arities)?",
    "inverse": r"inv(erse)?_?depths?",
    "distance": r"distances?(?!_to_image_plane)|depth_meters(?=\.hdf5)",  # The second is Hypersim's.
}
DESCRIPTIONS = {"disparity": "disparity", "inverse": "inverse depth", "distance": "distance along the ray"}


class LabelFormat(NamedTuple):
    """What `config.data` says that the label files hold."""

    kind: str | None = None
    channel: str = ""
    offset: float = 0.0
    baseline: float | None = None

    @classmethod
    def of(cls, data: ConfigDict) -> "LabelFormat":
        packed = data.depth_scale and math.isclose(data.depth_scale, CARLA_SCALE, rel_tol=1e-6)
        return cls(data.depth_kind, data.depth_channel or ("rgb24" if packed else ""), data.depth_offset, data.baseline)

    @property
    def is_plain_depth(self) -> bool:
        return self.kind in (None, "depth") and not self.channel and not self.offset

    @property
    def is_reciprocal(self) -> bool:
        return self.kind in ("disparity", "inverse")

    def to_depth(
        self, labels: np.ndarray, scale: float, lens: Intrinsics | None, calibration: Calibration | None = None
    ) -> DepthMap:
        """`labels` are the stored numbers over `scale`, with 0 where invalid. `lens` is in pixels of `labels`.

        `calibration` gives the distortion, and the baseline and disparity offset where the config has none.
        """
        if self.offset:
            labels = np.where(labels > 0, np.maximum(labels - np.float32(self.offset / scale), 0), 0)
        if self.kind == "distance":
            if lens is None:
                raise InputError("Distance along the ray needs the camera. Set data.intrinsics or data.focal.")
            if calibration and calibration.distortion:
                rays = compute_rays(DistortedView(lens, size_of(labels), calibration.distortion))
                return labels / np.sqrt(1 + np.square(rays).sum(-1), dtype=np.float32)
            return labels / lens.ray_lengths(size_of(labels))
        if not self.is_reciprocal:
            return labels
        product = 1.0
        if self.kind == "disparity":
            baseline = self.baseline or (calibration.baseline if calibration else None)
            if lens is None or baseline is None:
                raise InputError(
                    "Disparity needs data.baseline in metres, and data.intrinsics or data.focal. Or set "
                    "data.depth_kind=inverse, with data.depth_scale = units per pixel x focal length x baseline."
                )
            product = lens.fx * baseline
            if calibration and calibration.disparity_offset and not self.offset:
                labels = np.where(labels > 0, labels + np.float32(calibration.disparity_offset * labels.shape[1]), 0)
        return np.divide(np.float32(product), labels, out=np.zeros_like(labels), where=labels > 0)


def kind_by_name(depth_path: str, photo_path: str) -> str | None:
    """A word that is in the photo's path too is about the place, not the labels."""
    for kind, word in _NAMES_OF_KINDS.items():
        in_depth, in_photo = (
            re.findall(rf"(?<![a-z])({word})(?![a-z])", path.lower()) for path in (depth_path, photo_path)
        )
        if len(in_depth) > len(in_photo):
            return kind
    return None


class Grid(NamedTuple):
    """Evenly spaced labels, with NaN for holes."""

    values: np.ndarray  # [GRID, GRID]
    radii: np.ndarray  # From the centre of the frame, in its widths.


def grid_of(depth: DepthMap) -> Grid | None:
    size: Size = size_of(depth)
    if min(size) < GRID:
        return None
    offsets = np.arange(GRID) - GRID // 2
    rows, columns = (side // 2 + offsets * ((side - 2) // (GRID - 1) or 1) for side in size)
    radii = np.hypot(rows[:, None] - (size[0] - 1) / 2, columns - (size[1] - 1) / 2) / max(size)
    values = depth[np.ix_(rows, columns)]
    return Grid(np.where(values > 0, values, np.nan), radii)


def _bending(x: np.ndarray) -> np.ndarray:
    """The relative second differences of [frames, GRID, GRID] values, where there are no holes."""
    down, across = np.diff(x, 2, axis=1)[:, :, 1:-1], np.diff(x, 2, axis=2)[:, 1:-1]
    bending = (np.abs(down) + np.abs(across)) / x[:, 1:-1, 1:-1]
    return bending[np.isfinite(bending)]


def kind_by_shape(grids: Sequence[Grid]) -> str | None:
    """Scenes are largely planes, whose inverse depth is linear in the pixels. Which reading makes it so?"""
    if not grids:
        return None
    values, radii = map(np.stack, zip(*grids, strict=True))
    as_depth = _bending(1 / values)
    if as_depth.size < 2 * GRID:
        return None

    def is_flatter(inverse_depth: np.ndarray) -> bool:
        ours, theirs = (np.quantile(bending, (0.25, 0.5)) for bending in (as_depth, _bending(inverse_depth)))
        return bool(np.any((ours > FLAT) & (theirs < 0.4 * ours)))

    if any(is_flatter(np.hypot(1, radii / focal) / values) for focal in _FOCALS_OVER_WIDTH):
        return "distance"
    # The ground comes nearer towards the bottom of a frame. Edges are clipped, so that slopes decide.
    ground = np.log(values[:, GRID // 2 :])
    rises = np.diff(ground, axis=1).clip(-0.1, 0.1)
    rising, falling = rises.sum(where=rises > 0), -rises.sum(where=rises < 0)
    sideways = np.abs(np.diff(ground, 2, axis=2))
    sideways = sideways[np.isfinite(sideways)]
    # A ramp with nothing on it is a test pattern, and no scene.
    by_planes = np.sum(sideways > 10 * FLAT) > 0.02 * sideways.size and rising > 2 * falling and is_flatter(values)
    by_ground = np.sum(sideways > 100 * FLAT) > 0.1 * sideways.size and rising > 3 * falling
    return "disparity" if by_planes or (by_ground and len(grids) >= ENOUGH_FRAMES) else None
