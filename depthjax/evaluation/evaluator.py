"""Scores every frame of a split once, and averages over frames."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from depthjax.camera import whole
from depthjax.data.datasets import default_root
from depthjax.data.frames import Frame, Split
from depthjax.data.sequences import assign_clusters
from depthjax.errors import InputError, printable
from depthjax.evaluation.intervals import as_json, mean_interval
from depthjax.evaluation.metrics import clip_to_range
from depthjax.evaluation.papers import paper_row
from depthjax.evaluation.protocols import PUBLISHED, Protocol
from depthjax.evaluation.scorer import Measured, Scorer
from depthjax.files.paths import as_path
from depthjax.files.streams import map_in_threads, with_results
from depthjax.images import describe_size, resize_photo, size_of
from depthjax.prediction.predictor import Predictor
from depthjax.profiles import ModelProfile
from depthjax.runtime import hosts
from depthjax.shapes import DepthMap, Photo, Prediction
from depthjax.visualize import Comparison

type Method = Callable[[Iterable[Frame], Protocol], Iterator[Prediction]]
"""Gives, for each frame in turn, the depth of the protocol's view of it, at any size."""
BENCHMARK_RANGE = 80.0  # The least that a model must reach for a protocol that has no cap.


def _predict(predictor: Predictor, frames: Iterable[Frame], protocol: Protocol) -> Iterator[Prediction]:
    def shown(frame: Frame) -> tuple[Photo, float | None]:
        view = frame.image[protocol.view(size_of(frame.image))]
        image = resize_photo(view, protocol.input_size or size_of(view))
        if frame.focal is None or not predictor.profile.has_focal:
            return image, None
        return image, frame.focal * image.shape[1] / view.shape[1]

    return predictor.predictions(map(shown, frames))


def method_of(predictor: Predictor) -> Method:
    return partial(_predict, predictor)


class Scored(NamedTuple):
    position: int
    name: str
    measured: Measured | None  # None if the frame has no pixel to score.
    cluster: str  # Intervals resample the frames of one cluster together.

    @property
    def abs_rel(self) -> float:
        return self.measured.scores["abs_rel"] if self.measured else math.nan


def _by_distance(frames: list[Measured], clusters: list[str]) -> list[dict[str, Any]]:
    octaves, octave_clusters = defaultdict(list), defaultdict(list)
    for frame, cluster in zip(frames, clusters, strict=True):
        for octave, pixels, abs_rel in frame.by_distance:
            octaves[octave].append((pixels, abs_rel))
            octave_clusters[octave].append(cluster)
    all_pixels = sum(frame.pixels for frame in frames)
    return [
        {
            "metres": [2.0**octave, 2.0 ** (octave + 1)],
            "share_of_pixels": sum(pixels for pixels, _ in rows) / all_pixels,
            "images": len(rows),
            "abs_rel": math.fsum(abs_rel for _, abs_rel in rows) / len(rows),
            "interval": as_json(mean_interval(np.array(rows)[:, 1:], octave_clusters[octave])[:, 0].clip(0)),
        }
        for octave, rows in sorted(octaves.items())
    ]


class Evaluator:
    def __init__(
        self, split: Split, config: ConfigDict, profile: ModelProfile | None, training_config: ConfigDict | None = None
    ):
        """Checks that the model, the frames and the protocol fit one another. Saved predictions have no profile.

        `training_config` is the one that the model was trained with, if that is not `config`.
        """
        self.split, self.config, self.profile = split, config, profile
        self._training_config = training_config
        self.protocol_name = config.eval.protocol or split.dataset.protocol
        self.scorer = Scorer.of(self.protocol_name, config.eval)
        self.protocol, model_range = self.scorer.protocol, config.model.max_depth or math.inf
        self.in_model_range = not (config.eval.max_depth or self.protocol.ignores_model_range)
        self.max_depth = config.eval.max_depth or min(
            config.data.max_depth or math.inf, model_range if self.in_model_range else math.inf
        )
        needed = min(self.protocol.max_depth or 0, BENCHMARK_RANGE)
        if model_range < needed and not self.scorer.alignment:
            raise InputError(
                f"The {self.protocol_name} protocol scores depth to {needed:g} m, but the model's range "
                f"(model.max_depth) ends at {model_range:g} m. Use or fine-tune a model with that range."
            )
        self.protocol.scored_truth(split[0].depth, self.max_depth)

    def _reach(self, frame: Frame) -> float:
        size = size_of(frame.image)
        if self.protocol.view is not whole and size_of(frame.depth) != size:
            raise InputError(
                f"The {self.protocol_name} protocol cuts frames by pixels, but the depth of {frame.name} is not "
                f"{describe_size(size)}, as its photo is. Set eval.protocol=plain."
            )
        if not (self.profile and self.in_model_range):
            return self.max_depth
        size = size_of(frame.image[self.protocol.view(size)])
        nearest = self.profile.select_source(size, frame.focal)
        return min(self.max_depth, nearest.get_effective_max_depth(self.config.model.max_depth, size, frame.focal))

    def scored_truth(self, frame: Frame) -> DepthMap:
        return self.protocol.scored_truth(frame.depth, self._reach(frame))

    def predictions(self, method: Method, indices: Iterable[int]) -> Iterator[tuple[Frame, Prediction]]:
        return with_results(self.split.frames(indices), lambda frames: method(frames, self.protocol))

    def _measure(self, predicted: tuple[Frame, Prediction]) -> tuple[str, Measured | None]:
        frame, prediction = predicted
        return frame.name, self.scorer(prediction, frame.depth, self._reach(frame), frame.name)

    def score(self, method: Method, indices: Sequence[int] | None = None, quiet: bool = False) -> list[Scored]:
        """Each host scores its share on its own devices, and all of them return everything."""
        share = (indices or range(len(self.split)))[hosts.index() :: hosts.count()]
        progress = tqdm(share, "Evaluating", unit="image", leave=False, disable=quiet or hosts.hide_progress())
        with hosts.together():
            measured = map_in_threads(self._measure, self.predictions(method, share), self.split.threads)
            mine = [(index, *row) for index, row in zip(progress, measured, strict=True)]
        rows = sorted(row for rows in hosts.gather(mine) for row in rows)
        clusters = assign_clusters([name for _, name, _ in rows], self.config.data.sequence_level)
        scored = [
            Scored(index, name, measured and Measured(*measured), cluster)
            for (index, name, measured), cluster in zip(rows, clusters, strict=True)
        ]
        if not any(row.measured for row in scored):
            raise InputError(f"No frame has ground truth that the {self.protocol_name} protocol scores.")
        return scored

    def _notes(self, frames: list[Measured], empty: int) -> Iterator[str]:
        config = self.config
        if empty:
            yield f"{empty:,} frames have no pixel to score, and are left out."
        if self.scorer.alignment:
            yield f"Each prediction was fitted to its truth ({config.eval.align}), so these are not metric scores."
        if 2 * sum(frame.scale < 0 for frame in frames) > len(frames):
            yield "Most fitted scales are negative. If the predictions are inverse depth, give --inverse."
        if config.eval.max_depth and self.protocol.max_depth not in (None, config.eval.max_depth):
            yield f"The {self.protocol_name} protocol fixes its range, so eval.max_depth has no effect."
        if config.data.name == "folder" and self.protocol_name in PUBLISHED:
            yield f"These are a folder's frames, not the published {self.protocol_name} test set."

    def results(self, scored: list[Scored], training_notes: Sequence[str]) -> dict[str, Any]:
        """What results.json holds of one data set."""
        frames, data = [row.measured for row in scored if row.measured], self.config.data
        names, empty = list(frames[0].scores), len(scored) - len(frames)
        clusters = [row.cluster for row in scored if row.measured]
        bounds = mean_interval(np.array([[frame.scores[name] for name in names] for frame in frames]), clusters)
        has_paper_row = self.profile and not self.scorer.alignment
        paper, caveats = (
            paper_row(self.config, self.protocol_name, self._training_config) if has_paper_row else ({}, [])
        )
        max_depth = self.protocol.max_depth or self.max_depth
        return {name: math.fsum(frame.scores[name] for frame in frames) / len(frames) for name in names} | {
            "images": len(frames),
            "empty_images": empty,
            "data": data.name,
            "protocol": self.protocol_name,
            "align": self.config.eval.align,
            "max_depth": max_depth if max_depth < math.inf else None,
            "root": str(as_path(data.root or default_root(data.name))) if self.split.dataset.has_files else "",
            "list": data.val_list and str(as_path(data.val_list)),
            "paper": paper,
            "notes": [*self.split.listing.notes, *training_notes, *self._notes(frames, empty), *caveats],
            "intervals": {name: as_json(clip_to_range(name, pair)) for name, pair in zip(names, bounds.T, strict=True)},
            "by_distance": _by_distance(frames, clusters),
        }

    def comparisons(self, method: Method, titles: dict[int, str]) -> Iterator[Comparison]:
        """What was scored, for the frames with these indices."""
        for title, (frame, (prediction, _)) in zip(titles.values(), self.predictions(method, titles), strict=True):
            truth = self.scored_truth(frame)
            if self.scorer.alignment:
                prediction = self.scorer.as_scored(prediction, truth, self._reach(frame), frame.name)[0].astype(
                    np.float32
                )
            image = frame.image[self.protocol.view(size_of(frame.image))]
            yield Comparison(f"{title}  {printable(frame.name[-(48 - len(title)) :])}", image, prediction, truth)
