"""The frames of a prepared tensorflow-datasets data set."""

import re
from collections.abc import Iterator, Sequence

import tensorflow_datasets as tfds
from etils import epath
from ml_collections import ConfigDict

from depthjax.data import shards
from depthjax.data.frame_cameras import calibrations_for
from depthjax.data.frames import LazyRecords, Listing, Record
from depthjax.data.holdout import held_out
from depthjax.errors import InputError, some_of
from depthjax.files.failures import cause_of
from depthjax.files.listing import names_in

INFO = "dataset_info.json"
FORMATS = ("array_record", "tfrecord")
_USUAL_NAMES = {"images": r"(?!.*(depth|right)).*(image|rgb|colou?r|photo)", "depths": r".*(depth|disparity)"}
_VAL_SPLITS = ("validation", "val", "valid", "dev", "test")


def _prepared_folders(folder: epath.Path, levels: int = 3) -> Iterator[epath.Path]:
    """TFDS writes NAME/CONFIG/VERSION."""
    names = names_in(folder)
    if INFO in names:
        yield folder
    elif levels:
        for name in sorted(names):
            yield from _prepared_folders(folder / name, levels - 1)


def _maps(
    features: tfds.features.FeaturesDict, prefix: str = ""
) -> Iterator[tuple[str, tfds.features.FeatureConnector]]:
    for name, feature in features.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            yield from _maps(feature, f"{prefix}{name}/")
        elif isinstance(feature, tfds.features.Image | tfds.features.Tensor) and len(feature.shape) in (2, 3):
            yield prefix + name, feature


def _chosen(names: list[str], key: str, data: ConfigDict) -> str:
    found = [name for name in names if re.match(_USUAL_NAMES[key], name.lower())] if not data[key] else [data[key]]
    if len(found) != 1 or found[0] not in names:
        raise InputError(f"Set data.{key} to one of this data set's maps: {some_of(names, 12) or 'it has none'}.")
    return found[0]


def list_frames(root: epath.Path, split: str, data: ConfigDict) -> Listing:
    folders = list(_prepared_folders(root))
    if len(folders) != 1:
        raise InputError(f"Set data.root to one folder that holds a {INFO}. {root} has: {some_of(folders) or 'none'}.")
    (folder,) = folders
    info = tfds.builder_from_directory(folder).info
    if info.file_format and info.file_format.value not in FORMATS:
        raise InputError(f"{folder} is stored as {info.file_format.value}. Prepare it as {' or '.join(FORMATS)}.")
    maps = dict(_maps(info.features))
    keys = [_chosen(list(maps), key, data) for key in ("images", "depths", "masks") if key != "masks" or data.masks]

    own_val = next((name for name in _VAL_SPLITS if name in info.splits), None)
    name = own_val if split == "val" and own_val else "train"
    if name not in info.splits:
        raise InputError(f"{folder} has no train split, only {', '.join(info.splits)}.")
    examples = shards.Examples(folder, name, tfds.features.FeaturesDict({key: maps[key] for key in keys}))
    indices: Sequence[int] = range(len(examples))
    notes = [f"val is the test split of {info.name}."] if name == "test" else []
    if not own_val:
        indices, _ = held_out(list(map(str, indices)), split, data.val_fraction)
        notes = [f"val is {len(indices):,} frames of train, whose neighbours may be trained on."] * (split == "val")
    calibrations = calibrations_for(root, [""], data.intrinsics) if data.intrinsics else None

    def record(position: int) -> Record:
        index = indices[position]
        try:
            image, depth, *mask = map(examples[index].get, keys)
        except shards.READ_ERRORS as error:
            raise InputError(f"Cannot read frame {index:,} of {name} in {folder}: {cause_of(error)}.") from error
        calibration = calibrations("") if calibrations else None
        return Record(f"{name}_{index:06d}", image, depth, None, calibration, mask=mask[0] if mask else None)

    return Listing(LazyRecords(len(indices), record), notes, held_out=not own_val)
