"""The config that has every key of keys.py at its default. Any other key is rejected."""

from collections.abc import Mapping

from ml_collections import ConfigDict, FieldReference

from depthjax.config.keys import ANY_SOURCE, DATA_KEYS, MODEL_KEYS, RUN_KEYS, SECTIONS, SOURCE_KEYS, Key

# Their keys are the fields of an encoder, a decoder or a head, which `create_model` checks.
OPEN_SECTIONS = tuple(f"model.{name}" for name, key in MODEL_KEYS.items() if key.value_type is dict)


def _create_section(keys: Mapping[str, Key]) -> ConfigDict:
    return ConfigDict(
        {
            name: {} if key.value_type is dict else FieldReference(key.default, key.value_type)
            for name, key in keys.items()
        }
    )


def source_config() -> ConfigDict:
    """One of `sources`. Of `data` it inherits only the size or longest side, the crop and the threads."""
    return _create_section(DATA_KEYS | SOURCE_KEYS)


def base_config() -> ConfigDict:
    config = _create_section(RUN_KEYS)
    config.update({name: _create_section(keys) for name, keys in SECTIONS.items() if name not in ("", ANY_SOURCE)})
    config.sources = {}
    config.lock()
    for section in (*OPEN_SECTIONS, "sources"):
        config[section].unlock()
    return config
