"""The pinhole camera model, and image shapes."""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from depthjax.errors import InputError
from depthjax.shapes import Size

type Region = tuple[slice, slice]
SAME_SHAPE = 0.02  # Resizing rounds a picture's proportions by less than this.
SAME_SCALE = 0.03  # KITTI's frames, and its KB crop, differ by 2% and are never resized.
FIELDS_OF_VIEW = (5.0, 150.0)  # Degrees. Beyond them a focal length is taken for a mistake.


def whole(size: Size) -> Region:
    return slice(0, size[0]), slice(0, size[1])


def cropped(size: Size, crop: Size | None) -> Size:
    """The recipe's crop, as far as the frames allow."""
    height, width = map(min, crop or size, size)
    return height, width


def same_shape(first: Size, second: Size) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) < SAME_SHAPE


def _looks_resized(first: Size, second: Size) -> bool:
    first, second = ((min(size), max(size)) for size in (first, second))
    return same_shape(first, second) and abs(first[1] / second[1] - 1) > SAME_SCALE


def resized_pair(sizes: Iterable[Size]) -> tuple[Size, Size] | None:
    """The first two sizes of one shape and two scales, for which no single focal length can be right."""
    return next((pair for pair in combinations(sizes, 2) if _looks_resized(*pair)), None)


class Intrinsics(NamedTuple):
    """A pinhole camera's, in pixels, with the centre of the first pixel at (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def focal(self) -> float:
        return (self.fx * self.fy) ** 0.5

    @classmethod
    def centred(cls, size: Size, focal: float) -> "Intrinsics":
        return cls(focal, focal, (size[1] - 1) / 2, (size[0] - 1) / 2)

    def resized(self, size: Size, new_size: Size) -> "Intrinsics":
        down, across = new_size[0] / size[0], new_size[1] / size[1]
        return Intrinsics(
            self.fx * across, self.fy * down, (self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5
        )

    def cropped(self, top: int, left: int) -> "Intrinsics":
        return self._replace(cx=self.cx - left, cy=self.cy - top)

    def ray_lengths(self, size: Size) -> np.ndarray:
        """[height, width]: each pixel's distance along its ray, for each metre of depth."""
        rows, columns = (np.arange(side, dtype=np.float32) for side in size)
        return np.sqrt(1 + ((rows[:, None] - self.cy) / self.fy) ** 2 + ((columns - self.cx) / self.fx) ** 2)


def field_of_view(size: Size, focal: float) -> float:
    """Degrees across the longer side."""
    return math.degrees(2 * math.atan2(max(size) / 2, focal))


def check_focal(size: Size, focal: float, name: object) -> None:
    degrees = field_of_view(size, focal)
    if not FIELDS_OF_VIEW[0] <= degrees <= FIELDS_OF_VIEW[1]:
        raise InputError(
            f"A focal length of {focal:g} gives {name} ({max(size)} pixels across) an absurd field of view of "
            f"{degrees:.1f} degrees. Give it in pixels: millimetres x image width / sensor width."
        )
