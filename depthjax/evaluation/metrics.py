"""Errors of one image. Most take its valid pixels, as two float64 vectors of metres."""

from collections.abc import Callable

import numpy as np

type Scores = dict[str, float]
type Metric = Callable[[np.ndarray, np.ndarray, np.ndarray], float]
"""From one image's prediction, truth and `valid`, each [height, width], to a number. Invalid truth is 0."""
BOUNDARY_RATIOS = np.linspace(1.05, 1.25, 10)
_FRACTIONS = ("delta1", "delta2", "delta3", "coverage90", "boundary_f1")
_ERRORS = (
    *("abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "silog", "sq_error_rel", "abs_error_rel", "irmse"),
    *("abs_rel_surer_half", "ause"),
)


def clip_to_range(name: str, values: np.ndarray) -> np.ndarray:
    """Limits `values` to those that the metric `name` can take. A plug-in's range is unknown."""
    return values.clip(0, 1) if name in _FRACTIONS else values.clip(0) if name in _ERRORS else values


def eigen_metrics(prediction: np.ndarray, truth: np.ndarray) -> Scores:
    """The nine metrics of the NYU and KITTI tables."""
    error = np.abs(prediction - truth)
    scores = {
        "abs_rel": np.mean(error / truth),
        "sq_rel": np.mean(error**2 / truth),
        "rmse": np.sqrt(np.mean(error**2)),
    }
    error = np.log(prediction / truth)
    scores |= {
        "rmse_log": np.sqrt(np.mean(error**2)),
        "log10": np.mean(np.abs(error)) / np.log(10),
        "silog": 100 * np.std(error),
    }
    error = prediction / truth
    np.maximum(error, truth / prediction, out=error)  # In place, since a frame may have a hundred million pixels.
    scores |= {f"delta{power}": np.mean(error < 1.25**power) for power in (1, 2, 3)}
    return {name: float(value) for name, value in scores.items()}


def benchmark_metrics(prediction: np.ndarray, truth: np.ndarray) -> Scores:
    """KITTI's leaderboard metrics in its units (percent, percent, 1/km), and the nine; SILog is in both."""
    relative = (prediction - truth) / truth
    return eigen_metrics(prediction, truth) | {
        "sq_error_rel": float(100 * np.mean(relative**2)),
        "abs_error_rel": float(100 * np.mean(np.abs(relative))),
        "irmse": float(1000 * np.sqrt(np.mean((1 / prediction - 1 / truth) ** 2))),
    }


def abs_rel_by_distance(prediction: np.ndarray, truth: np.ndarray) -> list[tuple[int, int, float]]:
    """For each k with truth from 2^k up to 2^(k + 1) metres: k, its pixels, and their AbsRel."""
    octaves = np.frexp(truth)[1] - 1
    nearest = int(octaves.min())
    pixels, totals = (np.bincount(octaves - nearest, weights) for weights in (None, np.abs(prediction / truth - 1)))
    return [(nearest + int(k), int(pixels[k]), float(totals[k] / pixels[k])) for k in np.flatnonzero(pixels)]


def _counts_above(ratios: np.ndarray) -> np.ndarray:
    return (ratios[:, None] > BOUNDARY_RATIOS).sum(0)


def boundary_f1(prediction: np.ndarray, truth: np.ndarray, valid: np.ndarray) -> float:
    """Depth Pro's (Bochkovskii et al., 2025). A boundary is where one of two neighbours is t times as far as the other.

    Precision and recall are averaged over the four directions, and F1 over ten values of t, weighted by t.
    """
    precision, recall = np.zeros((2, len(BOUNDARY_RATIOS)))
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        both = valid[first] & valid[second]
        for far, near in ((first, second), (second, first)):
            at_ours, at_true = (both & (x[far] > BOUNDARY_RATIOS[0] * x[near]) for x in (prediction, truth))
            either = np.nonzero(at_ours | at_true)  # Few pixels, so the other thresholds cost little.
            ours, true = (x[far][either] / x[near][either] for x in (prediction, truth))
            shared = _counts_above(np.minimum(ours, true))
            precision += shared / np.maximum(_counts_above(ours), 1) / 4
            recall += shared / np.maximum(_counts_above(true), 1) / 4
    scores = 2 * precision * recall / np.maximum(precision + recall, np.finfo(float).tiny)
    return float(np.average(scores, weights=BOUNDARY_RATIOS))


METRICS: dict[str, Metric] = {"boundary_f1": boundary_f1}  # Those that eval.metrics can add.
