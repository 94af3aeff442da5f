"""Depth maps that any method saved, as something to score."""

import math
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from etils import epath

from depthjax.camera import same_shape
from depthjax.data.frames import UNDISTORTED_PACK_NOTE, Frame, Split
from depthjax.data.lists import stem
from depthjax.errors import InputError, some_of
from depthjax.evaluation.protocols import Protocol
from depthjax.files.listing import files_under
from depthjax.images import (
    DEPTH_SUFFIXES,
    AmbiguousChannelError,
    describe_size,
    read_stored_depth,
    resize_prediction,
    size_of,
)
from depthjax.shapes import DepthMap, Prediction, Size

MAX_SHAPE_ERROR = 0.008  # Of the aspect ratio, beyond what rounding each side explains.
MOST_SCALE_ERROR = 20  # A median ratio beyond this is a mistake in units, not a poor method.


def _is_resized(size: Size, original: Size) -> bool:
    """Returns whether `size` is `original` scaled by one factor, up to rounding."""
    tolerance = MAX_SHAPE_ERROR + sum(0.5 / length for length in min(size, original))
    return abs(math.log(size[0] * original[1] / (size[1] * original[0]))) <= tolerance


class SavedPredictions:
    """Floats are metres. Integers have the scale that the file records, or else the labels'."""

    def __init__(self, folder: epath.Path, split: Split, relative: bool = False, inverse: bool = False):
        """`relative` maps will be aligned, so any unit will do. `inverse` ones hold 1 / depth."""
        self._relative, self._inverse = relative, inverse
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder} (--predictions).")
        if UNDISTORTED_PACK_NOTE in split.listing.notes:
            raise InputError(f"{UNDISTORTED_PACK_NOTE} Score saved predictions against the original files instead.")
        self._scale = split.label_scale
        # Where a frame has several files, the last wins, and .npy loses no precision.
        files = sorted(files_under(folder, DEPTH_SUFFIXES), key=lambda path: path.lower().endswith(".npy"))
        by_name = self._paths_by_stem = {stem(path): folder / path for path in files}
        names = [split.listing.records[index].name for index in range(len(split))]
        bare_names = Counter(map(posixpath.basename, names))
        self._paths: dict[str, epath.Path] = {}
        for name in names:
            bare = posixpath.basename(name)
            spellings = [name, name.replace("/", "_"), *([bare] if bare_names[bare] == 1 else [])]
            if path := next((by_name[spelling] for spelling in spellings if spelling in by_name), None):
                self._paths[name] = path
        if missing := [name for name in names if name not in self._paths]:
            raise InputError(
                f"{folder} has no prediction for {len(missing):,} of {len(names):,} frames: {some_of(missing)}. "
                "Name each NAME.npy or NAME.png; an underscore may stand for a slash."
                + self._suggest_rename(missing[0])
            )

    def _suggest_rename(self, name: str) -> str:
        """Names an array file whose stem is `name` and a suffix, such as 0_raw_depth_meter.npy for 0."""
        stems, prefix = sorted(self._paths_by_stem), f"{name}_"
        paths = [self._paths_by_stem[key] for key in stems if key.startswith(prefix)]
        path = next((path for path in paths if path.suffix != ".png"), None)
        return (
            f" If {path.name} is the prediction, rename it to {posixpath.basename(name)}{path.suffix}." if path else ""
        )

    def __call__(self, frames: Iterable[Frame], protocol: Protocol) -> Iterator[Prediction]:
        return (Prediction(self._read(frame, protocol)) for frame in frames)

    def _read(self, frame: Frame, protocol: Protocol) -> DepthMap:
        path = self._paths[frame.name]
        try:
            values, scale = read_stored_depth(path)
        except AmbiguousChannelError as error:  # Its advice names config keys that apply only to labels.
            raise InputError(
                f"{path} has several channels or maps, as a color visualization does. Save only the predicted depth, "
                f"as NAME.npy or a 16-bit grayscale PNG.{self._suggest_rename(frame.name)}"
            ) from error
        if values.itemsize == 1 and not self._relative:
            raise InputError(f"{path} is 8-bit, which is a picture of depth. Give 16-bit PNG or NPY.")
        scale = scale or (1.0 if values.dtype.kind == "f" or self._relative else self._scale)
        if scale is None:
            raise InputError(
                f"{path} holds integers, and neither it nor the labels give their unit. Save float metres as NPY."
            )
        depth = values.astype(np.float32) / np.float32(scale)

        # A map may cover the whole frame or only the protocol's view; its proportions tell which.
        whole, view = size_of(frame.depth), protocol.view(size_of(frame.depth))
        truth = frame.depth[view]
        if same_shape(size_of(depth), whole[::-1]) and not same_shape(whole, whole[::-1]):
            raise InputError(
                f"{path} is {describe_size(size_of(depth))}, but its frame is {describe_size(whole)} once its EXIF "
                "Orientation tag is applied. Save predictions upright."
            )
        size, view_size = size_of(depth), size_of(truth)
        # A protocol with its own input size shows every method the frame stretched to it.
        if size == view_size or _is_resized(size, view_size) or size == protocol.input_size:
            covers_frame = size == whole or view_size == whole
        elif _is_resized(size, whole):
            covers_frame = True
        else:
            raise InputError(
                f"{path} is {describe_size(size)}, but its frame is {describe_size(whole)}, which is another shape. "
                "If it covers a crop, set the eval.protocol that has that crop (kitti_garg for KITTI's 352x1216), or "
                "crop the frames too. If it covers the whole frame, resize it to the frame's size."
            )
        if covers_frame:
            depth = resize_prediction(depth, whole)
            depth = (frame.stored_view.undistort_labels(depth) if frame.stored_view else depth)[view]
        depth = resize_prediction(depth, view_size)

        if self._inverse:
            depth = 1 / np.where(depth == 0, np.float32(1e-30), depth)
        if self._relative:
            return depth
        known = protocol.scored_truth(frame.depth, math.inf) > 0
        ratio = np.median(depth[known][::97] / truth[known][::97]) if known.any() else 1.0
        if ratio > MOST_SCALE_ERROR or ratio < 1 / MOST_SCALE_ERROR:
            raise InputError(
                f"Read as {scale:g} units a metre, {path} is {ratio:.3g} times the truth. "
                "Check its units, or set eval.align if it is relative."
            )
        return depth
