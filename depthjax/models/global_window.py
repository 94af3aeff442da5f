"""DwinFormer's global window generator, which its encoder and its decoder both use."""

from typing import Any

import flax.linen as nn

from depthjax.models import ops
from depthjax.models.layers import PYTORCH_CONV, DepthwiseConv, Linear, excite
from depthjax.shapes import Features

# By level, from stride 4 to stride 32. These are GCViT's.
WINDOWS = (7, 7, 14, 7)
POOLINGS = (3, 2, 0, 0)


class MbConv(nn.Module):
    """Depthwise convolution, squeeze-and-excitation and a 1x1 convolution, added to the input."""

    @nn.compact
    def __call__(self, x: Features) -> Features:
        width = x.shape[-1]
        options: dict[str, Any] = {"use_bias": False, "kernel_init": PYTORCH_CONV}
        y = excite(ops.gelu(DepthwiseConv(3, **options, name="conv_dw")(x)), width // 4, ops.gelu, use_bias=False)
        return x + Linear(width, **options, name="conv_pw")(y)


class GlobalWindow(nn.Module):
    """Summarises a whole map, of any size, in one window."""

    level: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        poolings = POOLINGS[self.level]
        for index in range(max(poolings, 1)):
            x = MbConv(name=f"conv{index + 1}")(x)
            if poolings:
                x = ops.max_pool(x)
        return ops.adaptive_average_pool(x, WINDOWS[self.level])
