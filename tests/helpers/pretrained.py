import gzip
import json
from pathlib import Path

import jax
from flax.traverse_util import flatten_dict

from depthjax.models.depth_model import variable_shapes
from depthjax.weights.convert import convert
from depthjax.weights.mappings import ENCODER_RULES

SHAPES_DIRECTORY = Path(__file__).parents[1] / "weights"

TIMM_SHAPES = json.loads(gzip.decompress((SHAPES_DIRECTORY / "timm_shapes.json.gz").read_bytes()))


def fit(model, tensors):
    template = {collection: parts["encoder"] for collection, parts in variable_shapes(model).items()}
    return flatten_dict(convert(tensors, ENCODER_RULES[type(model.encoder)], template, "the file"))


def block_outputs(model, variables, images):
    encoder = {collection: parts["encoder"] for collection, parts in variables.items()}
    return jax.jit(model.encoder.apply)(encoder, images, None)
