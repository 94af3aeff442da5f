"""Numerical operations, each defined once in stock JAX. `depthjax.models.fast` has faster forms of some."""

from depthjax.models.ops.attention import (
    LastRow,
    attend,
    attend_above_padding,
    attend_globally,
    attention_weights,
    from_windows,
    relative_position_bias,
    to_windows,
)
from depthjax.models.ops.convolutions import conv, depthwise_conv, depthwise_transposed_conv
from depthjax.models.ops.dense import (
    Weights,
    add_bias,
    add_residual,
    gelu,
    layer_norm,
    linear,
    matmul,
    mean_over_pixels,
    scale_channels,
    silu,
    tanh_gelu,
)
from depthjax.models.ops.forms import ANY_PLATFORM, compiler_options, operation, portable, tracing_for
from depthjax.models.ops.precision import products_in, widen
from depthjax.models.ops.resampling import adaptive_average_pool, max_pool, pooling_bins, resize, upsample

__all__ = [
    "ANY_PLATFORM",
    "LastRow",
    "Weights",
    "adaptive_average_pool",
    "add_bias",
    "add_residual",
    "attend",
    "attend_above_padding",
    "attend_globally",
    "attention_weights",
    "compiler_options",
    "conv",
    "depthwise_conv",
    "depthwise_transposed_conv",
    "from_windows",
    "gelu",
    "layer_norm",
    "linear",
    "matmul",
    "max_pool",
    "mean_over_pixels",
    "operation",
    "pooling_bins",
    "portable",
    "products_in",
    "relative_position_bias",
    "resize",
    "scale_channels",
    "silu",
    "tanh_gelu",
    "to_windows",
    "tracing_for",
    "upsample",
    "widen",
]
