"""Scores one depth map against its truth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from depthjax.errors import PLUGIN_HINT, InputError, look_up
from depthjax.evaluation.alignment import ALIGNMENTS, Alignment
from depthjax.evaluation.metrics import METRICS, Metric, Scores, abs_rel_by_distance
from depthjax.evaluation.protocols import PROTOCOLS, Protocol
from depthjax.evaluation.uncertainty import uncertainty_metrics
from depthjax.images import resize_prediction, size_of
from depthjax.labels import MIN_DEPTH
from depthjax.shapes import DepthMap, Prediction


class Measured(NamedTuple):
    scores: Scores
    pixels: int
    by_distance: list[tuple[int, int, float]]
    scale: float  # That alignment fitted.


@dataclass(frozen=True)
class Scorer:
    protocol: Protocol
    alignment: Alignment | None = None
    further_metrics: Mapping[str, Metric] = field(default_factory=dict)

    @classmethod
    def of(cls, protocol: str, options: ConfigDict) -> "Scorer":
        """`options` is `config.eval`."""
        return cls(
            look_up(PROTOCOLS, protocol, "protocol", PLUGIN_HINT),
            look_up(ALIGNMENTS, options.align, "alignment (eval.align)"),
            {name: look_up(METRICS, name, "metric", PLUGIN_HINT) for name in options.metrics.replace(",", " ").split()},
        )

    def as_scored(self, prediction: DepthMap, truth: DepthMap, max_depth: float, name: str) -> tuple[np.ndarray, float]:
        """At the size of the scored truth, aligned and clipped; and the scale that was fitted."""
        valid, scale, limit = truth > 0, 1.0, self.protocol.max_depth or max_depth
        depth = resize_prediction(prediction, size_of(truth)).astype(np.float64)
        if np.isnan(prediction).any() or not (np.isfinite(depth) | ~valid).all():
            raise InputError(f"The prediction for {name} has NaN or infinite values, so there is no honest score.")
        if self.alignment and valid.any():
            depth, scale = self.alignment(depth, depth[valid], truth[valid].astype(np.float64))
            if limit == math.inf and self.alignment is ALIGNMENTS["scale_shift_inverse"]:
                limit = float(truth.max())  # MoGe's rule. Without a limit, disparities near 0 dominate the errors.
        return depth.clip(MIN_DEPTH, limit, out=depth), scale

    def __call__(self, prediction: Prediction, truth: DepthMap, max_depth: float, name: str) -> Measured | None:
        """Scores a prediction of the protocol's view against the frame's truth. None if no pixel counts."""
        truth = self.protocol.scored_truth(truth, max_depth)
        (depth, scale), valid = self.as_scored(prediction.depth, truth, max_depth, name), truth > 0
        if not valid.any():
            return None
        pixels = depth[valid], truth[valid].astype(np.float64)
        scores = self.protocol.metrics(*pixels)
        if prediction.uncertainty is not None and not self.alignment:  # It is the uncertainty of the metres.
            scores |= uncertainty_metrics(*pixels, resize_prediction(prediction.uncertainty, size_of(truth))[valid])
        for key, metric in self.further_metrics.items():
            scores[key] = float(metric(depth, truth.astype(np.float64), valid))
        if broken := [key for key, value in scores.items() if not math.isfinite(value)]:
            raise InputError(f"The metric {broken[0]} is not a finite number for {name}.")
        return Measured(scores, len(pixels[1]), abs_rel_by_distance(*pixels), scale)
