"""A one-layer model whose attention goes, by construction, to the reddest token that it can see."""

import flax.linen as nn
import jax
import numpy as np

from depthjax.models.attention import WindowAttention
from depthjax.models.depth_model import DepthModel, variable_shapes
from depthjax.models.global_window import POOLINGS, GlobalWindow
from depthjax.models.layers import PatchConv
from depthjax.models.parts import Encoder
from depthjax.models.windows import Layout
from tests.toy_model import ToyDecoder

LAYER = "encoder/looks"


class Planted(Encoder):
    kind: str
    strides = (4,)

    @nn.compact
    def __call__(self, images, drop_path_seeds):
        x = PatchConv(64, 4, name="patches")(images)
        if self.kind == "global":
            summary = GlobalWindow(0, name="summary")(x)
            return [WindowAttention(Layout(7), global_poolings=POOLINGS[0], name="looks")(x, summary)]
        shifted = self.kind == "shifted"
        return [WindowAttention(Layout(7, 3 * shifted), attend_to_padding=shifted, name="looks")(x)]


def planted(kind):
    """Head 1 seeks red. Head 0 has no preference."""
    model = DepthModel(Planted(kind), ToyDecoder())
    variables = jax.tree.map(lambda x: np.zeros(x.shape, np.float32), variable_shapes(model))
    patches, qkv = variables["params"]["encoder"]["patches"], variables["params"]["encoder"]["looks"]["qkv"]
    patches["kernel"][:, :, 0, 0] = 1  # Channel 0 is the redness of a token.
    patches["bias"][32] = 1  # Head 1's query, where queries are not projected,
    if kind != "global":
        qkv["bias"][32] = 1  # and where they are.
    qkv["kernel"][0, 32 if kind == "global" else 96] = 10  # Head 1's key.
    return model, variables


def with_red_token(size, row, column):
    image = np.full((*size, 3), 124, np.uint8)
    image[row : row + 4, column : column + 4, 0] = 255
    return image
