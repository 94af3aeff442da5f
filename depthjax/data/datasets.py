"""The named data sets, and how a config opens one."""

from collections.abc import Collection
from dataclasses import replace

from etils import epath
from ml_collections import ConfigDict

from depthjax.config.sources import READING_KEYS, Source
from depthjax.data.folder import FOLDER
from depthjax.data.frames import EARLY_PACK_SCALE, PACK_MANIFEST, PACK_PROGRESS, Listing, Split
from depthjax.data.kitti import KITTI, KITTI_BENCHMARK
from depthjax.data.label_kinds import LabelFormat
from depthjax.data.moge import MOGE
from depthjax.data.nyu import NYU, NYU_SMALL
from depthjax.data.scenes import SCENES
from depthjax.data.sunrgbd import SUNRGBD
from depthjax.data.tfds_data import TFDS
from depthjax.errors import PLUGIN_HINT, InputError, look_up
from depthjax.files.paths import as_path, is_remote
from depthjax.files.streams import DEFAULT_THREADS, THREADS_FOR_A_BUCKET

DATASETS = {
    "folder": FOLDER,
    "scenes": SCENES,
    "tfds": TFDS,
    "nyu": NYU,
    "nyu_small": NYU_SMALL,
    "kitti": KITTI,
    "kitti_benchmark": KITTI_BENCHMARK,
    "sunrgbd": SUNRGBD,
    "moge": MOGE,
}
_FOR_PACKS = ("depth_scale", "focal", "max_depth", "sequence_level")
_FOR_OWN_FILES = ("images", "depths", "masks", "intrinsics")


def default_root(name: str) -> str:
    return f"data/{name}"


def _from_pack(root: epath.Path, data: ConfigDict, split: str) -> tuple[Listing, float | None, float | None]:
    from depthjax.data import pack  # TFDS takes a second to import.

    manifest = pack.read_manifest(root)
    if manifest["dataset"] != data.name:
        raise InputError(f"{root} is a pack of {manifest['dataset']}, but data.name is {data.name}.")
    if data.get(f"{split}_list"):
        raise InputError(f"{root} is a pack, whose frames are fixed. Give data.{split}_list to `prepare` instead.")
    return pack.read_pack(root, split), data.depth_scale or manifest["depth_scale"], data.focal or manifest["focal"]


def open_split(data: ConfigDict, split: str) -> Split:
    """Opens "train", "val" or "test" of the data set that `config.data` names, as files or as a pack."""
    dataset = look_up(DATASETS, data.name, "data set", PLUGIN_HINT)
    if split not in dataset.splits:
        raise InputError(f"The data set {data.name} has no {split} split, only {', '.join(dataset.splits)}.")
    root = as_path(data.root or default_root(data.name))
    if dataset.has_files and not root.exists():
        raise InputError(f"There is no folder {root} (data.root). {dataset.how_to_get}")
    if dataset.has_files and root.is_dir() and (root / PACK_MANIFEST).exists():
        listing, depth_scale, focal = _from_pack(root, data, split)
        labels = LabelFormat("depth")  # Packing checked them, and converted any other kind.
        assumed_scale: float | None = EARLY_PACK_SCALE
    elif dataset.has_files and (root / PACK_PROGRESS).exists():
        raise InputError(f"The pack in {root} is unfinished. Run its `depthjax prepare` again to continue it.")
    else:
        if not dataset.reads_config and (given := [key for key in _FOR_OWN_FILES if data[key]]):
            raise InputError(f"{data.name} has its own layout, so data.{given[0]} needs data.name=folder.")
        listing = dataset.find(root, split, data if dataset.reads_config else data.get(f"{split}_list", ""))
        depth_scale, focal, labels = data.depth_scale, data.focal, LabelFormat.of(data)
        assumed_scale = None if labels.is_reciprocal else data.assumed_depth_scale
    if not len(listing.records):
        raise InputError(f"The {split} split in {root} has no labelled frames.")
    threads = data.threads or (THREADS_FOR_A_BUCKET if is_remote(root) else DEFAULT_THREADS)
    dataset = replace(dataset, depth_scale=dataset.depth_scale or assumed_scale)
    return Split(split, dataset, listing, depth_scale, focal, threads, labels, data.max_depth)


def check_reading_settings(source: Source, val_split: Split, stated_keys: Collection[str]) -> None:
    """Raises `InputError` for any of `stated_keys` that the data behind `val_split` leave without an effect."""
    data, section = source.config.data, f"sources.{source.label}" if source.label else "data"
    stated = [key for key in READING_KEYS if f"{section}.{key}" in stated_keys and data[key]]
    root = as_path(data.root or default_root(data.name))
    ignored = [key for key in stated if key not in _FOR_PACKS]
    if ignored and root.is_dir() and (root / PACK_MANIFEST).exists():
        raise InputError(f"{root} is a pack, so data.{ignored[0]} would have no effect. Give it to `prepare` instead.")
    if "depth_scale" in stated and val_split.label_scale not in (None, data.depth_scale):
        raise InputError(
            f"data.depth_scale would have no effect, since the depth files state {val_split.label_scale:g} units per "
            "meter themselves. Leave it out."
        )
    records, is_held_out = val_split.listing.records, val_split.listing.held_out
    if "sequence_level" in stated and not (is_held_out or any("/" in records[i].name for i in range(len(records)))):
        raise InputError("data.sequence_level would have no effect, since the val frames are in one directory.")
    if "val_fraction" in stated and not val_split.listing.held_out:
        raise InputError("data.val_fraction would have no effect, since these data have a val split. Leave it out.")
