"""Photos from files, upright and with their contrast intact."""

from typing import NamedTuple

import numpy as np
from etils import epath
from PIL import Image, ImageFile

from depthjax.errors import InputError
from depthjax.images.decoding import (
    UPRIGHT,
    Stored,
    exif_of,
    open_image,
    orientation_of,
    reading,
    stored_numbers,
    turn_upright,
    upright_colours,
)
from depthjax.shapes import Photo, Size

PHOTO_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".heic",
    ".heif",
    ".avif",
    ".jfif",
    ".mpo",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg")
HOT_PIXEL_FRACTION = 1e-3  # At most this many of an image's values may exceed its bit depth. They are clipped.


def _has_deep_pixels(image: ImageFile.ImageFile) -> bool:
    """More than 8 bits in a channel, which Pillow would cut off or rescale."""
    if image.format == "PPM":
        return image.mode == "I" or any(isinstance(tile.args, tuple) and tile.args[-1] > 255 for tile in image.tile)
    return image.mode.startswith(("I", "F")) or any(";16" in str(tile.args) for tile in image.tile)


def _as_eight_bits(values: np.ndarray) -> Photo:
    """Keeps the contrast of sensors that fill only 10 to 14 of a file's 16 bits, or, as thermal ones do, a band."""
    if values.dtype.kind == "f":
        raise ValueError("it holds floating-point values, not a photo")
    values = np.atleast_3d(values)
    grey = values.shape[2] < 3
    values = values[..., : 1 if grey else 3]
    bits, outlier_count = max(int(values.max()).bit_length(), 8), max(3, HOT_PIXEL_FRACTION * values.size)
    while bits > 8 and np.count_nonzero(values >> (bits - 1)) <= outlier_count < values.size:
        bits -= 1
    black, white = 0.0, 2.0 ** (bits + bits % 2) - 1
    darkest, brightest = np.percentile(values.flat[:: max(1, values.size // 100_000)], (0.5, 99.5))
    if grey and 0 < brightest - darkest < white / 4:
        black, white = darkest, brightest
    levels = np.rint((values.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black)))
    return levels.clip(0, 255).astype(np.uint8).repeat(3 if grey else 1, axis=2)


class PhotoFile(NamedTuple):
    photo: Photo  # Upright.
    exif: Image.Exif | None = None
    orientation: int = UPRIGHT  # As it was stored.
    jpeg: bytes | None = None  # Its bytes, if it is one. Decoders differ a little over its pixels.


def read_photo_file(stored: Stored, name: str = "") -> PhotoFile:
    """Any common photo, as upright 8-bit RGB."""
    if isinstance(stored, np.ndarray):
        is_rgb = stored.dtype == np.uint8 and stored.shape[2:] == (3,)
        if not is_rgb and stored.dtype.kind != "u":
            raise InputError(f"The photo of {name} is {stored.dtype}. Give 8-bit or 16-bit pixels.")
        return PhotoFile(stored if is_rgb else _as_eight_bits(stored))
    with reading(stored, name) as (data, label):
        image = open_image(data, label)
        deep, orientation = _has_deep_pixels(image), orientation_of(image, data) or UPRIGHT
        if deep:
            photo = turn_upright(_as_eight_bits(stored_numbers(image, data)), orientation)
        else:
            photo = upright_colours(image, "RGB", orientation)
        jpeg = data if image.format in ("JPEG", "MPO") else None
        orientation = image.info.get("original_orientation") or orientation  # HEIC's decoder has turned it.
        return PhotoFile(photo, exif_of(image, data), orientation, jpeg)


def read_photo(stored: Stored, name: str = "") -> Photo:
    return read_photo_file(stored, name).photo


class Header(NamedTuple):
    size: Size | None  # As it is stored.
    could_be_depth: bool  # It has one channel, of more than 8 bits.


def read_header(path: epath.Path) -> Header:
    """A file that cannot be read gives an empty header. Reading the photo will say what is wrong."""
    try:
        with path.open("rb") as file:
            image = Image.open(file)
            return Header((image.height, image.width), image.mode.startswith(("I", "F")))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return Header(None, False)
