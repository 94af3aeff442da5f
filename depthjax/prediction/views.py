"""The network inputs for one image, and how their predictions combine.

A network's depth jumps when its input is resized by even a pixel. So an image of another focal length is resized only
to fixed zoom levels, and the two nearest are blended, which makes depth continuous in the focal length.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import jax
import numpy as np

from depthjax.camera import Region, whole
from depthjax.images import resize_photo, resize_prediction, size_of
from depthjax.models.depth_model import IMAGENET_MEAN
from depthjax.models.uncertainty import ErrorFit
from depthjax.prediction.tiles import Channels
from depthjax.profiles import MOST_PIXELS_OVER_TRAINING, ModelProfile, SourceProfile
from depthjax.shapes import Photo, Prediction, Size

ZOOM_STEP = 2 ** (1 / 4)  # Between zoom levels.
UNBLENDED_FRACTION = 0.18  # Of a step, which is 3% of the focal length. That near a level, it alone is predicted.
MAX_ENLARGEMENT = 2.0  # Of the usual input size. Scaling the depth corrects for the rest.
CANVAS_STEP = math.sqrt(2)  # Between the sides of canvases, so that a zoom lens needs few compilations.


class View(NamedTuple):
    profile: SourceProfile
    image: Photo  # At the training scale.
    region: Region  # The part of `image` that is not canvas.
    depth_factor: float
    weight: float

    def decode(self, channels: Channels) -> Prediction:
        depth, *others = np.moveaxis(np.atleast_3d(channels[self.region]), -1, 0)
        fit = self.profile.calibration.error_fit
        return Prediction(depth * np.float32(self.depth_factor), ErrorFit(*fit)(*others) if fit and others else None)


def _round_up_to_canvas(side: int, training_side: int) -> int:
    sides = (round(training_side * CANVAS_STEP**step) for step in count())
    return next(canvas_side for canvas_side in sides if canvas_side >= side)


def _center_on_canvas(image: Photo, training_size: Size) -> tuple[Photo, Region]:
    """Places `image` on gray where it would lie in a training frame, since networks read position too."""
    height, width = size_of(image)
    canvas_size = [_round_up_to_canvas(*sides) for sides in zip((height, width), training_size, strict=True)]
    canvas = np.full((*canvas_size, 3), np.rint(255 * np.array(IMAGENET_MEAN)), np.uint8)
    top, left = (canvas.shape[0] - height) // 2, (canvas.shape[1] - width) // 2
    region = np.s_[top : top + height, left : left + width]
    canvas[region] = image
    return canvas, region


def _weigh_zoom_levels(profile: SourceProfile, size: Size, focal: float) -> dict[int, float]:
    """At level n, the image is smaller than in training by `ZOOM_STEP` ** n."""
    preprocessing = profile.preprocessing
    pixel_ratio = math.prod(preprocessing.input_size) / math.prod(preprocessing.get_input_size(size))
    enlargement = min(MAX_ENLARGEMENT, max(math.sqrt(MOST_PIXELS_OVER_TRAINING * pixel_ratio), 1.0))
    min_level = math.ceil(round(-math.log(enlargement, ZOOM_STEP), 6))
    level, fraction = divmod(max(math.log(profile.get_zoom(size, focal), ZOOM_STEP), min_level), 1)
    weight = float(np.interp(fraction, (UNBLENDED_FRACTION, 1 - UNBLENDED_FRACTION), (0, 1)))
    return {int(level) + offset: value for offset, value in enumerate((1 - weight, weight)) if value}


def create_views(profile: ModelProfile, image: Photo, focal: float | None, resizes: bool | None) -> list[View]:
    """With `resizes` false, only the depth is scaled for `focal`. None does that if the network was trained to."""
    size, views = size_of(image), []
    for source, source_weight in profile.weigh_sources(size, focal):
        trained_to_scale = source.camera.several_lenses or source.calibration.zoom_response is not None
        is_resized = not trained_to_scale if resizes is None else resizes
        for level, weight in (_weigh_zoom_levels(source, size, focal) if focal and is_resized else {0: 1.0}).items():
            input_size = source.preprocessing.get_input_size(size, ZOOM_STEP**level)
            shown, region = resize_photo(image, input_size), whole(input_size)
            if level:
                shown, region = _center_on_canvas(shown, source.preprocessing.input_size)
            depth_factor = source.get_depth_factor(size, focal, input_size)
            views.append(View(source, shown, region, depth_factor, source_weight * weight))
    return views


def blend_predictions(weighted: Sequence[tuple[float, Prediction]]) -> Prediction:
    """The weighted mean of (weight, prediction) pairs, at the largest of their sizes."""
    weights, predictions = zip(*weighted, strict=True)
    if len(predictions) == 1:
        return predictions[0]
    size = max((size_of(prediction.depth) for prediction in predictions), key=math.prod)

    def blend(*maps: np.ndarray) -> np.ndarray:
        return np.average([resize_prediction(x, size) for x in maps], axis=0, weights=np.float32(weights))

    return jax.tree.map(blend, *predictions)
