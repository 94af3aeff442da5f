"""Dwin-SAT, the encoder of DwinFormer (Rahman and Fattah, 2023), Eq. 1 to 3.

Its parameters have the shapes of GCViT's, which is what lets it start from GCViT's weights.
"""

import flax.linen as nn
import numpy as np

from depthjax.models.attention import WindowBlock
from depthjax.models.global_window import POOLINGS, WINDOWS, GlobalWindow, MbConv
from depthjax.models.layers import PYTORCH_CONV, Conv3x3, LayerNorm
from depthjax.models.parts import Encoder, LayerGroups, group_stage_blocks, pyramid_strides
from depthjax.shapes import DropPathSeeds, Features


class Downsample(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        x = MbConv(name="conv_block")(LayerNorm(name="norm1")(x))
        x = Conv3x3(self.features, stride=2, use_bias=False, kernel_init=PYTORCH_CONV, name="reduction")(x)
        return LayerNorm(name="norm2")(x)


class DwinSat(Encoder):
    """Even blocks attend inside local windows; odd blocks attend to the stage's global window."""

    width: int
    depths: tuple[int, ...]
    mlp_ratio: int
    drop_path: float
    layer_scale: float | None = None
    normalize_global_window: bool = False  # Eq. 1 does not, but GCViT's weights were trained with it.
    global_queries: bool = False  # Makes it GCViT, which takes its queries from the global window.

    @property
    def strides(self) -> tuple[int, ...]:
        return pyramid_strides(self.depths)

    @property
    def layer_groups(self) -> LayerGroups:
        return LayerGroups(("stem",), group_stage_blocks(self.depths, ["downsample", "global_window"]), ("norm",))

    @nn.compact
    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        x = Conv3x3(self.width, stride=2, kernel_init=PYTORCH_CONV, name="stem")(images)
        rates = iter(np.linspace(0, self.drop_path, sum(self.depths)).tolist())
        outputs = []
        for level, depth in enumerate(self.depths):
            x = self.block(Downsample)(self.width << level, name=f"stage{level}_downsample")(x)
            global_window = self.block(GlobalWindow)(level, name=f"stage{level}_global_window")(x)
            for index in range(depth):
                x = self.block(WindowBlock)(
                    WINDOWS[level],
                    self.mlp_ratio,
                    drop_path=next(rates),
                    layer_scale=self.layer_scale,
                    global_poolings=POOLINGS[level] if index % 2 and not self.global_queries else None,
                    queries_from_context=self.global_queries,
                    normalize_context=self.normalize_global_window,
                    name=f"stage{level}_block{index}",
                )(x, global_window if index % 2 else None, drop_path_seeds)
                outputs.append(x)
        return [*outputs[:-1], LayerNorm(name="norm")(x)]
