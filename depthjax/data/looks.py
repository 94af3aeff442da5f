"""What a survey keeps of each frame, and how it speaks of them."""

import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from depthjax.data.frames import Split, nearby_depth
from depthjax.data.label_kinds import Grid, grid_of
from depthjax.errors import some_of
from depthjax.images import size_of
from depthjax.shapes import Size

QUANTILES = 100
TAIL_SAMPLE_COUNT = 256
SPARSE = 0.35  # LiDAR labels cover under a quarter of the pixels; depth cameras, over half.
UNITS = {"distance": "a metre along the ray", "disparity": "a pixel of disparity", "inverse": "for 1/m"}


class Look(NamedTuple):
    name: str
    size: Size
    focal: float | None
    valid_share: float
    quantiles: np.ndarray  # Of the valid depths, from the least to the greatest; empty if there are none.
    nearby: float | None
    label_type: np.dtype
    scale: float | None  # If anything stated it.
    checksum: tuple[int, int]  # Of the photo and of the labels.
    label_size: Size
    grid: Grid | None
    tail: np.ndarray  # [2, count]: depths above the last inner quantile, and the fraction of labels at or above each.

    def estimate_fraction_beyond(self, limit: float) -> float:
        """Returns the fraction of the valid labels that are at least `limit`."""
        if limit <= self.quantiles[-2]:
            return float(np.mean(self.quantiles[1:-1] >= limit))
        depths, fractions = self.tail
        return float(fractions[depths >= limit].max(initial=0))


def _sample_tail(valid: np.ndarray, threshold: float) -> np.ndarray:
    """Samples at geometrically spaced ranks, so that a small fraction has the relative precision of a large one."""
    descending = np.sort(valid[valid > threshold])[::-1]
    if not descending.size:
        return np.zeros((2, 0))
    ranks = np.rint(descending.size ** np.linspace(0, 1, TAIL_SAMPLE_COUNT)).astype(int)
    return np.stack([descending[ranks - 1], ranks / valid.size])


def look_at(split: Split, index: int) -> Look:
    frame, photo_file, label_type, scale = split.read(index)
    size = size_of(frame.image[split.dataset.view(size_of(frame.image))])
    valid = frame.depth[frame.depth > 0]
    quantiles = valid
    if valid.size:
        some = np.sort(valid[:: max(1, valid.size // 2000)])
        inner = some[np.arange(1, QUANTILES - 1) * len(some) // (QUANTILES - 1)]
        quantiles = np.concatenate([[valid.min()], inner, [valid.max()]])
    photo = photo_file.jpeg or np.ascontiguousarray(frame.image).data
    checksum = zlib.crc32(photo), zlib.crc32(np.ascontiguousarray(frame.depth).data)
    share = valid.size / frame.depth.size
    nearby, label_size = nearby_depth(frame.depth), size_of(frame.depth[split.dataset.view(size_of(frame.depth))])
    grid = grid_of(frame.depth) if split.labels.kind is None else None
    tail = _sample_tail(valid, quantiles[-2] if valid.size else 0.0)
    return Look(
        frame.name, size, frame.focal, share, quantiles, nearby, label_type, scale, checksum, label_size, grid, tail
    )


def describe_depths(looks: list[Look]) -> str:
    depths = np.concatenate([look.quantiles for look in looks])
    return f"from {depths.min():.3g} to {depths.max():.3g} m (median {np.median(depths):.3g})"


def unit_of(split: Split) -> str:
    return UNITS.get(split.labels.kind or "depth", "a metre")


def names_of(looks: list[Look]) -> str:
    return some_of([look.name for look in looks])


def sparse_among(looks: list[Look]) -> list[Look]:
    """The frames of those sizes that are sparse on the whole. One frame may be so by chance."""
    by_size = defaultdict(list)
    for look in looks:
        by_size[look.size].append(look.valid_share)
    sparse_sizes = {size for size, shares in by_size.items() if np.mean(shares) < SPARSE}
    return [look for look in looks if look.size in sparse_sizes]
