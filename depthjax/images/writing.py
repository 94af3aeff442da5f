"""Photos and depth maps as the bytes of files."""

import io

import numpy as np
from PIL import Image, PngImagePlugin

from depthjax.shapes import DepthMap

SATURATED = 65535  # How several sensors mark a hole.
SCALE_KEY = "units_per_metre"
UPRIGHT_NPY_HEADER_BYTES = 438  # NPY has no metadata, but its header may be padded. NumPy pads a map's to 118.


def encode_png(pixels: np.ndarray, **text: str) -> bytes:
    info, data = PngImagePlugin.PngInfo(), io.BytesIO()
    for key, value in text.items():
        info.add_text(key, value)
    Image.fromarray(pixels).save(data, "png", pnginfo=info, compress_level=1)
    return data.getvalue()


def encode_depth_png(depth: DepthMap, units_per_metre: float) -> bytes:
    """A 16-bit PNG that records its own scale. Values stay clear of both codes for a hole."""
    stored = depth * np.float32(units_per_metre)
    np.rint(stored, out=stored).clip(1, SATURATED - 1, out=stored)
    return encode_png(stored.astype(np.uint16), **{SCALE_KEY: f"{units_per_metre:g}"})


def encode_npy(values: np.ndarray, tag_upright: bool = False) -> bytes:
    """`tag_upright` records that the photo's EXIF orientation is already applied, so readers do not apply it again."""
    if not tag_upright:
        data = io.BytesIO()
        np.save(data, values)
        return data.getvalue()
    values = np.ascontiguousarray(values)
    header = repr(np.lib.format.header_data_from_array_1_0(values)).ljust(UPRIGHT_NPY_HEADER_BYTES - 1) + "\n"
    return b"".join([np.lib.format.magic(1, 0), len(header).to_bytes(2, "little"), header.encode(), values.data])


def encode_npz(depth: DepthMap) -> bytes:
    """Exact metres, in a file that says so."""
    data = io.BytesIO()
    np.savez_compressed(data, depth=depth, units_per_metre=1.0)
    return data.getvalue()
