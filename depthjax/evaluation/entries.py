"""The things that `compare` is given, each with its score on every frame."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from etils import epath

from depthjax.data.training_record import INCOMPLETE_WARNING, TrainingRecord
from depthjax.errors import InputError
from depthjax.evaluation import candidates, report
from depthjax.evaluation.alignment import NONE
from depthjax.files.paths import as_path
from depthjax.weights.model_folder import BEST, RESULTS, Card, Kind, StoredModel


class Entry(NamedTuple):
    name: str  # As it was given.
    results: dict[str, Any]
    frames: list[dict[str, str]]  # The rows of its CSV.
    card: Card | None  # If its model is at hand.

    @property
    def parts(self) -> dict[str, dict[str, Any]]:
        """The results for each data set."""
        return self.results.get("sources") or {"": self.results}

    @property
    def is_best(self) -> bool:
        return self.results.get("model", "").endswith(f"@{BEST}")

    def frames_of(self, source: str) -> list[dict[str, str]]:
        """By name, since a spreadsheet may have reordered the CSV."""
        return sorted((row for row in self.frames if row.get("source", "") == source), key=lambda row: row["name"])

    @property
    def warnings(self) -> list[str]:
        by_source = (
            f"{label}: {note}" for label, part in self.parts.items() if label for note in part.get("notes", ())
        )
        return [*self.results.get("notes", ()), *by_source]

    @property
    def scoring(self) -> dict[str, Any]:
        """What must be the same for scores to compare, by what to call it. None where it is not recorded."""
        facts: dict[str, Any] = {"data sets": list(self.parts), "eval.align": self.results.get("align", NONE)}
        for label, part in self.parts.items():
            rows, of = self.frames_of(label), f" of {label}" if label else ""
            scored_range = (part["max_depth"] or "no limit") if "max_depth" in part else None
            pixels = sum(int(row.get("pixels") or 0) for row in rows)
            facts |= {
                f"protocol{of}": part["protocol"],
                f"number of frames{of}": len(rows),
                f"frames{of} (by their identity)": part.get("identity"),
                f"names of the frames{of}": None if "identity" in part else [row["name"] for row in rows],
                f"scored range{of} (eval.max_depth sets it)": scored_range,
                f"scored pixels{of} (eval.max_depth sets them)": pixels or None,
            }
        return facts


def _rows(text: str) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(text, newline="")))


def _card_beside(path: epath.Path, results: dict[str, Any]) -> Card | None:
    with suppress(InputError):
        if path.name == RESULTS and "step" in results and as_path(results.get("model", "")).name == path.parent.name:
            return Card.read(path.parent)
    with suppress(InputError):
        if as_path(results.get("model", "").partition("@")[0]).exists():
            return StoredModel.open(results["model"]).card
    return None


def _from_file(name: str, path: epath.Path) -> Entry:
    per_image = report.report_files(path)["per_image"]
    try:
        results = json.loads(path.read_bytes())
        entry = Entry(name, results, _rows(per_image.read_text("utf-8-sig")), None)
        means = [
            sum(float(row["abs_rel"] or 0) for row in entry.frames_of(label)) / part["images"]
            for label, part in entry.parts.items()
        ]
        agree = all(abs(mean - part["abs_rel"]) < 1e-6 for mean, part in zip(means, entry.parts.values(), strict=True))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a results file with its {per_image.name} beside it: {error!r}.") from error
    if not agree:
        raise InputError(f"{per_image} does not add up to the scores in {path.name}. Evaluate again.")
    if "step" in results and "excluded_images" not in results:  # Written by a release that kept no record.
        results["notes"] = [*results.get("notes", ()), INCOMPLETE_WARNING]
    return entry._replace(card=_card_beside(path, results))


def read_training_records(names: Sequence[str]) -> list[TrainingRecord]:
    return [StoredModel.open(name).read_training_record() for name in names if not name.lower().endswith(".json")]


def read_entry(
    name: str, recipe: str | None, overrides: Mapping[str, str], records: Sequence[TrainingRecord] = ()
) -> Entry:
    """A finished run's own results serve, unless other scoring is asked for. Any other model is scored now.

    That excludes the frames of `records`.
    """
    if name.lower().endswith(".json"):
        return _from_file(name, as_path(name))
    stored = StoredModel.open(name)
    if stored.card.kind == Kind.RUN and not (stored.checkpoint or recipe or overrides):
        with suppress(InputError):
            entry = _from_file(name, stored.folder / RESULTS)
            if entry.results.get("step") == stored.card.config.num_steps and "align" in entry.results:
                return entry._replace(results=entry.results | {"model": stored.name}, card=stored.card)
    outcome = candidates.stored_model(name, recipe, overrides, records).score()
    return Entry(name, outcome.results, _rows(report.per_image_csv(outcome)), stored.card)


def check_comparable(entries: list[Entry]) -> None:
    seen: dict[str, tuple[Entry, Any]] = {}
    for entry in entries:
        for what, value in entry.scoring.items():
            other, theirs = seen.setdefault(what, (entry, value)) if value is not None else (entry, None)
            if theirs != value:
                values = "" if what.startswith("names") else f": {theirs} and {value}"
                raise InputError(
                    f"{other.name} and {entry.name} cannot be compared, as they differ in the {what}{values}. "
                    "Give them as models, with the --config.data and --config.eval keys to score both by."
                )
