"""Bare numbers: fx fy cx cy or a camera matrix, then optionally the width and height."""

import io
import re

import numpy as np

from depthjax.data.calibration import MOST_OFF_CENTRE, Calibration
from depthjax.data.calibration_formats.values import Cameras, parse_intrinsics, parse_numbers, parse_size, split_words


def _is_near_center(coordinate: float, length: float) -> bool:
    return abs(2 * coordinate - length) < MOST_OFF_CENTRE * length


def _create_camera(numbers: list[float]) -> Cameras:
    match numbers:
        case [width, height, _, _, cx, cy] if _is_near_center(cx, width) and _is_near_center(cy, height):
            raise ValueError("its numbers look like width height fx fy cx cy; put those names on a line above them")
        case [*matrix, width, height] if len(matrix) in (4, 9, 12, 16):
            return {"": Calibration(parse_intrinsics(matrix), parse_size([width, height]))}
    return {"": Calibration(parse_intrinsics(numbers), None)}


def read_text(text: str) -> Cameras:
    """Skips title lines above the numbers, and lines that have no digit."""
    numbers: list[float] = []
    for line in filter(split_words, text.splitlines()):
        if numbers and not parse_numbers(line) and re.search(r"\d", line):
            raise ValueError(f"the line {line[:60]!r} is not only numbers")
        numbers += parse_numbers(line)
    return _create_camera(numbers)


def read_npy(data: bytes) -> Cameras:
    return _create_camera(parse_numbers(np.load(io.BytesIO(data)).tolist()))
