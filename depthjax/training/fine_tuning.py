"""What a run takes from the model that it starts from."""

import jax
from ml_collections import ConfigDict

from depthjax.config.build import build_model
from depthjax.config.conditions import FINE_TUNING_KEYS
from depthjax.config.loading import from_dict
from depthjax.data.profiling import Parent
from depthjax.data.training_record import TrainingRecord
from depthjax.errors import InputError
from depthjax.shapes import Tree
from depthjax.weights.model_folder import Card, StoredModel
from depthjax.weights.pretrained import pretrained_encoder


def _is_under_way(config: ConfigDict, resumed: Card | None) -> bool:
    """Such a run no longer needs the model that it started from."""
    return resumed is not None and resumed.config.model.start_from == config.model.start_from


def with_inherited_model(config: ConfigDict, resumed: Card | None) -> ConfigDict:
    """With `model.start_from`, a copy that has that model's architecture."""
    if not config.model.start_from:
        return config
    card = resumed if resumed and _is_under_way(config, resumed) else StoredModel.open(config.model.start_from).card
    source = card.config.model
    model = source.to_dict() | {key: config.model[key] for key in FINE_TUNING_KEYS if config.model[key] is not None}
    if model["max_depth"] != source.max_depth:
        if config.optimizer.only_uncertainty:
            raise InputError(
                f"optimizer.only_uncertainty keeps the depth of model.start_from, so model.max_depth must be its "
                f"{source.max_depth:g}, not {model['max_depth']:g}."
            )
        model["earlier_max_depths"] = (*(source.earlier_max_depths or ()), source.max_depth)
    return from_dict(config.to_dict() | {"model": model | {"pretrained": ""}})


def read_parent(config: ConfigDict, resumed: Card | None) -> Parent | None:
    if not config.model.start_from:
        return None
    if resumed and _is_under_way(config, resumed):
        return Parent(resumed.profile, resumed.identities)
    stored = StoredModel.open(config.model.start_from)
    # Only a run that keeps the depth needs the calibration, which is stored with the weights.
    card = stored.read_weights()[1] if config.optimizer.only_uncertainty else stored.card
    return Parent(card.profile, card.identities)


def read_inherited_record(config: ConfigDict) -> TrainingRecord:
    parents = [StoredModel.open(config.model.start_from)] if config.model.start_from else []
    return TrainingRecord.inherit(parent.read_training_record() for parent in parents)


def starting_weights(config: ConfigDict) -> Tree | None:
    """Host arrays for the parts of the model that do not start from random weights."""
    if config.model.start_from:
        variables = jax.device_get(StoredModel.open(config.model.start_from).read_weights()[0])
        if not config.model.uncertainty:
            variables["params"].pop("uncertainty", None)
        return variables
    return pretrained_encoder(build_model(config), config.model.pretrained) if config.model.pretrained else None
