"""Depth as pictures, always with a scale."""

import io
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depthjax.images import resize_labels, resize_photo, resize_prediction, size_of
from depthjax.shapes import DepthMap, Photo, Size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Range = tuple[float, float]
ERROR_RANGE, UNCERTAINTY_RANGE = (0.0, 50.0), (0.0, 40.0)  # Percent.
PANEL_WIDTH = 384
_RAMP = np.arange(256, dtype=np.uint8)[:, None]
DEPTH_COLOURS = cv2.applyColorMap(_RAMP[::-1].copy(), cv2.COLORMAP_TURBO)[..., ::-1].copy()  # Near is warm.
ERROR_COLOURS = cv2.applyColorMap(_RAMP, cv2.COLORMAP_INFERNO)[..., ::-1].copy()


def depth_range(depth: DepthMap) -> Range:
    """Limits that a few outliers do not stretch."""
    known = depth[depth > 0]
    low, high = np.percentile(known[:: max(1, known.size // 100_000)], (1, 99)) if known.size else (0, 1)
    return float(low), float(max(high, low * 1.01))


def colorize(values: np.ndarray, limits: Range, colours: np.ndarray = DEPTH_COLOURS) -> Photo:
    gain = 255 / (limits[1] - limits[0])
    levels = cv2.convertScaleAbs(np.maximum(values, limits[0]), alpha=gain, beta=-gain * limits[0])
    return cv2.applyColorMap(levels, colours)


def _strip(width: int, texts: Sequence[str]) -> Photo:
    """A line of text, spread from the left edge to the right."""
    height = 2 * max(8, min(width // 40, 10 + width // 100))
    strip = Image.new("RGB", (width, height), "white")
    draw, font = ImageDraw.Draw(strip), ImageFont.load_default(0.7 * height)
    for index, text in enumerate(texts):
        anchor = "lm" if index == 0 else "rm" if index == len(texts) - 1 else "mm"
        x = 2 + (width - 4) * index / max(len(texts) - 1, 1)
        draw.text((x, height / 2), text, "black", font, anchor)
    return np.asarray(strip)


def scale_bar(width: int, limits: Range, unit: str = "m", colours: np.ndarray = DEPTH_COLOURS) -> Photo:
    labels = _strip(width, [f"{tick:.3g} {unit}" for tick in np.linspace(*limits, 5 if width >= 320 else 2)])
    ramp = np.tile(np.linspace(*limits, width, dtype=np.float32), (len(labels) // 4 * 2, 1))
    return np.vstack([colorize(ramp, limits, colours), labels])


def depth_picture(depth: DepthMap, limits: Range | None = None) -> Photo:
    """Colours, with a scale in metres underneath."""
    limits = limits or depth_range(depth)
    return np.vstack([colorize(depth, limits), scale_bar(depth.shape[1], limits)])


def uncertainty_picture(uncertainty: np.ndarray) -> Photo:
    """With a scale in percent of the depth, which is the same for every picture."""
    scale = scale_bar(uncertainty.shape[1], UNCERTAINTY_RANGE, "%", ERROR_COLOURS)
    return np.vstack([colorize(100 * uncertainty, UNCERTAINTY_RANGE, ERROR_COLOURS), scale])


class Comparison(NamedTuple):
    title: str
    image: Photo
    prediction: DepthMap
    truth: DepthMap
    method: str = "Prediction"


def _panel_size(size: Size) -> Size:
    return min(max(1, round(PANEL_WIDTH * size[0] / size[1])), 4 * PANEL_WIDTH), PANEL_WIDTH


def _framed(picture: Photo) -> Photo:
    return np.pad(picture, ((4, 4), (4, 4), (0, 0)), constant_values=255)


def _comparison_row(title: str, image: Photo, prediction: DepthMap, truth: DepthMap, method: str) -> Photo:
    height, width = size_of(truth)
    size = _panel_size((height, width))
    limits, at_labels = depth_range(truth), resize_labels(resize_prediction(prediction, (height, width)), size)
    truth = resize_labels(truth, size)
    known = truth > 0
    error = 100 * np.abs(at_labels / np.where(known, truth, 1) - 1)

    def where_known(picture: Photo) -> Photo:
        return np.where(known[..., None], picture, np.uint8(128))

    metres, percent = scale_bar(PANEL_WIDTH, limits), scale_bar(PANEL_WIDTH, ERROR_RANGE, "%", ERROR_COLOURS)
    panels = [
        (title, resize_photo(image, size), np.full_like(metres, 255)),
        (method, colorize(resize_prediction(prediction, size), limits), metres),
        ("Truth (grey is not scored)", where_known(colorize(truth, limits)), metres),
        ("Relative error", where_known(colorize(error, ERROR_RANGE, ERROR_COLOURS)), percent),
    ]
    columns = [np.vstack([_strip(PANEL_WIDTH, [text]), picture, bar]) for text, picture, bar in panels]
    return np.hstack(list(map(_framed, columns)))


def comparison_sheet(rows: Iterable[Comparison]) -> Photo:
    """RGB, prediction, truth and error, a row for each frame."""
    return np.vstack([_comparison_row(*row) for row in rows])


def labels_sheet(titles: Sequence[str], images: Sequence[Photo], depths: Sequence[DepthMap]) -> Photo:
    """Each image beside itself with its labels over it, so that any misalignment shows."""
    limits, size = depth_range(np.concatenate(depths)), _panel_size(size_of(images[0]))
    cells = []
    for title, image, depth in zip(titles, images, depths, strict=True):
        image, depth = resize_photo(image, size), resize_labels(depth, size)
        tinted = cv2.addWeighted(image, 0.4, colorize(depth, limits), 0.6, 0)
        pair = np.hstack([image, np.where(depth[..., None] > 0, tinted, image // 2)])
        cells.append(_framed(np.vstack([_strip(pair.shape[1], [title[-64:]]), pair])))
    sheet = np.vstack([np.hstack(row) for row in batched(cells, 2)])
    return np.vstack([sheet, scale_bar(sheet.shape[1], limits)])


def encode_figure(figure: "Figure") -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=100)
    return data.getvalue()
