"""The files that sensors, renderers and benchmarks write. Each is made here, by hand or by its own library."""

from pathlib import Path

import h5py
import numpy as np
import OpenEXR
import pillow_heif
import pytest
import tifffile
from etils import epath
from PIL import Image

from depthjax.errors import InputError
from depthjax.images import read_photo, read_stored_depth
from tests import toy

DEPTH = np.random.default_rng(0).uniform(1, 90, (12, 20)).astype(np.float32)


def exr(path, **channels):
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION}, channels).write(path)


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip")


def pfm(path, values, order):
    """Its rows run from the bottom up, and a negative scale means little-endian."""
    header = f"P{'F' if values.ndim == 3 else 'f'}\n20 12\n{'-1.0' if order == '<' else '1.0'}\n"
    Path(path).write_bytes(header.encode() + values[::-1].astype(f"{order}f4").tobytes())


def read(name, channel=""):
    return read_stored_depth(epath.Path(name), channel=channel)[0]


WRITERS = {
    "z.exr": lambda path: exr(path, Z=DEPTH),
    "grey.exr": lambda path: exr(path, R=DEPTH, G=DEPTH, B=DEPTH, A=np.ones_like(DEPTH)),
    "layers.exr": lambda path: exr(path, **{"View.Combined.R": 1 / DEPTH, "View.Depth.Z": DEPTH}),
    "little.pfm": lambda path: pfm(path, DEPTH, "<"),
    "big.pfm": lambda path: pfm(path, DEPTH, ">"),
    "colour.pfm": lambda path: pfm(path, np.dstack([DEPTH] * 3), "<"),
    "blender.npz": lambda path: np.savez(path, normal_map=np.ones((12, 20, 3)), depth_map=DEPTH, K=np.eye(3)),
    "hypersim.hdf5": lambda path: hdf5(path, dataset=DEPTH),
    "fastdepth.h5": lambda path: hdf5(path, rgb=np.ones((3, 12, 20), np.uint8), depth=DEPTH),
    "lzw.tiff": lambda path: tifffile.imwrite(path, DEPTH, compression="lzw", byteorder=">"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_values_are_exactly_as_stored(name):
    WRITERS[name](name)
    np.testing.assert_array_equal(read(name), DEPTH)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_named(name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:300])
    with pytest.raises(InputError, match=name):
        read(name)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "u4", "f2", "f8"])
def test_a_tiff_of_any_number_type(dtype):
    tifffile.imwrite("a.tif", DEPTH.astype(dtype))
    np.testing.assert_array_equal(read("a.tif"), DEPTH.astype(dtype), strict=True)


def test_several_maps_are_refused_until_one_is_named():
    tifffile.imwrite("xyz.tiff", np.dstack([-DEPTH, 2 * DEPTH, DEPTH]), photometric="rgb")
    np.savez("two.npz", left=DEPTH + 1, right=DEPTH)
    for name, channel in (("xyz.tiff", "2"), ("two.npz", "right")):
        with pytest.raises(InputError, match=r"data\.depth_channel"):
            read(name)
        np.testing.assert_array_equal(read(name, channel), DEPTH)


def test_packed_colours_are_one_number():
    numbers = 66486 + 37 * np.arange(240).reshape(12, 20)
    toy.save(Path("a.png"), np.dstack([numbers % 256, numbers // 256 % 256, numbers // 65536]).astype(np.uint8))
    np.testing.assert_array_equal(read("a.png", "rgb24"), numbers)
    with pytest.raises(InputError, match="depth_channel=rgb24"):
        read("a.png", "bgr24")


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_heic_photo_is_upright(orientation):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[:32, :48, 0] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    pillow_heif.from_bytes("RGB", (96, 64), pixels.tobytes()).save("a.HEIC", exif=exif.tobytes(), quality=95)
    expected = pixels if orientation == 1 else np.rot90(pixels, -1)
    assert np.abs(read_photo(epath.Path("a.HEIC")).astype(int) - expected).mean() < 3
