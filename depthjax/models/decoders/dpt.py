"""DPT (Ranftl et al., ICCV 2021), as Depth Anything V2 has it."""

from collections.abc import Sequence

import flax.linen as nn

from depthjax.errors import InputError
from depthjax.models import ops
from depthjax.models.layers import PYTORCH_CONV, Conv3x3, Linear, TransposedConv
from depthjax.models.parts import Decoder, stage_ends
from depthjax.shapes import DropPathSeeds, Features, Size

HEAD_WIDTH = 32
OUTPUT_SCALE = 14 / 16  # The head works at the size that DINOv2 sees.


def conv(features: int, name: str, stride: int = 1, use_bias: bool = True) -> Conv3x3:
    return Conv3x3(features, stride, use_bias=use_bias, kernel_init=PYTORCH_CONV, name=name)


class Reassemble(nn.Module):
    """Brings one block's output to one level of the pyramid."""

    hidden: int
    features: int
    from_stride: int
    to_stride: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        x = Linear(self.hidden, name="projection")(x)
        if self.from_stride > self.to_stride:
            x = TransposedConv(self.hidden, self.from_stride // self.to_stride, name="up")(x)
        for index in range((self.to_stride // self.from_stride).bit_length() - 1):
            x = conv(self.hidden, f"down{index}", stride=2)(x)
        return conv(self.features, "conv", use_bias=False)(x)


class ResidualUnit(nn.Module):
    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = conv(x.shape[-1], "convolution1")(nn.relu(x))
        return ops.add_residual(x, conv(x.shape[-1], "convolution2")(nn.relu(y)))


class Fusion(nn.Module):
    size: Size

    @nn.compact
    def __call__(self, coarser: Features | None, skip: Features) -> Features:
        x = skip if coarser is None else coarser + ResidualUnit(name="residual_layer1")(skip)
        # The projection comes after the resizing in the paper. They commute, and this way it has a quarter of the work.
        x = Linear(x.shape[-1], kernel_init=PYTORCH_CONV, name="projection")(ResidualUnit(name="residual_layer2")(x))
        return ops.resize(x, self.size, align_corners=True)


class Dpt(Decoder):
    decoder_widths: tuple[int, ...] = (48, 96, 192, 384)  # At strides 4 to 32.
    fusion_width: int = 64
    block_ends: tuple[int, ...] | None = None  # How many blocks have run at each of the four outputs.
    coarse_head: bool = False  # The last two convolutions work at about half the resolution, which is cheaper.

    @nn.compact
    def __call__(self, blocks: Sequence[Features], strides: Sequence[int], drop_path_seeds: DropPathSeeds) -> Features:
        widths, ends = self.decoder_widths, self.block_ends or stage_ends(strides)
        if len(widths) != 4 or ends[-1] != len(blocks):
            raise InputError(f"DPT needs 4 decoder_widths, not {widths}, and an encoder of {ends[-1]} blocks.")
        skips = [
            Reassemble(width, self.fusion_width, strides[end - 1], 4 << level, name=f"reassemble{level}")(
                blocks[end - 1]
            )
            for level, (width, end) in enumerate(zip(widths, ends, strict=True))
        ]
        # Each level is brought to the size of the next finer one, which need not be twice its own.
        sizes = [(skip.shape[1], skip.shape[2]) for skip in skips]
        sizes.insert(0, sizes[0] if self.coarse_head else (2 * sizes[0][0], 2 * sizes[0][1]))
        x = self.block(Fusion)(sizes[3], name="fusion3")(None, skips[3])
        for level in (2, 1, 0):
            x = self.block(Fusion)(sizes[level], name=f"fusion{level}")(x, skips[level])
        scale = 2 if self.coarse_head else 2 * OUTPUT_SCALE
        size = (round(scale * x.shape[1]), round(scale * x.shape[2]))
        x = ops.resize(conv(self.fusion_width // 2, "conv1")(x), size, align_corners=True)
        return nn.relu(conv(HEAD_WIDTH, "conv2")(x))
