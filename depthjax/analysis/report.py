"""Every figure that suits a model, and the page that holds them."""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from depthjax.analysis import figures, page
from depthjax.analysis.capturing import SPATIAL, Choice, capture, find_layers
from depthjax.analysis.influence import receptive_field, switch_off
from depthjax.analysis.statistics import WITH_HEADS, statistics_of
from depthjax.images import size_of
from depthjax.models.depth_model import DepthModel
from depthjax.shapes import Photo, Tree
from depthjax.visualize import encode_figure

FIGURES = (
    "receptive_field",
    "attention",
    "statistics",
    "without_global",
    "channel_attention",
    "trap_attention",
    "traps",
    "block_selection",
)
ENDINGS = (*(f"_{name}.png" for name in FIGURES), "_statistics.json", ".html")  # Of every file that a model may get.
FIELD_GRID = (3, 4)  # Rows and columns of receptive fields, each of which takes a backward pass.


class Report:
    def __init__(self, model: DepthModel, variables: Tree, photo: Photo, pixel: figures.Point, layers: Choice = "*"):
        """`photo` is as the network should see it, and `pixel` is in that."""
        self.inputs, self.photo, self.pixel = (model, variables, photo), photo, pixel
        self.depth, self.records = capture(*self.inputs, layers)
        self.statistics = {name: statistics_of(kept, size_of(photo)) for name, kept in self._of(*WITH_HEADS).items()}

    def _of(self, *kinds: str) -> dict[str, Any]:
        return {name: record for name, record in self.records.items() if record.kind in kinds}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        photo, pixel = self.photo, self.pixel
        field = receptive_field(*self.inputs, pixel)
        yield "receptive_field", figures.receptive_field_figure(photo, self.depth, field, pixel)
        if spatial := self._of(*SPATIAL):
            yield "attention", figures.attention_figure(photo, spatial, pixel)
        if self.statistics:
            yield "statistics", figures.statistics_figure(self.statistics)
        if find_layers(self.inputs[0], kinds=["global"]):
            yield "without_global", figures.effect_figure(photo, switch_off(*self.inputs, "global"), "global attention")
        if channels := self._of("channel"):
            yield "channel_attention", figures.channel_figure(channels)
        if stages := self._of("trap"):
            yield "trap_attention", figures.trap_figure(photo, stages)
            yield "traps", figures.trap_share_figure(photo, stages)
        if selections := self._of("selection"):
            yield "block_selection", figures.selection_figure(photo, selections)

    def _views(self) -> list[page.View]:
        size = size_of(self.photo)
        if spatial := self._of(*SPATIAL):
            return page.attention_views(spatial, size)
        # XCiT and the traps have no weights between places, so the gradient says where a pixel looks.
        rows, columns = (
            [(2 * index + 1) * side // (2 * count) for index in range(count)]
            for side, count in zip(size, FIELD_GRID, strict=True)
        )
        pixels = [self.pixel, *product(rows, columns)]
        return [page.receptive_field_view(pixels, np.stack([receptive_field(*self.inputs, at) for at in pixels]))]

    def files(self, title: str) -> dict[str, bytes]:
        """The contents of each file, by the ending of its name."""
        pictures = {name: encode_figure(figure) for name, figure in self.figures()}
        document = page.render_page(title, self.photo, np.asarray(self.depth), self.pixel, self._views(), pictures)
        numbers = {
            name: {measure: values.tolist() for measure, values in found._asdict().items()}
            for name, found in self.statistics.items()
        }
        return {f"_{name}.png": png for name, png in pictures.items()} | {
            "_statistics.json": json.dumps(numbers, indent=1).encode(),
            ".html": document.encode(errors="replace"),
        }
