"""Converts a decoded video frame to the sRGB image that a player shows."""

from functools import cache

import av
import cv2
import numpy as np

from depthjax.shapes import Photo, Size

PQ, HLG, BT2020 = 16, 18, 9  # ITU-T H.273's codes for two transfer functions and a set of primaries.
REFERENCE_WHITE_NITS, HLG_PEAK_NITS = 203.0, 1000.0  # ITU-R BT.2408
KNEE = 0.8  # Of reference white. Brighter values are compressed into the rest of the range.
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


@cache
def _create_linearization_table(transfer: int) -> np.ndarray:
    """Maps 16-bit codes to nits for PQ, and to scene light in 0..1 for HLG (ITU-R BT.2100)."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        light = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
    else:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light.astype(np.float32)


def _map_tones(codes: np.ndarray, transfer: int, primaries: int) -> Photo:
    """`codes` is uint16 [height, width, 3]. One fixed curve serves every frame, so the exposure cannot flicker."""
    light = _create_linearization_table(transfer)[codes]
    if transfer == HLG:
        light *= HLG_PEAK_NITS * (light @ _BT2020_LUMINANCE)[..., None] ** 0.2
    if primaries == BT2020:
        light = np.maximum(cv2.transform(light, _BT2020_TO_BT709), 0)
    light /= REFERENCE_WHITE_NITS
    peak = np.maximum(light.max(-1, keepdims=True), KNEE)
    light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    return np.rint(255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).astype(
        np.uint8
    )


def get_display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Returns the [2, 2] matrix that maps a stored row vector (x, y) to the displayed one."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if side_data is None else np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2]


def render_frame(frame: av.VideoFrame, size: Size, display_matrix: np.ndarray) -> Photo:
    """Scales `frame` to `size`, tone-maps it if it is HDR, and then rotates and mirrors it by `display_matrix`."""
    is_hdr = frame.color_trc in (PQ, HLG)
    image = frame.to_ndarray(format="rgb48le" if is_hdr else "rgb24", width=size[1], height=size[0])
    if is_hdr:
        image = _map_tones(image, frame.color_trc, frame.color_primaries)
    (x_sign, xy), (yx, y_sign) = display_matrix
    if abs(xy) > abs(x_sign):
        image, x_sign, y_sign = image.swapaxes(0, 1), yx, xy
    return np.ascontiguousarray(image[:: -1 if y_sign < 0 else 1, :: -1 if x_sign < 0 else 1])
