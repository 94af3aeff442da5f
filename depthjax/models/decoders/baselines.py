"""The decoders that DwinFormer's Table IV compares with Dwin-CAT.

The paper only names them. Each keeps Dwin-CAT's widths, skips and upsampling, and changes how a skip joins.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp

from depthjax.models import ops
from depthjax.models.attention import WindowBlock
from depthjax.models.layers import PYTORCH_CONV, Conv3x3, LayerNorm, Linear, TransposedConv
from depthjax.models.parts import Decoder, pyramid
from depthjax.shapes import DropPathSeeds, Features


class ConvBlock(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        for index in (1, 2):
            x = Conv3x3(self.features, kernel_init=PYTORCH_CONV, name=f"conv{index}")(x)
            x = ops.gelu(LayerNorm(name=f"norm{index}")(x))
        return x


class SkipDecoder(Decoder):
    """From stride 32 to 4, it joins each skip and then upsamples."""

    decoder_widths: tuple[int, ...] = (64, 128, 256, 512)

    @nn.nowrap
    def join(self, x: Features, skip: Features, drop_path_seeds: DropPathSeeds, name: str) -> Features:
        raise NotImplementedError

    @nn.nowrap
    def project(self, skip: Features, level: int) -> Features:
        return Linear(self.decoder_widths[level], name=f"skip{level}_proj")(LayerNorm(name=f"skip{level}_norm")(skip))

    @nn.compact
    def __call__(self, blocks: Sequence[Features], strides: Sequence[int], drop_path_seeds: DropPathSeeds) -> Features:
        skips = pyramid(blocks, strides, self.decoder_widths)
        x = Linear(self.decoder_widths[3], name="bottleneck")(skips[3])
        for level in (3, 2, 1, 0):
            x = self.join(x, self.project(skips[level], level), drop_path_seeds, f"level{level}")
            if level:
                x = TransposedConv(self.decoder_widths[level - 1], 2, name=f"upsample{level}")(x)
        return x


class AddConv(SkipDecoder):
    @nn.nowrap
    def join(self, x: Features, skip: Features, drop_path_seeds: DropPathSeeds, name: str) -> Features:
        return self.block(ConvBlock)(x.shape[-1], name=name)(x + skip)


class ConcatConv(SkipDecoder):
    @nn.nowrap
    def join(self, x: Features, skip: Features, drop_path_seeds: DropPathSeeds, name: str) -> Features:
        return self.block(ConvBlock)(x.shape[-1], name=name)(jnp.concatenate([x, skip], axis=-1))


class Sam(SkipDecoder):
    """PixelFormer's skip attention module (Agarwal and Arora, WACV 2023)."""

    @nn.nowrap
    def join(self, x: Features, skip: Features, drop_path_seeds: DropPathSeeds, name: str) -> Features:
        x = Conv3x3(x.shape[-1], kernel_init=PYTORCH_CONV, name=f"{name}_query_conv")(x)
        skip = Conv3x3(x.shape[-1], kernel_init=PYTORCH_CONV, name=f"{name}_skip_conv")(skip)
        context = LayerNorm(name=f"{name}_skip_norm")(skip)
        y = self.block(WindowBlock)(7, mlp_ratio=4, project_query=True, name=name)(x, context, drop_path_seeds)
        return LayerNorm(name=f"{name}_norm")(y) + x + skip


class NestedSkip(SkipDecoder):
    """UNet++ (Zhou et al., 2018): each node sees every earlier node of its level, and the one below."""

    @nn.compact
    def __call__(self, blocks: Sequence[Features], strides: Sequence[int], drop_path_seeds: DropPathSeeds) -> Features:
        widths = self.decoder_widths
        nodes = [[self.project(skip, level)] for level, skip in enumerate(pyramid(blocks, strides, widths))]
        for column in (1, 2, 3):
            for level in range(4 - column):
                below = TransposedConv(widths[level], 2, name=f"upsample{level}_{column}")(nodes[level + 1][column - 1])
                node = self.block(ConvBlock)(widths[level], name=f"node{level}_{column}")
                nodes[level].append(node(jnp.concatenate([*nodes[level], below], axis=-1)))
        return nodes[0][-1]
