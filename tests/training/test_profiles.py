"""Preprocessing and calibration belong to the weights, and depth is continuous in the focal length."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import depthjax
from depthjax import library
from depthjax.images import size_of
from depthjax.prediction import predictor as predictor_module
from depthjax.prediction.lens import Lens
from depthjax.prediction.predictor import Predictor
from depthjax.profiles import ModelProfile, OutputCalibration
from tests import toy

IMAGE = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
SINGLE = ModelProfile.from_sizes((64, 96), (64, 96), 585.0)
MIXTURE = ModelProfile.from_mixture(
    {"long": SINGLE.sources[0], "wide": ModelProfile.from_sizes((64, 96), (32, 48), 300.0).sources[0]}
)


@pytest.mark.parametrize("profile", [SINGLE, MIXTURE], ids=["one source", "mixture"])
@given(focal=st.floats(150, 1000))
@example(focal=568.0)
@example(focal=418.9)
def test_depth_is_continuous_in_the_focal_length(monkeypatch, profile, focal):
    def predict_by_input_size(model, variables, images):
        """The worst case: between 2 and 3 m, at random for each size and content."""
        return np.stack([np.full(size_of(x), 2 + np.random.default_rng(int(x.sum())).random(), "f4") for x in images])

    monkeypatch.setattr(predictor_module, "predict_step", predict_by_input_size)
    predictor = Predictor(depthjax.create_model("toy"), {}, profile)
    depths = np.array([predictor(IMAGE, focal * 1.0005**index).mean() for index in range(8)])
    assert np.abs(np.diff(np.log(depths))).max() < 0.005


def test_zoom_response_of_zero_is_not_reported_as_a_correction():
    profile = ModelProfile((replace(SINGLE.sources[0], calibration=OutputCalibration(zoom_response=0.0)),))
    assert "metres are not corrected" in Lens(profile, focal=900.0).optics((64, 96), "a.png").remark


@pytest.mark.parametrize("flip_probability", [0, 1])
def test_example_has_the_real_camera(rooms, flip_probability):
    shutil.copytree(rooms, "data")
    Path("data/intrinsics.txt").write_text("80 82 30 20 96 64")
    settings = {"data.root": "data", "data.focal": None, "data.size": None, "augment.rotate_degrees": 0}
    config = library.load_config(toy.__file__, settings | {"augment.flip_probability": flip_probability})
    camera = next(library.open_data(config).batches()).camera[0]
    np.testing.assert_allclose(camera, [[80, 0, 65 if flip_probability else 30], [0, 82, 20], [0, 0, 1]], rtol=1e-5)


def test_fine_tuning_inherits_the_input_size_and_the_focal_length(run, trained, rooms):
    command = ["inspect", "--config=folder", f"--config.model.start_from={trained}", f"--config.data.root={rooms}"]
    printed = run(*command, "--config.data.depth_scale=1000", "--out=inherited")
    assert "are brought to 32x48. Focal length 78.0" in printed
    printed = run(*command, "--config.data.depth_scale=1000", "--config.data.longest_side=72", "--out=stated")
    assert "are brought to 48x72" in printed


@pytest.mark.slow
def test_documented_command_adds_an_uncertainty_and_keeps_the_depth(run, refused, trained):
    rooms = toy.write_rooms(Path("mine"), (("train", 4), ("val", 12)))
    settings = [f"model.start_from={trained}", f"data.root={rooms}", "optimizer.only_uncertainty=true", "num_steps=5"]
    command = ["--config=folder", *(f"--config.{setting}" for setting in (*settings, "data.depth_scale=1000"))]
    assert "keeps the depth" in refused(*command, "--config.data.longest_side=80")
    assert "keeps the depth" in refused(*command, "--config.model.max_depth=20")
    assert "from step 0" not in run(*command, "--workdir=run")
    for model, focal in (("run", None), ("run", 110.0), ("run@best", 60.0)):
        actual = depthjax.load(model).with_uncertainty(IMAGE, focal).depth
        np.testing.assert_allclose(actual, depthjax.load(trained)(IMAGE, focal), rtol=1e-5)


def test_evaluate_says_when_it_assumes_the_training_camera(run, trained):
    assert "is assumed" not in run("evaluate", trained)
    other = toy.write_rooms(Path("other"), (("val", 19),))
    printed = run("evaluate", trained, f"--config.data.root={other}", "--config.data.depth_scale=1000")
    assert "training camera's field of view is assumed" in printed
