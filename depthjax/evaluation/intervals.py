"""95% intervals: how far a mean over these frames may lie from the mean over all frames like them."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from scipy.special import stdtrit

type Bounds = Annotated[np.ndarray, "[2, metric]: the lower and the upper; NaN for fewer than two clusters"]
TAILS = np.array([0.025, 0.975])
RESAMPLES = 2000
FEWEST_TO_RESAMPLE = 10
MOST_TO_RESAMPLE = 5000  # Beyond that a mean is as good as normal.


def mean_interval(values: Annotated[np.ndarray, "[frame, metric]"], clusters: Sequence[object] | None = None) -> Bounds:
    """The studentized bootstrap, which allows for the long tail of errors. Student's t where it cannot be had.

    Frames with equal `clusters` are resampled together. By default each frame is its own cluster.
    """
    labels = np.arange(len(values)) if clusters is None else np.unique(np.asarray(clusters), return_inverse=True)[1]
    sizes, mean = np.bincount(labels)[:, None], values.mean(0)
    if (count := len(sizes)) < 2:
        return np.full((2, len(mean)), np.nan)
    totals = np.zeros((count, len(mean)))
    np.add.at(totals, labels, values - mean)
    # The delete-one-cluster jackknife, which stays valid for clusters of unequal size.
    jackknife_error = np.sqrt((count - 1) * (totals / (len(values) - sizes)).var(0))
    freedom = max(len(values) ** 2 / (sizes**2).sum() - 1, 1)  # From Kish's effective count of clusters.
    students = mean + stdtrit(freedom, TAILS)[:, None] * jackknife_error
    if not FEWEST_TO_RESAMPLE <= count <= MOST_TO_RESAMPLE:
        return students
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count)) + count * np.arange(RESAMPLES)[:, None]
    repeats = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)
    frame_counts = repeats @ sizes
    shifts = repeats @ totals / frame_counts
    squares = repeats @ totals**2 - 2 * shifts * (repeats @ (totals * sizes)) + shifts**2 * (repeats @ sizes**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = shifts * frame_counts / np.sqrt(squares)
        bounds = mean - np.quantile(ratios, TAILS[::-1], axis=0) * np.sqrt((totals**2).sum(0)) / len(values)
    # Where nearly all frames score alike, as in delta3, a resample may have no spread at all.
    return np.where(np.isfinite(bounds), bounds, students).clip(values.min(0), values.max(0))


def interval_of_sum(means: Sequence[np.ndarray], bounds: Sequence[Bounds]) -> Bounds:
    """For independent means, whose margins add as squares (Zou and Donner, 2008)."""
    margins = np.sqrt(sum((bound - mean) ** 2 for mean, bound in zip(means, bounds, strict=True)))
    return sum(means) + np.array([[-1], [1]]) * margins


def difference_interval(
    first: Annotated[np.ndarray, "[seed, frame, metric]"],
    second: Annotated[np.ndarray, "[seed, frame, metric]"],
    clusters: Sequence[object] | None = None,
) -> Bounds:
    """For `second` less `first`: paired by frame, and widened by the spread between seeds where there are several."""
    differences = second.mean(0) - first.mean(0)
    mean, over_frames = differences.mean(0), mean_interval(differences, clusters)
    pooled = [side.mean(1) for side in (first, second) if len(side) > 1]
    if not pooled:
        return over_frames
    variances = [seeds.var(0, ddof=1) / len(seeds) + np.finfo(np.float32).tiny for seeds in pooled]
    total = sum(variances)
    freedom = 1 / sum(
        (variance / total) ** 2 / (len(seeds) - 1) for variance, seeds in zip(variances, pooled, strict=True)
    )
    over_seeds = stdtrit(freedom, TAILS[:, None]) * np.sqrt(total)  # Welch's.
    return interval_of_sum([mean, np.zeros_like(mean)], [over_frames, over_seeds])


def as_json(bounds: np.ndarray) -> list[float] | None:
    """One metric's."""
    return bounds.tolist() if np.isfinite(bounds).all() else None
