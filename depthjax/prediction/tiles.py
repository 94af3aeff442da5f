"""A large image, predicted in overlapping pieces of the size that the network was trained on."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Annotated

import numpy as np

from depthjax.camera import SAME_SCALE
from depthjax.images import size_of
from depthjax.shapes import Photo, Size

type Channels = Annotated[np.ndarray, "what `DepthModel.channels` gives for one image"]
OVERLAP = 0.25


def _spans(length: int, tile: int) -> list[slice]:
    count = 1 + math.ceil((length - tile) / (tile * (1 - OVERLAP)))
    return [slice(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int)]


def _fading(length: int) -> np.ndarray:
    """Weights that fall towards both ends, so that no seam shows."""
    return np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1)).astype(np.float32)


def predict_in_tiles(image: Photo, tile: Size, predict: Callable[[Iterable[Photo]], Iterator[Channels]]) -> Channels:
    size = size_of(image)
    height, width = (side if side < most * (1 + SAME_SCALE) else most for side, most in zip(size, tile, strict=True))
    regions = [(rows, columns) for rows in _spans(size[0], height) for columns in _spans(size[1], width)]
    weights = np.outer(_fading(height), _fading(width))[..., None]
    pieces = map(np.atleast_3d, predict(image[region] for region in regions))
    first = next(pieces)
    total, total_weight = np.zeros((*size, first.shape[-1]), np.float32), np.zeros((*size, 1), np.float32)
    for region, piece in zip(regions, chain([first], pieces), strict=True):
        total[region] += weights * piece
        total_weight[region] += weights
    return np.divide(total, total_weight, out=total)
