"""Which values a config may have, and which may change when a run resumes."""

import math
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from typing import Any

from ml_collections import ConfigDict

from depthjax.config.base import OPEN_SECTIONS
from depthjax.config.encoders import resolve_encoder_defaults
from depthjax.config.loading import flatten, from_dict
from depthjax.config.sources import data_sections
from depthjax.errors import InputError
from depthjax.runtime.precision import resolve_dtype
from depthjax.shapes import ceil_div

FREE_TO_CHANGE = (
    *("*_every", "profile_steps", "fsdp", "remat", "data.threads"),
    # The frames that these find are compared instead, so the data may move or be packed.
    *("data.root", "data.*_list", "data.images", "data.depths", "data.masks", "data.val_fraction", "data.intrinsics"),
    *("data.time_tolerance", "data.depth_kind", "data.depth_channel", "data.depth_offset", "data.baseline"),
    "data.sequence_level",
)
DEFAULT_LONGEST_SIDE = 640
DEPTH_KINDS = ("depth", "distance", "disparity", "inverse")


def _matches(key: str, patterns: Iterable[str]) -> bool:
    """What holds for a key of `data` holds for a source's."""
    return any(fnmatch(re.sub(r"^sources\.[^.]+", "data", key), pattern) for pattern in patterns)


def _whole_numbers(value: Any, count: int | None = None, least: int = 1) -> bool:
    right_count = isinstance(value, tuple) and count in (None, len(value))
    return right_count and all(isinstance(item, int) and item >= least for item in value)


# What a value must be, the test of it, and the keys that it applies to.
_LIMITS: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "above 0",
        lambda value: 0 < value < math.inf,
        "*batch_size accumulation num_* log_every model.*_depth model.blocks_per_span optimizer.learning_rate "
        "optimizer.clip_norm loss.group_size data.*depth_scale data.focal data.baseline "
        "data.max_depth data.weight data.val_fraction data.sequence_level eval.max_depth optimizer.layer_decay",
    ),
    (
        "at least 0",
        lambda value: 0 <= value < math.inf,
        "*_every data.longest_side data.threads data.time_tolerance optimizer.*_* augment.*",
    ),
    (
        "from 0 to 1",
        lambda value: 0 <= value <= 1,
        "*_probability *_fraction *_momentum *.layer_decay *.frozen_share loss.scale_invariance",
    ),
    (
        "from 0 to below 1",
        lambda value: 0 <= value < 1,
        "model.drop_path optimizer.ema augment.gamma augment.brightness augment.channel_gain augment.contrast",
    ),
    ("from 1 to 4", lambda value: 1 <= value <= 4, "augment.zoom"),
    (f"one of {', '.join(DEPTH_KINDS)}", lambda value: value in DEPTH_KINDS, "data.depth_kind"),
    ("from 0 to 2^31 - 1", lambda value: 0 <= value < 2**31, "seed"),
    ("a height and a width in pixels", lambda value: _whole_numbers(value, 2), "data.size data.crop"),
    ("a first and a last step", lambda value: _whole_numbers(value, 2) and value[0] <= value[1], "profile_steps"),
    ("whole numbers", _whole_numbers, "model.decoder_widths"),
    ("(start, end) pairs", lambda value: all(_whole_numbers(span, 2, 0) for span in value), "model.spans"),
    ("auto, bfloat16 or float32", lambda value: value in ("auto", "bfloat16", "float32"), "dtype"),
    ("linear, cosine or plateau", lambda value: value in ("linear", "cosine", "plateau"), "optimizer.decay"),
]


def check_values(config: ConfigDict) -> None:
    for key, value in flatten(config).items():
        if key.startswith(OPEN_SECTIONS):
            continue
        for description, holds, patterns in _LIMITS:
            if value is not None and _matches(key, patterns.split()) and not holds(value):
                raise InputError(f"{key} must be {description}, not {value!r}.")


def _check_batch(config: ConfigDict, devices: int) -> None:
    # Every micro-batch must split evenly over the devices, and hold whole loss groups.
    unit = config.accumulation * math.lcm(devices, config.loss.group_size if config.accumulation > 1 else 1)
    if config.batch_size % unit:
        below = config.batch_size // unit * unit
        sizes = " or ".join(str(size) for size in (below, below + unit) if size)
        parts = f" in {config.accumulation} micro-batches of whole loss groups" if config.accumulation > 1 else ""
        raise InputError(
            f"A batch of {config.batch_size} cannot be split over {devices} devices{parts}. Set batch_size to a "
            f"multiple of {unit}, such as {sizes}, or set per_device_batch_size to scale the recipe."
        )


def _keep_stored_data_settings(config: ConfigDict, resumed: ConfigDict) -> None:
    """A run's old command may leave unset what its stored config records."""
    pairs = [(data, resumed.sources.get(label)) for label, data in config.sources.items()]
    for data, stored in [pair for pair in [(config.data, resumed.data), *pairs] if pair[1] is not None]:
        for key in ("assumed_depth_scale", "sequence_level", "val_fraction"):
            data[key] = stored[key] if data[key] is None else data[key]
        if stored.depth_scale is None and data.depth_scale == stored.assumed_depth_scale:
            data.depth_scale = None


def resolve(config: ConfigDict, devices: int = 1, resumed: ConfigDict | None = None) -> ConfigDict:
    """A checked copy, with everything that follows from other keys filled in."""
    check_values(config)
    config = from_dict(config.to_dict())
    config.dtype = resumed.dtype if resumed and config.dtype == "auto" else resolve_dtype(config.dtype)
    resolve_encoder_defaults(config, resumed)
    if resumed:
        _keep_stored_data_settings(config, resumed)
    if config.data.longest_side == 0:
        default = None if config.model.start_from or config.data.size else DEFAULT_LONGEST_SIDE
        config.data.longest_side = resumed.data.longest_side if resumed else default
    ranges = [data.max_depth for data in data_sections(config) if data.max_depth]
    config.model.max_depth = config.model.max_depth or max(ranges, default=10.0)
    if config.sources and ranges and not (config.model.head or config.model.start_from):
        # Starting rooms at a street's distances costs them accuracy in a short run.
        config.model.start_depth = config.model.start_depth or min(ranges) / 2
    if config.per_device_batch_size:
        # A run keeps the batch that it began with, whatever it resumes on.
        batch_size = resumed.batch_size if resumed else config.per_device_batch_size * devices
        config.optimizer.learning_rate *= math.sqrt(batch_size / config.batch_size)
        config.optimizer.initial_learning_rate *= math.sqrt(batch_size / config.batch_size)
        config.batch_size = batch_size
    config.num_steps = config.num_steps or ceil_div(config.num_examples, config.batch_size)
    config.num_examples = config.num_steps * config.batch_size
    optimizer = config.optimizer
    if optimizer.decay == "plateau" and optimizer.warmup_steps is None:  # A run that is made longer keeps its warm-up.
        earlier = resumed.optimizer.warmup_steps if resumed else None
        optimizer.warmup_steps = round(optimizer.warmup_fraction * config.num_steps) if earlier is None else earlier
    if optimizer.only_uncertainty and not (config.model.uncertainty and config.model.start_from):
        raise InputError("optimizer.only_uncertainty needs model.uncertainty=true, and a model in model.start_from.")
    _check_batch(config, devices)
    return config


def departures(given: ConfigDict, resolved: ConfigDict) -> list[str]:
    """What `resolve` changed about the recipe."""
    if given.batch_size == resolved.batch_size:
        return []
    return [
        f"The recipe's batch of {given.batch_size} was scaled to {resolved.batch_size}, with a learning rate of "
        f"{resolved.optimizer.learning_rate:.3g} and {resolved.num_steps:,} steps."
    ]


def differing_keys(first: ConfigDict, second: ConfigDict) -> list[str]:
    """Those that make them different experiments."""
    ours, theirs, free = flatten(first), flatten(second), (*FREE_TO_CHANGE, "num_examples")
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key) and not _matches(key, free)]
