"""The sizes of photos and depth maps, and changing them."""

import cv2
import numpy as np
from jax import Array

from depthjax.errors import InputError
from depthjax.shapes import DepthMap, Photo, Size

MAX_PIXELS = 128_000_000


def size_of(array: np.ndarray | Array) -> Size:
    return array.shape[0], array.shape[1]


def describe_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def check_pixels(size: Size, name: object) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"{name} is {describe_size(size)}, over the limit of {MAX_PIXELS // 10**6} megapixels.")


def _resize(array: np.ndarray, size: Size, method: int) -> np.ndarray:
    return array if size_of(array) == size else cv2.resize(array, size[::-1], interpolation=method)


def resize_photo(photo: Photo, size: Size) -> Photo:
    return _resize(photo, size, cv2.INTER_AREA if size[1] < photo.shape[1] else cv2.INTER_LINEAR)


def resize_prediction(depth: DepthMap, size: Size) -> DepthMap:
    return _resize(depth, size, cv2.INTER_LINEAR)


def resize_labels(depth: DepthMap, size: Size) -> DepthMap:
    """Nearest neighbour, so that no depth is invented between a reading and a hole."""
    return _resize(depth, size, cv2.INTER_NEAREST_EXACT)
