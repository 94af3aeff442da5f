"""Operations on tokens. Each computes in at least float32 where it matters, and returns its input's type."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from depthjax.models.ops.forms import operation
from depthjax.models.ops.precision import widen
from depthjax.shapes import Features


@operation()
def matmul(x: Array, kernel: Array) -> Array:
    """[..., inputs] times [inputs, outputs]."""
    return x @ kernel


@operation()
def add_bias(x: Array, bias: Array) -> Array:
    return (x + bias).astype(x.dtype)


class Weights(NamedTuple):
    """A layer's, in float32, for an operation that spans several layers. A norm's kernel is its scale."""

    kernel: Array
    bias: Array


def linear(x: Array, weights: Weights) -> Array:
    return add_bias(matmul(x, weights.kernel.astype(x.dtype)), weights.bias)


@operation()
def add_residual(x: Array, branch: Array) -> Array:
    return x + branch


@operation()
def scale_channels(x: Array, factors: Array) -> Array:
    """`factors` is [channels], or [batch, 1, 1, channels]."""
    return (x * factors).astype(x.dtype)


@operation()
def mean_over_pixels(x: Features) -> Array:
    """[batch, 1, 1, channels], in at least float32."""
    return widen(x).mean((1, 2), keepdims=True)


@operation()
def gelu(x: Array) -> Array:
    return jax.nn.gelu(widen(x), approximate=False).astype(x.dtype)


@operation()
def tanh_gelu(x: Array) -> Array:
    return jax.nn.gelu(widen(x), approximate=True).astype(x.dtype)


@operation()
def silu(x: Array) -> Array:
    return jax.nn.silu(widen(x)).astype(x.dtype)


@operation("epsilon")
def layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    centred = widen(x) - widen(x).mean(-1, keepdims=True)
    variance = jnp.square(centred).mean(-1, keepdims=True)
    return (centred * jax.lax.rsqrt(variance + epsilon) * scale + bias).astype(x.dtype)
