"""Joint augmentation of an image and all that belongs to it, as a function of a random generator."""

from collections.abc import Callable
from statistics import NormalDist

import cv2
import jax
import numpy as np
from ml_collections import ConfigDict

from depthjax.images import resize_labels, resize_photo, size_of
from depthjax.models.depth_model import COARSEST_STRIDE
from depthjax.shapes import Example, Photo, Size

SMALL_SCALE = 0.75
_TO_YIQ: np.ndarray = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((byte + 0.5) / 256) for byte in range(256)])


def random_zoom(rng: np.random.Generator, options: ConfigDict) -> float:
    return options.zoom ** rng.uniform(-1, 1) if options.zoom > 1 else 1.0


def zoomed(example: Example, size: Size, zoom: float) -> Example:
    """Resized, as a lens `zoom` times as long would show it. Its depth must be divided by `zoom` already.

    A wider lens would see more. A mirror image stands in for that, without labels: a blank border would give the
    zoom away.
    """
    height, width = (max(1, round(side * zoom)) for side in size)
    rows, columns = (size[0] - height) // 2, (size[1] - width) // 2
    top, bottom, left, right = (
        max(side, 0) for side in (rows, size[0] - height - rows, columns, size[1] - width - columns)
    )

    def fitted(values: np.ndarray, resize: Callable = resize_labels, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
        middle = resize(values, (height, width))[top - rows :, left - columns :][: size[0], : size[1]]
        return cv2.copyMakeBorder(middle, top, bottom, left, right, border).reshape(*size, *values.shape[2:])

    image = fitted(example.image, resize_photo, cv2.BORDER_REFLECT_101)
    camera = None if example.camera is None else example.camera.copy()
    if camera is not None and zoom != 1:  # The focal length stays, since the depth was divided instead.
        camera[:2, 2] = (camera[:2, 2] + 0.5) * (width / size[1], height / size[0]) - 0.5 + (columns, rows)
    return Example(image, fitted(example.depth), camera, jax.tree.map(fitted, example.maps))


def shrunk(example: Example) -> Example:
    """The same view at about three quarters of the size, with sides that the networks need not pad."""
    size = size_of(example.image)
    height, width = (min(side, COARSEST_STRIDE * max(1, round(SMALL_SCALE * side / COARSEST_STRIDE))) for side in size)
    down, across = height / size[0], width / size[1]
    resizing = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]], np.float32)
    camera = None if example.camera is None else resizing @ example.camera
    return zoomed(example, (height, width), 1.0)._replace(camera=camera)


def augment(example: Example, crop: Size, rng: np.random.Generator, options: ConfigDict) -> Example:
    """Rotates, flips, crops and recolours. What falls outside the frame is black, with no depth."""
    warp = _random_warp(size_of(example.image), crop, rng, options)

    def moved(values: np.ndarray) -> np.ndarray:
        """By the nearest pixel, so that no value is invented."""
        return cv2.warpAffine(values, warp, crop[::-1], flags=cv2.INTER_NEAREST).reshape(*crop, *values.shape[2:])

    image = cv2.warpAffine(example.image, warp, crop[::-1], flags=cv2.INTER_LINEAR)
    # A flipped image is that of a mirrored scene, through a camera whose focal lengths are positive.
    mirror = np.diag([np.sign(np.linalg.det(warp[:, :2])), 1, 1])
    return Example(
        _recolour(image, rng, options),
        moved(example.depth),
        None if example.camera is None else (np.vstack([warp, [0, 0, 1]]) @ example.camera @ mirror).astype(np.float32),
        jax.tree.map(moved, example.maps),
    )


def _recolour(image: Photo, rng: np.random.Generator, options: ConfigDict) -> Photo:
    if rng.random() < options.color_probability:
        image = cv2.LUT(image, _random_tone_curves(rng, options))
        if options.hue_degrees:
            image = _turn_hue(image, rng.uniform(-1, 1) * options.hue_degrees, saturation=1.0)
    if rng.random() < options.grey_probability:
        image = _turn_hue(image, 0.0, saturation=0.0)
    if rng.random() < options.noise_probability:
        image = _add_noise(image, options.noise, rng)
    return image


def _random_warp(size: Size, crop: Size, rng: np.random.Generator, options: ConfigDict) -> np.ndarray:
    """One [2, 3] matrix for all three moves, so that pixels are resampled once."""
    height, width = size
    degrees = rng.uniform(-1, 1) * options.rotate_degrees * (rng.random() < options.rotate_probability)
    warp = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1.0)
    if rng.random() < options.flip_probability:
        warp[0] = [0, 0, width - 1] - warp[0]
    warp[:, 2] -= rng.integers([max(width - crop[1], 0) + 1, max(height - crop[0], 0) + 1])
    return warp


def _random_tone_curves(rng: np.random.Generator, options: ConfigDict) -> np.ndarray:
    """A [1, 256, 3] table: gamma, brightness, a gain for each channel, then contrast."""
    gamma, brightness, contrast = 1 + rng.uniform(-1, 1, 3) * (options.gamma, options.brightness, options.contrast)
    gains = brightness * (1 + rng.uniform(-1, 1, 3) * options.channel_gain)
    if options.gamma_on_255:
        gains *= 255 ** (gamma - 1)
    levels = np.linspace(0, 1, 256)[None, :, None] ** gamma * gains
    return np.rint(255 * (0.5 + contrast * (levels - 0.5))).clip(0, 255).astype(np.uint8)


def _turn_hue(image: Photo, degrees: float, saturation: float) -> Photo:
    cos, sin = saturation * np.cos(np.radians(degrees)), saturation * np.sin(np.radians(degrees))
    turn = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return cv2.transform(image, _FROM_YIQ @ turn @ _TO_YIQ)


def _add_noise(image: Photo, deviation: float, rng: np.random.Generator) -> Photo:
    # Looking random bytes up in a table of quantiles is several times as fast as drawing normals.
    uniform = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape)
    noise = cv2.LUT(uniform, np.rint(255 * deviation * _NORMAL_QUANTILES).astype(np.int16))
    return cv2.add(image, noise, dtype=cv2.CV_8U)
