"""From a config as the user gave it to checked data, and the card of a model that trains on them."""

import logging
import os
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import jax
from etils import epath
from ml_collections import ConfigDict

from depthjax import plugin_sources
from depthjax.config.build import build_model, list_network_plugins
from depthjax.config.conditions import check_settings
from depthjax.config.rules import departures, resolve
from depthjax.config.sources import data_sections
from depthjax.data.datasets import check_reading_settings
from depthjax.data.opening import TrainingData, open_for_training
from depthjax.files.paths import as_path
from depthjax.training import run_folder
from depthjax.training.fine_tuning import read_parent, with_inherited_model
from depthjax.training.layer_plan import migrate_layer_plan, plan_layers
from depthjax.training.losses import parse_terms
from depthjax.training.software import software
from depthjax.weights.model_folder import Card, Kind

PLUGIN_NOTE_PREFIX = "Plug-in: "
log = logging.getLogger(__name__)


def resolved(
    given: ConfigDict, devices: int, resumed: Card | None = None, stated_keys: Collection[str] = ()
) -> ConfigDict:
    """Paths become absolute, so that `evaluate` finds the data from any working folder.

    `stated_keys` are those that the user set over the recipe. Each must have an effect.
    """
    stored_config = resumed.config if resumed else None
    config = resolve(with_inherited_model(given, resumed), devices, stored_config)
    for data in data_sections(config):
        for key in ("root", "train_list", "val_list"):
            data[key] = data[key] and str(as_path(data[key]))
        if os.path.isfile(data.intrinsics) and not (as_path(data.root) / data.intrinsics).exists():
            data.intrinsics = str(as_path(data.intrinsics))
    check_settings(given, config, stated_keys, stored_config)
    return config


def _record_plugins(config: ConfigDict) -> plugin_sources.PluginRecord:
    terms = [f"loss term {name}" for name in parse_terms(config.loss.terms)]
    datasets = [f"data set {data.name}" for data in data_sections(config)]
    return plugin_sources.get_record([*list_network_plugins(config), *terms, *datasets])


def open_data(
    given: ConfigDict, config: ConfigDict, resumed: Card | None = None, stated_keys: Collection[str] = ()
) -> tuple[TrainingData, Card]:
    """`config` is `given`, resolved."""
    data = open_for_training(config, read_parent(config, resumed))
    remarks, identities = departures(given, config), dict[str, str]()
    for opened in data.sources:
        named = opened.source.named
        with opened.source.in_errors():
            check_reading_settings(opened.source, opened.validation.split, stated_keys)
        log.info("\n".join(opened.summaries()))
        remarks += [named(note, ": ") for note in opened.notes]
        identities |= {named("train"): opened.training.identity, named("val"): opened.validation.identity}
    notes = tuple(f"Training: {remark}" for remark in remarks)
    for note in notes:
        log.info(note)
    earlier, now = resumed.software if resumed else (), software()
    frames = sum(len(opened.training.split) for opened in data.sources)
    versions = earlier if now in earlier else (*earlier, now)
    return data, Card(
        config, data.profile, Kind.RUN, frames, notes, identities, versions, plugins=_record_plugins(config)
    )


class PreparedRun(NamedTuple):
    data: TrainingData
    card: Card
    stored: Card | None  # Of the run that is resumed, if any.


def prepare_run(given: ConfigDict, directory: epath.Path, stated_keys: Collection[str] = ()) -> PreparedRun:
    """Checks `given`, its data and its plug-ins, also against any run in `directory`. It writes nothing."""
    stored = run_folder.existing_card(directory)
    config = resolved(given, jax.device_count(), stored, stated_keys)
    if stored is None:
        data, card = open_data(given, config, stated_keys=stated_keys)
        return PreparedRun(data, replace(card, layer_plan=plan_layers(config, build_model(config))._asdict()), None)
    run_folder.check_same_config(directory, stored, config)
    plugin_changes = plugin_sources.check_unchanged(stored.plugins, _record_plugins(config), directory)
    data, card = open_data(given, config, stored)
    run_folder.check_same_data(directory, stored, card)
    plugin_notes = [note for note in stored.notes if note.startswith(PLUGIN_NOTE_PREFIX)]
    plugin_notes += [PLUGIN_NOTE_PREFIX + change for change in plugin_changes]
    card = replace(
        card,
        notes=tuple(dict.fromkeys([*card.notes, *plugin_notes])),
        kept_profiles=stored.kept_profiles,
        kept_steps=run_folder.list_kept_steps(directory, stored),
        layer_plan=stored.layer_plan or migrate_layer_plan(config, build_model(config))._asdict(),
    )
    # Checkpoints of format 3 take their calibration from the card.
    return PreparedRun(data, replace(card, profile=stored.profile) if needs_calibration(config) else card, stored)


def needs_calibration(config: ConfigDict) -> bool:
    return config.augment.zoom > 1 or bool(config.model.uncertainty)
