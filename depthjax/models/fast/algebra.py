"""The same results with less work, in stock JAX, for every backend."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array, lax
from jax.typing import DTypeLike

from depthjax.models import ops, traps
from depthjax.models.decoders import trap
from depthjax.models.encoders import xcit
from depthjax.models.ops import ANY_PLATFORM, Weights, widen
from depthjax.shapes import Features, Windows, ceil_div

# Each trap of Eq. 1 is 1 where x's distance from the nearest multiple of pi, in units of pi, is between these.
LOWER = ((1 / 6, -1), (1 / 12, 1 / 4))  # [[t1, t3], [t2, t4]]
UPPER = ((1, 1 / 3), (5 / 12, 1))
MOST_SCORES = 2**22  # One head holds at most this many scores at a time, as many as 2,048 tokens have.
exact_einsum = partial(jnp.einsum, precision="highest")


def normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * lax.erf(x * math.sqrt(0.5))


@ops.gelu.form_for(ANY_PLATFORM)
def gelu(x: Array) -> Array:
    """`jax.nn.gelu` goes through erfc, which is slower."""
    return (widen(x) * normal_cdf(widen(x))).astype(x.dtype)


def open_traps(x: Features) -> Array:
    """Eq. 1 without a sine, as the boolean cells [batch, height, 2, width, 2, channels]."""
    turns = widen(x)[:, :, None, :, None] / jnp.pi
    distance = jnp.abs(turns - jnp.round(turns))
    lower, upper = (jnp.asarray(edge, distance.dtype)[:, None, :, None] for edge in (LOWER, UPPER))
    return (lower < distance) & (distance < upper)


def trapped_cells(x: Features) -> Array:
    return jnp.where(open_traps(x), x[:, :, None, :, None], 0)


@traps.trap_interpolate.form_for(ANY_PLATFORM)
def trap_interpolate(x: Features) -> Features:
    return rearrange(trapped_cells(x), "b h i w j c -> b (h i) (w j) c")


def one_hot_offsets(window: int, dtype: DTypeLike) -> np.ndarray:
    """[query, key, offset], along one side of a window."""
    position = np.arange(window)
    return np.eye(2 * window - 1, dtype=dtype)[position[:, None] - position + window - 1]


@ops.relative_position_bias.form_for(ANY_PLATFORM)
def relative_position_bias(table: Array, window: int) -> Array:
    """Two small products. The gradient of a gather is a scatter, which is slow and sums in no fixed order."""
    one_hot = one_hot_offsets(window, table.dtype)
    table = rearrange(table, "(u v) n -> u v n", u=2 * window - 1)
    bias = exact_einsum("iku,unjl->nijkl", one_hot, exact_einsum("uvn,jlv->unjl", table, one_hot))
    return rearrange(bias, "n i j k l -> n (i j) (k l)")


def scores(query: Windows, key: Windows, wide: bool = False) -> Array:
    """A key of one window is shared, which makes one long product."""
    rows = query.reshape(*key.shape[:3], -1, query.shape[-1])
    products = jnp.matmul(rows, key.mT, preferred_element_type=widen(key).dtype if wide else None)
    return products.reshape(*query.shape[:-1], -1)


def mix(weights: Array, value: Windows) -> Windows:
    return (weights.reshape(*value.shape[:3], -1, weights.shape[-1]) @ value).reshape(*weights.shape[:-1], -1)


@ops.attend_above_padding.form_for(ANY_PLATFORM)
def attend_above_padding(
    query: Windows, key: Windows, value: Windows, bias: Array, mask: Array, last_row: ops.LastRow
) -> Windows:
    """Attends in the last row of windows apart, without its padded tokens."""
    windows, tokens = query.shape[2:4]
    above, real = windows - last_row.windows, last_row.tokens
    shared = key.shape[2] < windows
    mask = jnp.broadcast_to(mask, (key.shape[2], 1, tokens))

    def part(chosen: slice, queries: int) -> Windows:
        key_windows, keys = (slice(None), tokens) if shared else (chosen, queries)
        attended = ops.attend(
            query[:, :, chosen, :queries],
            key[:, :, key_windows, :keys],
            value[:, :, key_windows, :keys],
            bias[..., :queries, :keys],
            mask[key_windows, :, :keys],
        )
        return jnp.pad(attended, [(0, 0)] * 3 + [(0, tokens - queries), (0, 0)])

    return jnp.concatenate([part(slice(above), tokens), part(slice(above, None), real)], axis=2)


@ops.attend_globally.form_for(ANY_PLATFORM)
def attend_globally(query: Windows, key: Windows, value: Windows) -> Windows:
    """A run of queries at a time, so that memory grows with the tokens and not with their square."""
    tokens = query.shape[-2]
    runs = ceil_div(tokens * key.shape[-2], MOST_SCORES)
    if runs == 1:
        return ops.attend(query, key, value)
    query = jnp.pad(query, [(0, 0)] * 3 + [(0, -tokens % runs), (0, 0)])
    query = rearrange(query, "b n w (run t) d -> run b n w t d", run=runs)
    attended = lax.map(jax.checkpoint(lambda run: ops.attend(run, key, value)), query)
    return rearrange(attended, "run b n w t d -> b n w (run t) d")[..., :tokens, :]


@ops.operation()
def gram(tokens: Array) -> Array:
    """[batch, token, channel] to [batch, channel, channel]: the sum of outer products, in at least float32."""
    return jnp.einsum("btc,btd->bcd", tokens, tokens, preferred_element_type=widen(tokens).dtype)


@ops.operation()
def matmul_for_each_image(tokens: Array, matrices: Array) -> Array:
    return tokens @ matrices


@xcit.cross_covariance_attention.form_for(ANY_PLATFORM)
def cross_covariance_attention(x: Features, qkv: Weights, temperature: Array, proj: Weights) -> Features:
    """Never forms queries, keys or values, which halves the work on tokens.

    Their cosines follow from the tokens' second moments, and projecting, mixing and projecting again is one matrix.
    A 1 is appended to each token, so that a bias is a matrix's last row.
    """
    tokens = rearrange(x, "b h w c -> b (h w) c")
    count = jnp.full((x.shape[0], 1, 1), tokens.shape[1], widen(x).dtype)
    sums = count * ops.mean_over_pixels(x)[:, 0]
    moments = jnp.block([[gram(tokens), sums.mT], [sums, count]])
    rows = jnp.concatenate([qkv.kernel, qkv.bias[None]]).astype(moments.dtype)
    query, key, value = rearrange(rows, "c (part n d) -> part n d c", part=3, n=len(temperature))

    query_moments, key_moments = (exact_einsum("ndc,bce->bnde", part, moments) for part in (query, key))
    query_norm = jnp.sqrt((query_moments * query).sum(-1, keepdims=True).clip(min=xcit.LEAST_NORM**2))
    key_norm = jnp.sqrt((key_moments * key).sum(-1, keepdims=True).clip(min=xcit.LEAST_NORM**2))
    cosines = exact_einsum("bnqe,nke->bnqk", query_moments, key) / query_norm / key_norm.mT
    weights = jax.nn.softmax(cosines * temperature)

    mixed = rearrange(exact_einsum("bnqk,nkc->bnqc", weights, value), "b n q c -> b c (n q)")
    matrix = ops.matmul(mixed.astype(x.dtype), proj.kernel.astype(x.dtype))
    y = matmul_for_each_image(tokens, matrix[:, :-1])
    return (widen(y) + matrix[:, -1:] + proj.bias).astype(x.dtype).reshape(x.shape)


@ops.operation()
def weighted_sums(x: Array, weights: Array) -> Array:
    """[..., channel] and [channel, sum] to [..., sum], in at least float32."""
    return exact_einsum("...c,cp->...p", widen(x), weights)


@trap.enlarge_and_project.form_for(ANY_PLATFORM)
def enlarge_and_project(x: Features, cells: Weights, norm: Weights, proj: Weights) -> Features:
    """Never forms the enlarged map.

    Each place in a cell only rescales the channels of `x` and adds a bias, so its statistics and its projection are
    products of `x` itself.
    """
    size, width, wide = len(cells.kernel), x.shape[-1], widen(x).dtype
    gains, offset = cells.kernel.reshape(-1, width).T.astype(wide), cells.bias.astype(wide)  # [channel, place]
    first_moments = weighted_sums(x, jnp.hstack([gains, 2 * gains * offset[:, None]]))
    mean = (first_moments[..., : size**2] + offset.sum()) / width
    squares = weighted_sums(jnp.square(x), jnp.square(gains))
    mean_square = (squares + first_moments[..., size**2 :] + jnp.square(offset).sum()) / width
    factor = lax.rsqrt(jnp.maximum(mean_square - jnp.square(mean), 0) + trap.EPSILON)

    matrix = norm.kernel[:, None] * proj.kernel
    matrix -= matrix.mean(0)  # Centring the matrix does the norm's subtraction of the mean.
    centred = ops.matmul(x, rearrange(gains[:, :, None] * matrix[:, None], "c p o -> c (p o)").astype(x.dtype))
    centred = centred.reshape(*factor.shape, -1) + exact_einsum("c,co->o", offset, matrix)
    y = centred * factor[..., None] + exact_einsum("c,co->o", norm.bias, proj.kernel) + proj.bias
    return rearrange(y.astype(x.dtype), "b h w (i j) o -> b (h i) (w j) o", i=size)
