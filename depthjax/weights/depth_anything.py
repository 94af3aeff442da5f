"""Depth Anything V2's metric checkpoints, as Hugging Face Transformers or the authors store them."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from depthjax.config.base import base_config
from depthjax.errors import InputError
from depthjax.models.encoders.dinov2 import STRIDE
from depthjax.models.variants import MODELS
from depthjax.profiles import ModelProfile, Preprocessing, SourceProfile
from depthjax.shapes import Tree
from depthjax.weights.convert import Rules, Tensors, convert, rename
from depthjax.weights.mappings import DINOV2, rename_to_transformers

# The encoder sees 14 / 16 of this: a shorter side of 518, in whole patches, as they were published. They have no lens.
PREPROCESSING = Preprocessing((592, 784), (592, 784), patch=STRIDE)
PROFILE = ModelProfile((SourceProfile(PREPROCESSING),))
SIZES = {384: "small", 768: "base", 1024: "large"}  # By the encoder's width.

DECODER: Rules = [
    (r"fusion_stage\.layers\.0\.residual_layer1", None),  # Stored, but never used.
    *[(rf"neck\.fusion_stage\.layers\.{index}", f"decoder.fusion{3 - index}") for index in range(4)],
    (r"layers\.3\.resize", "layers.3.down0"),
    (r"resize", "up"),
    (r"neck\.reassemble_stage\.layers\.", "decoder.reassemble"),
    (r"neck\.convs\.(\d)", r"decoder.reassemble\1.conv"),
    (r"head\.conv3", "head"),
    (r"head\.conv", "decoder.conv"),
]


def is_depth_anything(values: Any) -> bool:
    """`values` is what a config.json holds."""
    return isinstance(values, dict) and values.get("model_type") == "depth_anything"


def create_config(size: str, max_depth: float | None = None) -> ConfigDict:
    config = base_config()
    config.model.update(name=f"depth_anything_{size}", max_depth=max_depth, pad_to=STRIDE)
    return config


def config_for(values: dict[str, Any], source: object) -> ConfigDict:
    backbone = values.get("backbone_config") or {}
    size = SIZES.get(backbone.get("hidden_size", 768))  # Transformers leaves out a value that is its default.
    if values.get("depth_estimation_type") != "metric":
        raise InputError(
            f"{source} predicts relative depth, which is not metres. Use one of the Metric checkpoints, or start an "
            f"encoder from this one, with model.encoder=dinov2_{size or 'small'} and its name in model.pretrained."
        )
    name = f"depth_anything_{size}"
    if not size or backbone.get("out_indices") != list(getattr(MODELS[name][1], "block_ends", None) or (3, 6, 9, 12)):
        raise InputError(f"{source} is not one of Depth Anything V2's small, base and large networks.")
    return create_config(size, float(values["max_depth"]))


def convert_depth_anything(tensors: Tensors, template: Tree, source: str) -> Tree:
    renamed = {}
    for name, tensor in rename_to_transformers(tensors).items():
        if name == "head.conv3.weight":  # Their last layer is 1x1, and every head here is 3x3.
            tensor = np.pad(tensor, ((0, 0), (0, 0), (1, 1), (1, 1)))
        rules, prefix = (DINOV2, "encoder.") if name.startswith("backbone.") else (DECODER, "")
        if ours := rename(name, rules):
            renamed[prefix + ours] = tensor
    return convert(renamed, (), template, source)
