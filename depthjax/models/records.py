"""What layers show to `depthjax.analysis`. Unless it asks, they make none of this.

A layer keeps a record with a batch axis in front of every array; the shapes below are without it.
"""

from collections.abc import Callable
from typing import Annotated

import flax.linen as nn
from flax import struct
from jax import Array

COLLECTION = "records"
type Boxes = Annotated[Array, "[window, token, 4]: top, left, bottom, right"]


class Record(struct.PyTreeNode):
    pass


class Attention(Record):
    """Attention between places. Boxes are in the layer's tokens, until capturing makes them image pixels."""

    weights: Annotated[Array, "[head, window, query, key]"]
    values: Annotated[Array, "[head, window or 1, key, channel]"]
    output: Annotated[Array, "[height, width, channel], after the output projection"]
    query_boxes: Boxes
    key_boxes: Boxes  # Of one window, if every query shares it.
    kind: str = struct.field(pytree_node=False)  # "local", "shifted", "grid" or "global".
    has_class_token: bool = struct.field(pytree_node=False, default=False)  # As its first query and key.


class ChannelAttention(Record):
    """XCiT's attention between the channels of each head, which is the same at every pixel."""

    weights: Annotated[Array, "[head, query channel, key channel]"]
    values: Annotated[Array, "[head, key channel, height, width]"]
    output: Annotated[Array, "[height, width, channel], after the output projection"]
    kind = "channel"


class TrapStage(Record):
    before: Annotated[Array, "[height, width, channel]"]
    after: Annotated[Array, "[height, width, channel], with trap attention added"]
    kept: Annotated[Array, "bool [trap, height, width, channel]: whether t1 to t4 keep each feature of `before`"]
    kind = "trap"

    @property
    def retention(self) -> Annotated[Array, "[height, width]"]:
        """The share of each pixel's features that pass, over all four traps."""
        return self.kept.mean((-4, -1))


class Selection(Record):
    winner: Annotated[Array, "[height, width, channel]: which of `blocks` has the largest value"]
    blocks: tuple[int, ...] = struct.field(pytree_node=False)  # The encoder's, counting from 0.
    kind = "selection"


def keep(module: nn.Module, make: Callable[[], Record]) -> None:
    if module.is_mutable_collection(COLLECTION) and not module.is_initializing():
        module.put_variable(COLLECTION, "record", make())
