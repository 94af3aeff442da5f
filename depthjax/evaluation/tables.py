"""A comparison on screen, as Markdown and as LaTeX."""

import json
import re
from collections.abc import Iterator
from typing import Any

from depthjax.errors import printable
from depthjax.evaluation.alignment import NONE

type Cells = list[list[str]]  # The first line is the heading.
HEADINGS = {"abs_rel": "AbsRel", "sq_rel": "SqRel", "rmse": "RMSE", "rmse_log": "RMSE log", "silog": "SILog"}
_IN_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "[": "{[}", "*": "{*}"},
}


def _score_cell(figures: dict[str, Any]) -> str:
    text = f"{figures['mean']:.4f}" + ("" if figures["deviation"] is None else f" ± {figures['deviation']:.4f}")
    if "difference" not in figures:
        return text
    if figures["interval"] is None:
        return f"{text} ({figures['difference']:+.4f})"
    low, high = figures["interval"]
    return f"{text} ({figures['difference']:+.4f}; {low:+.4f} to {high:+.4f}){'*' * (low > 0 or high < 0)}"


def _cells(rows: list[dict[str, Any]], show_settings: bool) -> Cells:
    keys = list(dict.fromkeys(key for row in rows for key in row["settings"] if show_settings))
    metrics, papers = list(rows[0]["scores"]), list(rows[0]["paper"])
    lines = [
        [
            "Model",
            *keys,
            "Seeds",
            *(HEADINGS.get(name, name) for name in metrics),
            *(f"Paper {HEADINGS.get(name, name)}" for name in papers),
        ]
    ]
    for row in rows:
        settings = ["-" if (value := row["settings"].get(key)) in (None, "") else str(value) for key in keys]
        scores = [*map(_score_cell, row["scores"].values()), *(f"{row['paper'][name]:.3f}" for name in papers)]
        lines.append([row["label"], *settings, str(len(row["entries"])), *scores])
    return [[" ".join(printable(cell).split()) for cell in line] for line in lines]


def _tables(comparison: dict[str, Any]) -> Iterator[tuple[str, Cells]]:
    """Each with its caption. A paper's rows are known by their names, so they need no settings."""
    for table in comparison["tables"]:
        source = f"{table['source']}: " if table["source"] else ""
        aligned = f", aligned by {table['align']}" if table["align"] != NONE else ""
        caption = f"{source}{table['images']:,} images, protocol {table['protocol']}{aligned}"
        yield caption, _cells(table["rows"], show_settings=not table["rows"][0]["paper"])


def in_columns(cells: Cells) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def on_screen(comparison: dict[str, Any]) -> str:
    lines = [line for caption, cells in _tables(comparison) for line in (caption, *in_columns(cells))]
    return "\n".join([*lines, *comparison["notes"]])


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]&$~!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def markdown(comparison: dict[str, Any]) -> str:
    blocks = []
    for caption, (heading, *rows) in _tables(comparison):
        lines = (heading, ["---"] * len(heading), *rows)
        blocks += [_markdown_text(caption), "\n".join(f"| {' | '.join(map(_markdown_text, line))} |" for line in lines)]
    return "\n\n".join([*blocks, _markdown_text(" ".join(comparison["notes"]))]).rstrip() + "\n"


def latex(comparison: dict[str, Any]) -> str:
    lines = []
    for caption, cells in _tables(comparison):
        heading, *rows = (
            " & ".join(cell.translate(str.maketrans(_IN_LATEX)) for cell in line) + r" \\" for line in cells
        )
        start = r"\begin{tabular}{" + "l" * len(cells[0]) + "}"
        lines += [
            f"% {' '.join(caption.split())}",
            start,
            r"\hline",
            heading,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
        ]
    return "\n".join([*lines, *(f"% {note}" for note in comparison["notes"]), ""])


def as_files(comparison: dict[str, Any], stem: str) -> dict[str, bytes]:
    texts = {"md": markdown(comparison), "tex": latex(comparison), "json": json.dumps(comparison, indent=2) + "\n"}
    return {f"{stem}.{suffix}": text.encode() for suffix, text in texts.items()}
