"""cuDNN's fused attention, which writes no scores to memory. It has no forward-mode derivative."""

from typing import Literal

import jax
import jax.numpy as jnp
from einops import rearrange

from depthjax.models import ops
from depthjax.models.fast import algebra
from depthjax.shapes import Windows

OLDEST_CARD = 8.0  # The compute capability of an A100. A T4 or a V100 has no such kernel.


def has_fused_attention() -> bool:
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= OLDEST_CARD


def fused_attention(query: Windows, key: Windows, value: Windows, library: Literal["cudnn", "xla"]) -> Windows:
    """cuDNN trains only on even lengths, so an odd one gets a token that is then ignored."""
    batch, _, _, tokens, _ = query.shape
    query, key, value = (
        jnp.pad(rearrange(x, "b n 1 t d -> b t n d"), ((0, 0), (0, tokens % 2), (0, 0), (0, 0)))
        for x in (query, key, value)
    )
    lengths = jnp.full(batch, tokens, jnp.int32) if tokens % 2 else None
    attended = jax.nn.dot_product_attention(query, key, value, key_value_seq_lengths=lengths, implementation=library)
    return rearrange(attended[:, :tokens], "b t n d -> b n 1 t d")


@ops.attend_globally.form_for("gpu")
def attend_globally(query: Windows, key: Windows, value: Windows) -> Windows:
    if query.dtype == jnp.bfloat16 and has_fused_attention():
        return fused_attention(query, key, value, "cudnn")
    return algebra.attend_globally(query, key, value)
