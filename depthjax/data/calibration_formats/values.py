"""The values that calibration formats share: numbers, camera matrices, image sizes and distortion models."""

import re
from collections.abc import Sequence
from typing import Any

from depthjax.camera import Intrinsics
from depthjax.data.calibration import Calibration
from depthjax.data.distortion import BROWN_CONRADY, FISHEYE, Distortion
from depthjax.shapes import Size

type Cameras = dict[str, Calibration]
MAX_PIXEL_ASPECT = 5  # Beyond it, the numbers are something else, or were split at decimal commas.
MAX_SKEW = 0.005  # In focal lengths. It moves a ray by under 0.3 degrees.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_FISHEYE_MODELS = {"fisheye", "equidistant", "equi", "opencvfisheye", "kannalabrandt4", "kannalabrandt8", "kb4"}
_BROWN_CONRADY_MODELS = {
    *("plumbbob", "rationalpolynomial", "radtan", "radialtangential", "brownconrady"),
    *("opencv", "fullopencv", "radial", "simpleradial"),
}
_PINHOLE_MODELS = {"", "none", "pinhole", "simplepinhole", "perspective", "rectified"}
_IDENTITY_AT_ZERO_MODELS = {"inversebrownconrady", "modifiedbrownconrady"}


def split_words(text: str) -> list[str]:
    return re.findall(r"[^\s,;\[\]()\"']+", text)


def normalize_name(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


def parse_numbers(value: Any) -> list[float]:
    """Flattens a number, a string, a nested list or OpenCV's matrix. Returns [] if `value` holds anything else."""
    words = split_words(str(value.get("data", "") if isinstance(value, dict) else value))
    return list(map(float, words)) if all(map(_NUMBER.fullmatch, words)) else []


def parse_intrinsics(numbers: Sequence[float]) -> Intrinsics:
    """`numbers` are fx fy cx cy, or a 3x3, 3x4 or 4x4 matrix."""
    match numbers:
        case [fx, fy, cx, cy]:
            skew = 0.0
        case (
            [fx, skew, cx, 0, fy, cy, 0, 0, 1]
            | [fx, 0, 0, skew, fy, 0, cx, cy, 1]  # Column-major, as Open3D and ARKit write it.
            | [fx, skew, cx, _, 0, fy, cy, _, 0, 0, 1, _]
            | [fx, skew, cx, 0, 0, fy, cy, 0, 0, 0, 1, 0, 0, 0, 0, 1]
        ):
            pass
        case _:
            raise ValueError(f"{len(numbers)} numbers are neither fx fy cx cy nor a camera matrix")
    if not 0 < fx / MAX_PIXEL_ASPECT < fy < fx * MAX_PIXEL_ASPECT:
        raise ValueError(f"fx={fx:g} and fy={fy:g} are not the focal lengths of one camera")
    if abs(skew) > MAX_SKEW * fx:
        raise ValueError(f"a skew of {skew:g} is not supported")
    return Intrinsics(fx, fy, cx, cy)


def parse_size(width_and_height: Sequence[float]) -> Size | None:
    """Returns (height, width), or None if `width_and_height` is empty."""
    if not width_and_height:
        return None
    if len(width_and_height) != 2 or not all(length >= 1 and length % 1 == 0 for length in width_and_height):
        raise ValueError(f"{'x'.join(f'{length:g}' for length in width_and_height)} is not an image size")
    return int(width_and_height[1]), int(width_and_height[0])


def _normalize_models(model_names: Sequence[str]) -> set[str]:
    """Also strips the prefix of RealSense's enum."""
    models = {normalize_name(name).removeprefix("rs2").removeprefix("distortion") for name in model_names}
    return models - _PINHOLE_MODELS


def is_fisheye(model_names: Sequence[str]) -> bool:
    models = _normalize_models(model_names)
    return bool(models) and models <= _FISHEYE_MODELS


def parse_distortion(model_names: Sequence[str], coefficients: Sequence[float]) -> Distortion | None:
    """`model_names` are the file's projection and distortion models. Returns None for a pinhole camera."""
    models = _normalize_models(model_names)
    if is_fisheye(model_names) and len(coefficients) >= 4 and not any(coefficients[4:]):
        return Distortion(FISHEYE, tuple(coefficients[:4]))
    if not any(coefficients) and models <= _BROWN_CONRADY_MODELS | _IDENTITY_AT_ZERO_MODELS:
        return None
    if models <= _BROWN_CONRADY_MODELS and len(coefficients) in (4, 5, 8, 12, 14):
        if models or len(coefficients) > 4:
            return Distortion(BROWN_CONRADY, tuple(coefficients))
        return Distortion("4 distortion coefficients but no distortion_model (plumb_bob or equidistant)")
    return Distortion(f"the camera model {'/'.join(model_names) or 'unnamed'} with {len(coefficients)} coefficients")
