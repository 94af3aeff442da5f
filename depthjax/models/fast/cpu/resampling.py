"""Pooling and resizing."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from depthjax.models import ops
from depthjax.models.fast.cpu.barriers import fusion_barrier, store
from depthjax.models.fast.cpu.convolutions import taps
from depthjax.models.ops import widen
from depthjax.shapes import Features, Size


def max_of_taps(x: Features) -> Features:
    return store(reduce(jnp.maximum, map(widen, taps(x, 3, stride=2, fill=-np.inf))).astype(x.dtype))


def _max_and_winner(x: Features) -> tuple[Features, tuple[Features, Array]]:
    """The first of equal taps wins, as in PyTorch. The empty array carries the input's size."""
    seen, maximum = taps(x, 3, stride=2, fill=-np.inf), max_of_taps(x)
    winner = jnp.full_like(maximum, 8)
    for index in reversed(range(8)):
        winner = jnp.where(seen[index] == maximum, index, winner)
    return maximum, (store(winner), x[:0])


def _max_pool_gradient(saved: tuple[Features, Array], gradient: Features) -> tuple[Features]:
    """Each pixel gathers from the windows that it won, which is ten times as fast as scattering."""
    (winner, like), (batch, height, width, channels) = saved, gradient.shape
    winner, gradient = fusion_barrier(*(jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0))) for x in (winner, gradient)))
    # (window offset, tap): an even pixel is one window's centre; an odd one ends one window and starts the next.
    parities = ([(0, 1)], [(0, 2), (1, 0)])

    def won(top: int, row_tap: int, left: int, column_tap: int) -> Features:
        windows = np.s_[:, top : top + height, left : left + width]
        return jnp.where(winner[windows] == 3 * row_tap + column_tap, gradient[windows], 0)

    cells = [[sum(won(*r, *c) for r in rows for c in columns) for columns in parities] for rows in parities]
    pixels = jnp.stack([jnp.concatenate(row, axis=-1) for row in cells], axis=2)
    return (pixels.reshape(batch, 2 * height, 2 * width, channels)[:, : like.shape[1], : like.shape[2]],)


_max_pool_sliced = jax.custom_vjp(max_of_taps)
_max_pool_sliced.defvjp(_max_and_winner, _max_pool_gradient)
ops.max_pool.form_for("cpu")(_max_pool_sliced)


@ops.resize.form_for("cpu")
def resize(x: Features, size: Size, align_corners: bool = False, cubic: bool = False) -> Features:
    return store(ops.resize.definition(x, size, align_corners, cubic))
