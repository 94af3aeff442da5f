"""Entries as one table: seeds pooled, and each row's difference from the first, with its interval."""

import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from depthjax.config.loading import flatten
from depthjax.config.rules import differing_keys
from depthjax.data.sequences import assign_clusters
from depthjax.errors import InputError, some_of
from depthjax.evaluation.alignment import NONE
from depthjax.evaluation.entries import Entry, check_comparable
from depthjax.evaluation.intervals import as_json, difference_interval
from depthjax.weights.model_folder import BEST

USUAL_METRICS = ("abs_rel", "rmse", "delta1")


class Row(NamedTuple):
    label: str
    entries: list[Entry]  # One for each seed.
    paper: dict[str, float] | None = None

    def scores(self, source: str, metrics: Sequence[str]) -> np.ndarray:
        """[seed, frame, metric], with NaN for a frame that has no pixel to score."""
        try:
            return np.array(
                [
                    [[float(row[name] or "nan") for name in metrics] for row in entry.frames_of(source)]
                    for entry in self.entries
                ]
            )
        except (KeyError, ValueError) as error:
            known = [name for name in self.entries[0].frames[0] if name not in ("name", "pixels", "source", "cluster")]
            raise InputError(f"{self.label} has no metric {error}, only {some_of(known, 20)}.") from error


def _is_another_seed(entry: Entry, other: Entry) -> bool:
    """Of the same experiment, on the same training frames, at the same kind of checkpoint."""

    def kind(entry: Entry) -> tuple:
        checkpoint = BEST if entry.is_best else entry.results.get("step")
        return checkpoint, entry.results.get("flip"), entry.card and entry.card.identities

    if not (entry.card and other.card):
        return False
    return differing_keys(entry.card.config, other.card.config) == ["seed"] and kind(entry) == kind(other)


def pooled(entries: Sequence[Entry]) -> list[Row]:
    groups: list[list[Entry]] = []
    for entry in entries:
        for group in groups:
            if all(_is_another_seed(entry, other) for other in group):
                group.append(entry)
                break
        else:
            groups.append([entry])
    names = [entry.name.rstrip("/") for entry in entries]
    folder = posixpath.dirname(posixpath.commonprefix(names))

    def label(group: list[Entry]) -> str:
        own = [entry.name.rstrip("/").removeprefix(f"{folder}/") for entry in group]
        return own[0] if len(own) == 1 else f"{own[0]} and {len(own) - 1} more"

    return [Row(label(group), group) for group in groups]


def _settings(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """For each row, the values of the config keys in which any rows differ."""
    configs = [card.config if (card := row.entries[0].card) else None for row in rows]
    known = [config for config in configs if config]
    keys = dict.fromkeys(key for config in known for key in differing_keys(known[0], config) if key != "seed")
    settings = [
        {key: flatten(config).get(key) for key in keys if not key.startswith("eval.")} if config else {}
        for config in configs
    ]
    flips = [row.entries[0].results.get("flip") for row in rows]  # As they were scored, whatever their configs say.
    return [
        own | {"eval.flip": flip} if len(set(flips) - {None}) > 1 else own
        for own, flip in zip(settings, flips, strict=True)
    ]


def _figures(row: Row, baseline: Row, source: str, metrics: Sequence[str]) -> dict[str, Any]:
    ours, theirs = row.scores(source, metrics), baseline.scores(source, metrics)
    scored = np.isfinite(np.concatenate([ours, theirs])).all((0, 2))
    ours, theirs = ours[:, scored], theirs[:, scored]
    frames = row.entries[0].frames_of(source)
    default_clusters = assign_clusters([frame["name"] for frame in frames], None)  # For a CSV without that column.
    clusters = np.array(
        [frame.get("cluster", default) for frame, default in zip(frames, default_clusters, strict=True)]
    )
    by_seed, bounds = ours.mean(1), difference_interval(theirs, ours, clusters[scored].tolist())
    figures: dict[str, Any] = {}
    for index, name in enumerate(metrics):
        seeds = by_seed[:, index]
        figures[name] = {"mean": seeds.mean(), "deviation": seeds.std(ddof=1) if len(seeds) > 1 else None}
        if row is not baseline:
            figures[name] |= {
                "difference": seeds.mean() - theirs[..., index].mean(),
                "interval": as_json(bounds[:, index]),
            }
    return figures


def _notes(rows: Sequence[Row]) -> list[str]:
    entries = [entry for row in rows for entry in row.entries]
    notes = []
    if len(rows) > 1:
        notes.append(
            "In brackets: the difference from the first row, and its 95% interval. * marks one that excludes 0."
        )
        if any(len(row.entries) == 1 for row in rows):
            notes.append("With one seed, an interval covers the choice of frames but not the luck of training.")
    if any(len(row.entries) > 1 for row in rows):
        notes.append("± is the standard deviation between seeds.")
    if all(entry.results.get("flip") for entry in entries):
        notes.append("Predictions are averaged with their mirror images'.")
    labels_by_warning: dict[str, list[str]] = {}
    for row in rows:
        for warning in dict.fromkeys(warning for entry in row.entries for warning in entry.warnings):
            labels_by_warning.setdefault(warning, []).append(row.label)
    for warning, labels in labels_by_warning.items():
        notes.append(f"{'All rows' if len(labels) == len(rows) > 1 else ', '.join(labels)}: {warning}")
    return notes


def compare(rows: Sequence[Row], metrics: Sequence[str] = USUAL_METRICS) -> dict[str, Any]:
    """What comparison.json holds."""
    check_comparable([entry for row in rows for entry in row.entries])
    first, settings = rows[0].entries[0], _settings(rows)
    tables = [
        {
            "source": source,
            "images": part["images"],
            "protocol": part["protocol"],
            "align": part.get("align", NONE),
            "rows": [
                {
                    "label": row.label,
                    "entries": [entry.name for entry in row.entries],
                    "settings": own,
                    "scores": _figures(row, rows[0], source, metrics),
                    "paper": row.paper or {},
                }
                for row, own in zip(rows, settings, strict=True)
            ],
        }
        for source, part in first.parts.items()
    ]
    return {"tables": tables, "notes": _notes(rows)}
