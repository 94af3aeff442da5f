"""Dwin-CAT, the decoder of DwinFormer (Rahman and Fattah, 2023), Eq. 4 to 6."""

from collections.abc import Sequence
from functools import partial

import flax.linen as nn

from depthjax.models.attention import WindowBlock
from depthjax.models.global_window import POOLINGS, WINDOWS, GlobalWindow
from depthjax.models.layers import LayerNorm, Linear, TransposedConv
from depthjax.models.parts import Decoder, pyramid
from depthjax.shapes import DropPathSeeds, Features


class CrossAttentionLevel(nn.Module):
    """The decoder's features query the skip: first window by window, then its global window."""

    level: int
    mlp_ratio: int

    @nn.compact
    def __call__(self, x: Features, skip: Features, drop_path_seeds: DropPathSeeds) -> Features:
        skip = Linear(x.shape[-1], name="skip_proj")(LayerNorm(name="skip_norm")(skip))
        global_window = GlobalWindow(self.level, name="global_window")(skip)
        block = partial(WindowBlock, WINDOWS[self.level], self.mlp_ratio)
        x = block(name="local_block")(x, skip, drop_path_seeds)
        return block(global_poolings=POOLINGS[self.level], name="global_block")(x, global_window, drop_path_seeds)


class DwinCat(Decoder):
    decoder_widths: tuple[int, ...] = (64, 128, 256, 512)  # At strides 4 to 32.
    mlp_ratio: int = 3

    @nn.compact
    def __call__(self, blocks: Sequence[Features], strides: Sequence[int], drop_path_seeds: DropPathSeeds) -> Features:
        widths = self.decoder_widths
        skips = pyramid(blocks, strides, widths)
        x = Linear(widths[3], name="bottleneck")(skips[3])
        for level in (3, 2, 1, 0):
            x = self.block(CrossAttentionLevel)(level, self.mlp_ratio, name=f"level{level}")(
                x, skips[level], drop_path_seeds
            )
            if level:
                x = TransposedConv(widths[level - 1], 2, name=f"upsample{level}")(x)
        return x
