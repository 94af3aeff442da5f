"""Pooling and resizing."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from depthjax.models.ops.forms import operation
from depthjax.models.ops.precision import widen
from depthjax.shapes import Features, Size, ceil_div


@operation()
def max_pool(x: Features) -> Features:
    """3x3 maximum at stride 2, padded by 1."""
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))


def pooling_bins(length: int, count: int) -> np.ndarray:
    """[count, 2] starts and ends, which overlap where the count does not divide the length, as PyTorch's do."""
    return np.array([(index * length // count, ceil_div((index + 1) * length, count)) for index in range(count)])


@operation("size")
def adaptive_average_pool(x: Features, size: int) -> Features:
    """Averages over size x size bins."""

    def bins(length: int) -> Array:
        (starts, ends), position = np.hsplit(pooling_bins(length, size), 2), np.arange(length)
        inside = (position >= starts) & (position < ends)
        return jnp.asarray(inside / inside.sum(1, keepdims=True), widen(x).dtype)

    pooled = jnp.einsum("ih,jw,bhwc->bijc", bins(x.shape[1]), bins(x.shape[2]), x, precision="highest")
    return pooled.astype(x.dtype)


@operation("factor")
def upsample(x: Features, factor: int) -> Features:
    """Bilinear, with half-pixel centres. Unlike `jax.image.resize`, its cost is linear in the pixels."""
    offsets = (np.arange(factor) + 0.5) / factor - 0.5

    def along(x: Array, axis: int) -> Array:
        part = partial(lax.slice_in_dim, x, axis=axis)
        before = jnp.concatenate([part(0, 1), part(0, -1)], axis)
        after = jnp.concatenate([part(1, None), part(-1, None)], axis)
        phases = [x + abs(t) * ((before if t < 0 else after) - x) for t in offsets.tolist()]
        return jnp.stack(phases, axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])

    return along(along(widen(x), 2), 1).astype(x.dtype)


def _interpolation(length: int, target: int, align_corners: bool, cubic: bool) -> np.ndarray:
    """[target, length] weights, as PyTorch has them."""
    index = np.arange(target)
    place = index * (length - 1) / max(target - 1, 1) if align_corners else (index + 0.5) * length / target - 0.5
    sources = np.floor(place).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(sources - place[:, None])
    keys = np.where(d < 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)  # Keys's kernel, a = -0.75.
    matrix = np.zeros((target, length))
    np.add.at(matrix, (index[:, None], sources.clip(0, length - 1)), keys if cubic else (1 - d).clip(min=0))
    return matrix


@operation("size", "align_corners", "cubic")
def resize(x: Features, size: Size, align_corners: bool = False, cubic: bool = False) -> Features:
    """To any size, without antialiasing. For a whole factor, `upsample` is cheaper."""
    rows, columns = (
        jnp.asarray(_interpolation(length, target, align_corners, cubic), widen(x).dtype)
        for length, target in zip(x.shape[1:3], size, strict=True)
    )
    wider = jnp.einsum("jw,bhwc->bhjc", columns, widen(x), precision="highest")
    return jnp.einsum("ih,bhjc->bijc", rows, wider, precision="highest").astype(x.dtype)
