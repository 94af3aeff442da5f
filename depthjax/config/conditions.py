"""The conditions under which a key has an effect. A setting that would have none is rejected."""

from collections.abc import Callable, Collection
from typing import Any

from ml_collections import ConfigDict

from depthjax.config.keys import DATA_KEYS, MODEL_KEYS
from depthjax.config.loading import flatten
from depthjax.config.sources import INHERITED_KEYS, READING_KEYS, sources_of
from depthjax.errors import InputError

# A fine-tuning config may set these model keys. The others describe the weights.
FINE_TUNING_KEYS = ("start_from", "max_depth", "drop_path", "batch_norm_momentum", "uncertainty")
_COLOR_KEYS = ("gamma", "brightness", "channel_gain", "contrast", "hue_degrees")


def _has_term(config: ConfigDict, name: str) -> bool:
    return name in (term.partition("=")[0].strip() for term in config.loss.terms.split(","))


def _trains_encoder(config: ConfigDict) -> bool:
    return config.optimizer.encoder_multiplier != 0 and not config.optimizer.only_uncertainty


type _Condition = tuple[str, Callable[[ConfigDict], Any], str]  # The keys, the test of a resolved config, and its text.
_CONDITIONS: list[_Condition] = [
    ("optimizer.decay_fraction", lambda c: c.optimizer.decay == "plateau", "optimizer.decay=plateau"),
    ("optimizer.initial_learning_rate", lambda c: count_warmup_steps(c), "a warm-up of at least one step"),
    ("optimizer.frozen_share", lambda c: c.model.pretrained or c.model.start_from, "model.pretrained or start_from"),
    ("optimizer.frozen_share optimizer.layer_decay model.drop_path", _trains_encoder, "an encoder that is not frozen"),
    ("optimizer.encoder_multiplier", lambda c: not c.optimizer.only_uncertainty, "optimizer.only_uncertainty=false"),
    ("loss.scale_invariance loss.group_size", lambda c: _has_term(c, "silog"), "silog in loss.terms"),
    ("model.start_depth", lambda c: c.model.start_depth <= c.model.max_depth / 2, "a value up to model.max_depth / 2"),
    ("data.max_depth", lambda c: c.data.max_depth <= c.model.max_depth, "a value up to model.max_depth"),
    ("profile_steps", lambda c: c.profile_steps[0] <= c.num_steps, "a first step within num_steps"),
    ("augment.rotate_probability", lambda c: c.augment.rotate_degrees, "augment.rotate_degrees"),
    ("augment.rotate_degrees", lambda c: c.augment.rotate_probability, "augment.rotate_probability"),
    ("augment.noise", lambda c: c.augment.noise_probability, "augment.noise_probability"),
    ("augment.noise_probability", lambda c: c.augment.noise, "augment.noise"),
    ("augment.gamma_on_255", lambda c: c.augment.gamma, "augment.gamma"),
    (
        "augment.color_probability",
        lambda c: any(c.augment[key] for key in _COLOR_KEYS),
        f"one of augment.{', '.join(_COLOR_KEYS)}",
    ),
    (
        " ".join(f"augment.{key}" for key in _COLOR_KEYS),
        lambda c: c.augment.color_probability,
        "augment.color_probability",
    ),
]
_DATA_CONDITIONS: list[_Condition] = [
    ("assumed_depth_scale", lambda data: False, "a run of format 3 or earlier; data.depth_scale states a unit"),
    ("longest_side", lambda data: data.size is None, "data.size=None"),
    ("baseline", lambda data: data.depth_kind == "disparity", "data.depth_kind=disparity"),
    ("time_tolerance", lambda data: data.images and data.name == "folder", "data.images and data.depths"),
    ("val_fraction", lambda data: data.name in ("folder", "tfds") and not data.val_list, "data without a val split"),
]


def count_warmup_steps(config: ConfigDict) -> int:
    options = config.optimizer
    return round(options.warmup_fraction * config.num_steps) if options.warmup_steps is None else options.warmup_steps


def _reject(key: str, requirement: str) -> InputError:
    return InputError(f"{key} would have no effect: it needs {requirement}. Change that, or leave {key} out.")


def check_data_settings(config: ConfigDict, stated_keys: Collection[str]) -> None:
    """Raises `InputError` for any of `stated_keys`, in `data` or in a source, that reading the data would ignore."""
    for name in DATA_KEYS if config.sources else ():
        if f"data.{name}" in stated_keys and name not in INHERITED_KEYS:
            source = next(iter(config.sources))
            raise InputError(f"data.{name} would have no effect beside sources. Set sources.{source}.{name} instead.")
    for source in sources_of(config):
        data, section = source.config.data, f"sources.{source.label}" if source.label else "data"
        stated = [name for name in DATA_KEYS if f"{section}.{name}" in stated_keys and data[name]]
        if data.name == "scenes" and (ignored := set(stated) & {"root", *READING_KEYS} - {"max_depth", "focal"}):
            raise _reject(
                f"{section}.{min(ignored)}", f"{section}.name=folder, since the built-in scenes have no files"
            )
        for name, holds, requirement in _DATA_CONDITIONS:
            if name in stated and not holds(data):
                raise _reject(f"{section}.{name}", requirement)


def check_settings(
    given: ConfigDict, config: ConfigDict, stated_keys: Collection[str], resumed: ConfigDict | None
) -> None:
    """Raises `InputError` for a setting of `given` that has no effect on `config`, which is `given` resolved.

    `stated_keys` are those from the command line. A recipe's other values may lose their effect to them, as its color
    strengths do to `augment.color_probability=0`. What a `resumed` run began with is accepted.
    """
    values, resolved_values, stored = flatten(given), flatten(config), flatten(resumed) if resumed else {}
    stated = {key for key in stated_keys if key not in stored or stored[key] != resolved_values.get(key)}
    if not resumed:
        defaults = {
            f"sources.{label}.{name}": key.default for label in given.sources for name, key in DATA_KEYS.items()
        }
        if any(values[key] != default and key not in stated for key, default in defaults.items()):
            # The config file has sources itself, so its `data` is no recipe that the command line replaced.
            stated |= {f"data.{name}" for name in READING_KEYS if given.data[name] != DATA_KEYS[name].default}
        if count_warmup_steps(config) > config.num_steps:
            raise InputError(f"optimizer.warmup_steps must be at most num_steps, which is {config.num_steps:,}.")
    check_data_settings(config, stated)
    for key in stated if config.model.start_from else ():
        name = key.split(".")[1] if key.startswith("model.") else None
        if name in MODEL_KEYS and name not in FINE_TUNING_KEYS and values[key] != resolved_values.get(key):
            raise InputError(f"{key} would have no effect: the architecture and weights are those of model.start_from.")
    for keys, holds, requirement in _CONDITIONS:
        # Zero and None turn a feature off, which is never a mistake.
        if (ignored := [key for key in keys.split() if key in stated and values[key]]) and not holds(config):
            raise _reject(ignored[0], requirement)
