"""Photos of any size to depth in metres."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, chain, groupby
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax import Array

from depthjax import sharding
from depthjax.camera import check_focal
from depthjax.config.build import build_model
from depthjax.errors import InputError, look_up
from depthjax.files.streams import with_results
from depthjax.images import check_pixels, resize_prediction, size_of
from depthjax.models.depth_model import DepthModel, padded_size, padding_for, predict_step
from depthjax.prediction.tiles import Channels, predict_in_tiles
from depthjax.prediction.views import View, blend_predictions, create_views
from depthjax.profiles import ModelProfile, Preprocessing
from depthjax.shapes import DepthMap, Photo, Prediction, Size, Tree
from depthjax.weights.model_folder import StoredModel

CORRECTIONS = {"resize": True, "scale": False}  # For a focal length: resize the photo, or scale its depth.
IMAGES_PER_ACCELERATOR = 4  # A CPU gains nothing from batches.


class _Job(NamedTuple):
    view: View
    photo_index: int  # Among the photos that are batched together.
    is_last: bool  # Of those photos' jobs.


def _get_shown_size(image: Photo, min_size: Size) -> Size:
    height, width = map(max, size_of(image), min_size)
    return height, width


def resized(prediction: Prediction, size: Size) -> Prediction:
    return jax.tree.map(lambda values: resize_prediction(values, size), prediction)


class Predictor:
    """Call it with uint8 RGB [height, width, 3] to get float32 metres [height, width]."""

    def __init__(
        self,
        model: DepthModel,
        variables: Tree,
        profile: ModelProfile,
        flip: bool = False,
        batch_size: int | None = None,
        correction: str | None = None,
    ):
        self.model, self.profile, self.flip = model, profile, flip
        # None leaves it to the profile. docs/prediction.md compares them.
        self._resizes = look_up(CORRECTIONS, correction, "correction") if correction else None
        if self._resizes and any(source.camera.several_lenses for source in profile.sources):
            raise InputError("This model was trained on several lenses by scaling their depth, so it cannot resize.")
        self._mesh = sharding.make_mesh(jax.local_devices())
        self.variables = jax.device_put(variables, sharding.replicated(self._mesh))
        devices = self._mesh.size
        batch_size = batch_size or devices * (1 if jax.default_backend() == "cpu" else IMAGES_PER_ACCELERATOR)
        self.batch_size = batch_size + -batch_size % devices

    def __call__(self, rgb: Photo, focal: float | None = None) -> DepthMap:
        """Without a focal length, in pixels of `rgb`, it is taken to have the training field of view."""
        (depth,) = self.stream([(rgb, focal)])
        return depth

    def stream(self, photos: Iterable[tuple[Photo, float | None]]) -> Iterator[DepthMap]:
        """Predicts (photo, focal length) pairs in order, in constant memory. Runs of one size are batched."""
        return (prediction.depth for prediction in self.predictions(photos))

    def with_uncertainty(self, rgb: Photo, focal: float | None = None) -> Prediction:
        """The depth, and for each pixel the standard deviation of log(predicted / true depth)."""
        self.check_has_uncertainty()
        (prediction,) = self.predictions([(rgb, focal)])
        return prediction

    def check_has_uncertainty(self) -> None:
        if not self.model.uncertainty:
            raise InputError(
                "This model has no uncertainty. To add it, fine-tune with --config.model.start_from=MODEL "
                "--config.model.uncertainty=true --config.optimizer.only_uncertainty=true."
            )
        if not all(source.calibration.error_fit for source in self.profile.sources):
            raise InputError("This run's uncertainty is not calibrated yet. Let it reach its next checkpoint.")

    def predictions(self, photos: Iterable[tuple[Photo, float | None]]) -> Iterator[Prediction]:
        """As `stream`, with the uncertainty if the model has one."""
        for (photo, _), prediction in with_results(photos, self.unresized):
            yield resized(prediction, size_of(np.asarray(photo)))

    def unresized(self, photos: Iterable[tuple[Photo, float | None]]) -> Iterator[Prediction]:
        """As `predictions`, at the resolution that the network saw."""
        jobs = chain.from_iterable(map(self._create_jobs, batched(photos, self.batch_size)))
        pending: dict[int, list[tuple[float, Prediction]]] = {}
        for job, channels in with_results(jobs, self._run_network):
            pending.setdefault(job.photo_index, []).append((job.view.weight, job.view.decode(channels)))
            if job.is_last:
                yield from (blend_predictions(pending.pop(index)) for index in sorted(pending))

    def with_profile(self, profile: ModelProfile) -> "Predictor":
        """The same network, with other preprocessing or calibration."""
        predictor = copy.copy(self)
        predictor.profile = profile
        return predictor

    def with_variables(self, variables: Tree) -> "Predictor":
        """Other weights for the same compiled network."""
        predictor = copy.copy(self)
        predictor.variables = jax.device_put(variables, sharding.replicated(self._mesh))
        return predictor

    def _create_views(self, rgb: Photo, focal: float | None) -> list[View]:
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise InputError(f"A photo must be uint8 [height, width, 3], not {rgb.dtype} {list(rgb.shape)}.")
        check_pixels(size_of(rgb), "The photo")
        if focal is not None:
            check_focal(size_of(rgb), focal, "the photo")
        return create_views(self.profile, rgb, focal, self._resizes)

    def _create_jobs(self, photos: Sequence[tuple[Photo, float | None]]) -> list[_Job]:
        """Orders the views by size, so that equal ones share a batch."""
        views = [(view, index) for index, photo in enumerate(photos) for view in self._create_views(*photo)]
        views.sort(key=lambda pair: size_of(pair[0].image))
        return [_Job(view, index, position == len(views)) for position, (view, index) in enumerate(views, start=1)]

    def _run_network(self, jobs: Iterable[_Job]) -> Iterator[Channels]:
        for preprocessing, run in groupby(jobs, lambda job: job.view.profile.preprocessing):
            images, network = (job.view.image for job in run), partial(self._whole, preprocessing=preprocessing)
            if preprocessing.tile:
                yield from (predict_in_tiles(image, preprocessing.tile, network) for image in images)
            else:
                yield from network(images)

    def network_input(self, rgb: Photo) -> Photo:
        """A photo at the scale that the model was trained at, for `depthjax.analysis`."""
        (view,) = self._create_views(rgb, None)
        return view.image

    def _whole(self, images: Iterable[Photo], preprocessing: Preprocessing) -> Iterator[Channels]:
        min_size = preprocessing.padded_to or (0, 0)
        running: deque[tuple[tuple[Photo, ...], list[Array]]] = deque()
        for _, alike in groupby(images, lambda image: padded_size(_get_shown_size(image, min_size), self.model.pad_to)):
            for batch in batched(alike, self.batch_size):
                passes = [self._start(batch, min_size)]
                if self.flip:
                    passes.append(self._start([image[:, ::-1] for image in batch], min_size))
                running.append((batch, passes))
                if len(running) > 1:  # The device works on one batch while the host finishes the last.
                    yield from self._finish(*running.popleft())
        for last in running:
            yield from self._finish(*last)

    def _padded(self, image: Photo, min_size: Size) -> Photo:
        height, width = _get_shown_size(image, min_size)
        image = np.pad(image, ((0, height - image.shape[0]), (0, width - image.shape[1]), (0, 0)))
        # Exactly the model's own padding: the result is the same, and nearby sizes share a compilation.
        return np.pad(image, padding_for((height, width), self.model.pad_to)[1:], mode="edge")

    def _start(self, images: Sequence[Photo], min_size: Size) -> Array:
        padded = [self._padded(image, min_size) for image in images]
        rows = self._mesh.size if len(padded) <= self._mesh.size else self.batch_size
        batch = np.stack(padded + padded[-1:] * (rows - len(padded)))
        return predict_step(self.model, self.variables, jax.device_put(batch, sharding.by_rows(self._mesh)))

    def _finish(self, images: Sequence[Photo], passes: list[Array]) -> Iterator[Channels]:
        plain, *mirrored = jax.device_get(passes)
        for row, image in enumerate(images):
            height, width = size_of(image)
            channels = plain[row, :height, :width]
            yield (channels + mirrored[0][row, :height, :width][:, ::-1]) / 2 if mirrored else channels


def load(
    model: epath.PathLike, flip: bool = False, dtype: jax.typing.DTypeLike = jnp.float32, correction: str | None = None
) -> Predictor:
    """Opens a run folder, RUN@best or RUN@STEP, a converted or exported model, or a Hugging Face repository.

    `flip` averages each prediction with that of the mirrored photo. `correction` is how a focal
    length is allowed for: "resize" the photo, or "scale" its depth.
    """
    variables, card = StoredModel.open(model).read_weights()
    network = build_model(card.config, jnp.dtype(dtype).name)
    return Predictor(network, variables, card.profile, flip, correction=correction)
