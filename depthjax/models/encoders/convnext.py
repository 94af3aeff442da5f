"""ConvNeXt (Liu et al., CVPR 2022)."""

from functools import partial

import flax.linen as nn
import numpy as np

from depthjax.models import layers
from depthjax.models.layers import DepthwiseConv, LayerScale, Mlp, PatchConv, add_branch
from depthjax.models.parts import Encoder, LayerGroups, group_stage_blocks, pyramid_strides
from depthjax.shapes import DropPathSeeds, Features

LayerNorm = partial(layers.LayerNorm, 1e-6)


class ConvNextBlock(nn.Module):
    drop_path: float

    @nn.compact
    def __call__(self, x: Features, drop_path_seeds: DropPathSeeds) -> Features:
        y = LayerNorm(name="norm")(DepthwiseConv(7, name="conv_dw")(x))
        y = Mlp(4 * x.shape[-1], x.shape[-1], name="mlp")(y, LayerScale(1e-6, name="ls")(x.shape[-1]))
        return add_branch(x, y, self.drop_path, drop_path_seeds)


class ConvNext(Encoder):
    width: int
    depths: tuple[int, ...]
    drop_path: float

    @property
    def strides(self) -> tuple[int, ...]:
        return pyramid_strides(self.depths)

    @property
    def layer_groups(self) -> LayerGroups:
        return LayerGroups(
            ("stem", "stem_norm"), group_stage_blocks(self.depths, ["norm", "downsample"], first_level=1)
        )

    @nn.compact
    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        x = LayerNorm(name="stem_norm")(PatchConv(self.width, 4, name="stem")(images))
        rates = iter(np.linspace(0, self.drop_path, sum(self.depths)).tolist())
        outputs = []
        for level, depth in enumerate(self.depths):
            if level:
                x = LayerNorm(name=f"stage{level}_norm")(x)
                x = PatchConv(self.width << level, 2, name=f"stage{level}_downsample")(x)
            for index in range(depth):
                x = self.block(ConvNextBlock)(next(rates), name=f"stage{level}_block{index}")(x, drop_path_seeds)
                outputs.append(x)
        return outputs
