"""A config's data, opened and checked for training."""

from itertools import permutations
from typing import NamedTuple

from ml_collections import ConfigDict

from depthjax.config.sources import Source, sources_of
from depthjax.data.datasets import open_split
from depthjax.data.loader import Examples, Loader
from depthjax.data.profiling import Parent, create_profile, inherit_profile
from depthjax.data.survey import Survey, compare_splits, list_shared_images, survey
from depthjax.errors import InputError, some_of
from depthjax.profiles import ModelProfile, SourceProfile


class Opened(NamedTuple):
    source: Source
    training: Survey
    validation: Survey
    profile: SourceProfile
    notes: list[str]  # On the training frames.

    def summaries(self) -> list[str]:
        max_depth = self.source.config.model.max_depth
        lines = [found.summary(max_depth, self.profile) for found in (self.training, self.validation)]
        lines += [note for note in self.validation.split.listing.notes if note not in self.notes]
        return [self.source.named(line, " ") for line in lines]


class TrainingData(NamedTuple):
    sources: list[Opened]
    profile: ModelProfile  # Not yet calibrated.
    loader: Loader


def _open(source: Source, parent: Parent | None) -> Opened:
    config = source.config
    training, validation = (survey(split) for split in [open_split(config.data, name) for name in ("train", "val")])
    if parent and config.optimizer.only_uncertainty:
        profile = inherit_profile(training, config.data, parent)
    else:
        profile = create_profile(training, config.data, parent)
        if profile.camera.focal is None and validation.has_focal_lengths:
            raise InputError("The val frames have focal lengths but the train frames have none. Give both or neither.")
    notes = [*training.split.listing.notes, *compare_splits(training, validation)]
    return Opened(source, training, validation, profile, notes)


def _check_sources_are_disjoint(sources: list[Opened]) -> None:
    for trained, scored in permutations(sources, 2):
        if shared := list_shared_images(trained.training, scored.validation):
            raise InputError(
                f"{len(shared):,} val frames of {scored.source.label} are also training frames of "
                f"{trained.source.label}, which would bias the scores: {some_of(shared)}. List each in one split only."
            )


def open_for_training(config: ConfigDict, parent: Parent | None = None) -> TrainingData:
    """`config` must be resolved. `parent` describes its `model.start_from`."""
    sources = []
    for source in sources_of(config):
        with source.in_errors():
            sources.append(_open(source, parent))
    _check_sources_are_disjoint(sources)
    profile = ModelProfile((sources[0].profile,))
    if parent and config.optimizer.only_uncertainty:
        profile = parent.profile
    elif config.sources:
        profile = ModelProfile.from_mixture({opened.source.label: opened.profile for opened in sources})
        sources = [opened._replace(profile=own) for opened, own in zip(sources, profile.sources, strict=True)]
    examples = []
    for source, training, validation, source_profile, notes in sources:
        if source_profile.camera.focal is None and profile.has_focal:
            notes.append("With no focal length, these labels are not converted to the other sources' camera.")
        with source.in_errors():
            for found in (training, validation):
                found.check_range(config.model.max_depth, source_profile)
            examples.append(Examples(training.split, source_profile, source.config, source.weight))
    return TrainingData(sources, profile, Loader(*examples))
