"""The files that one photo's depth becomes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from etils import epath

from depthjax.camera import Intrinsics
from depthjax.errors import InputError
from depthjax.files.listing import names_in
from depthjax.files.paths import write_whole
from depthjax.images import SATURATED, encode_depth_png, encode_npy, encode_png, resize_prediction, size_of
from depthjax.prediction.cloud_files import CLOUD_ENCODERS, USUAL_POINTS
from depthjax.prediction.point_cloud import CloudOptions
from depthjax.shapes import Photo, Prediction
from depthjax.visualize import Range, depth_picture, uncertainty_picture

OF_DEPTH = {"color": "_color.png", "png16": ".png", "npy": ".npy"}
OF_UNCERTAINTY = {"uncertainty": "_uncertainty.npy", "uncertainty_color": "_uncertainty_color.png"}
OF_CLOUDS = {kind: f".{kind}" for kind in USUAL_POINTS}
ENDINGS = OF_DEPTH | OF_UNCERTAINTY | OF_CLOUDS


def png_units(farthest: float) -> float:
    """Units per metre: hundredths of a millimetre, millimetres or KITTI's 256, if they fit in 16 bits."""
    fitting = (units for units in (100_000, 1000, 256) if farthest * units < SATURATED)
    return next(fitting, int((SATURATED - 1) / farthest))


@dataclass(frozen=True)
class Writer:
    folder: epath.Path
    formats: tuple[str, ...]
    max_depth: float
    depth_range: Range | None = None  # Of colours and of points.
    clouds: CloudOptions = field(default_factory=CloudOptions)
    overwrite: bool = False
    units_used: set[float] = field(default_factory=set)

    def paths(self, name: str) -> list[epath.Path]:
        return [self.folder / (name + ENDINGS[kind]) for kind in self.formats]

    def video_paths(self, name: str) -> tuple[epath.Path, epath.Path]:
        """The coloured video, and the folder for each frame's other formats."""
        return self.folder / f"{name}_color.mp4", self.folder / f"{name}_frames"

    def list_frame_files(self, name: str, planned: Iterable[epath.Path] = ()) -> list[epath.Path]:
        """The existing or `planned` files that frames of the video `name` could replace, in these formats."""
        directory = self.video_paths(name)[1]
        endings = tuple(ENDINGS[kind] for kind in self.formats if kind != "color")
        names = {*names_in(directory), *(path.name for path in planned if path.parent == directory)}
        matches = filter(None, (re.fullmatch(r"\d{6,}(.*)", file) for file in sorted(names)))
        return [directory / match[0] for match in matches if match[1] in endings]

    def write(
        self, name: str, photo: Photo, prediction: Prediction, intrinsics: Intrinsics, is_reoriented: bool = False
    ) -> None:
        """`prediction` has the network's resolution. `is_reoriented` is whether EXIF rotated or mirrored `photo`."""
        if not all(np.isfinite(values).all() for values in prediction if values is not None):
            raise InputError(f"The prediction for {name} is not finite.")
        clouds = {
            kind: self.clouds.cloud(photo, prediction, intrinsics, self.depth_range, USUAL_POINTS[kind])
            for kind in self.formats
            if kind in OF_CLOUDS
        }
        if not all(cloud.keep.any() for cloud in clouds.values()):
            raise InputError(
                f"No point of {name} is left for a cloud. Its depth is {prediction.depth.min():.3g} to "
                f"{prediction.depth.max():.3g} m. Widen --range, --mask or --max-uncertainty, or pass --unfiltered."
            )
        for kind, path in zip(self.formats, self.paths(name), strict=True):
            if kind in OF_CLOUDS:
                write_whole(path, CLOUD_ENCODERS[kind](clouds.pop(kind), name), self.overwrite)
            else:
                values = prediction.uncertainty if kind in OF_UNCERTAINTY else prediction.depth
                values = resize_prediction(np.asarray(values), size_of(photo))
                write_whole(path, self._encode(kind, values, is_reoriented), self.overwrite)

    def _encode(self, kind: str, values: np.ndarray, is_reoriented: bool) -> bytes:
        match kind:
            case "color":
                return encode_png(depth_picture(values, self.depth_range))
            case "uncertainty_color":
                return encode_png(uncertainty_picture(values))
            case "png16":
                self.units_used.add(units := png_units(max(self.max_depth, float(values.max()))))
                return encode_depth_png(values, units)
        return encode_npy(values, tag_upright=is_reoriented)
