"""Where a network keeps more precision than its compute type."""

from contextlib import AbstractContextManager, nullcontext

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


def products_in(dtype: DTypeLike) -> AbstractContextManager[None]:
    """Makes float32 mean float32. Left alone, a TPU multiplies it as bfloat16, and a GPU as TF32."""
    return nullcontext() if jnp.dtype(dtype).itemsize < 4 else jax.default_matmul_precision("highest")


def widen(x: Array) -> Array:
    """Casts to at least float32."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
