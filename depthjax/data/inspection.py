"""What the network will be fed, as pictures and words."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from depthjax.camera import field_of_view
from depthjax.data.loader import Examples
from depthjax.data.opening import Opened, TrainingData
from depthjax.errors import printable
from depthjax.files.streams import map_in_threads
from depthjax.images import describe_size
from depthjax.labels import counted
from depthjax.shapes import Example, Photo
from depthjax.visualize import labels_sheet

SAMPLES = 12  # Shown of each data set.


def _examples(source: Examples) -> list[Example]:
    """As the loss sees them."""
    max_depth = source.config.model.max_depth
    return [
        example._replace(depth=np.where(counted(example.depth, max_depth), example.depth, 0))
        for example in map_in_threads(source.__getitem__, range(SAMPLES), source.split.threads)
    ]


def _camera_line(opened: Opened) -> str:
    camera, preprocessing = opened.profile.camera, opened.profile.preprocessing
    sizes = (
        f"frames of {describe_size(preprocessing.frame_size)} are brought to {describe_size(preprocessing.input_size)}"
    )
    if camera.focal is None:
        return f"Camera: {sizes}. It has no focal length, so the model cannot correct for other cameras."
    focals = [look.focal for look in opened.training.looks if look.focal] or [camera.focal]
    spread = f" (from {min(focals):.1f} to {max(focals):.1f})" if min(focals) < max(focals) else ""
    converted = f" Labels are divided by {camera.gain:.3g}, for the mixture's shortest lens." * (camera.gain != 1)
    degrees = field_of_view(preprocessing.frame_size, camera.focal)
    return f"Camera: {sizes}. Focal length {camera.focal:.1f} pixels{spread}, {degrees:.0f} degrees across.{converted}"


def describe(data: TrainingData) -> Iterator[tuple[list[str], Photo]]:
    """For each data set: lines of a summary, and its first augmented examples with their labels over them."""
    all_weights = sum(source.weight for source in data.loader.sources)
    for opened, source in zip(data.sources, data.loader.sources, strict=True):
        examples, share = _examples(source), source.weight / all_weights
        labelled = np.mean([np.mean(example.depth > 0) for example in examples])
        black = np.mean([np.mean(~example.image.any(-1)) for example in examples])
        epochs = share * source.config.num_examples / len(source.split)
        fed = (
            f"Fed: {share:.0%} of the examples, at {describe_size(source.size)}, so each frame {epochs:,.1f} times. In "
            f"the first {SAMPLES}, {labelled:.0%} of the pixels have a label and {black:.0%} are black, as padding is."
        )
        lines = [opened.source.named(line, " ") for line in (_camera_line(opened), fed)]
        titles = [printable(source.name(position)) for position in range(SAMPLES)]
        yield (
            lines,
            labels_sheet(titles, [example.image for example in examples], [example.depth for example in examples]),
        )


def histogram(data: TrainingData) -> Figure:
    figure = Figure(figsize=(8, 0.6 + 2.4 * len(data.sources)), layout="constrained")
    figure.suptitle("The labels, in true metres")
    for axes, opened in zip(figure.subplots(len(data.sources), squeeze=False)[:, 0], data.sources, strict=True):
        depths = {found.split.name: found.depths for found in (opened.training, opened.validation)}
        both, max_depth = np.concatenate(list(depths.values())), opened.source.config.model.max_depth
        edges = np.geomspace(0.95 * both.min(), 1.05 * both.max(), 50)
        for name, values in depths.items():
            axes.hist(values, edges, weights=np.full(len(values), 100 / len(values)), histtype="step", label=name)
        axes.axvline(max_depth, color="grey", linestyle="--", label=f"model.max_depth, {max_depth:g} m")
        axes.set(xscale="log", xlabel="Depth, m", ylabel="% of labels", title=opened.source.label)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.legend()
    return figure
