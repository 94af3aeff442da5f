"""Registers "toy": a model that compiles in seconds, for testing what surrounds the networks."""

import flax.linen as nn

from depthjax.models import variants
from depthjax.models.layers import DropPath, LayerNorm, Linear, Mlp, PatchConv
from depthjax.models.parts import Decoder, Encoder, LayerGroups


class ToyEncoder(Encoder):
    strides = (4,)
    layer_groups = LayerGroups(("patches",), (("norm",), ("mlp",)))

    @nn.compact
    def __call__(self, images, drop_path_seeds):
        x = nn.BatchNorm(drop_path_seeds is None, momentum=0.5, name="norm")(PatchConv(16, 4, name="patches")(images))
        return [x + DropPath(0.2)(Mlp(32, 16, name="mlp")(x), drop_path_seeds)]


class ToyDecoder(Decoder):
    @nn.compact
    def __call__(self, blocks, strides, drop_path_seeds):
        return Linear(8, name="proj")(blocks[0] + LayerNorm(name="norm")(blocks[0].mean((1, 2), keepdims=True)))


variants.MODELS["toy"] = (ToyEncoder(), ToyDecoder())
