"""The frames on which two methods differ most, as a picture."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from depthjax.data.training_record import TrainingRecord
from depthjax.errors import InputError, printable
from depthjax.evaluation import candidates
from depthjax.evaluation.comparison import Row
from depthjax.evaluation.entries import Entry
from depthjax.evaluation.report import SHEET_ROWS, as_text
from depthjax.shapes import Photo, ceil_div
from depthjax.visualize import Comparison, comparison_sheet


def _scored_as(entry: Entry) -> dict[str, str]:
    """The config keys that a results file records."""
    results = entry.results
    keys = {"eval.align": results.get("align"), "eval.flip": results.get("flip")}
    for label, part in entry.parts.items():
        data = f"sources.{label}" if label else "data"
        keys |= {f"{data}.name": part["data"], f"{data}.root": part.get("root"), f"{data}.val_list": part.get("list")}
        keys |= {f"{data}.protocol" if label else "eval.protocol": part["protocol"]}
    return {key: str(value) for key, value in keys.items() if value not in (None, "")}


def _pictures(
    row: Row,
    chosen: dict[str, list[int]],
    recipe: str | None,
    overrides: Mapping[str, str],
    records: Sequence[TrainingRecord],
) -> Iterator[Comparison]:
    entry = row.entries[0]
    if entry.card is None:
        raise InputError(f"the model of {entry.name} is not at hand")
    candidate = candidates.stored_model(entry.results["model"], recipe, _scored_as(entry) | dict(overrides), records)
    for benchmark in candidate.benchmarks:
        source = benchmark.source.label
        if (
            entry.parts.get(source, {}).get("identity") != benchmark.identity
            or candidate.facts["step"] != entry.results["step"]
        ):
            raise InputError(f"the weights or the frames that {entry.name} was scored with are not at hand")
        listed = benchmark.evaluator.split.listing.records
        positions = {printable(as_text(listed[position].name)): position for position in range(len(listed))}
        frames = [entry.frames_of(source)[index] for index in chosen[source]]
        if not all(frame["name"] in positions for frame in frames):
            raise InputError(f"the frames that {entry.name} was scored on have been renamed")
        titles = {positions[frame["name"]]: f"AbsRel {float(frame['abs_rel']):.3f}" for frame in frames}
        for comparison in benchmark.evaluator.comparisons(candidate.method_for(benchmark), titles):
            yield comparison._replace(method=printable(entry.name[-48:]))


def difference_sheet(
    first: Row, second: Row, recipe: str | None, overrides: Mapping[str, str], records: Sequence[TrainingRecord]
) -> Photo:
    """Each frame has a line for each method: half of the frames favour the first, and half the second."""
    chosen, sources = {}, first.entries[0].parts
    for source in sources:
        gaps = np.subtract(*(row.scores(source, ["abs_rel"])[0, :, 0] for row in (first, second)))
        order = [index for index in np.argsort(gaps).tolist() if np.isfinite(gaps[index])]
        each_way = ceil_div(SHEET_ROWS // 2, len(sources))
        chosen[source] = list(dict.fromkeys(order[:each_way] + order[-each_way:]))
    pairs = zip(*(list(_pictures(row, chosen, recipe, overrides, records)) for row in (first, second)), strict=True)
    return comparison_sheet(comparison for pair in pairs for comparison in pair)
