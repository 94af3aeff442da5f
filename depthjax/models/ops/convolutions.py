"""Convolutions."""

from einops import rearrange
from jax import Array, lax

from depthjax.models.ops.forms import operation
from depthjax.shapes import Features


def _convolve(x: Features, kernel: Array, stride: int = 1, groups: int = 1) -> Features:
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, feature_group_count=groups
    )


@operation("stride")
def conv(x: Features, kernel: Array, stride: int = 1) -> Features:
    """Convolves with an odd [k, k, inputs, outputs] kernel, padding by k // 2 on every side."""
    return _convolve(x, kernel, stride)


@operation()
def depthwise_conv(x: Features, kernel: Array) -> Features:
    """Convolves each channel with its own slice of an odd [k, k, maps, channels] kernel.

    The input is that many maps side by side, and their results are summed.
    """
    y = _convolve(x, rearrange(kernel, "i j n c -> i j 1 (n c)"), groups=x.shape[-1])
    return rearrange(y, "b h w (n c) -> n b h w c", n=kernel.shape[2]).sum(0)


@operation()
def depthwise_transposed_conv(x: Features, kernel: Array) -> Features:
    """Each value becomes a k x k cell: itself times its channel's slice of a [k, k, channels] kernel."""
    return rearrange(x[:, :, None, :, None] * kernel[:, None], "b h i w j c -> b (h i) (w j) c")
