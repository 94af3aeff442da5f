"""Pretrained encoders."""

from depthjax.models.depth_model import DepthModel, variable_shapes
from depthjax.models.encoders.dinov2 import Dinov2
from depthjax.shapes import Tree
from depthjax.weights.convert import Tensors, convert
from depthjax.weights.files import read_weights
from depthjax.weights.mappings import ENCODER_RULES, rename_to_transformers


def pretrained_encoder(model: DepthModel, name: str) -> Tree:
    """The encoder's part of the model's variables, as {"params": {"encoder": ...}, ...}."""
    template = {kind: parts["encoder"] for kind, parts in variable_shapes(model).items() if "encoder" in parts}
    tensors: Tensors = read_weights(name)[0]
    if type(model.encoder) is Dinov2:
        tensors = rename_to_transformers(tensors)
    converted = convert(tensors, ENCODER_RULES.get(type(model.encoder), ()), template, name)
    return {collection: {"encoder": tree} for collection, tree in converted.items()}
