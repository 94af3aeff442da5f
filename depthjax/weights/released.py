"""The checkpoints that the Trap and Depth Anything V2 authors released, as depthjax models."""

import re

from ml_collections import ConfigDict

from depthjax.config.build import build_model
from depthjax.config.loading import from_dict
from depthjax.errors import InputError
from depthjax.models.decoders.trap import TrapDecoder
from depthjax.models.depth_model import variable_shapes
from depthjax.shapes import Tree
from depthjax.weights.depth_anything import convert_depth_anything
from depthjax.weights.files import read_weights
from depthjax.weights.mappings import convert_trap

_RELATIVE_DEPTH_FILENAME = re.compile(r"depth_anything_(v2_)?vit[sblg](14)?\.pth$")
RELEASED_TRAP_S_SPAN = 2  # The paper, and so our recipe, has 4.


def _stored_list(text: str, key: str) -> list[int]:
    found = re.search(rf"\b{key}\s*=\s*[\[(]([\d\s,]+)[\])]", text)
    return [int(number) for number in re.findall(r"\d+", found[1])] if found else []


def convert_released(name: str, config: ConfigDict) -> tuple[ConfigDict, Tree]:
    """Returns a copy of `config` with the spans that the file was trained with, and the variables."""
    config = from_dict(config.to_dict())
    if not isinstance(build_model(config).decoder, TrapDecoder):
        raise InputError(
            f"`convert` needs a Trap config or depth_anything, but the config's model is {config.model.name}."
        )
    tensors, meta = read_weights(name)
    # mmcv stores its config as Python source, which is searched and never run.
    text = re.sub(r"#.*", "", str(meta.get("config", "")))
    stored_range = re.search(r"decode_head\s*=.*?\bmax_depth\s*=\s*([\d.]+)", text, re.DOTALL)
    if stored_range and float(stored_range[1]) != config.model.max_depth:
        raise InputError(
            f"{name} was trained for depths to {float(stored_range[1]):g} m, but the config's model.max_depth is "
            f"{config.model.max_depth:g}. Use the config of the data set that it was trained on."
        )
    if spans := tuple(zip(_stored_list(text, "start"), _stored_list(text, "end"), strict=False)):
        config.model.spans = spans
    elif config.model.name == "trap_s" and not config.model.encoder:
        config.model.blocks_per_span = config.model.blocks_per_span or RELEASED_TRAP_S_SPAN
    model = build_model(config)
    return config, convert_trap(tensors, type(model.encoder), variable_shapes(model), name)


def convert_released_depth_anything(name: str, config: ConfigDict) -> Tree:
    """Metric and relative checkpoints have the same tensors, and neither records its range."""
    if _RELATIVE_DEPTH_FILENAME.search(name):
        raise InputError(
            f"{name} has the name of a checkpoint that predicts relative depth, which is not meters. Use a metric "
            "checkpoint, or start an encoder from this one with model.pretrained."
        )
    if config.model.max_depth is None:
        raise InputError(
            f"{name} does not record its range. Add --config.model.max_depth=20 for a Hypersim checkpoint, or 80 for a "
            "Virtual KITTI one."
        )
    return convert_depth_anything(read_weights(name)[0], variable_shapes(build_model(config)), name)
