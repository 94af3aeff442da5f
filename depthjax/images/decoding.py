"""What photos, depth maps and masks share: opening a file, its stored numbers, and its way up."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

import cv2
import imagecodecs
import numpy as np
import pillow_heif
from etils import epath
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from depthjax.errors import InputError
from depthjax.files.failures import is_from_storage
from depthjax.images.sizes import MAX_PIXELS, check_pixels

type Stored = epath.Path | bytes | np.ndarray
"""A file, its bytes, or its pixels."""
UPRIGHT = 1  # Of EXIF's eight orientations. From 5 on they swap rows and columns.
_DECODERS_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, BadZipFile, zlib.error)

pillow_heif.register_heif_opener()


@contextmanager
def reading(stored: epath.Path | bytes, name: str) -> Iterator[tuple[bytes, object]]:
    """Gives the bytes and what to call them, and turns any decoder's failure into a message."""
    label = name if isinstance(stored, bytes) else stored
    try:
        data = stored if isinstance(stored, bytes) else stored.read_bytes()
    except Exception as error:
        if not is_from_storage(error):
            raise
        raise InputError(f"Cannot read {label}: {error}.") from error
    try:
        yield data, label
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{label} is over the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except _DECODERS_ERRORS as error:
        cause = "it is not an image in a supported format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read {label}: {cause}. Replace the file or leave it out.") from error


def open_image(data: bytes, label: object) -> ImageFile.ImageFile:
    """Reads only the header."""
    image = Image.open(io.BytesIO(data))
    check_pixels((image.height, image.width), label)
    return image


def exif_of(image: Image.Image, data: bytes) -> Image.Exif:
    """A PNG's own method decodes the whole file, to find any tags after its pixels. Most PNGs have none."""
    return image.getexif() if image.format != "PNG" or b"eXIf" in data else Image.Image.getexif(image)


def orientation_of(image: Image.Image, data: bytes) -> int | None:
    orientation = exif_of(image, data).get(ExifTags.Base.Orientation)
    return orientation if orientation in range(1, 9) else None


def turn_upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def stored_numbers(image: Image.Image, data: bytes) -> np.ndarray:
    """[height, width] or [height, width, channels], neither rescaled nor turned."""
    if image.format == "PNG":
        values = imagecodecs.png_decode(data)
        return values[..., 0] if image.mode == "I;16" and values.ndim == 3 else values  # One value is transparent.
    if image.format == "TIFF":
        values = imagecodecs.tiff_decode(data)
        in_planes = values.ndim == 3 and image.getexif().get(ExifTags.Base.PlanarConfiguration) == 2
        return np.moveaxis(values, 0, -1) if in_planes else values
    if image.format == "PPM" and image.mode != "F":
        decoded = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if decoded is None:
            raise ValueError("it is cut short")
        return decoded[..., ::-1] if decoded.ndim == 3 else decoded
    return np.asarray(image)


def upright_colours(image: Image.Image, mode: str, orientation: int | None) -> np.ndarray:
    """Upright 8-bit pixels."""
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels if image.format == "TIFF" else turn_upright(pixels, orientation)  # Pillow turns a TIFF itself.
