"""How far and how widely each head looks."""

from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr

from depthjax.analysis.capturing import SPATIAL, Choice, Image, capture, find_layers
from depthjax.models.depth_model import DepthModel
from depthjax.models.records import Attention, Boxes, ChannelAttention
from depthjax.shapes import Size, Tree

WITH_HEADS = (*SPATIAL, "channel")


class HeadStatistics(NamedTuple):
    """Means over the queries that lie in the image. Distance and entropy are over the keys that do, too."""

    distance: Annotated[Array, "[head]: pixels from a query's centre to its keys' centres, weighted by attention"]
    entropy: Annotated[Array, "[head]: nats; 0 for one key, and log n for n keys alike"]
    padding: Annotated[Array, "[head]: the share of the attention that falls on tokens beyond the image"]


def _centres(boxes: Boxes, size: Size) -> tuple[Array, Array]:
    """The centre of the part of each token that is in the image, and whether any part is."""
    starts, ends = boxes[..., :2], jnp.minimum(boxes[..., 2:], jnp.array(size))
    return (starts + ends) / 2, (starts < ends).all(-1)


@partial(jax.jit, static_argnames="size")
def statistics_of(record: Attention | ChannelAttention, size: Size) -> HeadStatistics:
    """For a layer that was captured on an image of the given size."""
    if isinstance(record, ChannelAttention):  # It takes its values from the query's own pixel.
        zeros = jnp.zeros(len(record.weights))
        return HeadStatistics(zeros, entr(record.weights).sum(-1).mean(1), zeros)
    (queries, real_queries), (keys, real_keys) = (
        _centres(boxes, size) for boxes in (record.query_boxes, record.key_boxes)
    )
    weights = record.weights * real_keys[:, None]
    on_image = weights.sum(-1)
    weights /= jnp.maximum(on_image, 1e-30)[..., None]
    distance = (weights * jnp.linalg.norm(queries[:, :, None] - keys[:, None], axis=-1)).sum(-1)
    by_query = distance, entr(weights).sum(-1), (record.weights * ~real_keys[:, None]).sum(-1)
    return HeadStatistics(*(values.mean((1, 2), where=real_queries) for values in by_query))


@partial(jax.jit, static_argnames=("model", "names"))
def _statistics(model: DepthModel, variables: Tree, image: Image, names: tuple[str, ...]) -> list[HeadStatistics]:
    """One program, so that each layer's weights are freed as soon as they are summed."""
    return [statistics_of(kept, image.shape[:2]) for kept in capture(model, variables, image, names).records.values()]


def head_statistics(
    model: DepthModel, variables: Tree, image: Image, layers: Choice = "*"
) -> dict[str, HeadStatistics]:
    """Attention distance and entropy, by layer and head."""
    names = tuple(find_layers(model, layers, WITH_HEADS))
    return dict(zip(names, _statistics(model, variables, image, names), strict=True))
