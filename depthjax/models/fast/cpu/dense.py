"""Operations on tokens, with backward passes that keep only narrow arrays."""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array, lax

from depthjax.models import ops, traps
from depthjax.models.fast import algebra
from depthjax.models.fast.cpu.barriers import fused_sum, fusion_barrier, store, sum_over_pixels
from depthjax.models.ops import products_in, widen
from depthjax.shapes import Features

type _Saved = tuple[Any, ...]


@ops.matmul.form_for("cpu")
def matmul(x: Array, kernel: Array) -> Array:
    """As one flat product."""
    return (store(x).reshape(-1, x.shape[-1]) @ store(kernel)).reshape(*x.shape[:-1], -1)


@algebra.matmul_for_each_image.form_for("cpu")
def matmul_for_each_image(tokens: Array, matrices: Array) -> Array:
    return store(tokens) @ store(matrices)


@ops.add_residual.form_for("cpu")
def add_residual(x: Array, branch: Array) -> Array:
    return store(x + branch)


@ops.mean_over_pixels.form_for("cpu")
def mean_over_pixels(x: Features) -> Array:
    return sum_over_pixels(widen(store(x)))[:, None, None] / (x.shape[1] * x.shape[2])


@jax.custom_vjp
def _scale_channels(x: Array, factors: Array) -> Array:
    return ops.scale_channels.definition(x, factors)


def _scale_gradients(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, factors, gradient = fusion_barrier(*saved, gradient)
    per_image = sum_over_pixels(widen(gradient) * x)
    factor_gradient = per_image if factors.ndim > 1 else per_image.sum(0)
    return _scale_channels(gradient, factors), factor_gradient.reshape(factors.shape).astype(factors.dtype)


_scale_channels.defvjp(lambda x, factors: (_scale_channels(x, factors), (x, factors)), _scale_gradients)
ops.scale_channels.form_for("cpu")(_scale_channels)


@jax.custom_vjp
def _gram(x: Array) -> Array:
    return algebra.gram.definition(x)


def _gram_gradient(x: Array, gradient: Array) -> tuple[Array]:
    with products_in(x.dtype):  # A backward pass is traced after the model's own setting has ended.
        return (x @ store((gradient + gradient.mT).astype(x.dtype)),)


_gram.defvjp(lambda x: (_gram(x), x), _gram_gradient)
algebra.gram.form_for("cpu")(_gram)


@jax.custom_vjp
def _gelu(x: Array) -> Array:
    return store(algebra.gelu(x))


def _gelu_gradient(x: Array, gradient: Array) -> tuple[Array]:
    x, gradient = fusion_barrier(x, gradient)
    x = widen(x)
    slope = algebra.normal_cdf(x) + x * jnp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return (store((gradient * slope).astype(gradient.dtype)),)


_gelu.defvjp(lambda x: (_gelu(x), x), _gelu_gradient)
ops.gelu.form_for("cpu")(_gelu)


@ops.silu.form_for("cpu")
def silu(x: Array) -> Array:
    return store(jax.checkpoint(ops.silu.definition)(x))


@ops.tanh_gelu.form_for("cpu")
def tanh_gelu(x: Array) -> Array:
    return store(jax.checkpoint(ops.tanh_gelu.definition)(x))


def _normalise(x: Array, scale: Array, bias: Array, epsilon: float) -> tuple[Array, _Saved]:
    x = store(x)
    mean = widen(store(x)).mean(-1, keepdims=True)
    x, mean = fusion_barrier(x, mean)
    factor = store(lax.rsqrt(fused_sum(jnp.square(x - mean), -1) / x.shape[-1] + epsilon))
    x, mean, factor = fusion_barrier(x, mean, factor)
    return store(((x - mean) * factor * scale + bias).astype(x.dtype)), (x, mean, factor, scale)


def _norm_gradients(_: float, saved: _Saved, gradient: Array) -> tuple[Array, Array, Array]:
    def terms(*after: Array) -> tuple[Array, Array, Array]:
        """Made afresh for each sum, once the one before is done, so that no float32 copy is kept between them."""
        x, mean, factor, scale, incoming, *_ = fusion_barrier(*saved, gradient, *after)
        return (x - mean) * factor, widen(incoming), scale

    x, _, factor, scale = saved
    unit, incoming, scale = terms()
    along = store(fused_sum(incoming * scale * unit, -1) / x.shape[-1])
    unit, incoming, scale = terms(along)
    shift = store(fused_sum(incoming * scale, -1) / x.shape[-1])
    unit, incoming, scale = terms(shift)
    scale_gradient = sum_over_pixels(incoming * unit).sum(0)
    unit, incoming, scale = terms(scale_gradient)
    x_gradient = (incoming * scale - shift - unit * along) * factor
    bias_gradient = widen(store(gradient)).sum(range(x.ndim - 1))
    return store(x_gradient.astype(x.dtype)), scale_gradient.astype(scale.dtype), bias_gradient.astype(scale.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    return _normalise(x, scale, bias, epsilon)[0]


_layer_norm.defvjp(_normalise, _norm_gradients)
ops.layer_norm.form_for("cpu")(_layer_norm)


@jax.custom_vjp
def _trap_interpolate(x: Features) -> Features:
    return rearrange(store(algebra.trapped_cells(x)), "b h i w j c -> b (h i) (w j) c")


def _trapped_gradient(x: Features, gradient: Features) -> tuple[Features]:
    """Recomputing the traps costs less than keeping them."""
    x, cells = fusion_barrier(x, rearrange(gradient, "b (h i) (w j) c -> b h i w j c", i=2, j=2))
    kept = jnp.where(algebra.open_traps(x), widen(cells), 0)
    return (store(reduce(jnp.add, (kept[:, :, i, :, j] for i in (0, 1) for j in (0, 1))).astype(x.dtype)),)


_trap_interpolate.defvjp(lambda x: (_trap_interpolate(x), x), _trapped_gradient)
traps.trap_interpolate.form_for("cpu")(_trap_interpolate)


@traps.fold_cells.form_for("cpu")
def fold_cells(x: Features) -> Features:
    return store(traps.fold_cells.definition(x))
