"""Measures the `OutputCalibration` of a set of weights."""

import math
from dataclasses import replace

import numpy as np

from depthjax.data.opening import Opened, TrainingData
from depthjax.evaluation.evaluator import Evaluator, method_of
from depthjax.evaluation.uncertainty import fit_to_errors
from depthjax.images import resize_photo, resize_prediction, size_of
from depthjax.models.uncertainty import SKY
from depthjax.prediction.predictor import Predictor
from depthjax.profiles import ModelProfile, OutputCalibration
from depthjax.runtime import hosts

ZOOM_FRAMES, ERROR_FRAMES = 48, 100
PIXELS_OF_A_FRAME = 4000


def _measure_zoom_response(predictor: Predictor, opened: Opened) -> float | None:
    """How far a network that was trained with zoom follows it, on training photos and their centre crops.

    A longer lens and a smaller, nearer scene look much alike, so a network hedges, and its depth shrinks by less than
    the zoom. Labels of several real lenses keep their exact conversion.
    """
    profile, split, config = opened.profile, opened.training.split, opened.source.config
    zoom, camera = config.augment.zoom, profile.camera
    if zoom == 1 or camera.focal is None or camera.several_lenses or config.optimizer.only_uncertainty:
        return profile.calibration.zoom_response
    predict, shrinkings = predictor.with_profile(ModelProfile((profile,))), []
    for frame in split.frames(range(0, len(split), max(1, len(split) // ZOOM_FRAMES))):
        photo = frame.image[split.dataset.view(size_of(frame.image))]
        middle = tuple(slice(margin := int(side * (1 - 1 / zoom) / 2), side - margin) for side in size_of(photo))
        whole, near = predict(photo)[middle], predict(resize_photo(photo[middle], size_of(photo)))
        shrinkings.append(np.log(whole).mean() - np.log(near).mean())
    response = np.mean(shrinkings) / np.log(zoom)
    return float(np.clip(response, 0, 1)) if np.isfinite(response) else 1.0


def _fit_errors(predictor: Predictor, opened: Opened, zoom_response: float | None) -> tuple[float, float] | None:
    """On val frames. A model that was fine-tuned may have been fitted to every training frame before this run."""
    if not predictor.model.uncertainty:
        return None
    profile = ModelProfile((replace(opened.profile, calibration=OutputCalibration(zoom_response, (1.0, 0.0))),))
    evaluator, rng = Evaluator(opened.validation.split, opened.source.config, profile), np.random.default_rng(0)
    indices = range(0, len(evaluator.split), math.ceil(len(evaluator.split) / ERROR_FRAMES))
    samples = []
    for frame, (depth, spread) in evaluator.predictions(method_of(predictor.with_profile(profile)), indices):
        truth = evaluator.scored_truth(frame)
        depth, spread = (resize_prediction(np.asarray(values), size_of(truth)) for values in (depth, spread))
        if len(valid := np.flatnonzero((truth > 0) & (depth > 0) & (spread < SKY))):
            chosen = rng.choice(valid, PIXELS_OF_A_FRAME)  # As many of each, since scores are means over frames.
            samples.append((spread.flat[chosen], np.log(depth.flat[chosen] / truth.flat[chosen])))
    return fit_to_errors(*np.hstack(samples)) if samples else None


def calibrate_profile(predictor: Predictor, data: TrainingData) -> ModelProfile:
    """`data.profile`, calibrated for the weights of `predictor`. Every host must call it."""
    measured = {}
    with hosts.together():
        for opened in data.sources:
            zoom_response = _measure_zoom_response(predictor, opened)
            measured[opened.profile.source] = OutputCalibration(
                zoom_response, _fit_errors(predictor, opened, zoom_response)
            )
    # An inherited source that this run has no frames of takes the first one's fit.
    default_fit = next(iter(measured.values())).error_fit
    return ModelProfile(
        tuple(
            replace(
                profile, calibration=measured.get(profile.source, profile.calibration._replace(error_fit=default_fit))
            )
            for profile in data.profile.sources
        )
    )
