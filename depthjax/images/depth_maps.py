"""Depth maps and masks from files: the one map that is meant, the right way up."""

import re

import numpy as np

from depthjax.camera import same_shape
from depthjax.errors import InputError, some_of
from depthjax.images.decoding import UPRIGHT, Stored, open_image, orientation_of, reading, turn_upright, upright_colours
from depthjax.images.depth_formats import MOST_CHANNELS, Contents, contents_of, is_a_picture
from depthjax.images.photos import PhotoFile
from depthjax.images.sizes import size_of
from depthjax.images.writing import SATURATED
from depthjax.shapes import DepthMap

PACKINGS = {"rgb24": (0, 1, 2), "bgr24": (2, 1, 0)}  # The channels of a 24-bit number, from its lowest byte.
_DEPTH_NAME = re.compile(r"depth|(^|[./_])z$", re.IGNORECASE)
_MASK_NAME = re.compile(r"mask|valid|conf", re.IGNORECASE)
_ALPHA_NAME = re.compile(r"(^|\.)A$")


class AmbiguousChannelError(InputError):
    """A file has several maps or channels, and none was selected."""


def _named_map(contents: Contents, wanted: str, label: object) -> np.ndarray:
    """The map with the wanted name, or else the only one that could be depth."""
    maps = contents.maps
    if wanted in maps:
        return maps[wanted]()
    names = [name for name in maps if not _MASK_NAME.search(name) and not _ALPHA_NAME.search(name)]
    names = [name for name in names if _DEPTH_NAME.search(name)] or names
    if names and (not wanted or wanted.isdigit() or wanted in PACKINGS):
        first, *others = (maps[name]() for name in names)
        if all(np.array_equal(first, other, equal_nan=True) for other in others):  # Renderers write grey as R, G, B.
            return first
    held = some_of([name or "one unnamed map" for name in maps], 12) or "no map"
    raise AmbiguousChannelError(f"{label} holds {held}. Name the one with the depth in data.depth_channel.")


def _unpacked(values: np.ndarray, packing: str, label: object) -> np.ndarray:
    if values.dtype != np.uint8 or values.ndim != 3 or values.shape[2] < 3:
        raise InputError(f"{label} is not 8-bit colour, as data.depth_channel={packing} says.")
    low, middle, high = (values[..., channel].astype(np.int32) for channel in PACKINGS[packing])
    if np.count_nonzero(np.diff(high, axis=0)) > np.count_nonzero(np.diff(low, axis=0)):
        other = next(name for name in PACKINGS if name != packing)
        raise InputError(f"Read as {packing}, {label} is noise. Set data.depth_channel={other}.")
    return low + 256 * middle + 65536 * high


def _one_channel(values: np.ndarray, wanted: str, label: object) -> np.ndarray:
    values = values.squeeze() if values.ndim > 2 else values
    if values.ndim == 3 and len(values) <= MOST_CHANNELS < values.shape[2]:
        values = np.moveaxis(values, 0, -1)
    if values.dtype.kind not in "buif" or values.ndim not in (2, 3) or np.atleast_3d(values).shape[2] > MOST_CHANNELS:
        raise InputError(f"{label} is {values.dtype} {list(values.shape)}, which is not one map of numbers.")
    if wanted in PACKINGS:
        return _unpacked(values, wanted, label)
    if values.ndim == 2 and wanted.isdigit() and int(wanted):
        raise InputError(f"{label} has one channel, but data.depth_channel is {wanted}. Leave it out.")
    if values.ndim == 2:
        return values
    if wanted.isdigit() and int(wanted) < values.shape[2]:
        return values[..., int(wanted)]
    if all(np.array_equal(values[..., 0], other, equal_nan=True) for other in np.moveaxis(values, -1, 0)[1:3]):
        return values[..., 0]
    if values.dtype == np.uint8:
        raise AmbiguousChannelError(
            f"{label} is 8-bit colour, and a colour-mapped picture is not depth. Give one channel of numbers, and its "
            "units per metre in data.depth_scale. If each pixel is one 24-bit number, set data.depth_channel=rgb24."
        )
    raise AmbiguousChannelError(
        f"{label} has {values.shape[2]} channels of {values.dtype}, and depth is one channel. Give its number, from 0, "
        "in data.depth_channel: 2 if they are x, y and z."
    )


def _upright(values: np.ndarray, orientation: int | None, of_photo: PhotoFile | None) -> np.ndarray:
    """A map that has no orientation of its own lies on its photo's stored pixels, and is turned with them.

    That is, unless its shape shows that it is upright already.
    """
    if orientation is None and of_photo is not None:
        size = size_of(of_photo.photo)
        upright = of_photo.orientation >= 5 and same_shape(size_of(values), size) and not same_shape(size, size[::-1])
        orientation = UPRIGHT if upright else of_photo.orientation
    return turn_upright(values, orientation)


def read_stored_depth(
    stored: Stored, name: str = "", of_photo: PhotoFile | None = None, channel: str = ""
) -> tuple[np.ndarray, float | None]:
    """A depth map's [height, width] values as stored, and its units per metre if the file says."""
    if isinstance(stored, np.ndarray):
        return _upright(_one_channel(stored, channel, name), None, of_photo), None
    with reading(stored, name) as (data, label):
        contents = contents_of(data, label)
        values = _one_channel(_named_map(contents, channel, label), "" if channel in contents.maps else channel, label)
        return _upright(values, contents.orientation, of_photo), contents.scale


def read_mask(stored: Stored, name: str = "", of_photo: PhotoFile | None = None) -> np.ndarray:
    """Boolean [height, width]: false where an array is 0, or a picture is black or transparent."""
    if isinstance(stored, np.ndarray):
        return _upright(_one_channel(stored, "", name), None, of_photo) > 0
    with reading(stored, name) as (data, label):
        image = open_image(data, label) if is_a_picture(data) else None
        if image is None or image.mode.startswith(("I", "F")):
            contents = contents_of(data, label)
            names = [name for name in contents.maps if _MASK_NAME.search(name)] or list(contents.maps)
            if len(names) != 1:
                raise InputError(f"{label} holds {some_of(names) or 'no map'}, but a mask is one map.")
            return _upright(_one_channel(contents.maps[names[0]](), "", label), contents.orientation, of_photo) > 0
        orientation = orientation_of(image, data)
        colours = upright_colours(image, "RGBA", orientation)
        brightness = colours[..., :3].max(-1)
        lossy = image.format in ("JPEG", "MPO", "WEBP")  # Their black is not quite black near an edge.
        shown = (brightness > (brightness.max() // 2 if lossy else 0)) & (colours[..., 3] >= 128)
        return shown if orientation else _upright(shown, None, of_photo)


def to_metres(values: np.ndarray, units_per_metre: float, saturated: float = SATURATED) -> DepthMap:
    """Holes, however they are stored (0, negative, NaN, infinite or saturated), become 0."""
    depth = values.astype(np.float32)
    depth[~((depth > 0) & (depth < np.inf) & (depth != saturated))] = 0
    depth /= np.float32(units_per_metre)
    return depth
