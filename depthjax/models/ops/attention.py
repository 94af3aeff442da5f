"""Attention, and the windows that it works in."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from depthjax.models.ops.forms import operation
from depthjax.models.ops.precision import widen
from depthjax.shapes import Features, Windows

_WINDOW_AXES = "b n (y x) (i j) d"  # Batch, head, the window's row and column, the token's in it, and channel.


def _map_axes(grid: bool) -> str:
    return "b (i y) (j x) (n d)" if grid else "b (y i) (x j) (n d)"


@operation("window", "heads", "grid")
def to_windows(x: Features, window: int, heads: int, grid: bool) -> Windows:
    """With `grid`, a window's tokens are spread evenly over the map. Otherwise they are neighbours."""
    return rearrange(x, f"{_map_axes(grid)} -> {_WINDOW_AXES}", i=window, j=window, n=heads)


@operation("window", "rows", "grid")
def from_windows(x: Windows, window: int, rows: int, grid: bool) -> Features:
    """Undoes `to_windows` for a map with that many rows of windows."""
    return rearrange(x, f"{_WINDOW_AXES} -> {_map_axes(grid)}", y=rows, i=window)


@operation("window")
def relative_position_bias(table: Array, window: int) -> Array:
    """Spreads a [(2 window - 1)^2, head] table of offsets to [head, query, key]."""
    rows, columns = np.divmod(np.arange(window**2), window)
    down, across = (place[:, None] - place + window - 1 for place in (rows, columns))
    return table.T[:, down * (2 * window - 1) + across]


def attention_weights(query: Windows, key: Windows, bias: Array | None = None, mask: Array | None = None) -> Array:
    """[batch, head, window, query, key], with a [head, 1, query, key] bias and an additive mask, if there are any."""
    scores = jnp.matmul(query, key.mT, preferred_element_type=widen(key).dtype) * query.shape[-1] ** -0.5
    return jax.nn.softmax(sum((term for term in (bias, mask) if term is not None), scores))


@operation()
def attend(
    query: Windows, key: Windows, value: Windows, bias: Array | None = None, mask: Array | None = None
) -> Windows:
    """Keys and values of one window are shared by every window of queries."""
    return attention_weights(query, key, bias, mask).astype(value.dtype) @ value


@operation()
def attend_globally(query: Windows, key: Windows, value: Windows) -> Windows:
    """In one window that holds a whole image."""
    return attend(query, key, value)


class LastRow(NamedTuple):
    """The last row of a map's windows, whose later tokens are all padding."""

    windows: int
    tokens: int  # How many of each window's tokens come before the padding.


@operation("last_row")
def attend_above_padding(
    query: Windows, key: Windows, value: Windows, bias: Array, mask: Array, last_row: LastRow
) -> Windows:
    """`mask` must hide the padded keys. The padded queries get zeros."""
    return attend(query, key, value, bias, mask).at[:, :, -last_row.windows :, last_row.tokens :].set(0)
