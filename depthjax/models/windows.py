"""Cutting a map into windows, and where each window's tokens lie."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from depthjax.models import ops
from depthjax.models.records import Boxes
from depthjax.shapes import Features, Size, Windows, ceil_div

MUCH_PADDING = 0.2  # As a share of a map's rows.


@dataclass(frozen=True)
class Layout:
    """How a map's tokens are dealt into windows. The bottom and right are padded with zeros first."""

    window: int
    shift: int = 0  # Up and left, cyclically, as in Swin.
    grid: bool = False  # As in MaxViT: a window's tokens are spread evenly over the map.

    def pad(self, x: Features) -> Features:
        return jnp.pad(x, ((0, 0), (0, -x.shape[1] % self.window), (0, -x.shape[2] % self.window), (0, 0)))

    def partition(self, x: Features, heads: int) -> Windows:
        x = self.pad(x)
        if self.shift:
            x = jnp.roll(x, (-self.shift, -self.shift), (1, 2))
        return ops.to_windows(x, self.window, heads, self.grid)

    def merge(self, x: Windows, size: Size) -> Features:
        """Undoes `partition` for a map of the given size."""
        x = ops.from_windows(x, self.window, ceil_div(size[0], self.window), self.grid)
        if self.shift:
            x = jnp.roll(x, (self.shift, self.shift), (1, 2))
        return x[:, : size[0], : size[1]]

    def sparse_last_row(self, size: Size) -> ops.LastRow | None:
        """The last of several rows of windows, if its padding is enough to be worth leaving out."""
        padded_rows = -size[0] % self.window
        if self.shift or self.grid or size[0] < self.window or padded_rows < MUCH_PADDING * size[0]:
            return None
        return ops.LastRow(ceil_div(size[1], self.window), (self.window - padded_rows) * self.window)

    def padding_mask(self, size: Size) -> Array:
        """[window, 1, key]: minus infinity on padded keys."""
        real = self.partition(jnp.ones((1, *size, 1), bool), heads=1)
        return jnp.where(rearrange(real, "1 1 w k 1 -> w 1 k"), 0.0, -jnp.inf)

    def shift_mask(self, size: Size) -> Array:
        """[window, query, key]: Swin's -100 between tokens that only the cyclic shift made neighbours."""
        rows, columns = (jnp.arange(side + -side % self.window) < self.shift for side in size)
        region = self.partition((2 * rows[:, None] + columns)[None, :, :, None], heads=1)[0, 0]
        return jnp.where(region == region.mT, 0.0, -100.0)

    def boxes(self, size: Size) -> Boxes:
        """Padded tokens lie beyond the map."""
        cells = (np.arange(side + -side % self.window)[:, None] + [0, 1] for side in size)
        return self.partition(jnp.asarray(_boxes(*cells), float), heads=1)[0, 0]


def _boxes(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """From the [start, end] of each row and each column to [1, rows, columns, 4]."""
    edges = np.stack(np.broadcast_arrays(rows[:, None], columns[None]))
    return rearrange(edges, "side h w edge -> 1 h w (edge side)")


def global_boxes(size: Size, window: int, poolings: int) -> Boxes:
    """The parts of a map that the tokens of its global window average. They overlap."""
    bins = (ops.pooling_bins(ceil_div(side, 2**poolings), window) * 2**poolings for side in size)
    return jnp.asarray(_boxes(*bins), float).reshape(1, -1, 4)
