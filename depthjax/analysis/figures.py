"""Labelled figures of what `depthjax.analysis` finds. Each takes the photo as the network saw it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from einops import reduce
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap, LogNorm
from matplotlib.figure import Figure

from depthjax.analysis.influence import Effect
from depthjax.analysis.maps import spread_attention
from depthjax.analysis.statistics import HeadStatistics
from depthjax.images import size_of
from depthjax.models.depth_model import padded_size
from depthjax.models.records import Attention, ChannelAttention, Selection, TrapStage
from depthjax.shapes import Photo, ceil_div
from depthjax.visualize import depth_range

type Point = tuple[int, int]
PANEL_INCHES = 2.8
MOST_COLUMNS = 4
TRAP_LABELS = ("t1 = [|sin x|]", "t2 = [|sin 2x|]", "t3 = [|cos x|]", "t4 = [sin² x]")


def _panels(title: str, count: int, aspect: float, columns: int = MOST_COLUMNS) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows, width = ceil_div(count, columns), max(PANEL_INCHES * columns, 7)
    height = rows * (0.85 * width / columns * min(aspect, 2) + 0.45) + 0.4
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title)
    axes = [figure.add_subplot(rows, columns, index + 1, xticks=[], yticks=[]) for index in range(count)]
    return figure, axes


def _aspect(photo: Photo) -> float:
    return photo.shape[0] / photo.shape[1]


def _show(axes: Axes, title: str, values: Any, photo: Photo, unit: str | None = None, **style: Any) -> Any:
    """Draws a map over the photo's extent. A feature map also covers the model's padding, which is cut off."""
    height, width = size_of(photo) if values.shape[:2] == size_of(photo) else padded_size(size_of(photo))
    drawn = axes.imshow(np.asarray(values), extent=(0, width, height, 0), **style)
    axes.set(xlim=(0, photo.shape[1]), ylim=(photo.shape[0], 0))
    axes.set_title(title, fontsize=9)
    if unit is not None:
        bar = axes.figure.colorbar(drawn, cax=axes.inset_axes((1.02, 0, 0.04, 1)))
        bar.set_label(unit, size=8)
        bar.ax.tick_params(labelsize=7)
    return drawn


def _mark(axes: Axes, pixel: Point) -> None:
    axes.plot(pixel[1] + 0.5, pixel[0] + 0.5, "o", markerfacecolor="none", markeredgecolor="cyan", markersize=6)


def maps_figure(title: str, photo: Photo, maps: Mapping[str, Any], pixel: Point) -> Figure:
    """The photo, and a named panel for each map of attention."""
    figure, (first, *panels) = _panels(title, 1 + len(maps), _aspect(photo))
    _show(first, "Photo", photo, photo)
    _mark(first, pixel)
    dimmed = photo.mean(-1)
    for axes, (name, weights) in zip(panels, maps.items(), strict=True):
        share = np.asarray(weights) / max(float(weights.max()), 1e-30)
        _show(axes, name, dimmed, photo, cmap="gray", vmin=0, vmax=255)
        drawn = _show(
            axes, name, share, photo, cmap="inferno", vmin=0, vmax=1, alpha=(0.6 + 0.3 * share) * (share > 1e-30)
        )
        _mark(axes, pixel)
    figure.colorbar(drawn, ax=[first, *panels], label="attention, over the panel's strongest", aspect=40, shrink=0.8)
    return figure


def attention_figure(photo: Photo, layers: Mapping[str, Attention], pixel: Point) -> Figure:
    """A panel for each layer, averaged over its heads."""
    maps = {
        f"{name}\n{record.kind}": spread_attention(record, pixel, size_of(photo)).mean(0)
        for name, record in layers.items()
    }
    return maps_figure(f"Where row {pixel[0]}, column {pixel[1]} attends (mean of the heads)", photo, maps, pixel)


def heads_figure(photo: Photo, name: str, record: Attention, pixel: Point) -> Figure:
    """A panel for each head of one layer."""
    maps = {f"head {head}": x for head, x in enumerate(np.asarray(spread_attention(record, pixel, size_of(photo))))}
    return maps_figure(f"Where row {pixel[0]}, column {pixel[1]} attends in {name} ({record.kind})", photo, maps, pixel)


def _show_depth(axes: Axes, title: str, depth: Any, photo: Photo, like: Any) -> None:
    near, far = depth_range(np.asarray(like))
    _show(axes, title, depth, photo, "metres", cmap="turbo_r", vmin=near, vmax=far)


def receptive_field_figure(photo: Photo, depth: Any, field: Any, pixel: Point) -> Figure:
    figure, panels = _panels(f"What the depth at row {pixel[0]}, column {pixel[1]} depends on", 3, _aspect(photo))
    strongest = max(float(field.max()), 1e-30)
    _show(panels[0], "Photo", photo, photo)
    _show_depth(panels[1], f"Depth: {float(depth[pixel]):.2f} m at the mark", depth, photo, depth)
    scale = LogNorm(strongest / 1000, strongest, clip=True)
    _show(panels[2], "Effective receptive field", field + 1e-30, photo, "share of gradient", cmap="inferno", norm=scale)
    for axes in panels:
        _mark(axes, pixel)
    return figure


def effect_figure(photo: Photo, effect: Effect, what: str) -> Figure:
    figure, (first, *panels) = _panels(f"Switching off {what}", 4, _aspect(photo))
    _show(first, "Photo", photo, photo)
    both = np.stack([effect.before, effect.after])
    scored = [(effect.before, effect.abs_rel_before), (effect.after, effect.abs_rel_after)]
    for axes, title, (depth, score) in zip(panels, ("On", "Off"), scored, strict=False):
        _show_depth(axes, title if score is None else f"{title}: AbsRel {score:.3f}", depth, photo, both)
    change = 100 * np.asarray(effect.after / effect.before - 1)
    limit = max(np.abs(change).max(), 0.01)
    title = f"Change: {effect.change:.1%} on average"
    _show(panels[2], title, change, photo, "% farther", cmap="RdBu_r", vmin=-limit, vmax=limit)
    return figure


def statistics_figure(statistics: Mapping[str, HeadStatistics]) -> Figure:
    """Each head as its number."""
    figure = Figure(figsize=(9, 1.2 + 0.24 * len(statistics)), layout="constrained")
    figure.suptitle("How far and how widely each head attends, by its number")
    left, *_ = panels = figure.subplots(1, 3, sharey=True, width_ratios=(2, 2, 1))
    for row, found in enumerate(statistics.values()):
        for axes, values in zip(panels, found, strict=True):
            axes.plot(
                values, np.full(len(values), row), "o", color="tab:blue", alpha=0.2, markersize=9, markeredgewidth=0
            )
            for head, value in enumerate(np.asarray(values)):
                axes.text(value, row, head, fontsize=6, ha="center", va="center", in_layout=False)
    left.set_yticks(range(len(statistics)), list(statistics), fontsize=8)
    left.invert_yaxis()
    for axes, label in zip(panels, ("Attention distance, pixels", "Entropy, nats", "Share on padding"), strict=True):
        axes.set_xlabel(label)
        axes.grid(alpha=0.3)
    return figure


def _by_cell(x: Any) -> np.ndarray:
    """Means of 2x2 cells. Trap interpolation leaves a chequer in each that would hide the scene."""
    return reduce(np.asarray(x, np.float32), "(h 2) (w 2) ... -> h w ...", "mean")


def _as_colours(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """The three main components of both maps' features, as red, green and blue."""
    both = np.stack([before - before.mean((0, 1)), after - after.mean((0, 1))])
    rows = both.reshape(-1, both.shape[-1])
    colours = both @ np.linalg.eigh(rows.T @ rows)[1][:, [-1, -2, -3 % both.shape[-1]]]
    low, high = np.percentile(colours, (1, 99), axis=(0, 1, 2))
    return list(((colours - low) / np.maximum(high - low, 1e-30)).clip(0, 1))


def trap_figure(photo: Photo, stages: Mapping[str, TrapStage]) -> Figure:
    """Each stage before and after trap attention, as in the paper's Figure 1, and its retention map."""
    title = "Features before and after trap attention (means of 2x2 cells; three main components as colours)"
    figure, panels = _panels(title, 4 * len(stages), _aspect(photo))
    for row, (name, stage) in enumerate(stages.items()):
        before, after = _by_cell(stage.before), _by_cell(stage.after)
        for axes, when, colours in zip(
            panels[4 * row :], ("before", "after"), _as_colours(before, after), strict=False
        ):
            _show(axes, f"{name}, {when}", colours, photo)
        added = np.linalg.norm(after - before, axis=-1) / np.maximum(np.linalg.norm(before, axis=-1), 1e-30)
        _show(panels[4 * row + 2], "What it adds", added, photo, "length, over the feature's", cmap="magma")
        _show(panels[4 * row + 3], "Retention", 100 * _by_cell(stage.retention), photo, "% kept", cmap="viridis")
    return figure


def trap_share_figure(photo: Photo, stages: Mapping[str, TrapStage]) -> Figure:
    figure, panels = _panels("The share of features that each trap keeps, by 2x2 cell", 4 * len(stages), _aspect(photo))
    shares = [
        (f"{name}, {label}", 100 * _by_cell(kept.mean(-1)))
        for name, stage in stages.items()
        for label, kept in zip(TRAP_LABELS, np.asarray(stage.kept), strict=True)
    ]
    for axes, (title, share) in zip(panels, shares, strict=True):
        _show(axes, title, share, photo, "% kept", cmap="viridis")
    return figure


def selection_figure(photo: Photo, selections: Mapping[str, Selection]) -> Figure:
    """The block that wins most channels at each pixel, and each block's share of all features."""
    title = "Which encoder block wins block selection, in most channels"
    figure, panels = _panels(title, len(selections), _aspect(photo), columns=3)
    for axes, (name, selection) in zip(panels, selections.items(), strict=True):
        count, winner = len(selection.blocks), np.asarray(selection.winner)
        shares = np.stack([(winner == index).mean(-1) for index in range(count)])
        colours = ListedColormap(colormaps["turbo"](np.linspace(0.1, 0.9, count)))
        scale = BoundaryNorm(np.arange(count + 1) - 0.5, count)
        drawn = _show(axes, name, shares.argmax(0), photo, "block: share", cmap=colours, norm=scale)
        labels = [f"{block}: {share.mean():.0%}" for block, share in zip(selection.blocks, shares, strict=True)]
        drawn.colorbar.set_ticks(range(count), labels=labels)
    return figure


def channel_figure(layers: Mapping[str, ChannelAttention]) -> Figure:
    """A row for each layer, with its heads side by side."""
    title = "Channel attention: query channels down, key channels across, a square for each head"
    figure, panels = _panels(title, len(layers), 0.15, columns=1)
    for axes, (name, record) in zip(panels, layers.items(), strict=True):
        weights = np.pad(np.asarray(record.weights), ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
        drawn = axes.imshow(np.hstack(list(weights))[:, :-1], cmap="inferno", vmin=0)
        axes.set_title(name, fontsize=9)
        figure.colorbar(drawn, cax=axes.inset_axes((1.01, 0, 0.015, 1)), label="weight")
    return figure
