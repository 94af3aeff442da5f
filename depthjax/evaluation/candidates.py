"""What can be scored: a stored model, or a folder of any method's predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from depthjax.config.build import build_model
from depthjax.data.training_record import TrainingRecord
from depthjax.evaluation.alignment import NONE
from depthjax.evaluation.benchmark import Benchmark, Outcome, score_all
from depthjax.evaluation.choosing import Request
from depthjax.evaluation.evaluator import Method
from depthjax.evaluation.saved import SavedPredictions
from depthjax.files.paths import as_path
from depthjax.prediction.predictor import Predictor
from depthjax.runtime import hosts
from depthjax.weights.model_folder import StoredModel


class Candidate(NamedTuple):
    benchmarks: list[Benchmark]
    method_for: Callable[[Benchmark], Method]
    facts: dict[str, Any]  # For the results.
    notes: tuple[str, ...] = ()
    predictor: Predictor | None = None

    def score(self) -> Outcome:
        outcome = score_all(self.benchmarks, self.method_for, self.notes)
        outcome.results.update(self.facts)
        return outcome


def stored_model(
    name: str, recipe: str | None, overrides: Mapping[str, str], other_records: Sequence[TrainingRecord] = ()
) -> Candidate:
    """The frames of `other_records` are excluded too, so that several models are scored on the same frames."""
    stored = StoredModel.open(name)
    config = Request(stored.card, recipe, overrides).config()
    variables, card = stored.read_weights()
    with hosts.together():
        record = stored.read_training_record()
        record = replace(record, inherited=TrainingRecord.inherit([record, *other_records]).fingerprints)
        benchmarks = Request(card, recipe, overrides, record).benchmarks(config)
    batch_size = config.batch_size if "batch_size" in overrides else None
    predictor = Predictor(build_model(config, config.dtype), variables, card.profile, config.eval.flip, batch_size)
    facts = {"flip": config.eval.flip, "step": card.step, "model": stored.name}
    return Candidate(benchmarks, partial(Benchmark.through, predictor=predictor), facts, card.notes, predictor)


def saved_predictions(folder: str, recipe: str, overrides: Mapping[str, str], inverse: bool = False) -> Candidate:
    """With several data sets, each one's predictions are in a folder named after it."""
    request = Request(None, recipe, overrides)
    config = request.config()

    def method_for(benchmark: Benchmark) -> Method:
        own_folder = as_path(folder) / benchmark.source.label
        return SavedPredictions(own_folder, benchmark.evaluator.split, config.eval.align != NONE, inverse)

    with hosts.together():
        return Candidate(request.benchmarks(config), method_for, {"model": str(as_path(folder))})
