"""Random bits from an integer hash, for the two places where `jax.random` is slow to compile.

Stochastic depth and weight initialisation each draw in hundreds of places, and every Threefry draw
costs XLA about a tenth of a second. A hash is a few integer operations that fuse with their user.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl


def scramble(bits: Array) -> Array:
    """MurmurHash3's finaliser: a bijection on uint32 in which every bit moves every other."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _fold_in(key: Array, data: Array | int) -> Array:
    return scramble(scramble(jnp.asarray(data, jnp.uint32) + jnp.uint32(0x9E3779B9)) ^ key)


def _bits(key: Array, bit_width: int, shape: tuple[int, ...]) -> Array:
    if bit_width != 32:
        raise TypeError("Weights must be initialised in float32.")
    return _fold_in(key, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))


_HASHED = define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: scramble(seed.astype(jnp.uint32))[None],
    split=lambda key, shape: _bits(key, 32, (*shape, 1)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="hashed",
)


def initialisation_key(seed: int | Array) -> Array:
    return jax.random.key(seed, impl=_HASHED)
