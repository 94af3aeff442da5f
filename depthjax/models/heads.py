"""The papers' depth head."""

import math
from itertools import pairwise

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from depthjax.models import ops
from depthjax.models.layers import SMALL_NORMAL
from depthjax.models.parts import Head
from depthjax.shapes import Features, Outputs


def carry_over(logit: Array, old: float, new: float) -> Array:
    """The logit that means, in the range `new`, the metres that `logit` meant in the range `old`.

    That holds up to 95% of the shorter range. From there it rises steadily, so all of `new` is in reach.
    """
    knee_depth = 0.95 * min(old, new)
    knee = math.log(knee_depth / (old - knee_depth))
    log_share = nn.log_sigmoid(jnp.minimum(logit, knee)) + math.log(old / new)
    return log_share - jnp.log1p(-jnp.exp(log_share)) + jnp.maximum(logit - knee, 0)


class DepthHead(Head):
    """max_depth times the sigmoid of a 3x3 convolution."""

    earlier_max_depths: tuple[float, ...] = ()  # The ranges that these weights were trained for before.
    start_depth: float = math.inf  # What it predicts before training, if that is below half the range.

    @nn.compact
    def __call__(self, features: Features) -> Outputs:
        kernel = self.param("kernel", SMALL_NORMAL, (3, 3, features.shape[-1], 1), jnp.float32)
        start = min(self.start_depth / self.max_depth, 0.5)
        bias = self.param("bias", nn.initializers.constant(math.log(start / (1 - start))), (1,), jnp.float32)
        logit = (ops.conv(features, kernel.astype(features.dtype)) + bias)[..., 0]
        for old, new in pairwise((*self.earlier_max_depths, self.max_depth)):
            logit = carry_over(logit, old, new)
        return Outputs(self.max_depth * nn.sigmoid(logit))
