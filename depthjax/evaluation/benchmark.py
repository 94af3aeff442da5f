"""A method's scores on every data set of a config."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from depthjax.config.sources import Source
from depthjax.data.opening import TrainingData
from depthjax.data.training_record import TrainingRecord
from depthjax.evaluation import uncertainty
from depthjax.evaluation.evaluator import Evaluator, Method, Scored, method_of
from depthjax.evaluation.exclusion import OnlyTrainingFramesError, exclude_training_frames
from depthjax.evaluation.intervals import as_json, interval_of_sum
from depthjax.evaluation.metrics import clip_to_range
from depthjax.prediction.predictor import Predictor
from depthjax.profiles import ModelProfile

# A further metric with one of these names would take another value's place in the results.
RESERVED_NAMES = (
    *("abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "silog", "delta1", "delta2", "delta3", "name", "pixels"),
    *("images", "empty_images", "data", "protocol", "align", "max_depth", "root", "list", "paper", "notes", "flip"),
    *("intervals", "by_distance", "identity", "source", "sources", "step", "model", *uncertainty.NAMES),
    *("excluded_images", "cluster"),
)
CALIBRATION_WARNING = "The uncertainty is calibrated on these frames, so only other frames test its coverage."


class Benchmark(NamedTuple):
    """One data set's val frames, and how they are scored."""

    source: Source
    evaluator: Evaluator
    identity: str  # The survey's.
    notes: Sequence[str] = ()
    excluded_count: int = 0  # Of training frames.

    def through(self, predictor: Predictor) -> Method:
        return method_of(predictor.with_profile(self.evaluator.profile or predictor.profile))


class Part(NamedTuple):
    benchmark: Benchmark
    method: Method
    scored: list[Scored]


class Outcome(NamedTuple):
    results: dict[str, Any]  # What results.json holds.
    parts: list[Part]


def validation_of(data: TrainingData, profile: ModelProfile, record: TrainingRecord | None = None) -> list[Benchmark]:
    """The val frames of `data` that are not in `record`. If there are none, a run still scores them, with a warning."""
    benchmarks, profiles = [], {source.source: ModelProfile((source,)) for source in profile.sources}
    for source, _, listed, uncalibrated, _ in data.sources:
        with source.in_errors():
            try:
                frames, warnings = exclude_training_frames(listed, record, source.config.eval.include_training_frames)
            except OnlyTrainingFramesError:
                frames, warnings = exclude_training_frames(listed, record, include_training_frames=True)
            evaluator = Evaluator(frames.split, source.config, profiles[uncalibrated.source])
        warnings += [CALIBRATION_WARNING] if source.config.model.uncertainty else []
        benchmarks.append(
            Benchmark(source, evaluator, frames.identity, warnings, len(listed.split) - len(frames.split))
        )
    return benchmarks


def scores_in(results: dict[str, Any]) -> dict[str, float]:
    return {name: results[name] for name in results["intervals"]}


def _combined(by_source: dict[str, dict[str, Any]], notes: Sequence[str]) -> dict[str, Any]:
    """Each data set counts alike, whatever its number of frames."""
    parts = list(by_source.values())
    names = [name for name in parts[0]["intervals"] if all(name in part["intervals"] for part in parts)]
    means = [np.array([part[name] for name in names]) for part in parts]
    bounds = [np.array([part["intervals"][name] or (np.nan, np.nan) for name in names]).T for part in parts]
    intervals = interval_of_sum(means, bounds).T / len(parts)
    return {name: fmean(part[name] for part in parts) for name in names} | {
        "images": sum(part["images"] for part in parts),
        "empty_images": sum(part["empty_images"] for part in parts),
        "excluded_images": sum(part["excluded_images"] for part in parts),
        "data": "sources",
        "protocol": "each source's own",
        "align": parts[0]["align"],
        "notes": list(notes),
        "intervals": {name: as_json(clip_to_range(name, pair)) for name, pair in zip(names, intervals, strict=True)},
        "sources": by_source,
    }


def score_all(
    benchmarks: Sequence[Benchmark], method_for: Callable[[Benchmark], Method], notes: Sequence[str] = ()
) -> Outcome:
    """`notes` are about the method's training."""
    parts, by_source = [], {}
    for benchmark in benchmarks:
        source, evaluator, identity, own_notes, excluded_count = benchmark
        with source.in_errors():
            method = method_for(benchmark)
            parts.append(Part(benchmark, method, evaluator.score(method)))
        results = evaluator.results(parts[-1].scored, own_notes if source.label else (*notes, *own_notes))
        by_source[source.label] = results | {"identity": identity, "excluded_images": excluded_count}
    return Outcome(by_source[""] if "" in by_source else _combined(by_source, notes), parts)
