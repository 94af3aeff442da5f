"""Looks at the frames before anything compiles: refuses labels that are misread, and finds the camera."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np

from depthjax.data.frames import Split
from depthjax.data.label_checks import check_kind, check_shared_focal, check_units
from depthjax.data.lists import list_image_paths
from depthjax.data.looks import Look, describe_depths, look_at, names_of, sparse_among, unit_of
from depthjax.errors import InputError, some_of
from depthjax.files.streams import map_in_threads
from depthjax.images import describe_size
from depthjax.profiles import SourceProfile
from depthjax.shapes import Size

MOST_FRAMES = 1024  # Larger splits are sampled evenly, which keeps start-up flat.
MOST_OUT_OF_RANGE = 0.25
MOST_PIXELS_IN_FLIGHT = 100_000_000  # Over all the threads that read frames, at some 20 bytes each.


def _is_sky(quantiles: np.ndarray, max_depth: float) -> np.ndarray:
    """A renderer's far plane is the frame's greatest depth, or, if it is a dome, lies far beyond the range."""
    farthest = quantiles[-1]
    return (quantiles >= max_depth) & (quantiles >= farthest * (0.5 if farthest > 4 * max_depth else 0.99))


@dataclass(frozen=True)
class Survey:
    split: Split  # Which now checks the frames that were not looked at, too.
    looks: list[Look]

    @property
    def _labelled(self) -> list[Look]:
        return [look for look in self.looks if look.valid_share]

    @property
    def frame_size(self) -> Size:
        return Counter(look.size for look in self.looks).most_common(1)[0][0]

    @property
    def depths(self) -> np.ndarray:
        """An even sample of the labels."""
        return np.concatenate([look.quantiles for look in self.looks])

    @property
    def has_focal_lengths(self) -> bool:
        return any(look.focal for look in self.looks)

    @property
    def identity(self) -> str:
        """The same wherever these frames are, as files or in a pack. Made-up frames differ between machines."""
        looks = self.looks if self.split.dataset.has_files else []
        contents = [(look.checksum, None if look.focal == self.split.focal else look.focal) for look in looks]
        return hashlib.sha256(repr((len(self.split), contents)).encode()).hexdigest()[:16]

    def check_range(self, max_depth: float, profile: SourceProfile | None) -> None:
        """Refuses a range that would leave out much of the scenes. Sky is left out, and is no reason."""
        looks = self._labelled
        ground = np.concatenate([look.quantiles[~_is_sky(look.quantiles, max_depth)] for look in looks])
        if not ground.size or np.mean(ground >= max_depth) > MOST_OUT_OF_RANGE:
            raise InputError(
                f"The {self.split.name} labels run {describe_depths(looks)}, but the depth range ends at "
                f"{max_depth:g} m. Check data.depth_scale (units per metre, not metres per unit), "
                "or use a model with a larger model.max_depth."
            )
        if profile is None:
            return
        for look in looks:
            reach = profile.get_effective_max_depth(max_depth, look.size, look.focal)
            in_range = look.quantiles[look.quantiles < max_depth]
            if in_range.size and np.mean(in_range >= reach) > MOST_OUT_OF_RANGE:
                raise InputError(
                    f"The lens of {look.name} is wider than the model's, so its range ends at {reach:.4g} m, but its "
                    f"labels run to {in_range[-1]:.4g} m. That needs a model.max_depth above "
                    f"{math.ceil(in_range[-1] * max_depth / reach)}."
                )

    def summary(self, max_depth: float = math.inf, profile: SourceProfile | None = None) -> str:
        looks, labelled, split = self.looks, self._labelled, self.split
        other_sizes = len({look.size for look in looks}) - 1
        scales = sorted({look.scale for look in labelled if look.scale})
        limits = (
            profile.get_effective_max_depth(max_depth, look.size, look.focal) if profile else max_depth
            for look in labelled
        )
        left_out = np.average(
            [look.estimate_fraction_beyond(limit) for look, limit in zip(labelled, limits, strict=True)],
            weights=[look.valid_share * math.prod(look.label_size) for look in labelled],
        )
        parts = [
            f"{split.name}: {len(split):,} frames",
            describe_size(self.frame_size) + (f" and {other_sizes} other sizes" if other_sizes else ""),
            f"{' and '.join(f'{scale:g}' for scale in scales)} units {unit_of(split)}",
            f"depth {describe_depths(labelled)}",
            f"{np.mean([look.valid_share for look in looks]):.0%} of pixels valid",
        ]
        if resized := [look for look in looks if look.label_size != look.size]:
            parts.append(f"depth maps of {describe_size(resized[0].label_size)} taken to cover their photos")
        if left_out:
            decimals = max(0, -math.floor(math.log10(100 * left_out)))
            parts.append(f"{left_out:.{decimals}%} of the labels left out as beyond the range of {max_depth:g} m")
        if len(labelled) < len(looks):
            parts.append(f"{len(looks) - len(labelled)} frames with no valid pixel")
        if 0 < len(sparse := sparse_among(labelled)) < len(labelled):
            parts.append(f"the same units for {names_of(sparse)}, which unlike the rest are sparse")
        if len(looks) < len(split):
            parts.append(f"judging by {len(looks):,}")
        return ", ".join(parts)


def _with_threads_for(split: Split, size: Size) -> Split:
    return replace(split, threads=min(split.threads, max(1, MOST_PIXELS_IN_FLIGHT // math.prod(size))))


def survey(split: Split) -> Survey:
    if split.name == "val" and (
        twice := [path for path, count in Counter(list_image_paths(split.listing.records)).items() if count > 1]
    ):
        raise InputError(f"These val frames are listed more than once, and would count twice: {some_of(twice)}.")
    first, *others = np.linspace(0, len(split) - 1, min(len(split), MOST_FRAMES)).round().astype(int).tolist()
    looks = [look_at(split, first)]
    looks += map_in_threads(
        lambda index: look_at(split, index), others, _with_threads_for(split, looks[0].size).threads
    )
    labelled = [look for look in looks if look.valid_share]
    if not labelled:
        raise InputError(f"The {split.name} labels have no valid pixel: every value is a hole.")
    nearby = [look.nearby for look in labelled if look.nearby]
    usual_depth = median_low(nearby) if nearby and not split.dataset.any_distance else None
    check_kind(split, labelled)
    check_units(split, labelled, usual_depth)
    check_shared_focal(split, looks)
    largest = max((look.size for look in looks), key=math.prod)
    label_types = frozenset(look.label_type for look in looks)
    scales = {look.scale for look in labelled}
    label_scale = scales.pop() if len(scales) == 1 and split.labels.is_plain_depth else None
    split = replace(split, usual_depth=usual_depth, label_types=label_types, label_scale=label_scale)
    return Survey(_with_threads_for(split, largest), looks)


def list_shared_images(training: Survey, validation: Survey) -> list[str]:
    training_paths = set(list_image_paths(training.split.listing.records))
    return [path for path in list_image_paths(validation.split.listing.records) if path in training_paths]


def compare_splits(training: Survey, validation: Survey) -> list[str]:
    """Refuses training frames among the val frames. Returns a note if the two are the same on purpose."""
    shared = list_shared_images(training, validation)
    if len(shared) == len(validation.split) == len(set(list_image_paths(training.split.listing.records))):
        return ["The val frames are the training frames, so their scores say nothing about new ones."]
    if shared:
        raise InputError(
            f"{len(shared):,} of the {len(validation.split):,} val frames are also training frames, which would "
            f"flatter the scores: {some_of(shared)}. List each in one split only."
        )
    return []
