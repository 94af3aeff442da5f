"""Which layers a run freezes, and the learning rate of each encoder layer."""

from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from depthjax.errors import InputError, some_of
from depthjax.models.depth_model import DepthModel, initial_variables, variable_shapes
from depthjax.models.parts import LayerGroups


class LayerPlan(NamedTuple):
    """A run records it, because the structure of its optimizer state follows from it."""

    frozen: tuple[str, ...] = ()  # Components, as in "decoder", and their layers, as in "encoder/block0".
    encoder_rates: dict[str, float] | None = None  # By layer, as factors of the encoder's learning rate.


def _get_layer_groups(model: DepthModel) -> LayerGroups:
    groups, encoder_name = model.encoder.layer_groups, type(model.encoder).__name__
    if groups is None:
        raise InputError(
            f"optimizer.frozen_share and optimizer.layer_decay need the layer_groups of {encoder_name}, which declares "
            "none. Declare them as docs/extending.md shows, or leave both keys at their defaults."
        )
    declared = {*groups.stem, *(name for block in groups.blocks for name in block), *groups.output}
    if mismatched := sorted(declared ^ variable_shapes(model)["params"]["encoder"].keys()):
        raise InputError(f"The layer_groups of {encoder_name} and its parameters differ in {some_of(mismatched)}.")
    return groups


def _plan_from_groups(config: ConfigDict, groups: LayerGroups | None) -> LayerPlan:
    options, frozen, rates = config.optimizer, list[str](), None
    if groups and (block_count := round(_get_frozen_share(config) * len(groups.blocks))):
        frozen = [f"encoder/{name}" for group in (groups.stem, *groups.blocks[:block_count]) for name in group]
    if groups and options.layer_decay < 1:  # As in BEiT: the stem is one step below the first block.
        top_down = (groups.output, *groups.blocks[::-1], groups.stem)
        rates = {name: options.layer_decay**depth for depth, group in enumerate(top_down) for name in group}
    return LayerPlan(("encoder", "decoder", "head") if options.only_uncertainty else tuple(frozen), rates)


def _get_frozen_share(config: ConfigDict) -> float:
    return config.optimizer.frozen_share if config.model.pretrained or config.model.start_from else 0.0


def _needs_groups(config: ConfigDict) -> bool:
    return bool(_get_frozen_share(config) or config.optimizer.layer_decay < 1)


def plan_layers(config: ConfigDict, model: DepthModel) -> LayerPlan:
    """`config` must be resolved."""
    return _plan_from_groups(config, _get_layer_groups(model) if _needs_groups(config) else None)


def migrate_layer_plan(config: ConfigDict, model: DepthModel) -> LayerPlan:
    """The plan of a run of format 3 or earlier, which grouped the layers by creation order and the word "block"."""
    if not _needs_groups(config):
        return _plan_from_groups(config, None)
    names: list[str] = []
    jax.eval_shape(lambda: names.extend(initial_variables(model, 0)["params"].get("encoder", ())))
    ends = [index + 1 for index, name in enumerate(names) if "block" in name.lower()] or range(1, len(names) + 1)
    blocks = tuple(tuple(names[start:end]) for start, end in zip([ends[0] - 1, *ends], ends, strict=False))
    return _plan_from_groups(config, LayerGroups(tuple(names[: ends[0] - 1]), blocks, tuple(names[ends[-1] :])))
