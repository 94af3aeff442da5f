"""Looks inside a model. docs/attention.md is the guide.

These are pure functions of (model, variables, image), which work under `jit` and `vmap`. An image is
one [height, width, 3], uint8 or float in 0..1, and a pixel is its (row, column).
"""

from depthjax.analysis.capturing import Captured, Layer, capture, find_layers
from depthjax.analysis.influence import Effect, receptive_field, switch_off, without_heads, without_traps
from depthjax.analysis.maps import attention_map, spread_attention
from depthjax.analysis.statistics import HeadStatistics, head_statistics, statistics_of

__all__ = [
    "Captured",
    "Effect",
    "HeadStatistics",
    "Layer",
    "attention_map",
    "capture",
    "find_layers",
    "head_statistics",
    "receptive_field",
    "spread_attention",
    "statistics_of",
    "switch_off",
    "without_heads",
    "without_traps",
]
