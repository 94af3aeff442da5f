"""Lens distortion, and resampling between a distorted image and a pinhole one, through OpenCV."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from depthjax.camera import Intrinsics
from depthjax.errors import InputError
from depthjax.images import size_of
from depthjax.shapes import Size

BROWN_CONRADY, FISHEYE = "Brown-Conrady", "fisheye"
MAX_VIEW_AREA_RATIO = 4  # Of a pinhole view to the distorted image that it covers.
MAX_REPROJECTION_ERROR = 1e-4  # In focal lengths.
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-9)


class Distortion(NamedTuple):
    """`coefficients` are in OpenCV's order. They act on normalized coordinates, so resizing does not change them."""

    model: str  # BROWN_CONRADY, FISHEYE, or the description of an unsupported model.
    coefficients: tuple[float, ...] = ()

    def distort_points(self, points: np.ndarray) -> np.ndarray:
        """Maps [count, 2] rays (x / z, y / z) to normalized image coordinates."""
        coefficients = np.array(self.coefficients)
        if self.model == FISHEYE:
            return cv2.fisheye.distortPoints(points[:, None], np.eye(3), coefficients).reshape(-1, 2)
        rays = np.column_stack([points, np.ones(len(points))])
        return cv2.projectPoints(rays, np.zeros(3), np.zeros(3), np.eye(3), coefficients)[0].reshape(-1, 2)

    def undistort_points(self, points: np.ndarray) -> np.ndarray:
        """Maps [..., 2] normalized image coordinates to rays (x / z, y / z)."""
        if not points.size:
            return points
        undistort = cv2.fisheye.undistortPoints if self.model == FISHEYE else cv2.undistortPoints
        flat = np.ascontiguousarray(points, np.float64).reshape(-1, 1, 2)
        return undistort(flat, np.eye(3), np.array(self.coefficients), criteria=_CRITERIA).reshape(points.shape)


class PinholeView(NamedTuple):
    intrinsics: Intrinsics
    size: Size

    def resize(self, size: Size) -> "PinholeView":
        return PinholeView(self.intrinsics.resized(self.size, size), size)


class DistortedView(NamedTuple):
    """The geometry of a distorted image of `size`. Its methods take arrays of that view at any resolution."""

    intrinsics: Intrinsics
    size: Size
    distortion: Distortion

    def resize(self, size: Size) -> "DistortedView":
        return DistortedView(self.intrinsics.resized(self.size, size), size, self.distortion)

    def undistort_image(self, image: np.ndarray, target: PinholeView | None = None) -> np.ndarray:
        """Bilinear. `target` defaults to the same intrinsics and size. Outside the source, its border is repeated."""
        maps = _compute_undistortion_maps(self.resize(size_of(image)), target)
        return cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def undistort_labels(self, labels: np.ndarray) -> np.ndarray:
        """Nearest neighbor, to the same intrinsics and size, with 0 outside the source."""
        height, width = size_of(labels)
        columns, rows = (np.rint(x).astype(int) for x in _compute_undistortion_maps(self.resize((height, width)), None))
        result = labels[rows.clip(0, height - 1), columns.clip(0, width - 1)]
        result[(rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)] = 0
        return result

    def distort_map(self, values: np.ndarray, source: PinholeView) -> np.ndarray:
        """Resamples [height, width] `values` of `source` onto this view, at about their own resolution."""
        zoom = min(1.0, values.shape[1] / source.size[1])
        height, width = (max(1, round(length * zoom)) for length in self.size)
        fx, fy, cx, cy = source.resize(size_of(values)).intrinsics
        coordinates = (compute_rays(self.resize((height, width))) * (fx, fy) + (cx, cy)).astype(np.float32)
        return cv2.remap(values, coordinates[..., 0], coordinates[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


@lru_cache(8)
def _compute_undistortion_maps(view: DistortedView, target: PinholeView | None) -> tuple[np.ndarray, np.ndarray]:
    intrinsics, size = target or (view.intrinsics, view.size)
    source, destination = (
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]) for fx, fy, cx, cy in (view.intrinsics, intrinsics)
    )
    initialize = (
        cv2.fisheye.initUndistortRectifyMap if view.distortion.model == FISHEYE else cv2.initUndistortRectifyMap
    )
    return initialize(source, np.array(view.distortion.coefficients), np.eye(3), destination, size[::-1], cv2.CV_32FC1)


def _normalize_pixels(intrinsics: Intrinsics, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    fx, fy, cx, cy = intrinsics
    return np.stack(np.meshgrid((columns - cx) / fx, (rows - cy) / fy), -1)


@lru_cache(4)
def compute_rays(view: DistortedView) -> np.ndarray:
    """Returns (x / z, y / z) of each pixel of `view`, as [height, width, 2]."""
    return view.distortion.undistort_points(_normalize_pixels(view.intrinsics, *map(np.arange, view.size)))


@lru_cache(64)
def compute_covering_view(view: DistortedView) -> PinholeView:
    """Returns the smallest pinhole view with the focal lengths of `view` that contains all its pixels."""
    points = _normalize_pixels(view.intrinsics, *(np.linspace(0, length - 1, 33) for length in view.size)).reshape(
        -1, 2
    )
    rays = view.distortion.undistort_points(points)
    fx, fy, _, _ = view.intrinsics
    (left, top), (right, bottom) = np.floor(rays.min(0) * (fx, fy)), np.ceil(rays.max(0) * (fx, fy))
    is_invertible = np.abs(view.distortion.distort_points(rays) - points).max() < MAX_REPROJECTION_ERROR
    if not is_invertible or (right - left) * (bottom - top) > MAX_VIEW_AREA_RATIO * math.prod(view.size):
        function = "cv2.fisheye.undistortImage" if view.distortion.model == FISHEYE else "cv2.undistort"
        raise InputError(
            f"No pinhole view covers an image with this {view.distortion.model} distortion. Undistort the images "
            f"first, with {function} and the same camera matrix, and append :undistorted to the calibration's name."
        )
    return PinholeView(Intrinsics(fx, fy, -float(left), -float(top)), (int(bottom - top) + 1, int(right - left) + 1))
