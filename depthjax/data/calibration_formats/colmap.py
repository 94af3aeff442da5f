"""COLMAP's cameras.txt and cameras.bin."""

import io
import struct
from collections.abc import Sequence

from depthjax.data.calibration import Calibration
from depthjax.data.calibration_formats.values import Cameras, parse_distortion, parse_intrinsics, parse_size

# In the order of their IDs, with their parameter counts.
_MODELS = {
    **{"SIMPLE_PINHOLE": 3, "PINHOLE": 4, "SIMPLE_RADIAL": 4, "RADIAL": 5, "OPENCV": 8, "OPENCV_FISHEYE": 8},
    **{"FULL_OPENCV": 12, "FOV": 5, "SIMPLE_RADIAL_FISHEYE": 4, "RADIAL_FISHEYE": 5, "THIN_PRISM_FISHEYE": 12},
}


def _create_camera(model: str, width: float, height: float, parameters: Sequence[float]) -> Calibration:
    if len(parameters) != _MODELS.get(model):
        raise ValueError(f"COLMAP's model {model} with {len(parameters)} parameters is not supported")
    has_one_focal = model.startswith(("SIMPLE", "RADIAL"))
    fx, fy, cx, cy, *coefficients = (parameters[0], *parameters) if has_one_focal else parameters
    coefficients += [0.0] * (4 - len(coefficients))
    distortion = parse_distortion(["fisheye" if model.endswith("RADIAL_FISHEYE") else model], coefficients)
    # COLMAP's origin is the corner of the first pixel.
    return Calibration(parse_intrinsics([fx, fy, cx - 0.5, cy - 0.5]), parse_size([width, height]), "", distortion)


def read_text(text: str) -> Cameras:
    return {
        name: _create_camera(model, float(width), float(height), list(map(float, parameters)))
        for name, model, width, height, *parameters in filter(None, map(str.split, text.splitlines()))
    }


def read_binary(data: bytes) -> Cameras:
    stream, cameras = io.BytesIO(data), {}
    for _ in range(struct.unpack("<Q", stream.read(8))[0]):
        camera_id, model_id, width, height = struct.unpack("<IIQQ", stream.read(24))
        if model_id >= len(_MODELS):
            raise ValueError(f"COLMAP's model ID {model_id} is not supported")
        model, count = list(_MODELS.items())[model_id]
        cameras[str(camera_id)] = _create_camera(
            model, width, height, struct.unpack(f"<{count}d", stream.read(8 * count))
        )
    return cameras
