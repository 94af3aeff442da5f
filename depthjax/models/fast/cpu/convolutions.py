"""Convolutions, as slices and matrix products."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array, lax

from depthjax.models import ops
from depthjax.models.fast.cpu.barriers import fusion_barrier, store, sum_over_pixels
from depthjax.models.fast.cpu.dense import matmul
from depthjax.models.ops import widen
from depthjax.shapes import Features, ceil_div

MOST_TAPS = 2**27  # Values, for one image. The papers' frames stay below it.
ROWS_AT_ONCE = 4  # Of a depthwise kernel's gradient. With many more, XLA stops fusing them.


def taps(x: Features, size: int, stride: int = 1, fill: float = 0.0) -> list[Features]:
    """What each position of a centred size x size kernel sees, in row-major order."""
    margin = size // 2
    height, width = (ceil_div(side, stride) for side in x.shape[1:3])
    reach = (size - 1) // stride
    rows = (margin, (height + reach) * stride - x.shape[1] - margin)
    columns = (margin, (width + reach) * stride - x.shape[2] - margin)
    x = store(jnp.pad(x, ((0, 0), rows, columns, (0, 0)), constant_values=fill))
    # Splitting off the stride's phases keeps every slice, and so every gradient, unstrided.
    x = rearrange(x, "b (h i) (w j) c -> b h i w j c", i=stride, j=stride)
    phases = [jnp.unstack(row, axis=3) for row in jnp.unstack(x, axis=2)]
    offsets = [divmod(offset, stride) for offset in range(size)]
    return [phases[i][j][:, top : top + height, left : left + width] for top, i in offsets for left, j in offsets]


def _conv_at_once(x: Features, kernel: Array, stride: int = 1) -> Features:
    size, _, inputs, outputs = kernel.shape
    if stride == 1 and outputs < inputs:  # Projecting first leaves less to shift.
        products = jnp.split(matmul(x, rearrange(kernel, "i j c o -> c (i j o)")), size * size, axis=-1)
        return reduce(jnp.add, (taps(product, size)[tap] for tap, product in enumerate(products)))
    return store(matmul(jnp.concatenate(taps(x, size, stride), axis=-1), kernel.reshape(-1, outputs)))


@ops.conv.form_for("cpu")
def conv(x: Features, kernel: Array, stride: int = 1) -> Features:
    """A large map goes a band of rows at a time, since its taps take nine times its memory."""
    height, margin = x.shape[1], len(kernel) // 2
    bands = ceil_div(math.prod(x.shape[1:]) * len(kernel) ** 2, MOST_TAPS)
    if bands == 1 or stride > 1:
        return _conv_at_once(x, kernel, stride)
    rows = ceil_div(height, bands)
    x = jnp.pad(x, ((0, 0), (margin, margin + bands * rows - height), (0, 0), (0, 0)))

    @jax.checkpoint
    def band(top: Array) -> Features:
        with_margins = lax.dynamic_slice_in_dim(x, top, rows + 2 * margin, axis=1)
        return _conv_at_once(with_margins, kernel)[:, margin : margin + rows]

    return rearrange(lax.map(band, rows * jnp.arange(bands)), "band b h w c -> b (band h) w c")[:, :height]


def _weighted_taps(x: Features, kernel: Array) -> Array:
    """[batch, height, width, 1 or maps, channels] and a [k, k, maps, channels] kernel."""
    weights = store(widen(kernel)).reshape(-1, *kernel.shape[2:])
    seen = (tap.reshape(x.shape) for tap in taps(x.reshape(*x.shape[:3], -1), len(kernel)))
    return reduce(jnp.add, (tap * weight for tap, weight in zip(seen, weights, strict=True)))


@jax.custom_vjp
def _depthwise_sliced(x: Features, kernel: Array) -> Features:
    maps = _weighted_taps(x.reshape(*x.shape[:3], *kernel.shape[2:]), kernel)
    return store(reduce(jnp.add, jnp.unstack(maps, axis=3)).astype(x.dtype))


def _depthwise_gradients(saved: tuple[Features, Array], gradient: Features) -> tuple[Features, Array]:
    x, kernel, gradient = fusion_barrier(*saved, gradient)
    (batch, height, width, _), (size, _, maps, channels) = x.shape, kernel.shape
    margin, spare = size // 2, -height % ROWS_AT_ONCE
    # Shifting the gradient instead of the input flips the kernel, and there is less of it to pad.
    padded = jnp.pad(gradient[:, :, :, None], ((0, 0), (margin, margin + spare), (margin, margin), (0, 0), (0, 0)))
    inputs = jnp.pad(x.reshape(batch, height, width, maps, channels), ((0, 0), (0, spare), *[(0, 0)] * 3))

    def add_rows(index: Array, columns: list[Array]) -> list[Array]:
        """Each of the kernel's columns has a [batch, size, width, maps, channels] total."""
        band = lax.dynamic_slice_in_dim(padded, index * ROWS_AT_ONCE, ROWS_AT_ONCE + size - 1, axis=1)
        rows = jnp.split(lax.dynamic_slice_in_dim(inputs, index * ROWS_AT_ONCE, ROWS_AT_ONCE, axis=1), ROWS_AT_ONCE, 1)
        return [
            sum((widen(band[:, top : top + size, left : left + width]) * row for top, row in enumerate(rows)), total)
            for left, total in enumerate(columns)
        ]

    zeros = widen(jnp.zeros((batch, size, width, maps, channels), x.dtype))
    columns = lax.fori_loop(0, (height + spare) // ROWS_AT_ONCE, add_rows, [zeros] * size)
    kernel_gradient = jnp.stack([total.sum((0, 2)) for total in columns], axis=1)[::-1, ::-1]
    x_gradient = store(_weighted_taps(gradient[:, :, :, None], kernel[::-1, ::-1]).astype(x.dtype))
    return x_gradient.reshape(x.shape), kernel_gradient.astype(kernel.dtype)


_depthwise_sliced.defvjp(lambda x, kernel: (_depthwise_sliced(x, kernel), (x, kernel)), _depthwise_gradients)
ops.depthwise_conv.form_for("cpu")(_depthwise_sliced)


def _spread_gradients(saved: tuple[Features, Array], gradient: Features) -> tuple[Features, Array]:
    """A phase at a time, because XLA is slow to sum over two short inner axes."""
    x, kernel, gradient = fusion_barrier(*saved, gradient)
    cells = rearrange(gradient, "b (h i) (w j) c -> b h i w j c", i=len(kernel), j=len(kernel))
    phases = {(i, j): widen(cells[:, :, i, :, j]) for i, j in np.ndindex(kernel.shape[:2])}
    x_gradient = reduce(jnp.add, (phase * kernel[index] for index, phase in phases.items()))
    kernel_gradient = jnp.stack([sum_over_pixels(phase * x).sum(0) for phase in phases.values()])
    return x_gradient.astype(x.dtype), kernel_gradient.reshape(kernel.shape).astype(kernel.dtype)


_spread = jax.custom_vjp(ops.depthwise_transposed_conv.definition)
_spread.defvjp(lambda x, kernel: (_spread(x, kernel), (x, kernel)), _spread_gradients)
ops.depthwise_transposed_conv.form_for("cpu")(_spread)
