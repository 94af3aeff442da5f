"""Forms for GPUs and TPUs, where a step's time is mostly traffic to memory. Every transformation works on them."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from depthjax.models import ops, traps
from depthjax.models.decoders import trap
from depthjax.models.fast import algebra
from depthjax.models.ops import widen
from depthjax.shapes import Features, Windows

type Arrays = tuple[Array, ...]
ACCELERATORS = ("gpu", "tpu")
TILE = 8  # XLA pads a product's sides to multiples of this, and would copy the scores to do so.

# The backward pass repeats these from their narrow inputs, and so keeps none of their float32 steps.
ops.gelu.form_for(*ACCELERATORS)(jax.checkpoint(algebra.gelu))
ops.silu.form_for(*ACCELERATORS)(jax.checkpoint(ops.silu.definition))
ops.tanh_gelu.form_for(*ACCELERATORS)(jax.checkpoint(ops.tanh_gelu.definition))
ops.scale_channels.form_for(*ACCELERATORS)(jax.checkpoint(ops.scale_channels.definition))
traps.trap_interpolate.form_for(*ACCELERATORS)(jax.checkpoint(algebra.trap_interpolate))
trap.trap_and_normalise.form_for(*ACCELERATORS)(jax.checkpoint(trap.trap_and_normalise.definition))
trap.enlarge_and_project.form_for(*ACCELERATORS)(jax.checkpoint(algebra.enlarge_and_project))


@trap.largest_of.form_for(*ACCELERATORS)
def largest_of(blocks: Sequence[Features]) -> Features:
    """The backward pass then reads one byte for each value, and not every block again. The first of equals wins."""
    values = lax.stop_gradient(blocks)
    largest, winner = values[0], jnp.zeros(values[0].shape, jnp.int8)
    for index, block in enumerate(values[1:], start=1):
        largest, winner = jnp.maximum(largest, block), jnp.where(block > largest, index, winner)
    return jax.checkpoint(lax.select_n)(winner, *blocks)


@jax.custom_jvp
def _add_bias(x: Array, bias: Array) -> Array:
    """In the compute type, so that the product before it can add it."""
    return x + bias.astype(x.dtype)


# Its gradient is still summed in float32.
_add_bias.defjvp(lambda inputs, tangents: (_add_bias(*inputs), ops.add_bias.definition(*tangents)))
ops.add_bias.form_for(*ACCELERATORS)(_add_bias)


@algebra.gram.form_for(*ACCELERATORS)
@jax.custom_jvp
def _gram(tokens: Array) -> Array:
    return algebra.gram.definition(tokens)


@_gram.defjvp
def _gram_tangent(inputs: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    """Makes the gradient one product in the compute type, in place of two in float32."""
    with ops.products_in(inputs[0].dtype):
        half = widen(inputs[0].mT @ tangents[0])
        return _gram(*inputs), half + half.mT


@algebra.weighted_sums.form_for(*ACCELERATORS)
@jax.custom_jvp
def _weighted_sums(x: Array, weights: Array) -> Array:
    """A product takes one type, so float32 weights would need a float32 copy of `x`."""
    return jnp.matmul(x, weights.astype(x.dtype), preferred_element_type=widen(x).dtype)


@_weighted_sums.defjvp
def _weighted_sums_tangent(inputs: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    (x, weights), (d_x, d_weights) = inputs, tangents
    with ops.products_in(x.dtype):
        return _weighted_sums(x, weights), widen(d_x @ weights.astype(x.dtype) + x @ d_weights.astype(x.dtype))


@ops.layer_norm.form_for(*ACCELERATORS)
@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _layer_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    return ops.layer_norm.definition(x, scale, bias, epsilon)


@_layer_norm.defjvp
def _layer_norm_tangent(epsilon: float, inputs: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    @jax.checkpoint
    def in_one_pass(x: Array, scale: Array, bias: Array) -> Array:
        """No sum here, or in its gradient, waits for another, so one kernel takes them all."""
        mean, mean_square = (values.mean(-1, keepdims=True) for values in (widen(x), jnp.square(widen(x))))
        factor = lax.rsqrt(jnp.maximum(mean_square - jnp.square(mean), 0) + epsilon)
        return ((widen(x) * factor - mean * factor) * scale + bias).astype(x.dtype)

    return _layer_norm(*inputs, epsilon), jax.jvp(in_one_pass, inputs, tangents)[1]


def _weights(query: Windows, key: Windows, added: Array) -> Array:
    """The scores and the weights are written in the compute type. Only the softmax itself is float32."""
    return lax.optimization_barrier(jax.nn.softmax(widen(algebra.scores(query, key)) + added).astype(key.dtype))


@jax.custom_jvp
def _attend(query: Windows, key: Windows, value: Windows, added: Array) -> Windows:
    return algebra.mix(_weights(query, key, added), value)


@_attend.defjvp
def _attend_tangent(inputs: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    """Written so that the gradient sums over each query's channels, not over its keys, as in FlashAttention."""

    @jax.checkpoint
    def through_softmax(weights: Array, value: Windows, attended: Windows, change: Array) -> Windows:
        weighted = widen(weights) * change
        mixed = algebra.mix(weighted.astype(value.dtype), value)
        return (mixed - weighted.sum(-1, keepdims=True) * attended).astype(value.dtype)

    (query, key, value, added), (d_query, d_key, d_value, d_added) = inputs, tangents
    with ops.products_in(value.dtype):  # This may be traced after the model's own setting has ended.
        weights = _weights(query, key, added)
        attended = algebra.mix(weights, value)
        d_scores = algebra.scores(d_query, key) + algebra.scores(query, d_key)
        change = lax.optimization_barrier((widen(d_scores) + d_added).astype(value.dtype))
        return attended, through_softmax(weights, value, attended, change) + algebra.mix(weights, d_value)


def _pad_to_tiles(x: Array, *axes: int, fill: float = 0.0) -> Array:
    widths = [(0, -length % TILE if axis - x.ndim in axes else 0) for axis, length in enumerate(x.shape)]
    return jnp.pad(x, widths, constant_values=fill)


@ops.attend.form_for(*ACCELERATORS)
def attend(
    query: Windows, key: Windows, value: Windows, bias: Array | None = None, mask: Array | None = None
) -> Windows:
    queries, keys = query.shape[-2], key.shape[-2]
    added = sum((term for term in (bias, mask) if term is not None), jnp.zeros((1, keys), widen(key).dtype))
    added = _pad_to_tiles(added, -2) if added.shape[-2] > 1 else added
    added = _pad_to_tiles(added, -1, fill=-jnp.inf)
    query, key, value = (_pad_to_tiles(x, -2) for x in (query * query.shape[-1] ** -0.5, key, value))
    return _attend(query, key, value, added)[..., :queries, :]
