"""Running a model so that chosen layers show what they did."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from depthjax.errors import InputError, some_of
from depthjax.images import size_of
from depthjax.models import records
from depthjax.models.depth_model import COARSEST_STRIDE, DepthModel, padded_size, variable_shapes
from depthjax.shapes import Size, Tree

type Image = Annotated[Array | np.ndarray, "[height, width, 3], uint8 or float in 0..1"]
type Pixel = Annotated[tuple[int, int] | Array | np.ndarray, "(row, column)"]
type Choice = str | Sequence[str]
"""Layers, by name ("encoder/stage2_block1"), by pattern ("decoder/*") or by kind ("global")."""
SPATIAL = ("local", "shifted", "grid", "global")


class Layer(NamedTuple):
    kind: str  # One of SPATIAL, "channel", "trap" or "selection".
    heads: int  # 0 if it has none.
    path: tuple[str, ...]  # Of its parameters.


class Captured(NamedTuple):
    depth: Annotated[Array, "metres [height, width]"]
    records: dict[str, Any]  # By layer name; `depthjax.models.records` describes them.


def as_float(image: Image) -> Array:
    if image.ndim != 3 or image.shape[2] != 3:
        raise InputError(f"Give one image, [height, width, 3], not {list(image.shape)}. Use jax.vmap for a batch.")
    return jnp.asarray(image / 255 if image.dtype == jnp.uint8 else image)


def check_pixel(pixel: Pixel, size: Size) -> None:
    """A traced pixel cannot be checked."""
    traced = any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(pixel))
    if not traced and not all(0 <= place < side for place, side in zip(np.asarray(pixel), size, strict=True)):
        raise InputError(f"Row {pixel[0]}, column {pixel[1]} is outside an image of {size[0]} by {size[1]} pixels.")


def _run(model: DepthModel, variables: Tree, image: Array) -> tuple[Array, dict[tuple[str, ...], Any]]:
    depth, kept = model.apply(variables, image[None], mutable=[records.COLLECTION])

    def in_running_order(tree: Tree, path: tuple[str, ...]) -> dict[tuple[str, ...], Any]:
        found = {path: jax.tree.map(lambda x: x[0], tree["record"])} if "record" in tree else {}
        for name in (name for name in tree if name != "record"):
            found |= in_running_order(tree[name], (*path, name))
        return found

    return depth[0], in_running_order(dict(kept.get(records.COLLECTION, {})), ())


@cache
def _all_layers(model: DepthModel) -> dict[str, Layer]:
    layers = {}

    def note(variables: Tree) -> None:
        for path, record in _run(model, variables, jnp.zeros((COARSEST_STRIDE, COARSEST_STRIDE, 3)))[1].items():
            heads = len(record.weights) if hasattr(record, "weights") else 0
            layers["/".join(path).removesuffix("/attn")] = Layer(record.kind, heads, path)

    jax.eval_shape(note, variable_shapes(model))
    return layers


def find_layers(model: DepthModel, layers: Choice = "*", kinds: Sequence[str] | None = None) -> dict[str, Layer]:
    """The chosen layers, in the order that they run. With `kinds`, only layers of those kinds count."""
    known = {name: layer for name, layer in _all_layers(model).items() if kinds is None or layer.kind in kinds}
    chosen: set[str] = set()
    for pattern in [layers] if isinstance(layers, str) else layers:
        matches = [name for name, layer in known.items() if fnmatchcase(name, pattern) or layer.kind == pattern]
        if not matches and pattern != "*":
            present = ", ".join(dict.fromkeys(layer.kind for layer in known.values()))
            choices = f"Give a kind ({present}), a pattern, or a name: {some_of(list(known), 60)}." if known else ""
            which = f"{' or '.join(kinds)} attention layer" if kinds else "layer"
            raise InputError(f"No {which} of this model matches {pattern!r}. {choices}".strip())
        chosen.update(matches)
    return {name: layer for name, layer in known.items() if name in chosen}


def _in_pixels(record: Any, padded: Size) -> Any:
    if not isinstance(record, records.Attention):
        return record
    stride = padded[0] // record.output.shape[0]
    return record.replace(query_boxes=stride * record.query_boxes, key_boxes=stride * record.key_boxes)


@partial(jax.jit, static_argnames=("model", "paths"))
def _capture(model: DepthModel, variables: Tree, image: Array, paths: tuple[tuple[str, ...], ...]) -> Any:
    """Jitted, so that the compiler drops the records that are not returned."""
    depth, found = _run(model, variables, image)
    return depth, [_in_pixels(found[path], padded_size(size_of(image), model.pad_to)) for path in paths]


def capture(model: DepthModel, variables: Tree, image: Image, layers: Choice) -> Captured:
    """The prediction, and a record of each chosen layer. The others take no memory."""
    chosen = find_layers(model, layers)
    depth, found = _capture(model, variables, as_float(image), tuple(layer.path for layer in chosen.values()))
    return Captured(depth, dict(zip(chosen, found, strict=True)))
