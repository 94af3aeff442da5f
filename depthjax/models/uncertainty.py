"""A small network that predicts how wrong the depth is. Neither paper has one."""

import math
from functools import reduce
from statistics import NormalDist
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from depthjax.labels import MIN_DEPTH
from depthjax.models import ops
from depthjax.models.layers import Conv3x3, LayerNorm, Linear
from depthjax.shapes import Depths, Features, Maps, Size

LOG_SPREAD = "log_spread"  # The log of the mean size of the log error, as it is on training frames.
BEYOND_RANGE = "beyond_range"  # The logit that the truth is farther than the model's range, as sky is.
STRIDE, WIDTH = 4, 32
FIRST_SPREAD, FIRST_BEYOND_RANGE = 0.1, 0.02  # What it says before training.
SKY = 5.0  # The uncertainty of a pixel that is beyond the range. It is a factor of 150.
COVERAGE = 0.9
DEVIATIONS = NormalDist().inv_cdf((1 + COVERAGE) / 2)  # 1.645 of them, each way, hold that share of the errors.


def _nearby_maximum(x: Features, distance: int) -> Features:
    """Over each pixel and the eight that are this far from it."""
    for axis in (1, 2):
        padded = jnp.pad(x, [(distance * (other == axis),) * 2 for other in range(4)], constant_values=-jnp.inf)
        starts = (0, distance, 2 * distance)
        x = reduce(jnp.maximum, (lax.slice_in_dim(padded, start, start + x.shape[axis], axis=axis) for start in starts))
    return x


def _geometry(log_depth: Features) -> Features:
    """What errors are known to follow: distance, nearby edges in depth, and the place in the frame."""
    batch, height, width, _ = log_depth.shape
    cues = [log_depth - log_depth.mean((1, 2), keepdims=True)]
    signed = extremes = jnp.concatenate([log_depth, -log_depth], -1)
    for distance in (1, 2, 4):  # How much farther and nearer the depth gets, in windows of 3, 7 and 15.
        extremes = _nearby_maximum(extremes, distance)
        cues.append(jnp.sqrt(extremes - signed))
    rows, columns = np.meshgrid(np.linspace(-1, 1, height), np.abs(np.linspace(-1, 1, width)), indexing="ij")
    place = jnp.broadcast_to(np.stack([rows, columns], -1).astype(np.float32), (batch, height, width, 2))
    return jnp.concatenate([*cues, place], -1)


class UncertaintyHead(nn.Module):
    """It passes no gradient back, so the depth trains as it would without it."""

    @nn.compact
    def __call__(self, features: Features, depth: Depths, last_block: Features, image_size: Size) -> Maps:
        """From the decoder's features, the depth at their resolution, and the encoder's last output."""
        size = (image_size[0] // STRIDE, image_size[1] // STRIDE)
        features, depth = (ops.resize(x, size) for x in jax.lax.stop_gradient((features, depth[..., None])))
        geometry = _geometry(jnp.log(jnp.maximum(depth, MIN_DEPTH)))
        x = jnp.concatenate([LayerNorm(name="norm")(features), geometry.astype(features.dtype)], -1)
        last_block = LayerNorm(name="block_norm")(jax.lax.stop_gradient(last_block))
        objects = ops.resize(Linear(WIDTH, name="objects")(last_block), size)
        x = ops.gelu(Conv3x3(WIDTH, name="conv1")(x) + objects)
        x = ops.gelu(Conv3x3(WIDTH, name="conv2")(x))
        x = ops.widen(Conv3x3(2, name="conv3")(x))
        return {LOG_SPREAD: x[..., 0] + math.log(FIRST_SPREAD), BEYOND_RANGE: x[..., 1] + math.log(FIRST_BEYOND_RANGE)}


class ErrorFit(NamedTuple):
    """From the head's spread to the errors on frames that the depth was not fitted to, which are larger."""

    gain: float
    floor: float  # An error that the head cannot see, such as in the scale of a whole scene.

    def __call__(self, spread: Any, beyond_range: Any) -> Any:
        """The standard deviation of log(predicted / true), for NumPy or JAX arrays."""
        deviation = ((self.gain * spread) ** 2 + self.floor**2) ** 0.5
        return deviation.__array_namespace__().where(beyond_range > 0, SKY, deviation)


def as_channels(depth: Array, maps: Maps) -> Array:
    """[batch, height, width, 3]: the depth, and the two arguments of an `ErrorFit`."""
    return jnp.stack([depth, jnp.exp(maps[LOG_SPREAD]), maps[BEYOND_RANGE]], -1)
