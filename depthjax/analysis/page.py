"""One HTML file on which clicking a pixel shows where it attends.

The page knows nothing of windows. A view is a grid of queries, each with a weight for some boxes.
"""

import base64
import html
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
from einops import reduce

from depthjax.files.pages import filled_page, packed
from depthjax.images import encode_png, size_of
from depthjax.models.records import Attention
from depthjax.shapes import DepthMap, Photo, Size

type View = dict[str, Any]
MOST_WEIGHTS = 24_000_000  # On one page, at a byte each before compression.
FIELD_CELL = 4  # Pixels across each box of a receptive field.


def _view(
    name: str, note: str, weights: np.ndarray, queries: np.ndarray, keys: np.ndarray, key_set: np.ndarray
) -> View:
    """Weights are [query, head, key]. A query has a box, and takes its keys' boxes from keys[key_set[query]]."""
    peaks = np.maximum(weights.max(-1, keepdims=True), 1e-30)
    return {
        "name": name,
        "note": note,
        "heads": weights.shape[1],
        "keys": weights.shape[2],
        "firstPlace": 0,  # Keys before it are no place in the image.
        # Square roots are stored, so that one byte also tells weak weights apart.
        "weights": packed(np.rint(255 * np.sqrt(weights / peaks)), "u1"),
        "peaks": packed(peaks, "<f4"),
        "queryBoxes": packed(queries, "<f4"),
        "keyBoxes": packed(keys, "<f4"),
        "keySets": packed(key_set, "<u4"),
    }


def attention_views(layers: Mapping[str, Attention], size: Size) -> list[View]:
    """If the page would be too large, the largest layers keep only every nth row and column of queries."""
    views, budget = {}, MOST_WEIGHTS
    by_size = sorted(layers.items(), key=lambda item: item[1].weights.size)
    for done, (name, record) in enumerate(by_size):
        weights, boxes = np.asarray(record.weights), np.asarray(record.query_boxes)
        stride, in_image = boxes[0, -1, 2] - boxes[0, -1, 0], (boxes[..., :2] < size).all(-1)
        step = math.ceil(math.sqrt(in_image.sum() * weights[:, 0, 0].size * (len(layers) - done) / max(budget, 1)))
        middle = np.minimum(step // 2, (np.array(size) - 1) // stride)
        window, token = np.nonzero(in_image & (boxes[..., :2] // stride % step == middle).all(-1))
        chosen = weights[:, window, token].swapaxes(0, 1)
        budget -= chosen.size
        note = f"{record.kind} attention at stride {stride:.0f}"
        if step > 1:
            note += f"; one token in {step} is kept each way, so name fewer --layers for all"
        keys = np.asarray(record.key_boxes)
        views[name] = _view(name, note, chosen, boxes[window, token], keys, window % len(keys))
        views[name]["firstPlace"] = int(record.has_class_token)
    return [views[name] for name in layers]


def receptive_field_view(pixels: Sequence[tuple[int, int]], fields: np.ndarray) -> View:
    """`fields` is [pixel, height, width]."""
    fields = np.pad(fields, [(0, 0), *((0, -side % FIELD_CELL) for side in fields.shape[1:])])
    cells = reduce(fields, "p (h i) (w j) -> p h w", "sum", i=FIELD_CELL, j=FIELD_CELL)
    corners = FIELD_CELL * np.indices(cells.shape[1:]).reshape(2, -1).T
    queries, keys = np.hstack([pixels, np.add(pixels, 1)]), np.hstack([corners, corners + FIELD_CELL])
    note = f"by gradient, for the nearest of {len(pixels)} pixels"
    return _view("receptive field", note, cells.reshape(len(pixels), 1, -1), queries, keys, np.zeros(len(pixels)))


def _data_address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def render_page(
    title: str, photo: Photo, depth: DepthMap, pixel: Size, views: Sequence[View], figures: Mapping[str, bytes]
) -> str:
    """`figures` are PNG files, by caption."""
    data = {"size": size_of(photo), "pixel": pixel, "depth": packed(depth, "<f4"), "views": views}
    pictures = (f'<img alt="{html.escape(name)}" src="{_data_address(png)}">' for name, png in figures.items())
    markup = {"photo": _data_address(encode_png(photo)), "figures": "\n".join(pictures)}
    return filled_page(files(__package__) / "page.html", title, data, **markup)
