"""Which pixels become points, and where they are: in metres, with x to the right, y down and z ahead."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from depthjax.camera import Intrinsics
from depthjax.data.distortion import Distortion
from depthjax.errors import InputError
from depthjax.images import describe_size, resize_labels, resize_prediction, size_of
from depthjax.labels import MIN_DEPTH
from depthjax.models.uncertainty import SKY
from depthjax.prediction.predictor import resized
from depthjax.shapes import DepthMap, Photo, Prediction, Size
from depthjax.visualize import Range

STEEPEST = math.tan(math.radians(80))  # Between neighbours, a step this much deeper than wide is a jump,
SURFACE_PIXELS = 21  # unless it goes on over most of this many pixels, as a distant road does.
DOUBTFUL = 2.0  # Times the image's median uncertainty.


class Cloud(NamedTuple):
    """A grid of points. Each array but the photo is [height, width]."""

    photo: Photo  # At its own size.
    depth: DepthMap
    uncertainty: np.ndarray | None
    intrinsics: Intrinsics  # Of the grid.
    keep: np.ndarray
    beside_jump: np.ndarray  # No surface joins two such points.
    distortion: Distortion | None = None

    def points(self, rows: np.ndarray | int, columns: np.ndarray) -> np.ndarray:
        (fx, fy, cx, cy), z = self.intrinsics, self.depth[rows, columns]
        x, y = (columns - cx) / fx, (rows - cy) / fy
        if self.distortion:
            x, y = np.moveaxis(self.distortion.undistort_points(np.stack(np.broadcast_arrays(x, y), -1)), -1, 0)
        return np.stack([x * z, y * z, z], -1)


def _steps(depth: DepthMap, focal: float) -> np.ndarray:
    """[2, height, width]: how much nearer each pixel's left and right neighbours are, where 1 is a jump.

    On any plane, inverse depth has one slope, and that does not count.
    """
    inverse = 1 / np.maximum(depth, MIN_DEPTH)
    if inverse.shape[1] == 1:
        return np.zeros((2, *depth.shape))
    steps = np.diff(inverse)
    steps -= ndimage.median_filter(steps, (1, SURFACE_PIXELS), mode="mirror")
    steps /= STEEPEST / focal * np.minimum(inverse[:, 1:], inverse[:, :-1])
    steps = np.pad(steps, ((0, 0), (1, 1)))
    return np.stack([-steps[:, :-1], steps[:, 1:]])


def at_edges(depth: DepthMap, intrinsics: Intrinsics) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that fly between a nearer and a farther neighbour, and all that are beside a jump."""
    across, down = _steps(depth, intrinsics.fx), _steps(depth.T, intrinsics.fy).swapaxes(1, 2)
    nearer, farther = (
        np.hypot((sign * across).max(0, initial=0), (sign * down).max(0, initial=0)) > 1 for sign in (1, -1)
    )
    return nearer & farther, nearer | farther


@dataclass(frozen=True)
class CloudOptions:
    points: float | None = None  # In the grid. None is the network's resolution; the most is one for each pixel.
    filtered: bool = True
    max_uncertainty: float | None = None
    mask: np.ndarray | None = None  # Of the photo's size.
    distortion: Distortion | None = None  # Of the photo.

    def _grid(self, photo: Size, predicted: Size, usual_limit: int) -> Size:
        points = self.points or min(math.prod(predicted), usual_limit)
        if points == math.prod(predicted) <= math.prod(photo):
            return predicted
        height, width = (max(1, int(side * min(math.sqrt(points / math.prod(photo)), 1))) for side in photo)
        return height, width

    def _trusted(self, uncertainty: np.ndarray) -> np.ndarray:
        if self.max_uncertainty:
            return uncertainty <= self.max_uncertainty
        in_range = uncertainty < SKY
        return in_range & (uncertainty <= DOUBTFUL * np.median(uncertainty[in_range])) if in_range.any() else in_range

    def cloud(
        self, photo: Photo, prediction: Prediction, intrinsics: Intrinsics, limits: Range | None, usual_limit: int
    ) -> Cloud:
        """`prediction` is as the network gave it, and `intrinsics` are the photo's."""
        size, predicted = size_of(photo), size_of(prediction.depth)
        grid = self._grid(size, predicted, usual_limit)
        (depth, uncertainty), (near, far) = resized(prediction, grid), limits or (0, np.inf)
        if math.prod(grid) > math.prod(predicted):  # Enlarging fills every jump with points that fly.
            _, beside_jump = at_edges(prediction.depth, intrinsics.resized(size, predicted))
            flying = beside_jump = resize_prediction(beside_jump.astype(np.float32), grid) > 0.5
        else:
            flying, beside_jump = at_edges(depth, intrinsics.resized(size, grid))
        keep = (depth >= near) & (depth <= far)
        if self.filtered:
            keep &= ~flying
        if uncertainty is not None and (self.filtered or self.max_uncertainty):
            keep &= self._trusted(uncertainty)
        if self.mask is not None:
            if self.mask.shape != size:
                raise InputError(f"--mask is {describe_size(size_of(self.mask))}, not {describe_size(size)}.")
            keep &= resize_labels(self.mask.view(np.uint8), grid) > 0
        return Cloud(
            photo,
            depth,
            uncertainty,
            intrinsics.resized(size, grid),
            keep,
            beside_jump & self.filtered,
            self.distortion,
        )
