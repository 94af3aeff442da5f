"""MaxViT (Tu et al., ECCV 2022), as its authors trained it in TensorFlow."""

from functools import partial

import flax.linen as nn
import numpy as np
from einops import reduce

from depthjax.models import ops
from depthjax.models.attention import WindowBlock
from depthjax.models.layers import PYTORCH_CONV, Conv3x3, Linear, add_branch, batch_norm
from depthjax.models.mobile import EPSILON, InvertedBottleneck, halving_conv
from depthjax.models.parts import Encoder, LayerGroups, group_stage_blocks, pyramid_strides
from depthjax.shapes import DropPathSeeds, Features

WINDOW = 7


class MaxVitBlock(nn.Module):
    """A convolution, attention inside windows, then attention along a grid that spans the map."""

    features: int
    stride: int
    drop_path: float
    momentum: float

    @nn.compact
    def __call__(self, x: Features, drop_path_seeds: DropPathSeeds) -> Features:
        width = self.features
        convolve = InvertedBottleneck(
            width, 4 * width, width // 4, 3, self.stride, ops.tanh_gelu, self.momentum, use_bias=True, name="conv"
        )
        y = convolve(batch_norm(x, self.momentum, drop_path_seeds, "pre_norm", EPSILON), drop_path_seeds)
        if self.stride == 2:
            x = reduce(x, "b (h 2) (w 2) c -> b h w c", "mean")
        if x.shape != y.shape:
            x = Linear(width, name="shortcut")(x)
        x = add_branch(x, y, self.drop_path, drop_path_seeds)
        block = partial(WindowBlock, WINDOW, 4, self.drop_path, activation=ops.tanh_gelu)
        return block(grid=True, name="attn_grid")(
            block(name="attn_block")(x, None, drop_path_seeds), None, drop_path_seeds
        )


class MaxVit(Encoder):
    width: int
    depths: tuple[int, ...]
    drop_path: float
    batch_norm_momentum: float = 0.1

    @property
    def strides(self) -> tuple[int, ...]:
        return pyramid_strides(self.depths)

    @property
    def layer_groups(self) -> LayerGroups:
        return LayerGroups(("stem_conv1", "stem_norm1", "stem_conv2"), group_stage_blocks(self.depths))

    @nn.compact
    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        momentum = self.batch_norm_momentum
        x = halving_conv(images, Conv3x3(self.width, 2, kernel_init=PYTORCH_CONV, name="stem_conv1"))
        x = ops.tanh_gelu(batch_norm(x, momentum, drop_path_seeds, "stem_norm1", EPSILON))
        x = Conv3x3(self.width, kernel_init=PYTORCH_CONV, name="stem_conv2")(x)
        rates = iter(np.linspace(0, self.drop_path, sum(self.depths)).tolist())
        outputs = []
        for level, depth in enumerate(self.depths):
            for index in range(depth):
                x = self.block(MaxVitBlock)(
                    self.width << level, 1 if index else 2, next(rates), momentum, name=f"stage{level}_block{index}"
                )(x, drop_path_seeds)
                outputs.append(x)
        return outputs
