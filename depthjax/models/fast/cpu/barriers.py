"""Telling XLA's CPU backend where to write an array to memory. The only user of JAX's primitive registry."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

LANES = 16  # The float32 values in a CPU's widest vector.

# Unlike `lax.optimization_barrier`, it keeps the gradients of its arrays apart, and vanishes on other backends.
_barrier = Primitive("fusion_barrier")
_barrier.multiple_results = True
_barrier.def_impl(lambda *arrays: arrays)
_barrier.def_abstract_eval(lambda *arrays: arrays)
ad.primitive_jvps[_barrier] = lambda arrays, tangents: (_barrier.bind(*arrays), [_unless_zero(t) for t in tangents])
ad.primitive_transposes[_barrier] = lambda cotangents, *_: [_unless_zero(c) for c in cotangents]
batching.primitive_batchers[_barrier] = lambda arrays, axes: (_barrier.bind(*arrays), axes)
mlir.register_lowering(_barrier, lambda _, *arrays: arrays)
mlir.register_lowering(_barrier, mlir.lower_fun(lambda *arrays: lax.optimization_barrier(arrays)), platform="cpu")


def _unless_zero(x: Any) -> Any:
    return x if isinstance(x, ad.Zero) else store(x)


def fusion_barrier(*arrays: Array) -> list[Array]:
    """The identity. XLA cannot share work on these arrays between the two sides of it, so it keeps no such work."""
    return _barrier.bind(*arrays)


def store(x: Array) -> Array:
    """The identity. `x` and its gradient are written to memory here: once, and in their own type."""
    return fusion_barrier(x)[0]


@jax.custom_jvp
def store_gradient(x: Array) -> Array:
    """Like `store`, but the forward pass may fuse across it."""
    return x


store_gradient.defjvps(lambda tangent, *_: store(tangent))


def fused_sum(x: Array, axis: int) -> Array:
    """Sums an elementwise expression, keeping the axis.

    XLA's CPU reductions write their input out first, so a loop that does fuse first shortens it up to eightfold.
    """
    length = x.shape[axis]
    parts = max((count for count in range(2, 9) if length % count == 0 and length >= LANES * count), default=1)
    return store(reduce(jnp.add, jnp.split(x, parts, axis))).sum(axis, keepdims=True)


def sum_over_pixels(x: Array) -> Array:
    """`fused_sum` from [batch, ..., channels] to [batch, channels]."""
    return fused_sum(x.reshape(x.shape[0], -1, x.shape[-1]), 1)[:, 0]
