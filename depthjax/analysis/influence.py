"""What a prediction depends on: which pixels, and which heads."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from depthjax.analysis.capturing import Choice, Image, Pixel, as_float, capture, check_pixel, find_layers
from depthjax.analysis.statistics import WITH_HEADS
from depthjax.errors import InputError
from depthjax.images import size_of
from depthjax.models.depth_model import DepthModel
from depthjax.shapes import Tree

type Heads = int | Sequence[int] | Array | None


class Effect(NamedTuple):
    before: Annotated[Array, "metres [height, width]"]
    after: Annotated[Array, "metres [height, width]"]
    change: Annotated[Array, "the mean of |after - before| / before"]
    abs_rel_before: Array | None  # Given the truth.
    abs_rel_after: Array | None


@partial(jax.jit, static_argnames="model")
def _receptive_field(model: DepthModel, variables: Tree, image: Array, pixel: Pixel) -> Array:
    # Recomputing keeps the backward pass of the largest models within a few gigabytes.
    model = model.clone(encoder=model.encoder.clone(remat=True), decoder=model.decoder.clone(remat=True))
    gradient = jax.grad(lambda image: jnp.asarray(model.apply(variables, image[None]))[0, pixel[0], pixel[1]])(image)
    strength = jnp.abs(gradient).sum(-1)
    return strength / jnp.maximum(strength.sum(), jnp.finfo(strength.dtype).tiny)


def receptive_field(
    model: DepthModel, variables: Tree, image: Image, pixel: Pixel
) -> Annotated[Array, "[height, width]"]:
    """Each input pixel's share of the gradient of one pixel's depth."""
    check_pixel(pixel, size_of(image))
    return _receptive_field(model, variables, as_float(image), pixel)


def without_heads(model: DepthModel, variables: Tree, layers: Choice, heads: Heads = None) -> Tree:
    """Variables with which these heads (by default all) of the chosen layers add nothing.

    Their rows of the output projection become zero, and its bias stays.
    """
    params = flatten_dict(variables["params"])
    for name, layer in find_layers(model, layers, WITH_HEADS).items():
        if isinstance(heads, int | Sequence) and not np.isin(heads, range(layer.heads)).all():
            raise InputError(f"{name} has heads 0 to {layer.heads - 1}, not {heads}.")
        kernel = params[(*layer.path, "proj", "kernel")]
        owner = jnp.arange(len(kernel))[:, None] * layer.heads // len(kernel)
        params[(*layer.path, "proj", "kernel")] = jnp.where(
            True if heads is None else jnp.isin(owner, jnp.asarray(heads)), 0, kernel
        )
    return {**variables, "params": unflatten_dict(params)}


def without_traps(model: DepthModel, variables: Tree, layers: Choice) -> Tree:
    """Variables with which trap attention adds nothing in the chosen stages: its LayerScale becomes zero."""
    params = flatten_dict(variables["params"])
    for layer in find_layers(model, layers, ["trap"]).values():
        params[(*layer.path, "ls1", "gamma")] = 0 * params[(*layer.path, "ls1", "gamma")]
    return {**variables, "params": unflatten_dict(params)}


def switch_off(
    model: DepthModel,
    variables: Tree,
    image: Image,
    layers: Choice,
    heads: Heads = None,
    truth: Annotated[Array | np.ndarray, "metres [height, width], 0 where unknown"] | None = None,
) -> Effect:
    """What `without_heads`, or for trap stages `without_traps`, does to the depth.

    The layers "global" are all global attention.
    """
    if truth is not None and truth.shape != image.shape[:2]:
        raise InputError(f"The truth is {list(truth.shape)}, but the image is {list(image.shape[:2])}.")
    only_traps = {layer.kind for layer in find_layers(model, layers).values()} == {"trap"}
    changed = without_traps(model, variables, layers) if only_traps else without_heads(model, variables, layers, heads)
    before, after = (capture(model, weights, image, ()).depth for weights in (variables, changed))

    def abs_rel(depth: Array, reference: Array | np.ndarray) -> Array:
        return jnp.abs(depth / reference - 1).mean(where=jnp.isfinite(reference) & (reference > 0))

    scores = [None if truth is None else abs_rel(depth, truth) for depth in (before, after)]
    return Effect(before, after, abs_rel(after, before), *scores)
