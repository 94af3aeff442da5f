"""Intrinsics, checked against the pictures that they are used for."""

from typing import NamedTuple

from depthjax.camera import Intrinsics, same_shape
from depthjax.data.distortion import DistortedView, Distortion
from depthjax.errors import InputError
from depthjax.shapes import Size

# A principal point lies near the centre. These are shares of the way from the corner to the centre.
MOST_OFF_CENTRE, MOST_OFF_CENTRE_BOTH_WAYS = 0.2, 0.1


class Calibration(NamedTuple):
    """Intrinsics as a file gives them, which may be for another size than a picture's."""

    intrinsics: Intrinsics
    size: Size | None  # If the file states it.
    source: str = ""
    distortion: Distortion | None = None
    depth_scale: float | None = None  # Stored units per metre of the camera's depth maps.
    baseline: float | None = None  # In metres.
    disparity_offset: float = 0.0  # Added to each disparity, as a fraction of the image width.
    is_scalable: bool = True  # False where the modes of a camera are crops of its sensor.

    def get_distorted_view(self, size: Size, name: object) -> DistortedView | None:
        """Returns the geometry of the image `name`, of `size`, or None for a pinhole camera."""
        return self.distortion and DistortedView(self.for_picture(size, name), size, self.distortion)

    def for_picture(self, size: Size, name: object) -> Intrinsics:
        _, _, cx, cy = self.intrinsics
        height, width = size
        if self.size is None:
            offsets = (2 * cx + 1) / width - 1, (2 * cy + 1) / height - 1
            like_another_size = min(offsets) > MOST_OFF_CENTRE_BOTH_WAYS or max(offsets) < -MOST_OFF_CENTRE_BOTH_WAYS
            if like_another_size or max(map(abs, offsets)) > MOST_OFF_CENTRE:
                raise InputError(
                    f"The principal point in {self.source}, ({cx:g}, {cy:g}), is far from the centre of {name}, which "
                    f"is {width} wide and {height} high. Add the width and height that it is for to that file."
                )
            return self.intrinsics
        if not (same_shape(self.size, size) if self.is_scalable else self.size == size):
            raise InputError(
                f"{self.source} is for pictures {self.size[1]} wide and {self.size[0]} high, but {name} is {width} "
                f"wide and {height} high. It was cropped or turned, or is of another camera mode; give its intrinsics."
            )
        return self.intrinsics.resized(self.size, size)
