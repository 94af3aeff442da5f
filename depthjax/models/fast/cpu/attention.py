"""Attention, with a backward pass that keeps only its weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from depthjax.models import ops
from depthjax.models.fast import algebra
from depthjax.models.fast.algebra import mix, scores
from depthjax.models.fast.cpu.barriers import fused_sum, fusion_barrier, store, store_gradient
from depthjax.models.ops import products_in, widen
from depthjax.shapes import Features, Windows

type _Saved = tuple[Any, ...]


@ops.to_windows.form_for("cpu")
def to_windows(x: Features, window: int, heads: int, grid: bool) -> Windows:
    return store_gradient(ops.to_windows.definition(store(x), window, heads, grid))


@ops.from_windows.form_for("cpu")
def from_windows(x: Windows, window: int, rows: int, grid: bool) -> Features:
    return store(ops.from_windows.definition(x, window, rows, grid))


@ops.relative_position_bias.form_for("cpu")
def relative_position_bias(table: Array, window: int) -> Array:
    """A one-hot product for the columns and slices for the rows, because the gradient of a gather is a slow scatter."""
    table = rearrange(table, "(u v) n -> u v n", u=2 * window - 1)[::-1]
    strips = jnp.einsum("uvn,jlv->njul", table, algebra.one_hot_offsets(window, table.dtype), precision="highest")
    strips = store(rearrange(strips, "n j u l -> n j (u l)"))
    starts = (window - 1 - np.arange(window)) * window
    return store(jnp.concatenate([strips[:, :, start : start + window**2] for start in starts], axis=1))


def _collect(weights: Array, rows: Windows, like: Windows) -> Windows:
    """The transpose of `mix`: what each key receives from the queries."""
    weights, rows = (x.reshape(*like.shape[:3], -1, x.shape[-1]) for x in (weights, rows))
    # Transposes the smaller operand.
    return weights.mT @ rows if weights.shape[-1] < 2 * rows.shape[-1] else (rows.mT @ weights).mT


def _attend_and_save(
    query: Windows, key: Windows, value: Windows, bias: Array | None, mask: Array | None
) -> tuple[Windows, _Saved]:
    query, key, value = map(store, (query, key, value))
    logits = scores(query, key, wide=True) * query.shape[-1] ** -0.5
    if added := [store(term) for term in (bias, mask) if term is not None]:
        logits = store(sum(added, logits))
    weights = store(jax.nn.softmax(logits).astype(value.dtype))
    attended = store(mix(weights, value))
    return attended, (query, key, value, weights, attended, bias)


def _attention_gradients(saved: _Saved, gradient: Windows) -> tuple[Array | None, ...]:
    *arrays, bias = saved
    query, key, value, weights, attended, gradient = fusion_barrier(*arrays, gradient)
    expected = store(fused_sum(widen(gradient) * attended, -1))
    with products_in(value.dtype):
        logits = store((weights * (scores(gradient, value, wide=True) - expected)).astype(value.dtype))
        scale = query.shape[-1] ** -0.5
        return (
            mix(logits, key) * scale,
            _collect(logits, query, key) * scale,
            _collect(weights, gradient, value),
            None if bias is None else widen(logits).sum((0, 2))[:, None].astype(bias.dtype),
            None,
        )


@jax.custom_vjp
def _attend(
    query: Windows, key: Windows, value: Windows, bias: Array | None = None, mask: Array | None = None
) -> Windows:
    return _attend_and_save(query, key, value, bias, mask)[0]


_attend.defvjp(_attend_and_save, _attention_gradients)
ops.attend.form_for("cpu")(_attend)
