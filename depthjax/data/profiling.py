"""The preprocessing and the canonical camera of a model, from its training frames and from any model it starts from."""

import math
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from ml_collections import ConfigDict

from depthjax.camera import cropped
from depthjax.data.survey import Survey
from depthjax.errors import InputError
from depthjax.images import describe_size
from depthjax.profiles import CanonicalCamera, ModelProfile, Preprocessing, SourceProfile
from depthjax.shapes import Size

MAX_UNTILED_PIXELS = 2048 * 2048


class Parent(NamedTuple):
    """The model that fine-tuning starts from."""

    profile: ModelProfile
    identities: dict[str, str]  # Of its splits.

    def find_source(self, frames: Survey) -> SourceProfile | None:
        """The source that was trained on these very `frames`, if any."""
        keys = {f"{profile.source}/train".lstrip("/"): profile for profile in self.profile.sources}
        return next((profile for key, profile in keys.items() if self.identities.get(key) == frames.identity), None)

    def select_source(self, frames: Survey) -> SourceProfile:
        return self.find_source(frames) or self.profile.select_source(frames.frame_size, _get_median_focal(frames))


def compute_input_size(data: ConfigDict, frame_size: Size) -> Size:
    scale = min(1.0, (data.longest_side or math.inf) / max(frame_size))
    height, width = data.size or (max(1, round(side * scale)) for side in frame_size)
    return height, width


def _get_median_focal(frames: Survey) -> float | None:
    focals = [look.focal * max(frames.frame_size) / max(look.size) for look in frames.looks if look.focal]
    return median(focals) if focals else frames.split.dataset.focal


def create_profile(frames: Survey, data: ConfigDict, parent: Parent | None) -> SourceProfile:
    """That of a model that trains on `frames`. What `data` and the frames leave open comes from `parent`."""
    frame_size, focal = frames.frame_size, _get_median_focal(frames)
    input_size = compute_input_size(data, frame_size)
    if parent and not (data.size or data.longest_side or data.crop or frames.split.dataset.frame_size):
        input_size = parent.select_source(frames).preprocessing.get_input_size(frame_size)
    if parent and focal is None and (same_source := parent.find_source(frames)):
        focal = same_source.camera.focal
    preprocessing = Preprocessing(frame_size, input_size)
    uniform = SourceProfile(preprocessing, CanonicalCamera(focal))
    several_lenses = not all(uniform.matches_focal(look.size, look.focal) for look in frames.looks)
    if not all(preprocessing.matches_shape(look.size) for look in frames.looks):
        preprocessing = preprocessing._replace(tile=input_size, padded_to=cropped(input_size, data.crop))
    if data.crop and math.prod(input_size) > MAX_UNTILED_PIXELS:
        preprocessing = preprocessing._replace(tile=data.crop)
    return SourceProfile(preprocessing, CanonicalCamera(focal, several_lenses))


def inherit_profile(frames: Survey, data: ConfigDict, parent: Parent) -> SourceProfile:
    """For a run whose depth must stay that of `parent`."""
    profile = parent.select_source(frames)
    input_size = profile.preprocessing.get_input_size(frames.frame_size)
    if (data.size or data.longest_side) and compute_input_size(data, frames.frame_size) != input_size:
        raise InputError(
            f"optimizer.only_uncertainty keeps the depth of model.start_from, which sees these frames at "
            f"{describe_size(input_size)}. Set data.size=None and data.longest_side=None."
        )
    return profile


def resize_profile(profile: ModelProfile, data: ConfigDict) -> ModelProfile:
    """Shows frames to the network at `data.size` or `data.longest_side`."""

    def resize(source: SourceProfile) -> SourceProfile:
        old = source.preprocessing
        tile = None if old.padded_to else old.tile  # Frames of the training size no longer apply.
        input_size = compute_input_size(data, old.frame_size)
        return replace(source, preprocessing=old._replace(input_size=input_size, tile=tile, padded_to=None))

    return ModelProfile(tuple(map(resize, profile.sources)))
