"""The data sets of a config: one, or each of its `sources`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ml_collections import ConfigDict

from depthjax.config.loading import from_dict
from depthjax.errors import InputError

# The keys of `data` that say which files to read and what is in them. They hold for no other data.
READING_KEYS = (
    *("train_list", "val_list", "images", "depths", "masks", "time_tolerance", "val_fraction", "intrinsics", "focal"),
    *("depth_scale", "depth_offset", "depth_channel", "depth_kind", "baseline", "max_depth", "sequence_level"),
    "assumed_depth_scale",
)
INHERITED_KEYS = ("crop", "threads", "size", "longest_side")  # By each source, from `data`.


class Source(NamedTuple):
    label: str  # Empty if the config has only `data`.
    config: ConfigDict  # As if it were the only data set.
    weight: float = 1.0

    def named(self, text: str, separator: str = "/") -> str:
        return f"{self.label}{separator}{text}" if self.label else text

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """Makes a refusal name this source, and its keys in place of `data`'s."""
        try:
            yield
        except InputError as error:
            if not self.label:
                raise
            keys = r"(?:(?<![\w/.])|(?<=config\.))(?:data\.(?=[a-z])|eval\.(?=protocol))"
            raise InputError(self.named(re.sub(keys, f"sources.{self.label}.", str(error)), ": ")) from error


def _alone(config: ConfigDict, label: str) -> Source:
    data, values = config.sources[label].to_dict(), config.to_dict()
    weight, protocol = data.pop("weight"), data.pop("protocol")
    own_size = data["size"] or data["longest_side"]
    for key in ("crop", "threads") if own_size else INHERITED_KEYS:
        data[key] = data[key] or config.data[key]
    scoring = values["eval"] | {"protocol": protocol or config.eval.protocol}
    return Source(label, from_dict(values | {"data": data, "sources": {}, "eval": scoring}), weight)


def sources_of(config: ConfigDict) -> list[Source]:
    """In the order of their labels, which a stored config keeps."""
    return [_alone(config, label) for label in sorted(config.sources)] or [Source("", config)]


def data_sections(config: ConfigDict) -> list[ConfigDict]:
    return [config.data, *config.sources.values()]
