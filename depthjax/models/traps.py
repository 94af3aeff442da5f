"""The traps, which turn each value into a 2x2 cell, and what the paper's Table 4 puts in their place."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jax import Array

from depthjax.errors import look_up
from depthjax.models import ops
from depthjax.shapes import Features


def _waves(x: Array) -> list[Array]:
    return [jnp.abs(jnp.sin(x)), jnp.abs(jnp.sin(2 * x)), jnp.abs(jnp.cos(x)), jnp.sin(x) ** 2]


def traps(x: Array) -> list[Array]:
    """Eq. 1: t1 to t4, each 0 or 1."""
    return [jnp.round(wave) for wave in _waves(ops.widen(x))]


def _as_cells(values: list[Features]) -> Features:
    """From four maps to one of twice the size, in which each pixel became [[first, third], [second, fourth]]."""
    return rearrange(values, "(j i) b h w c -> b (h i) (w j) c", i=2)


@ops.operation()
def trap_interpolate(x: Features) -> Features:
    """Each value becomes its 2x2 cell of traps times itself: Eq. 2, transposed."""
    return _as_cells([x * trap for trap in traps(x)]).astype(x.dtype)


@ops.operation()
def fold_cells(x: Features) -> Features:
    """Folds each 2x2 cell of pixels into one pixel's channels."""
    return rearrange(x, "b (h i) (w j) c -> b h w (i j c)", i=2, j=2)


def _with_sine_of_square(x: Array) -> list[Array]:
    t1, t2, _, t4 = _waves(x)
    return [x * jnp.round(wave) for wave in (t1, t2, jnp.abs(jnp.sin(x**2)), t4)]


# From a value to the four values of its cell, in the order t1 to t4.
ALTERNATIVES: dict[str, Callable[[Array], list[Array]]] = {
    "unrounded": lambda x: [x * wave for wave in _waves(x)],
    "sine_of_square": _with_sine_of_square,
    "none": lambda x: [x] * 4,
    "relu": lambda x: [nn.relu(x)] * 4,
    "gelu": lambda x: [ops.gelu(x)] * 4,
    "silu": lambda x: [nn.silu(x)] * 4,
}
KINDS = dict.fromkeys(("rounded", "bilinear", "learned", *ALTERNATIVES))


class Expand(nn.Module):
    """Doubles a map's height and width."""

    kind: str = "rounded"  # The paper's traps.

    @nn.compact
    def __call__(self, x: Features) -> Features:
        look_up(KINDS, self.kind, "kind of trap")
        if self.kind == "rounded":
            return trap_interpolate(x)
        if self.kind == "bilinear":
            return ops.upsample(x, 2)
        if self.kind == "learned":
            cells = [weight * x for weight in self.param("weights", nn.initializers.ones, (4,), jnp.float32)]
        else:
            cells = ALTERNATIVES[self.kind](ops.widen(x))
        return _as_cells(cells).astype(x.dtype)
