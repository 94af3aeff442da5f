"""Attention, mapped back to the pixels of the image."""

from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from depthjax.analysis.capturing import SPATIAL, Image, Pixel, capture, check_pixel, find_layers
from depthjax.errors import InputError, some_of
from depthjax.images import size_of
from depthjax.models.depth_model import DepthModel
from depthjax.models.records import Attention
from depthjax.shapes import Size, Tree


def query_at(record: Attention, pixel: Pixel) -> tuple[Array, Array]:
    """The window, and the token in it, that a pixel belongs to."""
    boxes, place = record.query_boxes, jnp.asarray(pixel)
    inside = ((boxes[..., :2] <= place) & (place < boxes[..., 2:])).all(-1)
    return jnp.divmod(inside.argmax(), inside.shape[1])


@partial(jax.jit, static_argnames="size")
def _spread(record: Attention, pixel: Pixel, size: Size) -> Array:
    window, query = query_at(record, pixel)
    top, left, bottom, right = record.key_boxes[window % len(record.key_boxes)].T[..., None]
    rows, columns = jnp.arange(size[0]), jnp.arange(size[1])
    down = ((top <= rows) & (rows < bottom)) / (bottom - top)
    across = ((left <= columns) & (columns < right)) / (right - left)
    return jnp.einsum("nk,kh,kw->nhw", record.weights[:, window, query], down, across, precision="highest")


def spread_attention(record: Attention, pixel: Pixel, size: Size) -> Annotated[Array, "[head, height, width]"]:
    """Spreads each key's weight evenly over its pixels, in an image of the given size.

    A head's map sums to 1, less whatever falls on padding beyond the image.
    """
    check_pixel(pixel, size)
    return _spread(record, pixel, size)


def attention_map(
    model: DepthModel, variables: Tree, image: Image, layer: str, pixel: Pixel, head: int | Array | None = None
) -> Annotated[Array, "[height, width]"]:
    """Where a pixel attends, in one head of a layer or on average over its heads."""
    (name, found), *others = find_layers(model, layer, SPATIAL).items()
    if others:
        raise InputError(f"{layer!r} matches several layers. Choose one: {some_of([name, *dict(others)], 60)}.")
    if isinstance(head, int) and not 0 <= head < found.heads:
        raise InputError(f"{name} has heads 0 to {found.heads - 1}, not {head}.")
    maps = spread_attention(capture(model, variables, image, name).records[name], pixel, size_of(image))
    return maps.mean(0) if head is None else maps[head]
