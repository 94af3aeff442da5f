"""The formats that sensors, renderers and benchmarks write. Each gives its named maps, exactly as stored."""

import io
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import cv2
import h5py
import numpy as np
import OpenEXR
import tifffile

from depthjax.images.decoding import UPRIGHT, open_image, orientation_of, stored_numbers
from depthjax.images.sizes import check_pixels
from depthjax.images.writing import SCALE_KEY, UPRIGHT_NPY_HEADER_BYTES

DEPTH_SUFFIXES = (".png", ".npy", ".exr", ".tif", ".tiff", ".pfm", ".npz", ".h5", ".hdf5", ".pgm")
MOST_CHANNELS = 4  # An array with a side this short, such as a camera's matrix, is no map.


class Contents(NamedTuple):
    maps: Mapping[str, Callable[[], np.ndarray]]  # By name, if the format has names. Only the wanted ones are decoded.
    scale: float | None = None  # Units per metre, if the file says.
    orientation: int | None = None  # What depthjax wrote is upright.


def _is_a_map(shape: tuple[int, ...], label: object) -> bool:
    sides = [side for side in shape if side > MOST_CHANNELS]
    check_pixels((int(np.prod(sides[:-1])), sides[-1] if sides else 1), label)
    return len(sides) >= 2


def _npy(data: bytes, label: object) -> Contents:
    is_upright = int.from_bytes(data[8:10], "little") == UPRIGHT_NPY_HEADER_BYTES
    return Contents({"": partial(np.load, io.BytesIO(data))}, orientation=UPRIGHT if is_upright else None)


def _npz(data: bytes, label: object) -> Contents:
    arrays = np.load(io.BytesIO(data))
    maps = {name: array.view for name, array in arrays.items() if _is_a_map(array.shape, label)}
    return Contents(maps, float(arrays[SCALE_KEY]), UPRIGHT) if SCALE_KEY in arrays else Contents(maps)


def _hdf5(data: bytes, label: object) -> Contents:
    maps = {}

    def visit(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and _is_a_map(item.shape or (), label):
            maps[name] = partial(np.asarray, item)

    h5py.File(io.BytesIO(data)).visititems(visit)
    return Contents(maps)


def _exr(data: bytes, label: object) -> Contents:
    header = OpenEXR.File(io.BytesIO(data), header_only=True).header()
    first, last = header["dataWindow"]
    width, height = (last - first + 1).tolist()
    check_pixels((height, width), label)
    if not np.array_equal(header["dataWindow"], header["displayWindow"]):
        raise ValueError("its data window is not its display window, so it does not cover its photo")
    parts = OpenEXR.File(io.BytesIO(data), separate_channels=True).parts
    if not parts:
        raise ValueError("it is cut short")
    return Contents({name: channel.pixels.view for part in parts for name, channel in part.channels.items()})


def _tiff(data: bytes, label: object) -> Contents:
    page = tifffile.TiffFile(io.BytesIO(data)).pages.first
    check_pixels((page.imagelength, page.imagewidth), label)
    if max(np.add(page.dataoffsets, page.databytecounts)) > len(data):  # tifffile would fill in the rest.
        raise ValueError("it is cut short")
    return Contents({"": page.asarray}, orientation=page.tags.valueof("Orientation"))


def _colour_pfm(data: bytes, label: object) -> Contents:
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is cut short")
    header_scale = abs(float(data.split(maxsplit=4)[3]))  # OpenCV has divided by it.
    return Contents({"": (values[..., ::-1] * np.float32(header_scale)).view})


def _from_logarithms(values: np.ndarray, fields: dict[Any, Any]) -> np.ndarray:
    """MoGe's PNG: 0 is unknown, 65535 is infinity, and the rest are even steps in log depth."""
    steps = np.geomspace(float(fields["near"]), float(fields["far"]), 65534) * float(fields.get("unit", 1))
    return np.concatenate([[0], steps, [0]]).astype(np.float32)[values]


def _picture(data: bytes, label: object) -> Contents:
    """PNG, PGM and grey PFM."""
    image = open_image(data, label)
    values = np.asarray(image.convert("RGB")) if image.mode == "P" else stored_numbers(image, data)
    if "near" in image.info and "far" in image.info:
        return Contents({"": partial(_from_logarithms, values, image.info)}, 1.0, UPRIGHT)
    if SCALE_KEY in image.info:
        return Contents({"": values.view}, float(image.info[SCALE_KEY]), UPRIGHT)
    return Contents({"": values.view}, orientation=orientation_of(image, data))


# By a file's first bytes, since a pack keeps no suffixes.
_READERS = {
    (b"\x93NUMPY",): _npy,
    (b"PK",): _npz,
    (b"\x89HDF",): _hdf5,
    (b"v/1\x01",): _exr,
    (b"II", b"MM"): _tiff,
    (b"PF",): _colour_pfm,
}


def contents_of(data: bytes, label: object) -> Contents:
    return next((read for starts, read in _READERS.items() if data.startswith(starts)), _picture)(data, label)


def is_a_picture(data: bytes) -> bool:
    """As opposed to a file of arrays."""
    return not any(data.startswith(starts) for starts, read in _READERS.items() if read is not _tiff)
