"""Training batches. Each is a function of the seed and the step, whatever the number of hosts."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import grain
import jax
import numpy as np
from ml_collections import ConfigDict

from depthjax.camera import cropped
from depthjax.data.augment import augment, random_zoom, shrunk, zoomed
from depthjax.data.frames import Frame, Split
from depthjax.errors import InputError
from depthjax.images import describe_size, size_of
from depthjax.labels import counted
from depthjax.profiles import SourceProfile
from depthjax.shapes import Example, Size

MAX_TRAINING_PIXELS = 8_400_000  # A 4K frame.
_ENDLESS = 2**40


def training_size(config: ConfigDict, profile: SourceProfile) -> Size:
    height, width = cropped(profile.preprocessing.input_size, config.data.crop)
    if height * width > MAX_TRAINING_PIXELS:
        raise InputError(
            f"Training on {describe_size((height, width))} is over the limit of {MAX_TRAINING_PIXELS:,} pixels. "
            "Set data.size or data.crop."
        )
    return height, width


def small_steps(config: ConfigDict) -> int:
    return round(config.augment.small_fraction * (config.num_steps or 0))


def _stacked(examples: Sequence[Example]) -> Example:
    return jax.tree.map(lambda *rows: np.stack(rows), *examples)


class Examples:
    """One data set's endless stream of augmented examples, in a new order for each epoch."""

    def __init__(self, split: Split, profile: SourceProfile, config: ConfigDict, weight: float = 1.0):
        self.profile, self.config, self.weight = profile, config, weight
        self.split, self._farthest = replace(split, max_depth=None), split.max_depth or math.inf
        self.size = training_size(config, profile)
        # Sources of one length would otherwise be shuffled and augmented alike.
        seed = config.seed ^ (zlib.crc32(profile.source.encode()) >> 1)
        self._order = grain.MapDataset.range(len(split)).seed(seed).shuffle().repeat()
        self._examples = self._order.random_map(lambda index, rng: self._prepare(self.split[index], rng))

    def _prepare(self, frame: Frame, rng: np.random.Generator) -> Example:
        view = self.split.dataset.view
        image, labels = (values[view(size_of(values))] for values in (frame.image, frame.depth))
        size, zoom = size_of(image), random_zoom(rng, self.config.augment)
        camera = self.profile.camera
        focal = camera.focal and frame.focal  # An inherited profile may have none to convert to.
        depth, labelled = np.zeros_like(labels), self.split.dataset.labelled(size_of(labels))
        depth[labelled] = labels[labelled] / (self.profile.get_depth_factor(size, focal) * zoom)
        # The step sees only converted labels. It drops those beyond the range, and learns from them what is too far.
        max_depth = self.config.model.max_depth or math.inf
        if camera.several_lenses or camera.gain * zoom != 1 or self._farthest < max_depth:
            reach = min(self.profile.get_effective_max_depth(max_depth, size, focal), self._farthest)
            depth[~counted(labels, reach) & (depth < max_depth)] = 0
        maps = jax.tree.map(lambda values: values[view(size_of(values))].astype(np.float32), frame.maps)
        input_size = self.profile.preprocessing.get_input_size(size)
        rows, columns = view(size_of(frame.image))
        intrinsics = frame.intrinsics and frame.intrinsics.cropped(rows.start, columns.start)
        matrix = self.profile.get_intrinsic_matrix(size, intrinsics)
        example = zoomed(Example(image, depth, matrix, maps), input_size, zoom)
        return augment(example, self.size, rng, self.config.augment)

    def __getitem__(self, position: int) -> Example:
        return self._examples[position]

    def name(self, position: int) -> str:
        name = self.split.listing.records[self._order[position]].name
        return f"{self.profile.source}/{name}" if self.profile.source else name


def _in_turns[T](things: Sequence[T], weights: Sequence[float]) -> Callable[[int], tuple[T, int]]:
    """From a turn's number: whose it is, and how many it has had before. They alternate evenly, by weight."""
    turns = [grain.MapDataset.range(_ENDLESS).map(lambda count, thing=thing: (thing, count)) for thing in things]
    return (grain.MapDataset.mix(turns, weights) if len(turns) > 1 else turns[0]).__getitem__


class Loader:
    """Sources of one shape share batches. The others take turns, a batch each, so that none needs padding."""

    def __init__(self, *sources: Examples):
        self.sources, self.config = sources, sources[0].config
        by_shape = defaultdict(list)
        for source in sources:
            by_shape[repr(jax.tree.map(np.shape, source[0]))].append(source)
        groups = list(by_shape.values())
        self._group_for_step = _in_turns(
            [_in_turns(group, [source.weight for source in group]) for group in groups],
            [sum(source.weight for source in group) for group in groups],
        )

    def _locate(self, position: int) -> tuple[Examples, int]:
        step, row = divmod(position, self.config.batch_size)
        group, earlier_batches = self._group_for_step(step)
        return group(earlier_batches * self.config.batch_size + row)

    def example(self, position: int) -> Example:
        """Counting through the run's global batches."""
        source, index = self._locate(position)
        is_early = position // self.config.batch_size < small_steps(self.config)
        return shrunk(source[index]) if is_early else source[index]

    def names(self, step: int) -> list[str]:
        """The frames in the global batch that follows `step` finished steps."""
        positions = range(step * self.config.batch_size, (step + 1) * self.config.batch_size)
        return [source.name(index) for source, index in map(self._locate, positions)]

    @contextmanager
    def batches(self, start: int, host: int = 0, hosts: int = 1) -> Iterator[Iterator[Example]]:
        """This host's consecutive rows of every global batch after `start` finished steps."""
        batch_size = self.config.batch_size
        rows = batch_size // hosts

        def example(index: int) -> Example:
            step, row = divmod(index, rows)
            return self.example(step * batch_size + host * rows + row)

        mine = grain.MapDataset.range(start * rows, self.config.num_steps * rows).map(example)
        threads = min(source.split.threads for source in self.sources)
        options = grain.ReadOptions(threads, prefetch_buffer_size=max(3 * rows, threads))
        batches = iter(mine.to_iter_dataset(options).batch(rows, batch_fn=_stacked))
        try:
            yield batches
        finally:
            batches.close()
