"""Swin Transformer (Liu et al., ICCV 2021) for dense prediction: the encoder of Trap-L."""

import flax.linen as nn
import numpy as np
from einops import rearrange

from depthjax.models.attention import WindowBlock
from depthjax.models.layers import LayerNorm, Linear, PatchConv
from depthjax.models.parts import Encoder, LayerGroups, group_stage_blocks, pyramid_strides
from depthjax.shapes import DropPathSeeds, Features

WINDOW = 7


class PatchMerging(nn.Module):
    @nn.compact
    def __call__(self, x: Features) -> Features:
        x = rearrange(x, "b (h i) (w j) c -> b h w (j i c)", i=2, j=2)
        return Linear(x.shape[-1] // 2, use_bias=False, name="reduction")(LayerNorm(name="norm")(x))


class Swin(Encoder):
    width: int
    depths: tuple[int, ...]
    drop_path: float

    @property
    def strides(self) -> tuple[int, ...]:
        return pyramid_strides(self.depths)

    @property
    def layer_groups(self) -> LayerGroups:
        return LayerGroups(
            ("patch_embed", "patch_norm"), group_stage_blocks(self.depths, ["downsample"], first_level=1)
        )

    @nn.compact
    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        x = LayerNorm(name="patch_norm")(PatchConv(self.width, 4, name="patch_embed")(images))
        rates = iter(np.linspace(0, self.drop_path, sum(self.depths)).tolist())
        outputs = []
        for level, depth in enumerate(self.depths):
            if level:
                x = PatchMerging(name=f"stage{level}_downsample")(x)
            for index in range(depth):
                x = self.block(WindowBlock)(
                    WINDOW,
                    mlp_ratio=4,
                    drop_path=next(rates),
                    shift=WINDOW // 2 * (index % 2),
                    attend_to_padding=True,
                    name=f"stage{level}_block{index}",
                )(x, None, drop_path_seeds)
                outputs.append(x)
        return outputs
