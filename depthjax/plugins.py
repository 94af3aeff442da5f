"""Your own encoders, decoders, heads, loss terms, data sets, metrics and protocols. See docs/extending.md.

A run stores only their names and hashes of their source. Only you ever name the file that defines them.
"""

import runpy
from pathlib import Path

from depthjax import plugin_sources
from depthjax.data.datasets import DATASETS
from depthjax.data.frames import Dataset, LazyRecords, Listing, Record
from depthjax.errors import InputError
from depthjax.evaluation.benchmark import RESERVED_NAMES
from depthjax.evaluation.metrics import METRICS, Metric
from depthjax.evaluation.protocols import PROTOCOLS, Protocol
from depthjax.models.parts import Decoder, Encoder, Head, LayerGroups
from depthjax.models.variants import DECODERS, ENCODERS, HEADS
from depthjax.shapes import Example, Outputs
from depthjax.training.losses import TERMS, ExampleTerm, Term, on_depths
from depthjax.weights.convert import Rules
from depthjax.weights.mappings import ENCODER_RULES

__all__ = [
    "Dataset",
    "Decoder",
    "Encoder",
    "Example",
    "Head",
    "LayerGroups",
    "LazyRecords",
    "Listing",
    "Outputs",
    "Protocol",
    "Record",
    "allow_changes",
    "register_dataset",
    "register_decoder",
    "register_encoder",
    "register_example_loss",
    "register_head",
    "register_loss",
    "register_metric",
    "register_protocol",
]
_BUILT_IN = {
    "encoder": set(ENCODERS),
    "decoder": set(DECODERS),
    "head": set(HEADS),
    "loss term": set(TERMS),
    "data set": set(DATASETS),
    "metric": {*METRICS, *RESERVED_NAMES},
    "protocol": set(PROTOCOLS),
}


def _record(kind: str, name: str, plugin: object, is_valid: bool, expected: str) -> None:
    """A name of your own may be registered again, as happens when a notebook's cell is run twice."""
    if name in _BUILT_IN[kind] or not name.isidentifier():
        raise InputError(f"Your {kind} needs a name of letters, digits and _ that is not built in, not {name!r}.")
    if not is_valid:
        raise InputError(f"The {kind} {name} must be {expected}.")
    plugin_sources.record_source(kind, name, plugin)


def allow_changes() -> None:
    """From now on, opens and resumes models whose plug-ins were edited after training. Their scores carry a warning."""
    plugin_sources.changes_allowed.set(True)


def register_encoder(name: str, encoder: Encoder, rules: Rules | None = None) -> None:
    """`rules` rename the tensors of `model.pretrained`, as those in `depthjax.weights.mappings` do."""
    _record("encoder", name, encoder, isinstance(encoder, Encoder), "an instance of an Encoder, as in Mine()")
    ENCODERS[name] = encoder
    if rules is not None:
        ENCODER_RULES[type(encoder)] = rules


def register_decoder(name: str, decoder: Decoder) -> None:
    _record("decoder", name, decoder, isinstance(decoder, Decoder), "an instance of a Decoder, as in Mine()")
    DECODERS[name] = decoder


def register_head(name: str, head: Head) -> None:
    _record("head", name, head, isinstance(head, Head), "an instance of a Head, as in Mine()")
    HEADS[name] = head


def register_loss(name: str, term: Term) -> None:
    _record("loss term", name, term, callable(term), "a function of (prediction, truth, valid)")
    TERMS[name] = on_depths(term)


def register_example_loss(name: str, term: ExampleTerm) -> None:
    """For a term that needs more than the two depths: the image, the camera, or further maps."""
    _record("loss term", name, term, callable(term), "a function of (outputs, example, valid)")
    TERMS[name] = term


def register_dataset(name: str, dataset: Dataset) -> None:
    _record("data set", name, dataset, isinstance(dataset, Dataset), "a Dataset")
    DATASETS[name] = dataset


def register_metric(name: str, metric: Metric) -> None:
    """`eval.metrics` then adds it."""
    _record("metric", name, metric, callable(metric), "a function of (prediction, truth, valid)")
    METRICS[name] = metric


def register_protocol(name: str, protocol: Protocol) -> None:
    _record("protocol", name, protocol, isinstance(protocol, Protocol), "a Protocol")
    PROTOCOLS[name] = protocol


def run_plugin(path: str) -> None:
    if not Path(path).is_file():
        raise InputError(f"There is no file {path} (--plugin).")
    runpy.run_path(path)
