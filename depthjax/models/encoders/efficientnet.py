"""EfficientNet (Tan and Le, ICML 2019)."""

import flax.linen as nn
import numpy as np

from depthjax.models import ops
from depthjax.models.layers import PYTORCH_CONV, Conv3x3, add_branch, batch_norm
from depthjax.models.mobile import EPSILON, InvertedBottleneck, halving_conv
from depthjax.models.parts import Encoder, LayerGroups, group_stage_blocks, pyramid_strides
from depthjax.shapes import DropPathSeeds, Features

# Of the seven stages.
KERNEL_SIZES = (3, 3, 5, 3, 5, 5, 3)
STRIDES = (1, 2, 2, 2, 1, 2, 1)
OUTPUT_STAGES = (1, 2, 4, 6)  # The last at each stride from 4 to 32.


class EfficientNet(Encoder):
    stem_width: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    drop_path: float
    batch_norm_momentum: float = 0.1

    @property
    def strides(self) -> tuple[int, ...]:
        return pyramid_strides([self.depths[stage] for stage in OUTPUT_STAGES])

    @property
    def layer_groups(self) -> LayerGroups:
        return LayerGroups(
            ("stem", "stem_norm"), tuple((name, f"{name}_norm") for (name,) in group_stage_blocks(self.depths))
        )

    @nn.compact
    def __call__(self, images: Features, drop_path_seeds: DropPathSeeds) -> list[Features]:
        momentum = self.batch_norm_momentum
        x = halving_conv(images, Conv3x3(self.stem_width, 2, use_bias=False, kernel_init=PYTORCH_CONV, name="stem"))
        x = ops.silu(batch_norm(x, momentum, drop_path_seeds, "stem_norm", EPSILON))
        rates = iter(np.linspace(0, self.drop_path, sum(self.depths), endpoint=False).tolist())
        outputs = []
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            for index, rate in zip(range(depth), rates, strict=False):
                name = f"stage{stage}_block{index}"
                y = self.block(InvertedBottleneck)(
                    width,
                    hidden=x.shape[-1] * (6 if stage else 1),
                    squeezed=x.shape[-1] // 4,
                    size=KERNEL_SIZES[stage],
                    stride=1 if index else STRIDES[stage],
                    activation=ops.silu,
                    momentum=momentum,
                    name=name,
                )(x, drop_path_seeds)
                y = batch_norm(y, momentum, drop_path_seeds, f"{name}_norm", EPSILON)
                x = add_branch(x, y, rate, drop_path_seeds) if index else y
                if stage in OUTPUT_STAGES:
                    outputs.append(x)
        return outputs
