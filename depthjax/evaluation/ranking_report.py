"""A ranking of heads as a table and as figures."""

import json
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from depthjax import analysis
from depthjax.analysis import figures
from depthjax.analysis.capturing import SPATIAL
from depthjax.evaluation.ranking import Ranked, Ranking
from depthjax.evaluation.tables import in_columns
from depthjax.images import size_of
from depthjax.prediction.predictor import Predictor
from depthjax.visualize import encode_figure

FILES = ("ranking.json", "ranking.png", "ranking_attention.png", "ranking_effect.png")
MOST_LISTED, MOST_DRAWN = 20, 7


def _cells(row: Ranked) -> list[str]:
    interval = "{:+.4f} to {:+.4f}".format(*row.interval) if row.interval else "-"
    statistics = ["-", "-"] if row.head is None else [f"{row.distance:.0f}", f"{row.entropy:.2f}"]
    return [row.name, f"{row.cost:+.4f}", interval, *statistics]


def table(ranking: Ranking) -> str:
    lines = [
        ["Switched off", "AbsRel rises", "95% interval", "Distance", "Entropy"],
        *map(_cells, ranking.rows[:MOST_LISTED]),
    ]
    heading = f"AbsRel {ranking.abs_rel:.4f} on {ranking.frames:,} frames. The costliest of {len(ranking.rows):,}:"
    return "\n".join([heading, *in_columns(lines)])


def ranking_figure(ranking: Ranking) -> Figure:
    rows = ranking.rows[:MOST_LISTED]
    figure = Figure(figsize=(11, max(4.0, 1.2 + 0.24 * len(rows))), layout="constrained")
    figure.suptitle(f"What switching each off costs, on {ranking.frames} frames with AbsRel {ranking.abs_rel:.3f}")
    costs, reach = figure.subplots(1, 2)
    for place, row in enumerate(rows):
        costs.plot(row.interval or [], [place] * len(row.interval or ()), color="tab:blue")
    costs.plot([row.cost for row in rows], range(len(rows)), "o", color="tab:blue")
    costs.axvline(0, color="grey", linewidth=0.8)
    costs.set_yticks(range(len(rows)), [f"{place}. {row.name}" for place, row in enumerate(rows, 1)], fontsize=8)
    costs.set(xlabel="Rise in AbsRel, with its 95% interval", ylim=(len(rows) - 0.5, -0.5))
    heads = [(place, row) for place, row in enumerate(ranking.rows, 1) if row.head is not None]
    if not heads:
        reach.set_visible(False)
        return figure
    distances, entropies, rises = np.array([(row.distance, row.entropy, row.cost) for _, row in heads])[::-1].T
    dots = reach.scatter(distances, entropies, c=rises, cmap="viridis", s=24)
    for place, row in heads[:MOST_DRAWN]:
        reach.annotate(str(place), (row.distance, row.entropy), (4, 3), textcoords="offset points", fontsize=8)
    reach.set(xlabel="Mean attention distance, pixels", ylabel="Mean entropy, nats", title="Every head, by its rank")
    figure.colorbar(dots, label="Rise in AbsRel")
    return figure


def ranking_figures(ranking: Ranking, predictor: Predictor) -> Iterator[tuple[str, Figure]]:
    """The ranking, and what the costliest do on one of its photos."""
    model, variables, photo = predictor.model, predictor.variables, ranking.photo
    yield "ranking", ranking_figure(ranking)
    if spatial := [row for row in ranking.rows if row.kind in SPATIAL][:MOST_DRAWN]:
        records = analysis.capture(model, variables, photo, [row.layer for row in spatial]).records
        pixel = photo.shape[0] // 2, photo.shape[1] // 2
        maps = {
            f"{row.name}\nAbsRel {row.cost:+.4f} without it": analysis.spread_attention(
                records[row.layer], pixel, size_of(photo)
            )[row.head]
            for row in spatial
        }
        yield (
            "ranking_attention",
            figures.maps_figure("Where the marked pixel attends, in the costliest heads", photo, maps, pixel),
        )
    first = ranking.rows[0]
    yield (
        "ranking_effect",
        figures.effect_figure(photo, analysis.switch_off(model, variables, photo, first.layer, first.head), first.name),
    )


def as_files(ranking: Ranking, predictor: Predictor) -> dict[str, bytes]:
    pictures = {f"{name}.png": encode_figure(figure) for name, figure in ranking_figures(ranking, predictor)}
    return {"ranking.json": json.dumps(ranking.as_json(), indent=1).encode(), **pictures}
