"""The convolutional block of EfficientNet and MaxViT. Both were trained in TensorFlow, with its padding."""

import flax.linen as nn
import jax.numpy as jnp

from depthjax.models import ops
from depthjax.models.layers import PYTORCH_CONV, Activation, Conv3x3, DepthwiseConv, Linear, batch_norm, excite
from depthjax.shapes import DropPathSeeds, Features

EPSILON = 1e-3


def halving_conv(x: Features, conv: Conv3x3) -> Features:
    """At stride 2, TensorFlow centres a kernel on the odd pixels, and `conv` on the even ones."""
    return conv(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))))[:, 1:, 1:]


class InvertedBottleneck(nn.Module):
    """Widens to `hidden`, convolves each channel, reweighs the channels, and narrows."""

    features: int
    hidden: int
    squeezed: int
    size: int
    stride: int
    activation: Activation
    momentum: float
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: Features, drop_path_seeds: DropPathSeeds) -> Features:
        def activate(x: Features, name: str) -> Features:
            return self.activation(batch_norm(x, self.momentum, drop_path_seeds, name, EPSILON))

        if self.hidden != x.shape[-1]:
            x = activate(Linear(self.hidden, use_bias=False, kernel_init=PYTORCH_CONV, name="widen")(x), "norm1")
        x = DepthwiseConv(self.size, use_bias=False, kernel_init=PYTORCH_CONV, name="conv_dw")(x)
        x = activate(x[:, 1::2, 1::2] if self.stride == 2 else x, "norm2")
        x = excite(x, self.squeezed, ops.silu, use_bias=True)
        return Linear(self.features, use_bias=self.use_bias, kernel_init=PYTORCH_CONV, name="narrow")(x)
