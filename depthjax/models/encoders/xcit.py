"""XCiT (El-Nouby et al., NeurIPS 2021) with 8x8 patches: the encoder of Trap-S and Trap-M."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array

from depthjax.models import layers, ops, records
from depthjax.models.layers import (
    PYTORCH_CONV,
    Conv3x3,
    DepthwiseConv,
    Gamma,
    LayerScale,
    Linear,
    Mlp,
    add_branch,
    batch_norm,
)
from depthjax.models.parts import Encoder, LayerGroups
from depthjax.shapes import DropPathSeeds, Features

HEADS = 8
LEAST_NORM = 1e-12
LayerNorm = partial(layers.LayerNorm, 1e-6)


class PatchEmbedding(nn.Module):
    width: int
    momentum: float

    @nn.compact
    def __call__(self, x: Features, drop_path_seeds: DropPathSeeds) -> Features:
        for index, width in enumerate((self.width // 4, self.width // 2, self.width)):
            convolve = Conv3x3(width, stride=2, use_bias=False, kernel_init=PYTORCH_CONV, name=f"conv{index}")
            x = batch_norm(convolve(ops.gelu(x) if index else x), self.momentum, drop_path_seeds, f"norm{index}")
        return x


def fourier_positions(height: int, width: int) -> Array:
    """[height, width, 64]: sines and cosines of the row, then of the column."""

    def encode(length: int) -> np.ndarray:
        position = np.arange(1, length + 1) / (length + 1e-6) * 2 * np.pi
        angle = position[:, None] / 10_000 ** (np.arange(16) / 16)
        return rearrange([np.sin(angle), np.cos(angle)], "wave position f -> position (f wave)")

    return jnp.concatenate(jnp.broadcast_arrays(encode(height)[:, None], encode(width)), axis=-1)


def _channel_attention(x: Features, qkv: ops.Weights, temperature: Array) -> tuple[Array, Array]:
    """The weights [batch, head, query channel, key channel], and the values [batch, head, channel, token]."""
    query, key, value = rearrange(
        ops.linear(x, qkv), "b h w (part n d) -> part b n d (h w)", part=3, n=len(temperature)
    )

    def unit_length(channels: Array) -> Array:
        return channels * jax.lax.rsqrt(jnp.square(channels).sum(-1, keepdims=True).clip(min=LEAST_NORM**2))

    cosines = unit_length(ops.widen(query)) @ unit_length(ops.widen(key)).mT
    return jax.nn.softmax(cosines * temperature), value


@ops.operation()
def cross_covariance_attention(x: Features, qkv: ops.Weights, temperature: Array, proj: ops.Weights) -> Features:
    """Attention between channels: softmax(temperature * the cosines of queries and keys) mixes the values."""
    weights, value = _channel_attention(x, qkv, temperature)
    mixed = rearrange(weights.astype(x.dtype) @ value, "b n d (h w) -> b h w (n d)", h=x.shape[1])
    return ops.linear(mixed, proj)


class CrossCovarianceAttention(nn.Module):
    @nn.compact
    def __call__(self, x: Features, gamma: Gamma) -> Features:
        width = x.shape[-1]
        qkv, proj = Linear(3 * width, name="qkv").weights(width), Linear(width, name="proj")
        temperature = self.param("temperature", nn.initializers.ones, (HEADS, 1, 1), jnp.float32)

        def record() -> records.Record:
            weights, value = _channel_attention(x, qkv, temperature)
            output = cross_covariance_attention(x, qkv, temperature, proj.weights(width))
            return records.ChannelAttention(weights, value.reshape(*value.shape[:3], *x.shape[1:3]), output)

        records.keep(self, record)
        return cross_covariance_attention(x, qkv, temperature, proj.weights(width, gamma))


class LocalPatchInteraction(nn.Module):
    momentum: float

    @nn.compact
    def __call__(self, x: Features, gamma: Gamma, drop_path_seeds: DropPathSeeds) -> Features:
        x = ops.gelu(DepthwiseConv(3, kernel_init=PYTORCH_CONV, name="conv1")(x))
        x = batch_norm(x, self.momentum, drop_path_seeds, "norm")
        return DepthwiseConv(3, kernel_init=PYTORCH_CONV, name="conv2")(x, gamma)


class XcitBlock(nn.Module):
    layer_scale: float
    drop_path: float
    momentum: float

    @nn.compact
    def __call__(self, x: Features, drop_path_seeds: DropPathSeeds) -> Features:
        width = x.shape[-1]
        gamma1, gamma2, gamma3 = (LayerScale(self.layer_scale, name=f"ls{index}")(width) for index in (1, 2, 3))
        y = CrossCovarianceAttention(name="attn")(LayerNorm(name="norm1")(x), gamma1)
        x = add_branch(x, y, self.drop_path, drop_path_seeds)
        y = LocalPatchInteraction(self.momentum, name="local_mp")(LayerNorm(name="norm3")(x), gamma3, drop_path_seeds)
        x = add_branch(x, y, self.drop_path, drop_path_seeds)
        y = Mlp(4 * width, width, name="mlp")(LayerNorm(name="norm2")(x), gamma2)
        return add_branch(x, y, self.drop_path, drop_path_seeds)


class Xcit(Encoder):
    width: int
    depth: int
    layer_scale: float
    drop_path: float
    batch_norm_momentum: float = 0.001

    @property
    def strides(self) -> tuple[int, ...]:
        return (8,) * self.depth

    @property
    def layer_groups(self) -> LayerGroups:
        return LayerGroups(("patch_embed", "positions"), tuple((f"block{index}",) for index in range(self.depth)))

    @nn.compact
    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        x = self.block(PatchEmbedding)(self.width, self.batch_norm_momentum, name="patch_embed")(
            images, drop_path_seeds
        )
        x += Linear(self.width, name="positions")(fourier_positions(*x.shape[1:3]).astype(x.dtype))
        outputs = []
        for index in range(self.depth):
            block = self.block(XcitBlock)(
                self.layer_scale, self.drop_path, self.batch_norm_momentum, name=f"block{index}"
            )
            x = block(x, drop_path_seeds)
            outputs.append(x)
        return outputs
