"""Ranks a model's heads and trap stages by what switching each off costs on a data set."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from depthjax import analysis
from depthjax.analysis.capturing import Choice
from depthjax.analysis.statistics import WITH_HEADS
from depthjax.data.frames import Frame
from depthjax.errors import InputError
from depthjax.evaluation.benchmark import Benchmark
from depthjax.evaluation.evaluator import Scored
from depthjax.evaluation.intervals import as_json, mean_interval
from depthjax.images import size_of
from depthjax.prediction.predictor import Predictor
from depthjax.shapes import Photo, Tree


class Ranked(NamedTuple):
    layer: str
    head: int | None  # None for a trap stage.
    kind: str
    cost: float  # How much AbsRel rises without it.
    interval: list[float] | None
    distance: float | None  # The means of `analysis.head_statistics` over the frames.
    entropy: float | None

    @property
    def name(self) -> str:
        return f"{self.layer}, {'trap attention' if self.head is None else f'head {self.head}'}"


class Ranking(NamedTuple):
    rows: list[Ranked]  # The costliest first.
    frames: int
    abs_rel: float  # With nothing switched off.
    photo: Photo  # One of the frames, as the network sees it.

    def as_json(self) -> dict[str, Any]:
        rows = [row._asdict() for row in self.rows]
        return {"frames": self.frames, "abs_rel": self.abs_rel, "ranking": rows}


def _spread_frames(benchmarks: Sequence[Benchmark], count: int) -> Iterator[tuple[Benchmark, list[int]]]:
    for benchmark in benchmarks:
        length = len(benchmark.evaluator.split)
        places = np.linspace(0, length - 1, min(length, max(count // len(benchmarks), 1)))
        yield benchmark, places.round().astype(int).tolist()


def _shown(predictor: Predictor, benchmark: Benchmark, frame: Frame) -> Photo:
    view = benchmark.evaluator.protocol.view(size_of(frame.image))
    return predictor.with_profile(benchmark.evaluator.profile or predictor.profile).network_input(frame.image[view])


def rank_heads(
    predictor: Predictor, benchmarks: Sequence[Benchmark], layers: Choice = "*", frames: int = 32
) -> Ranking:
    """Only the weights change from one head to the next, so the network compiles once."""
    model, variables = predictor.model, predictor.variables
    found = analysis.find_layers(model, layers, (*WITH_HEADS, "trap"))
    if not found:
        raise InputError("This model has no attention heads or trap stages to rank.")
    chosen = list(_spread_frames(benchmarks, frames))

    def score_frames(variables: Tree) -> list[Scored]:
        changed = predictor.with_variables(variables)
        rows = [
            row for part, indices in chosen for row in part.evaluator.score(part.through(changed), indices, quiet=True)
        ]
        return [row for row in rows if row.measured]

    def errors(variables: Tree) -> np.ndarray:
        return np.array([[row.abs_rel] for row in score_frames(variables)])

    photos = [
        _shown(predictor, part, frame) for part, indices in chosen for frame in part.evaluator.split.frames(indices)
    ]
    with_heads = [name for name, layer in found.items() if layer.heads]
    each = [analysis.head_statistics(model, variables, photo, with_heads) for photo in photos] if with_heads else [{}]
    statistics = jax.tree.map(lambda *values: np.mean(values, 0), *jax.device_get(each))
    baseline, rows = score_frames(variables), []
    before, clusters = np.array([[row.abs_rel] for row in baseline]), [row.cluster for row in baseline]
    parts = [(name, head) for name, layer in found.items() for head in range(layer.heads) or [None]]
    for name, head in tqdm(parts, "Switching off", unit="head", leave=False, disable=None):
        if head is None:
            costs, means = errors(analysis.without_traps(model, variables, name)) - before, [None, None]
        else:
            costs = errors(analysis.without_heads(model, variables, name, head)) - before
            means = [values[head].item() for values in statistics[name][:2]]
        rows.append(
            Ranked(
                name, head, found[name].kind, costs.mean().item(), as_json(mean_interval(costs, clusters)[:, 0]), *means
            )
        )
    return Ranking(sorted(rows, key=lambda row: -row.cost), len(before), before.mean().item(), photos[len(photos) // 2])
