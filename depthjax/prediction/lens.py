"""Which camera a photo came from: what the user says, what its EXIF says, or else an assumption."""

import math
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import NamedTuple

from PIL import ExifTags, Image

from depthjax.camera import FIELDS_OF_VIEW, Intrinsics, check_focal, field_of_view, same_shape
from depthjax.data.calibration import Calibration
from depthjax.data.distortion import DistortedView, PinholeView, compute_covering_view
from depthjax.profiles import ModelProfile
from depthjax.shapes import Photo, Prediction, Size

TAG = ExifTags.Base
FULL_FRAME_DIAGONAL = math.hypot(36, 24)  # Millimetres.
MIN_ZOOM_RESPONSE = 0.25  # Below it, scaling the depth is not reported as a correction.
USUAL_FIELD_OF_VIEW = 60.0  # Degrees, for point clouds when nothing at all is known.
SENSOR_WIDTH_RANGE = (3.2, 70.0)  # Millimetres, from a 1/4-inch sensor to medium format.
_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}


def focal_for(size: Size, degrees: float) -> float:
    return max(size) / 2 / math.tan(math.radians(degrees) / 2)


def _exif_number(exif: Image.Exif, tag: int) -> float:
    """0 if it is absent or is no number."""
    value = exif.get_ifd(ExifTags.IFD.Exif).get(tag)
    return float(value) if isinstance(value, Real) and float(value) > 0 else 0.0


def was_cropped(exif: Image.Exif, size: Size) -> bool:
    """Whether the photo has another shape than its tags say, whichever way up it is."""
    short, long = sorted(int(_exif_number(exif, tag)) for tag in (TAG.ExifImageHeight, TAG.ExifImageWidth))
    return short > 0 and not same_shape((short, long), (min(size), max(size)))


def _get_sensor_width(exif: Image.Exif) -> float:
    """Returns the longer side in millimetres that the focal-plane tags imply, or 0 if any is missing."""
    number = partial(_exif_number, exif)
    pixel_count = max(number(TAG.ExifImageWidth), number(TAG.ExifImageHeight))
    unit = _MILLIMETRES_PER_UNIT.get(int(number(TAG.FocalPlaneResolutionUnit)) or 2, 0.0)
    return pixel_count * unit / (number(TAG.FocalPlaneXResolution) or math.inf)


def read_exif_focal(exif: Image.Exif, size: Size) -> tuple[float | None, str]:
    """Returns the focal length in pixels of an image of `size` and its origin, or None and the reason."""
    sensor_width = _get_sensor_width(exif)
    if equivalent := _exif_number(exif, TAG.FocalLengthIn35mmFilm):
        focal = equivalent * math.hypot(*size) / FULL_FRAME_DIAGONAL
    elif not (sensor_width and (millimetres := _exif_number(exif, TAG.FocalLength))):
        return None, "no focal length"
    elif SENSOR_WIDTH_RANGE[0] <= sensor_width <= SENSOR_WIDTH_RANGE[1]:
        focal = millimetres * max(size) / sensor_width
    else:  # An editor that resizes an image may update its size tags but not FocalPlaneXResolution.
        return None, f"EXIF is not used, as its tags imply an impossible sensor {sensor_width:.1f} mm wide"
    if was_cropped(exif, size):
        return None, "cropped since their EXIF was written, which leaves no focal length"
    if not FIELDS_OF_VIEW[0] <= (degrees := field_of_view(size, focal)) <= FIELDS_OF_VIEW[1]:
        return None, f"EXIF is not used, as its tags imply a field of view of {degrees:.1f} degrees"
    return focal, "the focal length in EXIF (--ignore-exif turns that off)"


class Optics(NamedTuple):
    intrinsics: Intrinsics  # For point clouds, so always there.
    focal: float | None  # To correct depth for, so only if known.
    remark: str
    views: tuple[DistortedView, PinholeView] | None = None  # Of a distorted image, and of the network's input.

    def undistort_image(self, image: Photo) -> Photo:
        return self.views[0].undistort_image(image, self.views[1]) if self.views else image

    def distort_prediction(self, prediction: Prediction) -> Prediction:
        """Maps a `prediction` for the result of `undistort_image` back onto the image's own view."""
        if self.views is None:
            return prediction
        distort = partial(self.views[0].distort_map, source=self.views[1])
        depth, uncertainty = prediction
        return Prediction(distort(depth), None if uncertainty is None else distort(uncertainty))


@dataclass(frozen=True)
class Lens:
    profile: ModelProfile
    focal: float | None = None
    degrees: float | None = None
    calibration: Calibration | None = None
    use_exif: bool = True
    resizes: bool = False  # Whether --correction=resize was given.

    def optics(self, size: Size, name: object, exif: Image.Exif | None = None) -> Optics:
        intrinsics = self.calibration.for_picture(size, name) if self.calibration else None
        focal, source = (intrinsics.focal, "the given focal length") if intrinsics else self._focal(size, exif)
        if focal is None:
            return self._assumed(size, source)
        check_focal(size, focal, name)
        intrinsics = intrinsics or Intrinsics.centred(size, focal)
        view = self.calibration.get_distorted_view(size, name) if self.calibration else None
        views = (view, compute_covering_view(view)) if view else None
        source += " and distortion" if view else ""
        nearest = self.profile.select_source(size, focal)
        if nearest.camera.focal is None:
            remark = f"point clouds have {source}, but the model records no camera, so the metres are not corrected"
            return Optics(intrinsics, None, remark, views)
        remark, response = f"corrected for {source}", nearest.calibration.zoom_response
        if (
            response is not None
            and response < MIN_ZOOM_RESPONSE
            and not self.resizes
            and not nearest.matches_focal(size, focal)
        ):
            remark = (
                f"point clouds have {source}, but the metres are {'hardly' if response else 'not'} corrected for it, "
                f"since this network follows only {response:.0%} of a zoom. Try --correction=resize"
            )
        return Optics(intrinsics, focal, remark, views)

    def _focal(self, size: Size, exif: Image.Exif | None) -> tuple[float | None, str]:
        """The focal length and where it is from, or else None and why."""
        if given := focal_for(size, self.degrees) if self.degrees else self.focal:
            return given, "the given focal length"
        return read_exif_focal(exif, size) if exif is not None and self.use_exif else (None, "no focal length")

    def _assumed(self, size: Size, why: str) -> Optics:
        nearest = self.profile.select_source(size)
        if nearest.camera.focal:
            degrees = field_of_view(nearest.preprocessing.frame_size, nearest.camera.focal)
            remark = (
                f"{why}, so the {nearest.source or 'training'} camera's {degrees:.0f} degrees across the longer side "
                "are assumed. For true metres give --focal, --fov or --intrinsics"
            )
        else:
            degrees = USUAL_FIELD_OF_VIEW
            remark = (
                f"{why}, so point clouds assume {degrees:.0f} degrees. The model records no camera, so its metres "
                "hold only for the one that it was trained on"
            )
        return Optics(Intrinsics.centred(size, focal_for(size, degrees)), None, remark)
