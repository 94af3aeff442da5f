"""What every data set is made of."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from etils import epath

from depthjax.camera import Intrinsics, Region, check_focal, same_shape, whole
from depthjax.data.calibration import Calibration
from depthjax.data.distortion import DistortedView
from depthjax.data.downloads import Download
from depthjax.data.label_kinds import LabelFormat
from depthjax.errors import InputError, some_of
from depthjax.files.streams import DEFAULT_THREADS, map_in_threads
from depthjax.images import (
    PACKINGS,
    PhotoFile,
    Stored,
    describe_size,
    read_mask,
    read_photo_file,
    read_stored_depth,
    resize_labels,
    size_of,
    to_metres,
)
from depthjax.shapes import DepthMap, Maps, Photo, Size

PACK_MANIFEST = "pack.json"  # Marks a folder that `depthjax prepare` wrote,
PACK_PROGRESS = "pack.unfinished.json"  # or is still writing.
EARLY_PACK_SCALE = 1000.0  # Of labels that state no unit, which only packs from before that was required hold.
UNDISTORTED_PACK_NOTE = "The lens distortion of these frames was undone when they were packed."
FOCAL_TOLERANCE = 0.005  # Relative. Within it, data.focal agrees with a calibration file.
ANOTHER_UNIT = 100  # Scenes differ in depth by less than this factor, and metres and millimetres by more.


class Record(NamedTuple):
    """One frame as it is stored."""

    name: str
    image: Stored
    depth: Stored | None
    focal: float | None = None
    calibration: Calibration | None = None  # For a frame that has no focal length of its own.
    maps: Maps | None = None  # Arrays of the image's height and width, which training moves with it.
    mask: Stored | None = None  # 0 where the depth is a hole.


class Frame(NamedTuple):
    """One frame, decoded. `focal` is set only if depth should be corrected for it."""

    name: str
    image: Photo
    depth: DepthMap  # Of the same view as the image, at its own size.
    focal: float | None
    maps: Maps | None = None
    stored_view: DistortedView | None = None  # Of its files, if they have lens distortion.
    intrinsics: Intrinsics | None = None  # In pixels of the image, if it has a focal length.


class Reading(NamedTuple):
    """A frame on its stored pixels, so with any lens distortion, and how it was stored."""

    frame: Frame
    photo_file: PhotoFile
    label_type: np.dtype
    scale: float | None  # Units per metre. If nothing states them, None, and the depth is in stored units.


def undistort_frame(frame: Frame) -> Frame:
    """Resamples `frame` to the pinhole camera that has its intrinsics."""
    if (view := frame.stored_view) is None:
        return frame
    maps = frame.maps and {name: view.undistort_labels(values) for name, values in frame.maps.items()}
    return frame._replace(image=view.undistort_image(frame.image), depth=view.undistort_labels(frame.depth), maps=maps)


def nearby_depth(depth: DepthMap) -> float | None:
    """The depth of a frame's nearer part, which a sky does not move. None if it shows nothing but one depth."""
    stride = 2 * (depth.size // 4000) + 1  # Odd, so that it does not keep to a few columns.
    some = depth.ravel()[::stride]
    known = np.sort(some[some > 0])
    near = known[len(known) // 10] if len(known) else None
    return None if near is None or near == known[-1] else float(near)


def in_another_unit(nearby: float | None, usual: float | None) -> bool:
    return nearby is not None and usual is not None and not 1 / ANOTHER_UNIT < nearby / usual < ANOTHER_UNIT


class Records(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Record: ...


@dataclass(frozen=True)
class LazyRecords:
    """Makes each record when it is asked for, so that a long list costs little."""

    count: int
    make: Callable[[int], Record]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Record:
        return self.make(index)


@dataclass(frozen=True)
class Listing:
    records: Records
    notes: Sequence[str] = ()  # Why a score on these records is not the published protocol's.
    held_out: bool = False  # The data have no val split, so one was made.
    read_fingerprints: Callable[[], np.ndarray] | None = None  # If that is quicker than hashing each image.


@dataclass(frozen=True)
class Dataset:
    find: Callable[..., Listing]  # From the root, the split and the user's list, if any.
    protocol: str = "plain"
    depth_scale: float | None = None  # None for the user's own files: they or the user must state it.
    focal: float | None = None
    frame_size: Size | None = None  # Of the view, where all frames have one.
    view: Callable[[Size], Region] = whole  # The part of a frame to train on.
    labelled: Callable[[Size], Region] = whole  # The part of that view whose labels are trusted.
    decode: Callable[[np.ndarray, float], DepthMap] = to_metres
    splits: tuple[str, ...] = ("train", "val")
    # From the root and each wanted split's list: rounds of downloads, each finished before the next is asked for.
    downloads: Callable[[epath.Path, dict[str, str]], Iterator[list[Download]]] | None = None
    how_to_get: str = ""
    has_files: bool = True  # If not, it needs no data.root.
    reads_config: bool = False  # Then `find` gets `config.data` in place of the list.
    any_distance: bool = False  # Its frames differ so much that one far from the rest is no sign of another unit.


@dataclass(frozen=True)
class Split:
    """The frames of one part ("train", "val" or "test") of a data set."""

    name: str
    dataset: Dataset
    listing: Listing = field(repr=False)
    depth_scale: float | None = None  # As the user gave them.
    focal: float | None = None
    threads: int = DEFAULT_THREADS
    labels: LabelFormat = LabelFormat()  # noqa: RUF009 (it is a tuple)
    max_depth: float | None = None
    # Found by the survey, so that a stray file of another kind is checked even if the survey did not see it.
    usual_depth: float | None = None
    label_types: frozenset[np.dtype] = frozenset()
    label_scale: float | None = None  # The units per metre of its depth files, if the survey found only one.

    def __len__(self) -> int:
        return len(self.listing.records)

    def __getitem__(self, index: int) -> Frame:
        frame, _, label_type, scale = self.read(index)
        if scale is None and frame.depth.any():
            raise InputError(f"The depth of {frame.name} states no unit. Set data.depth_scale to its units per metre.")
        unlike_the_rest = self.usual_depth and label_type not in self.label_types
        if unlike_the_rest and in_another_unit(nearby := nearby_depth(frame.depth), self.usual_depth):
            raise InputError(
                f"The labels of {frame.name} start at {nearby:.3g} m, and the other frames' at about "
                f"{self.usual_depth:.3g} m. Save them all in one unit."
            )
        return undistort_frame(frame)

    def read(self, index: int) -> Reading:
        record = self.listing.records[index]
        photo_file = read_photo_file(record.image, record.name)
        size = size_of(photo_file.photo)
        if misfits := [name for name, values in (record.maps or {}).items() if size_of(values) != size]:
            raise InputError(f"The maps {some_of(misfits)} of {record.name} are not {describe_size(size)}, as it is.")
        focal, lens = self._lens(record, size)
        if record.depth is None:
            values, own_scale = np.zeros(size, np.uint16), None
        else:
            name = f"the depth of {record.name}"
            values, own_scale = read_stored_depth(record.depth, name, photo_file, self.labels.channel)
            self._check_covers(values, size, record.depth, name)
        calibration = None if record.focal else record.calibration
        # A calibration's unit is that of the sensor's integers. Floats may have been converted from them.
        is_sensor_depth = values.dtype.kind != "f" and not self.labels.is_reciprocal
        calibration_scale = calibration.depth_scale if calibration and is_sensor_depth else None
        scale = own_scale or self.depth_scale or self.dataset.depth_scale or calibration_scale
        if self.labels.is_reciprocal and values.dtype.kind == "f":
            scale = scale or 1.0
        depth = self._metres(values, scale or 1.0, lens and lens.resized(size, size_of(values)), calibration)
        if self.max_depth and scale:
            depth = np.where(depth < self.max_depth, depth, 0)
        if record.mask is not None:
            mask = read_mask(record.mask, f"the mask of {record.name}", photo_file)
            self._check_covers(mask, size, record.mask, f"the mask of {record.name}")
            depth = depth * resize_labels(mask.view(np.uint8), size_of(depth))
        view = calibration.get_distorted_view(size, record.name) if calibration else None
        frame = Frame(record.name, photo_file.photo, depth, focal, record.maps, view, lens)
        return Reading(frame, photo_file, values.dtype, scale)

    def _lens(self, record: Record, size: Size) -> tuple[float | None, Intrinsics | None]:
        if record.calibration and not record.focal:
            lens = record.calibration.for_picture(size, record.name)
            check_focal(size, lens.focal, record.name)
            if self.focal and not math.isclose(self.focal, lens.focal, rel_tol=FOCAL_TOLERANCE):
                raise InputError(
                    f"data.focal is {self.focal:g}, but {record.calibration.source} gives {record.name} a focal length "
                    f"of {lens.focal:g}. Set data.focal=None to use the file, or data.intrinsics=none to ignore it."
                )
            return lens.focal, lens
        if (focal := record.focal or self.focal) is None:
            return None, None
        check_focal(size, focal, record.name)
        return focal, Intrinsics.centred(size, focal)

    def _check_covers(self, values: np.ndarray, size: Size, stored: Stored, name: str) -> None:
        cut_by_pixels = self.dataset.view is not whole or self.dataset.labelled is not whole
        if size_of(values) != size and (cut_by_pixels or not same_shape(size_of(values), size)):
            raise InputError(
                f"{stored if isinstance(stored, epath.Path) else name} is {describe_size(size_of(values))} but its "
                f"image is {describe_size(size)}. It must be registered to its image, and cover the same view."
            )

    def _metres(
        self, values: np.ndarray, scale: float, lens: Intrinsics | None, calibration: Calibration | None
    ) -> DepthMap:
        if self.labels.channel in PACKINGS:
            labels = to_metres(values, scale, saturated=math.inf)
        else:
            labels = self.dataset.decode(values, scale)
        return self.labels.to_depth(labels, scale, lens, calibration)

    def frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        return map_in_threads(self.__getitem__, indices, self.threads)
