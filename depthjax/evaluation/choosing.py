"""Which frames a stored model, or saved predictions, are scored on."""

import dataclasses
import logging
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from ml_collections import ConfigDict

from depthjax.config.base import base_config
from depthjax.config.conditions import check_data_settings
from depthjax.config.loading import from_dict, load_config, override
from depthjax.config.rules import check_values
from depthjax.config.sources import READING_KEYS, Source, sources_of
from depthjax.data import moge
from depthjax.data.datasets import check_reading_settings, default_root, open_split
from depthjax.data.fingerprints import fingerprint_split
from depthjax.data.lists import list_image_paths
from depthjax.data.profiling import resize_profile
from depthjax.data.survey import Survey, survey
from depthjax.data.training_record import TrainingRecord
from depthjax.errors import InputError
from depthjax.evaluation.benchmark import CALIBRATION_WARNING, Benchmark
from depthjax.evaluation.evaluator import Evaluator
from depthjax.evaluation.exclusion import exclude_training_frames
from depthjax.files.paths import as_path
from depthjax.profiles import ModelProfile
from depthjax.weights.model_folder import Card, Kind

NO_SPLIT_WARNING = "These data have no val split, and saved predictions cannot be checked against training frames."
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user gave. Saved predictions have a recipe, and neither a card nor a record."""

    card: Card | None
    recipe: str | None
    overrides: Mapping[str, str]
    record: TrainingRecord | None = None

    def config(self) -> ConfigDict:
        """The model's own, with the data and the protocol that were asked for."""
        config = override(self._starting_point(), self.overrides)
        check_values(config)
        check_data_settings(config, self.overrides)
        for key, value in self.card.config.model.items() if self.card else ():
            if config.model[key] != value:
                raise InputError(
                    f"The model has model.{key}={value!r}, not {config.model[key]!r}. That is fixed by its training."
                )
        return moge.with_a_source_for_each_set(config)

    def _starting_point(self) -> ConfigDict:
        recipe = load_config(self.recipe) if self.recipe else None
        if self.card is None:
            return recipe
        values = self.card.config.to_dict() | {"dtype": "float32"}
        if recipe:
            values |= {key: recipe[key].to_dict() for key in ("data", "sources", "eval")}
            values["model"]["max_depth"] = recipe.model.max_depth or values["model"]["max_depth"]
        if values["sources"]:
            other_data = "data.name" in self.overrides or "data.root" in self.overrides
        else:
            renamed = self.overrides.get("data.name", values["data"]["name"]) != values["data"]["name"]
            other_data = renamed or any(key.startswith("sources.") for key in self.overrides)
        if other_data:
            values |= {"data": {}, "sources": {}, "eval": values["eval"] | {"protocol": ""}}
        if "data.longest_side" in self.overrides:
            values["data"]["size"] = None
        return from_dict(values)

    def _is_stated(self, source: Source, key: str) -> bool:
        return (f"sources.{source.label}.{key}" if source.label else f"data.{key}") in self.overrides

    def _is_the_models_own(self, source: Source) -> bool:
        """Whether the root is the run's own, or these settings find frames of that run's source there."""
        if self.card is None:
            return False
        data, defaults = source.config.data, base_config().data
        root = as_path(data.root or default_root(data.name))
        trained_on = [own.config.data for own in sources_of(self.card.config)] if self.card.kind == Kind.RUN else []
        if any(as_path(own.root or default_root(own.name)) == root for own in trained_on):
            return True
        with suppress(InputError):
            split = open_split(data, "val")
            if not (split.listing.held_out or any(data[key] != defaults[key] for key in READING_KEYS)):
                return False  # Then nothing would be inherited.
            is_under_root = all(path.startswith(f"{root}/") for path in list_image_paths(split.listing.records))
            if not (is_under_root or self._is_stated(source, "val_list")):
                return False
            if survey(split).identity == self.card.identities.get(source.named("val")):
                return True
            if self.record and source.label in self.record.by_source and not data.train_list:
                fingerprints = fingerprint_split(open_split(data, "train"))
                return bool(np.isin(fingerprints, self.record.by_source[source.label]).any())
        return False

    def _survey_val_frames(self, source: Source) -> Survey:
        """Other data inherit nothing of how the model's were read, and none of their frames is held back."""
        data, defaults, is_own = source.config.data, base_config().data, self._is_the_models_own(source)
        split = open_split(data, "val") if is_own else None
        # With a record, the frames that were held out are among those that exclusion leaves, as are any added since.
        has_record = self.record and source.label in self.record.by_source
        if split and not (split.listing.held_out and has_record):
            return survey(split)
        for key in READING_KEYS:
            if not (self._is_stated(source, key) or self.recipe) and (key == "val_fraction" or not is_own):
                data[key] = defaults[key]
        data.val_fraction = data.val_fraction or 1.0
        return survey(open_split(data, "val"))

    def get_profile(self, label: str = "") -> ModelProfile | None:
        """The model's own, unless the frames are to be shown at another size."""
        if self.card is None:
            return None
        own = tuple(profile for profile in self.card.profile.sources if label and profile.source == label)
        profile = ModelProfile(own) if own else self.card.profile
        sizes = {key: text for key, text in self.overrides.items() if key in ("data.size", "data.longest_side")}
        return resize_profile(profile, override(base_config(), sizes).data) if sizes else profile

    def _list_warnings(self, data: ConfigDict, frames: Survey) -> list[str]:
        if (card := self.card) is None:
            return [NO_SPLIT_WARNING] if frames.split.listing.held_out else []
        warnings = []
        if data.name == "kitti" and any(own.config.data.name == "kitti_benchmark" for own in sources_of(card.config)):
            warnings.append("The benchmark's training set, which this model saw, includes Eigen test drives.")
        splits = {name.rpartition("/")[2] for name, identity in card.identities.items() if identity == frames.identity}
        if "train" in splits and not (self.record and self.record.by_source):
            warnings.append("These are the frames that the model was trained on.")
        if "val" in splits and card.config.model.uncertainty:
            warnings.append(CALIBRATION_WARNING)
        if frames.has_focal_lengths and not card.profile.has_focal:
            warnings.append(
                "The model records no camera, so its metres are not corrected for these frames' focal lengths."
            )
        is_training_data = splits or any(
            own.config.data.name == data.name != "folder" for own in sources_of(card.config)
        )
        if card.profile.has_focal and not (frames.has_focal_lengths or is_training_data):
            warnings.append(
                "These frames have no focal length, so the training camera's field of view is assumed. For another "
                "camera, set data.focal or data.intrinsics."
            )
        return warnings

    def benchmarks(self, config: ConfigDict) -> list[Benchmark]:
        """Opens and checks the val frames of `self.config()`."""
        benchmarks = []
        for source in sources_of(config):
            with source.in_errors():
                profile = self.get_profile(source.label)
                moge.check_has_scale(source.config)
                listed = self._survey_val_frames(source)
                check_reading_settings(source, listed.split, self.overrides)
                frames, exclusion_warnings = exclude_training_frames(
                    listed, self.record, config.eval.include_training_frames
                )
                evaluator = Evaluator(frames.split, source.config, profile, self.card and self.card.config)
                nearest = profile.select_source(frames.frame_size) if profile and evaluator.in_model_range else None
                if evaluator.in_model_range:
                    frames.check_range(config.model.max_depth or evaluator.max_depth, nearest)
            log.info(source.named(frames.summary(evaluator.max_depth, nearest), " "))
            warnings = [*exclusion_warnings, *self._list_warnings(source.config.data, frames)]
            excluded_count = len(listed.split) - len(frames.split)
            benchmarks.append(Benchmark(source, evaluator, frames.identity, warnings, excluded_count))
        return benchmarks
