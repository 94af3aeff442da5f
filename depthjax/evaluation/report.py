"""Scores as a table, a CSV and pictures."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import Any

from etils import epath

from depthjax.errors import printable
from depthjax.evaluation.alignment import NONE
from depthjax.evaluation.benchmark import Outcome, scores_in
from depthjax.evaluation.evaluator import Scored
from depthjax.files.paths import write_json, write_whole
from depthjax.images import encode_png
from depthjax.shapes import Photo, ceil_div
from depthjax.visualize import comparison_sheet

SHEET_ROWS = 6
LEAST_SHOWN_SHARE = 0.001  # Of the pixels, for a range of distances to be printed.


def _score_lines(results: dict[str, Any]) -> Iterator[str]:
    scores, intervals = scores_in(results), results["intervals"].values()
    rows = {"": list(scores), "ours": [f"{value:.4f}" for value in scores.values()]}
    if all(intervals):
        rows |= {
            label: [f"{pair[end]:.4f}" for pair in intervals] for end, label in enumerate(("95% from", "      to"))
        }
    if paper := results.get("paper"):
        rows["paper"] = [f"{paper[name]:.3f} " if name in paper else "- " for name in scores]
    widths = [max(len(name), 7) + 2 for name in scores]
    yield from (f"{label:8}" + "".join(map(str.rjust, cells, widths)) for label, cells in rows.items())
    if ranges := [row for row in results.get("by_distance", ()) if row["share_of_pixels"] >= LEAST_SHOWN_SHARE]:
        yield "AbsRel by distance: " + ", ".join(
            "{:g}-{:g} m {:.3f}".format(*row["metres"], row["abs_rel"]) for row in ranges
        )
    yield from (f"Note: {note}" for note in results["notes"])


def table(results: dict[str, Any]) -> str:
    how = ", with flip averaging" if results.get("flip") else ""
    how += f", aligned by {results['align']}" if results["align"] != NONE else ""
    sources, lines = results.get("sources"), []
    for label, part in (sources or {"": results}).items():
        heading = f"{part['images']:,} images, protocol {part['protocol']}{how}"
        lines += [f"{label}: {heading}" if label else heading, *_score_lines(part)]
    if sources:
        lines += [f"The mean of the {len(sources)} data sets{how}", *_score_lines(results)]
    return "\n".join(lines)


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell


def per_image_csv(outcome: Outcome) -> str:
    rows = []
    for benchmark, _, scored in outcome.parts:
        source = {"source": benchmark.source.label} if benchmark.source.label else {}
        for _, name, measured in scored:
            scores = {**measured.scores, "pixels": measured.pixels} if measured else {}
            rows.append({"name": as_text(name), **scores, **source})
    text, columns = io.StringIO(), dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    writer = csv.DictWriter(text, list(columns))
    writer.writeheader()
    writer.writerows(rows)
    return printable(text.getvalue())


def _sheet(outcome: Outcome, choose: Callable[[list[Scored], int], list[Scored]]) -> Photo:
    rows = ceil_div(SHEET_ROWS, len(outcome.parts))
    return comparison_sheet(
        comparison
        for benchmark, method, scored in outcome.parts
        for comparison in benchmark.evaluator.comparisons(
            method, {row.position: f"AbsRel {row.abs_rel:.3f}" for row in choose(scored, rows)[:rows]}
        )
    )


def example_sheet(outcome: Outcome) -> Photo:
    """The same few frames every time, spread over each split."""
    return _sheet(outcome, lambda scored, rows: scored[:: max(1, len(scored) // rows)])


def report_files(path: epath.Path) -> dict[str, epath.Path]:
    """What is written beside the results, named after them."""
    endings = {"per_image": "csv", "examples": "png", "worst": "png"}
    return {kind: path.parent / f"{path.stem}_{kind}.{suffix}" for kind, suffix in endings.items()}


def write_report(path: epath.Path, outcome: Outcome, examples: Photo, overwrite: bool) -> None:
    files = report_files(path)
    worst = _sheet(outcome, lambda scored, _: sorted(scored, key=lambda row: -row.abs_rel if row.measured else 0))
    write_whole(files["per_image"], per_image_csv(outcome).encode(), overwrite)
    write_whole(files["examples"], encode_png(examples), overwrite)
    write_whole(files["worst"], encode_png(worst), overwrite)
    write_json(path, outcome.results, overwrite)
