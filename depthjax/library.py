"""The parts of a run, for a training loop of your own. docs/library.md has an example."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from jax import Array
from ml_collections import ConfigDict

from depthjax.config import loading
from depthjax.config.build import build_model
from depthjax.data.opening import TrainingData
from depthjax.evaluation.benchmark import Benchmark, score_all, validation_of
from depthjax.files.paths import as_path
from depthjax.models.depth_model import DepthModel, initial_variables
from depthjax.prediction.predictor import Predictor
from depthjax.shapes import Depths, Example, Outputs, Tree
from depthjax.training import preparing
from depthjax.training.calibrating import calibrated
from depthjax.training.configure import objective_of
from depthjax.training.fine_tuning import starting_weights
from depthjax.training.losses import UNCERTAINTY, within_range
from depthjax.weights.model_folder import Card, check_model_outputs, write_model


def load_config(name: str, settings: Mapping[str, object] | None = None) -> ConfigDict:
    """What `--config=NAME --config.KEY=VALUE` gives, with the steps and the model filled in."""
    texts = {key: str(value) for key, value in (settings or {}).items()}
    return preparing.resolved(loading.override(loading.load_config(name), texts), devices=1)


def pretrained(config: ConfigDict) -> tuple[DepthModel, Tree]:
    """The model, and its first variables: those of `model.start_from` or `model.pretrained`, and the rest random."""
    config = preparing.resolved(config, devices=1)
    model = build_model(config, config.dtype, config.remat)
    variables = jax.jit(initial_variables, static_argnums=0)(model, config.seed)
    for collection, parts in (starting_weights(config) or {}).items():
        variables[collection].update(jax.tree.map(jnp.asarray, parts))
    return model, variables


def loss(config: ConfigDict, prediction: Depths | Outputs, batch: Example) -> Array:
    """The config's loss, over the labels that are in its range. It works under `jit` and `grad`."""
    outputs = prediction if isinstance(prediction, Outputs) else Outputs(prediction)
    objective = objective_of(config)
    if outputs.maps is None:  # Depth alone cannot train an uncertainty head.
        objective = replace(objective, weights={k: v for k, v in objective.weights.items() if k != UNCERTAINTY})
    return objective(outputs, within_range(batch, config.model.max_depth))[0]


@dataclass(frozen=True)
class Data:
    """A config's checked frames, and the camera that a model which trains on them has."""

    _opened: TrainingData
    _card: Card

    def batches(self, start: int = 0) -> Iterator[Example]:
        """The augmented batches of `depthjax train`, from step `start` to `num_steps`, as NumPy arrays."""
        with self._opened.loader.batches(start) as batches:
            yield from batches

    def score(self, variables: Tree) -> dict[str, Any]:
        """On the val frames, as results.json holds them."""
        predictor = self._predictor(variables)
        benchmarks = validation_of(self._opened, predictor.camera)
        return score_all(benchmarks, partial(Benchmark.through, predictor=predictor), self._card.notes).results

    def _predictor(self, variables: Tree) -> Predictor:
        config = self._card.config
        predictor = Predictor(build_model(config), variables, self._card.camera, config.eval.flip)
        return calibrated(predictor, self._opened)


def open_data(config: ConfigDict) -> Data:
    return Data(*preparing.open_data(config, preparing.resolved(config, devices=1)))


def save(folder: epath.PathLike, variables: Tree, data: Data, overwrite: bool = False) -> None:
    """Writes a MODEL to `folder`, with the config and camera of `data`. Replacing a model needs `overwrite`."""
    check_model_outputs(as_path(folder), overwrite)
    card = replace(data._card, camera=data._predictor(variables).camera)
    write_model(as_path(folder), card, jax.device_get(variables), overwrite)
