"""Layers that several networks share.

Weights are stored in float32. Every layer computes in the type of its input, so casting the image
sets the precision of the whole network.
"""

import zlib
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jax import Array
from jax.nn.initializers import Initializer

from depthjax.models import ops
from depthjax.models.hashing import scramble
from depthjax.shapes import DropPathSeeds, Features

type Activation = Callable[[Array], Array]
type Gamma = Annotated[Array, "[channels]"] | None
"""LayerScale's factors. A branch's last layer multiplies its weights by them, which costs less than its outputs."""
# The papers' "truncated normal" is cut at +-2, which is a hundred deviations out.
SMALL_NORMAL = nn.initializers.normal(0.02)
PYTORCH_CONV = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _scaled(weights: Array, gamma: Gamma) -> Array:
    return weights if gamma is None else weights * gamma


class Affine(nn.Module):
    """A layer with a kernel and, optionally, a bias."""

    _: KW_ONLY
    use_bias: bool = True
    kernel_init: Initializer = SMALL_NORMAL

    def kernel_for(self, x: Array, *shape: int, gamma: Gamma = None) -> Array:
        return _scaled(self.param("kernel", self.kernel_init, shape, jnp.float32), gamma).astype(x.dtype)

    def kernel_and_bias(self, features: int, *kernel_shape: int, gamma: Gamma = None) -> ops.Weights:
        kernel = self.param("kernel", self.kernel_init, kernel_shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (features,), jnp.float32)
        return ops.Weights(_scaled(kernel, gamma), _scaled(bias, gamma))

    def add_bias(self, y: Array, gamma: Gamma = None) -> Array:
        if not self.use_bias:
            return y
        return ops.add_bias(y, _scaled(self.param("bias", nn.initializers.zeros, y.shape[-1:], jnp.float32), gamma))


class Linear(Affine):
    """Also what the papers call a 1x1 convolution."""

    features: int

    @nn.compact
    def __call__(self, x: Array, gamma: Gamma = None, pad: Callable[[Array], Array] | None = None) -> Array:
        """The result is that for `pad(x)`, without the work of multiplying its zeros."""
        y = ops.matmul(x, self.kernel_for(x, x.shape[-1], self.features, gamma=gamma))
        return self.add_bias(pad(y) if pad else y, gamma)

    @nn.compact
    def weights(self, inputs: int, gamma: Gamma = None) -> ops.Weights:
        return self.kernel_and_bias(self.features, inputs, self.features, gamma=gamma)


class Conv3x3(Affine):
    features: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Features) -> Features:
        return self.add_bias(ops.conv(x, self.kernel_for(x, 3, 3, x.shape[-1], self.features), self.stride))


class DepthwiseConv(Affine):
    """With `groups_of` n, the input is n maps side by side, and their results are summed."""

    size: int
    groups_of: int = 1

    @nn.compact
    def __call__(self, x: Features, gamma: Gamma = None) -> Features:
        kernel = self.kernel_for(x, self.size, self.size, self.groups_of, x.shape[-1] // self.groups_of, gamma=gamma)
        return self.add_bias(ops.depthwise_conv(x, kernel), gamma)


class PatchConv(Affine):
    """A convolution whose stride equals its size."""

    features: int
    size: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel = self.kernel_for(x, self.size, self.size, x.shape[-1], self.features)
        patches = rearrange(x, "b (h i) (w j) c -> b h w (i j c)", i=self.size, j=self.size)
        return self.add_bias(ops.matmul(patches, kernel.reshape(-1, self.features)))


class TransposedConv(Affine):
    """A transposed convolution whose stride equals its size; depthwise without `features`."""

    features: int | None
    size: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel = self.kernel_for(x, self.size, self.size, self.features or 1, x.shape[-1])
        if not self.features:
            return self.add_bias(ops.depthwise_transposed_conv(x, kernel[:, :, 0]))
        cells = ops.matmul(x, rearrange(kernel, "i j o c -> c (i j o)"))
        return self.add_bias(rearrange(cells, "b h w (i j c) -> b (h i) (w j) c", i=self.size, j=self.size))

    @nn.compact
    def weights(self, inputs: int) -> ops.Weights:
        return self.kernel_and_bias(self.features or inputs, self.size, self.size, self.features or 1, inputs)


class LayerNorm(nn.Module):
    epsilon: float = 1e-5

    @nn.compact
    def weights(self, width: int) -> ops.Weights:
        scale = self.param("scale", nn.initializers.ones, (width,), jnp.float32)
        return ops.Weights(scale, self.param("bias", nn.initializers.zeros, (width,), jnp.float32))

    def __call__(self, x: Array) -> Array:
        return ops.layer_norm(x, *self.weights(x.shape[-1]), self.epsilon)


def batch_norm(
    x: Features, momentum: float, drop_path_seeds: DropPathSeeds, name: str, epsilon: float = 1e-5
) -> Features:
    """`momentum` is PyTorch's: the weight of the newest batch."""
    evaluating = drop_path_seeds is None
    return nn.BatchNorm(evaluating, momentum=1 - momentum, epsilon=epsilon, dtype=x.dtype, name=name)(x)


def excite(x: Features, squeezed: int, activation: Activation, use_bias: bool) -> Features:
    """Squeeze-and-excitation: scales each channel by a function of the whole map's means."""
    linear, means = partial(Linear, use_bias=use_bias, kernel_init=PYTORCH_CONV), ops.mean_over_pixels(x)
    gate = nn.sigmoid(linear(x.shape[-1], name="excite")(activation(linear(squeezed, name="squeeze")(means))))
    return ops.scale_channels(x, gate)


class Mlp(nn.Module):
    hidden: int
    features: int
    activation: Activation | None = None  # GELU, unless given.

    @nn.compact
    def __call__(self, x: Array, gamma: Gamma = None) -> Array:
        hidden = (self.activation or ops.gelu)(Linear(self.hidden, name="fc1")(x))
        return Linear(self.features, name="fc2")(hidden, gamma)


class LayerScale(nn.Module):
    """A learned factor for each channel of a branch's output; none if `start` is None."""

    start: float | None

    @nn.compact
    def __call__(self, channels: int) -> Gamma:
        if self.start is None:
            return None
        return self.param("gamma", nn.initializers.constant(self.start), (channels,), jnp.float32)


class DropPath(nn.Module):
    """Stochastic depth. An example's fate depends only on its seed and on which branch this is."""

    rate: float

    def __call__(self, x: Features, drop_path_seeds: DropPathSeeds) -> Features:
        if drop_path_seeds is None or self.rate == 0:
            return x
        branch = jnp.uint32(zlib.crc32("/".join(self.path).encode()))
        kept = scramble(drop_path_seeds ^ branch) >= jnp.uint32(self.rate * 2**32)
        return (ops.widen(x) * jnp.expand_dims(kept, range(1, x.ndim)) / (1 - self.rate)).astype(x.dtype)


def add_branch(x: Features, branch: Features, drop_path: float, drop_path_seeds: DropPathSeeds) -> Features:
    """A residual connection with stochastic depth."""
    return ops.add_residual(x, DropPath(drop_path)(branch, drop_path_seeds))


class Resample(nn.Module):
    """Takes a feature map from one stride to another, keeping its width."""

    from_stride: int
    to_stride: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        if self.from_stride > self.to_stride:
            return TransposedConv(None, self.from_stride // self.to_stride, name="conv")(x)
        if self.from_stride < self.to_stride:
            return PatchConv(x.shape[-1], self.to_stride // self.from_stride, name="conv")(x)
        return x

    @nn.compact
    def enlarging_weights(self, width: int) -> ops.Weights:
        return TransposedConv(None, self.from_stride // self.to_stride, name="conv").weights(width)
