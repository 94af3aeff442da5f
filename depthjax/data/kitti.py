"""KITTI: the Eigen split, and the online benchmark's three sets."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from etils import epath

from depthjax.camera import Region
from depthjax.data.downloads import Download
from depthjax.data.frames import Dataset, Listing
from depthjax.data.lists import Row, listed_records, stem
from depthjax.data.published import KITTI_LISTS
from depthjax.errors import InputError
from depthjax.files.listing import files_under, first_folder, names_in
from depthjax.images import PHOTO_SUFFIXES, describe_size
from depthjax.shapes import Size

BASE_URL = "https://s3.eu-central-1.amazonaws.com/avg-kitti"
KB_SIZE = (352, 1216)
ANNOTATED = "data_depth_annotated"
IMAGE_ROOTS = ("raw/", "", "input/", "raw_data/", "kitti_raw/", "kitti_data/")
DEPTH_ROOTS = (f"{ANNOTATED}/", "", "gt_depth/")
BENCHMARK_FRAMES = {"train": 85_898, "val": 1_000, "test": 500}
_FRAME = re.compile(r"(\d{4}_\d\d_\d\d_drive_\d{4}_sync)/(?:proj_depth/groundtruth/)?(image_0[23])/(?:data/)?(\d+)\.")


def kb_crop(size: Size) -> Region:
    """The KITTI benchmark's 352x1216, flush with the bottom and centred."""
    top, left = size[0] - KB_SIZE[0], (size[1] - KB_SIZE[1]) // 2
    if top < 0 or left < 0:
        raise InputError(f"KITTI frames are at least 352x1216, but one is {describe_size(size)}. Use the originals.")
    return slice(top, size[0]), slice(left, left + KB_SIZE[1])


def _how_to_get(name: str) -> str:
    return (
        f"KITTI needs its raw drives (about 200 GB) and {ANNOTATED}.zip (14 GB). `depthjax prepare {name} --download` "
        "fetches them one at a time and keeps only the frames it needs; if you have them, set --config.data.root."
    )


def _image_root(root: epath.Path, name: str) -> str:
    for prefix in IMAGE_ROOTS:
        if any(re.fullmatch(r"2011_\d\d_\d\d", folder) for folder in names_in(root / prefix)):
            return prefix
    raise InputError(f"There are no KITTI drives, such as 2011_09_26, in {root}. {_how_to_get(name)}")


def _image_path(drive: str, camera: str, number: str) -> str:
    return f"{drive[:10]}/{drive}/{camera}/data/{number}.png"


def _depth_path(drive: str, camera: str, number: str) -> str:
    return f"{drive}/proj_depth/groundtruth/{camera}/{number}.png"


def _parts(paths: list[str]) -> list[tuple[str, str, str]] | None:
    """The drive, camera and number of every path, if all of them are named KITTI's way."""
    matches = [_FRAME.search(path) for path in paths]
    return [(match[1], match[2], match[3]) for match in matches if match] if all(matches) else None


def _locate(root: epath.Path, frames: list[tuple[str, str, str]], name: str, notes: list[str]) -> Listing:
    """Finds each frame's files in whichever layout they are."""
    images = _image_root(root, name)

    @cache
    def depth_prefix(drive: str) -> str:
        between = ("train/", "val/", "", f"{drive[:10]}/")
        prefixes = [base + middle for base in (*DEPTH_ROOTS, images) for middle in between]
        found = first_folder(root, prefixes, f"{drive}/proj_depth")
        return DEPTH_ROOTS[0] if found is None else found

    @cache
    def suffix(folder: str) -> str:
        """Self-supervised projects convert the images to JPEG."""
        present = {posixpath.splitext(file)[1] for file in names_in(root / folder)}
        return next((suffix for suffix in (".png", ".jpg", ".jpeg") if suffix in present), ".png")

    rows, names = [], []
    for drive, camera, number in frames:
        image = images + _image_path(drive, camera, number)
        depth = depth_prefix(drive) + _depth_path(drive, camera, number)
        rows.append(Row(stem(image) + suffix(posixpath.dirname(image)), depth))
        names.append(f"{drive}/{number}" if camera == "image_02" else f"{drive}/{camera}/{number}")
    return Listing(listed_records(root, rows, names), notes)


def _find_eigen(root: epath.Path, split: str, listed: str) -> Listing:
    if not listed:
        _image_root(root, "kitti")  # Before any download, so that a missing data set is reported at once.
    rows, notes = KITTI_LISTS[split].rows(root, listed)
    frames = _parts([row.image for row in rows])
    return _locate(root, frames, "kitti", notes) if frames else Listing(listed_records(root, rows), notes)


def _benchmark_training_frames(root: epath.Path) -> list[tuple[str, str, str]]:
    folder = root / (first_folder(root, DEPTH_ROOTS, "train") or "") / "train"
    return _parts([path for path in files_under(folder, (".png",)) if "groundtruth" in path]) or []


def _selection(root: epath.Path, split: str) -> list[Row]:
    folder = {"val": "val_selection_cropped", "test": "test_depth_prediction_anonymous"}[split]
    prefixes = ("depth_selection/", "", "data_depth_selection/", "data_depth_selection/depth_selection/")
    folder = (first_folder(root, prefixes, folder) or "") + folder
    rows = []
    for name in files_under(root / folder / "image", PHOTO_SUFFIXES):
        depth = f"{folder}/groundtruth_depth/{stem(name).replace('image', 'groundtruth_depth', 1)}.png"
        rows.append(Row(f"{folder}/image/{name}", depth if split == "val" else None))
    return rows


def _find_benchmark(root: epath.Path, split: str, listed: str) -> Listing:
    if listed:
        records = _find_eigen(root, split, listed).records
        return Listing(records, [f"These {len(records):,} frames are a list's, not the benchmark's {split} set."])
    frames = _benchmark_training_frames(root) if split == "train" else []
    rows = [] if split == "train" else _selection(root, split)
    count, expected = len(frames) + len(rows), BENCHMARK_FRAMES[split]
    if not count:
        source = f"the train folder of {ANNOTATED}.zip" if split == "train" else "data_depth_selection.zip"
        raise InputError(f"The benchmark's {split} set, {source}, is not in {root}. {_how_to_get('kitti_benchmark')}")
    notes = [] if count >= expected else [f"These {count:,} frames are a subset of the benchmark's {expected:,}."]
    if frames:
        return _locate(root, frames, "kitti_benchmark", notes)
    return Listing(listed_records(root, rows, [stem(posixpath.basename(row.image)) for row in rows]), notes)


def _drive_downloads(frames: list[tuple[str, str, str]]) -> list[Download]:
    by_drive = defaultdict(list)
    for frame in frames:
        by_drive[frame[0]].append(_image_path(*frame))
    return [
        Download(f"{BASE_URL}/raw_data/{drive.removesuffix('_sync')}/{drive}.zip", "raw", members)
        for drive, members in sorted(by_drive.items())
    ]


def _eigen_downloads(root: epath.Path, lists: dict[str, str]) -> Iterator[list[Download]]:
    frames = _parts([row.image for split, path in lists.items() for row in KITTI_LISTS[split].rows(root, path)[0]])
    if frames is None:
        raise InputError("To download KITTI frames, a list must name them as the published ones do.")
    labels = Download(f"{BASE_URL}/{ANNOTATED}.zip", ANNOTATED, [_depth_path(*frame) for frame in frames])
    yield [labels, *_drive_downloads(frames)]


def _benchmark_downloads(root: epath.Path, lists: dict[str, str]) -> Iterator[list[Download]]:
    selection = [Download(f"{BASE_URL}/data_depth_selection.zip", prefix="")] if set(lists) - {"train"} else []
    labels = [Download(f"{BASE_URL}/{ANNOTATED}.zip", ANNOTATED, prefix="train/")] if "train" in lists else []
    yield selection + labels
    if labels:  # The drives that are needed are known only once the labels are unpacked.
        yield _drive_downloads(_benchmark_training_frames(root))


KITTI = Dataset(
    _find_eigen,
    "kitti_garg",
    depth_scale=256,
    focal=721.54,
    frame_size=KB_SIZE,
    view=kb_crop,
    downloads=_eigen_downloads,
    how_to_get=_how_to_get("kitti"),
)
KITTI_BENCHMARK = replace(
    KITTI,
    find=_find_benchmark,
    protocol="kitti_benchmark",
    splits=("train", "val", "test"),
    downloads=_benchmark_downloads,
    how_to_get=_how_to_get("kitti_benchmark"),
)
