"""Every flag of `predict` changes its output or is rejected."""

from pathlib import Path

import numpy as np
import pytest
from etils import epath
from PIL import ExifTags, Image

import depthjax
from depthjax.commands import predict
from depthjax.images import read_photo_file, read_stored_depth
from depthjax.prediction import predictor as predictor_module
from depthjax.prediction.predictor import Predictor
from depthjax.shapes import Prediction
from tests import toy
from tests.helpers.predictions import EVERY_PIXEL, PHOTO, exif_with, read_points
from tests.helpers.videos import write_clip


@pytest.fixture
def command(trained):
    return ["predict", trained, toy.save(Path("a.png"), PHOTO), "--out=out"]


@pytest.fixture
def predict_depth(run, command):
    def predict_depth(*flags):
        run(*command, "--format=npy", "--overwrite", *flags)
        return np.load("out/a.npy")

    return predict_depth


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--points=all"], "--points chooses the points"),
        (["--unfiltered"], "--unfiltered chooses the points"),
        (["--mask=a.png"], "--mask chooses the points"),
        (["--max-uncertainty=0.1"], "--max-uncertainty chooses the points"),
        (["--max-uncertainty=0.1", "--format=ply"], "has no uncertainty"),
        (["--range=1,2", "--format=npy,png16"], "--range limits only"),
        (["--correction=scale"], "--correction needs a focal length"),
        *((["--range=50,60", f"--format=npy,{kind}"], "No point of a is left") for kind in ("ply", "glb", "html")),
    ],
)
def test_ineffective_flag_is_rejected(run, command, flags, expected):
    assert expected in run(*command, *flags, status=1)
    assert not Path("out").exists()


def test_flip_averages_with_the_mirrored_prediction(predict_depth, trained):
    predictor = depthjax.load(trained)
    expected = (predictor(PHOTO) + predictor(PHOTO[:, ::-1])[:, ::-1]) / 2
    assert not np.allclose(expected, predictor(PHOTO), rtol=1e-3)
    np.testing.assert_allclose(predict_depth("--flip"), expected, rtol=1e-4)


def test_correction_selects_scaling_or_resizing(predict_depth, monkeypatch):
    monkeypatch.setattr(predictor_module, "predict_step", lambda _, __, images: np.full(images.shape[:3], 2, "f4"))
    toy.save(Path("a.png"), PHOTO, exif=exif_with(FocalLengthIn35mmFilm=45))
    focal_ratio = 45 * np.hypot(64, 96) / np.hypot(24, 36) / 78
    np.testing.assert_allclose(predict_depth("--correction=scale"), 2 * focal_ratio, rtol=1e-3)
    np.testing.assert_allclose(predict_depth("--correction=resize"), 2, rtol=0.03)
    np.testing.assert_allclose(predict_depth("--correction=scale", "--focal=156"), 4, rtol=1e-3)


def test_ignore_exif_uses_the_training_focal_length(predict_depth, refused, trained):
    expected = predict_depth()
    toy.save(Path("a.png"), PHOTO, exif=exif_with(FocalLengthIn35mmFilm=45))
    assert not np.allclose(predict_depth(), expected, rtol=1e-3)
    np.testing.assert_array_equal(predict_depth("--ignore-exif"), expected)
    clip = write_clip(Path("v.mkv"), [0])
    assert "only to photos" in refused("predict", trained, clip, "--out=out", "--ignore-exif")


def test_dtype_sets_the_compute_precision(predict_depth):
    relative_error = np.abs(predict_depth("--dtype=bfloat16") / predict_depth("--dtype=float32") - 1)
    assert 0 < relative_error.max() < 0.05


def test_max_uncertainty_filters_points(run, command, monkeypatch):
    uncertainty = np.full((64, 96), 0.1, np.float32)
    uncertainty[:10] = 0.3
    prediction = Prediction(np.full((64, 96), 2, np.float32), uncertainty)
    monkeypatch.setattr(Predictor, "check_has_uncertainty", lambda self: None)
    monkeypatch.setattr(Predictor, "unresized", lambda self, photos: (prediction for _ in photos))
    run(*command, "--format=ply", *EVERY_PIXEL, "--max-uncertainty=0.2")
    assert len(read_points(Path("out/a.ply").read_bytes())["xyz"]) == 54 * 96


@pytest.mark.parametrize("suffix", ["npy", "png"])
def test_prediction_of_a_rotated_photo_is_read_back_upright(run, command, trained, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    toy.save(Path("a.png"), PHOTO[::-1, ::-1], exif=exif)
    run(*command)
    values, scale = read_stored_depth(epath.Path(f"out/a.{suffix}"), of_photo=read_photo_file(epath.Path("a.png")))
    np.testing.assert_allclose(values / (scale or 1), depthjax.load(trained)(PHOTO), atol=6e-4)


def test_other_formats_and_frames_are_never_deleted(run, refused, trained):
    command = ["predict", trained, toy.save(Path("a.jpg"), PHOTO), write_clip(Path("v.mkv"), range(3)), "--out=out"]
    run("predict", trained, toy.save(Path("b_color.jpg"), PHOTO), "--out=out")
    run(*command, "--format=color,npy")
    before = toy.contents(Path("out"))
    run(*command, "--format=ply")
    run("predict", trained, toy.save(Path("b.jpg"), PHOTO), "--out=out", "--format=npy", "--overwrite")
    assert "b_color.png" in refused("predict", trained, "b.jpg", "--out=out")
    run(*command, "--format=color,npy", "--focal=0.01", "--overwrite", status=1)
    assert "v_frames/000000.npy" in refused(
        "predict", trained, write_clip(Path("v.mkv"), [0]), "--out=out", "--format=npy"
    )
    assert "past the end of this video: 000001.npy, 000002.npy" in run(*command, "--format=npy", "--overwrite")
    assert before.items() < toy.contents(Path("out")).items()


def test_video_frames_do_not_collide_with_photos(refused, trained):
    toy.save(Path("in/v_frames/000000.jpg"), PHOTO)
    write_clip(Path("in/v.mkv"), [0])
    assert "overwrite an output" in refused("predict", trained, "in", "--out=out", "--format=npy", "--overwrite")


def test_concurrent_command_cannot_replace_an_output(refused, command, monkeypatch):
    check_outputs = predict.check_outputs

    def check_then_lose_race(*arguments):
        check_outputs(*arguments)
        toy.save(Path("out/a.npy"), np.arange(3))

    monkeypatch.setattr(predict, "check_outputs", check_then_lose_race)
    assert "Another process created" in refused(*command, "--format=npy")
    assert np.load("out/a.npy").tolist() == [0, 1, 2]
