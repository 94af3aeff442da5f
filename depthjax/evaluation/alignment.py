"""Fits a prediction to its ground truth, for methods that give depth only up to a scale or a shift.

Each takes a float64 map, and its valid pixels and their truth as vectors. It gives the map and the fitted scale.
"""

from collections.abc import Callable

import numpy as np

type Alignment = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, float]]
NONE = "none"


def _least_squares(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    centred = x - x.mean()
    spread = np.square(centred).sum()
    scale = float((centred * y).sum() / spread) if spread else 0.0
    return scale, y.mean() - scale * x.mean()


def _median(depth: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, float]:
    scale = float(np.median(truth) / (np.median(predicted) or np.inf))
    return scale * depth, scale


def _scale_shift(depth: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, float]:
    scale, shift = _least_squares(predicted, truth)
    return scale * depth + shift, scale


def _scale_shift_inverse(depth: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, float]:
    """What the fit puts at or past infinity gets the frame's farthest true depth. A predicted 0 stays 0."""
    fitted = predicted != 0
    if not fitted.any():
        return depth, 0.0
    scale, shift = _least_squares(1 / predicted[fitted], 1 / truth[fitted])
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = np.where(depth == 0, np.inf, scale / depth + shift)
        return np.where(inverse > 0, 1 / inverse, truth.max()), scale


ALIGNMENTS: dict[str, Alignment | None] = {
    NONE: None,
    "median": _median,
    "scale_shift": _scale_shift,
    "scale_shift_inverse": _scale_shift_inverse,
}
