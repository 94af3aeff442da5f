"""NYU Depth V2, as BTS's files, the official labelled .mat, or FastDepth's archive."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import h5py
import numpy as np
import scipy.io
from etils import epath

from depthjax.camera import Region, whole
from depthjax.data.downloads import Download
from depthjax.data.frames import Dataset, LazyRecords, Listing, Record
from depthjax.data.lists import listed_records, stem
from depthjax.data.published import NYU_LISTS
from depthjax.errors import InputError
from depthjax.files.listing import absent, files_under, first_folder, names_in
from depthjax.files.paths import as_path
from depthjax.images import PHOTO_SUFFIXES
from depthjax.shapes import Size

NYU_SIZE = (480, 640)
LABELLED_MAT = "nyu_depth_v2_labeled.mat"
MAT_URL = f"https://horatio.cs.nyu.edu/mit/silberman/nyu_depth_v2/{LABELLED_MAT}"
SYNC_URL = "https://virutalbuy-public.oss-cn-hangzhou.aliyuncs.com/share/newcrfs/datasets/nyu/sync.zip"
HOW_TO_GET = (
    f"NYU Depth V2 needs BTS's sync.zip for training and {LABELLED_MAT} (3 GB) for testing. "
    "`depthjax prepare nyu --download` fetches both; if you have them, set --config.data.root."
)
# BTS's layout, then the merged one. Training scenes are named like kitchen_0028b, test scenes like kitchen.
PREFIXES = {"train": ("sync/", "", "train/"), "val": ("official_splits/test/", "", "test/")}
SCENES = {"train": r"\D+\d{4}[a-z]?", "val": r"\D+"}


@contextmanager
def _hdf5(path: epath.Path) -> Iterator[h5py.File]:
    try:
        with path.open("rb") as stream, h5py.File(stream) as file:
            yield file
    except (OSError, KeyError, IndexError) as error:
        raise InputError(f"Cannot read {path}: {error}. It may be an unfinished download.") from error


def _millimetres(metres: np.ndarray) -> np.ndarray:
    """Truncates, as BTS's extraction does, so that the labels equal the papers'."""
    return np.ascontiguousarray(1000 * np.nan_to_num(metres, posinf=0).clip(0, 65), np.uint16)


def _mat_record(path: epath.Path, indices: list[int], position: int) -> Record:
    index = indices[position]
    with _hdf5(path) as file:
        scene = "".join(map(chr, file[file["sceneTypes"][0, index]][()].ravel()))
        stored, depth = file["images"][index].T, file["rawDepths"][index].T
    image = np.zeros(stored.shape, np.uint8)
    image[7:474, 7:632] = stored[7:474, 7:632]  # BTS blacks out the white margin.
    return Record(f"{scene}/rgb_{index:05d}", image, _millimetres(depth))


def _read_test_indices(path: epath.Path, listed: str) -> tuple[list[int], list[str]]:
    """Returns the 0-based indices of the test frames in the .mat at `path`, and a note if they are not the official."""
    splits = as_path(listed) if listed else path.parent / "splits.mat"
    if splits.suffix == ".mat" and splits.exists():
        try:
            indices = (scipy.io.loadmat(io.BytesIO(splits.read_bytes()))["testNdxs"].ravel() - 1).tolist()
        except (scipy.io.matlab.MatReadError, ValueError, KeyError, OSError) as error:
            raise InputError(f"{splits} is not NYU's splits.mat ({error}). Download it again, or delete it.") from error
        notes = [] if len(indices) == NYU_LISTS["val"].frames else [NYU_LISTS["val"].subset_note(len(indices))]
    else:
        rows, notes = NYU_LISTS["val"].rows(path.parent, listed)
        numbers = [stem(row.image)[-5:] for row in rows]
        if not all(number.isdigit() for number in numbers):
            raise InputError(f"To pick frames from {path}, a list must name them as in bathroom/rgb_00045.jpg.")
        indices = list(map(int, numbers))
    return indices, notes


def _from_mat(path: epath.Path, listed: str) -> Listing:
    indices, notes = _read_test_indices(path, listed)
    return Listing(LazyRecords(len(indices), partial(_mat_record, path, indices)), notes)


def _from_fastdepth(folder: epath.Path, names: list[str], split: str) -> Listing:
    def record(index: int) -> Record:
        with _hdf5(folder / names[index]) as file:
            image = np.ascontiguousarray(np.moveaxis(file["rgb"][()], 0, -1))
            return Record(stem(names[index]), image, _millimetres(file["depth"][()]))

    notes = [f"FastDepth's {len(names):,} frames have in-painted depth, so this is not comparable with the papers."]
    if split == "val" and len(names) != NYU_LISTS[split].frames:
        notes.append(NYU_LISTS[split].subset_note(len(names)))
    return Listing(LazyRecords(len(names), record), notes)


def _has_scenes(folder: epath.Path, split: str) -> bool:
    scenes = (name for name in names_in(folder) if re.fullmatch(SCENES[split], name) and name != "sync")
    return any(name.startswith("rgb_") for scene in scenes for name in names_in(folder / scene))


def _from_files(root: epath.Path, split: str, listed: str) -> Listing:
    rows, notes = NYU_LISTS[split].rows(root, listed)
    some = rows[:: max(1, len(rows) // 8)]
    prefixes = (*PREFIXES[split], "sync/")
    prefix = min(prefixes, key=lambda prefix: len(absent(root, [prefix + row.image for row in some])))
    return Listing(listed_records(root / prefix, rows), notes)


def _not_found(root: epath.Path, split: str) -> InputError:
    folder = first_folder(root, (f"official_splits/{split}/", f"{split}/rgb/", f"{split}/", "sync/"), "") or ""
    files = islice(files_under(root / folder, PHOTO_SUFFIXES, most_depth=2), 10**5)
    images = sum("depth" not in path for path in files)
    found = f"{root / folder} has {images:,} images that are not those" if images else f"{root} has none of them"
    return InputError(
        f"NYU's {split} split is {NYU_LISTS[split].frames:,} frames, but {found}. {HOW_TO_GET} "
        "For other frames, such as the 795 labelled training ones, use data.name=folder or give a list."
    )


def _find(root: epath.Path, split: str, listed: str) -> Listing:
    """Prefers raw depth, which the papers score, to in-painted depth."""
    mat = root if root.suffix == ".mat" else root / LABELLED_MAT
    if (root / "nyu_depth_v2").is_dir() and not mat.exists():
        return _find(root / "nyu_depth_v2", split, listed)
    if any(_has_scenes(root / prefix, split) for prefix in PREFIXES[split]):
        return _from_files(root, split, listed)
    if split == "val" and mat.exists():
        return _from_mat(mat, listed)
    if listed:
        return _from_files(root, split, listed)
    for folder in (root / split, root / "nyudepthv2" / split):
        if names := list(files_under(folder, (".h5",), most_depth=1)):
            return _from_fastdepth(folder, names, split)
    raise _not_found(root, split)


def _downloads(root: epath.Path, lists: dict[str, str]) -> Iterator[list[Download]]:
    downloads = [Download(MAT_URL)] if "val" in lists else []
    if "train" in lists:
        rows, _ = NYU_LISTS["train"].rows(root, lists["train"])
        downloads.append(Download(SYNC_URL, "sync", [path for row in rows for path in row.files]))
    yield downloads


def _inside_margin(size: Size) -> Region:
    return np.s_[45:472, 43:608] if size == NYU_SIZE else whole(size)


NYU = Dataset(
    _find,
    "nyu",
    depth_scale=1000,
    focal=518.86,
    frame_size=NYU_SIZE,
    labelled=_inside_margin,
    downloads=_downloads,
    how_to_get=HOW_TO_GET,
)


def _read_inpainted_record(path: epath.Path, indices: list[int], position: int) -> Record:
    index = indices[position]
    with _hdf5(path) as file:
        return Record(
            f"{index:04d}", np.ascontiguousarray(file["images"][index].T), _millimetres(file["depths"][index].T)
        )


def _find_labelled(root: epath.Path, split: str, listed: str) -> Listing:
    """The official split of the labelled .mat: every frame that is not a test frame is for training."""
    path = root if root.suffix == ".mat" else root / LABELLED_MAT
    if not path.exists():
        raise InputError(f"There is no file {path}. {NYU_SMALL.how_to_get}")
    if listed:
        raise InputError(f"nyu_small has NYU's official split, so it takes no data.{split}_list.")
    indices = _read_test_indices(path, "")[0]
    if split == "train":
        with _hdf5(path) as file:
            indices = sorted(set(range(len(file["images"]))) - set(indices))
    notes = ["NYU's labelled frames have in-painted depth, so this is not comparable with the papers."] * (
        split == "val"
    )
    return Listing(LazyRecords(len(indices), partial(_read_inpainted_record, path, indices)), notes)


NYU_SMALL = Dataset(
    _find_labelled,
    "nyu",
    depth_scale=1000,
    focal=518.86,
    frame_size=NYU_SIZE,
    downloads=lambda root, lists: iter([[Download(MAT_URL)]]),
    how_to_get=f"`depthjax prepare nyu_small --download` fetches {LABELLED_MAT} (3 GB); if you have it, give --source.",
)
