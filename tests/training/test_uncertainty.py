"""The uncertainty head: its training, its calibration, its scores, and every way to get it."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import depthjax
from depthjax.commands import cli
from depthjax.errors import InputError
from depthjax.evaluation.uncertainty import fit_to_errors, uncertainty_metrics
from depthjax.models.uncertainty import SKY
from tests import toy
from tests.helpers.predictions import PHOTO

ON = "--config.model.uncertainty=true"


@pytest.fixture(scope="module")
def unsure(tmp_path_factory, rooms):
    folder = tmp_path_factory.mktemp("unsure")
    assert (
        cli.main([toy.CONFIG, ON, "--config.keep_every=5", f"--config.data.root={rooms}", f"--workdir={folder}"]) == 0
    )
    return folder


def test_scores_of_a_case_worked_by_hand():
    truth, prediction = np.ones(4), np.array([1.1, 1.4, 1.2, 1.3])
    scores = uncertainty_metrics(prediction, truth, np.array([0.1, 0.11, 0.12, 0.13]))
    # The limits are 0.164, 0.181, 0.197 and 0.214, and the log errors 0.095, 0.336, 0.182 and 0.262.
    ours, oracle = np.array([0.1, 0.5 / 2, 0.7 / 3, 0.25]), np.array([0.1, 0.15, 0.2, 0.25])
    assert scores == pytest.approx({"coverage90": 0.5, "abs_rel_surer_half": 0.25, "ause": np.mean(ours - oracle)})


@given(st.floats(0.5, 3), st.floats(0.3, 3))
def test_the_fit_finds_the_deviation_that_errors_were_drawn_with(gain, floor):
    rng = np.random.default_rng(0)
    spread = np.exp(rng.normal(size=20_000)) / 20
    deviation = gain * np.hypot(spread, floor / 20)
    found_gain, found_floor = fit_to_errors(spread, rng.normal(0, deviation))
    np.testing.assert_allclose(np.hypot(found_gain * spread, found_floor), deviation, rtol=0.15)


def test_the_head_leaves_the_depth_as_it_was(unsure, trained):
    np.testing.assert_allclose(depthjax.load(unsure)(PHOTO), depthjax.load(trained)(PHOTO), rtol=1e-4)


@pytest.mark.slow
def test_the_head_leaves_the_depth_as_it_was_under_gradient_clipping(run, rooms, trained):
    command = [toy.CONFIG, f"--config.data.root={rooms}", "--config.optimizer.clip_norm=0.01"]
    run(*command, "--workdir=plain")
    run(*command, ON, "--workdir=with_head")
    expected = depthjax.load("plain")(PHOTO)
    np.testing.assert_allclose(depthjax.load("with_head")(PHOTO), expected, rtol=1e-4)
    assert np.abs(expected / depthjax.load(trained)(PHOTO) - 1).max() > 1e-3


def test_same_weights_have_one_calibration_and_every_checkpoint_has_its_own(unsure):
    best_step = json.loads((unsure / "results.json").read_text())["best_on_validation"]["step"]
    by_name = {name: depthjax.load(f"{unsure}@{name}").with_uncertainty(PHOTO) for name in ("best", best_step)}
    np.testing.assert_array_equal(by_name["best"], by_name[best_step])
    assert len({depthjax.load(f"{unsure}@{step}").profile for step in (5, 8, 10)}) == 3


def test_each_checkpoint_is_calibrated_and_scored(run, unsure, rooms):
    predictor, covered = depthjax.load(unsure), []
    for photo in sorted((rooms / "val/rgb").iterdir()):
        depth, uncertainty = predictor.with_uncertainty(np.asarray(Image.open(photo)))
        truth = np.asarray(Image.open(rooms / "val/depth" / photo.name)) / 1000
        covered.append(np.mean(np.abs(np.log(depth / truth)) < 1.645 * uncertainty))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.01) == toy.results(unsure)["coverage90"]
    assert "only other frames test its coverage" in run("evaluate", f"{unsure}@5", "--out=results.json")
    other = toy.write_rooms(Path("other"), (("train", 17), ("val", 2)))
    assert "test its coverage" not in run("evaluate", unsure, f"--config.data.root={other}")
    assert toy.results(Path())["coverage90"] == pytest.approx(0.9, abs=0.01)
    assert (
        depthjax.load(f"{unsure}@5").profile.sources[0].calibration.error_fit
        != predictor.profile.sources[0].calibration.error_fit
    )


def test_predict_and_the_exports_give_the_same_uncertainty(run, unsure):
    photo = PHOTO[::2, ::2]  # The training size.
    expected = depthjax.load(unsure).with_uncertainty(photo)
    run("export", unsure, "--out=model")
    run("predict", "model", toy.save(Path("a.png"), photo), "--out=out", "--format=uncertainty,uncertainty_color,ply")
    np.testing.assert_array_equal(np.load("out/a_uncertainty.npy"), expected.uncertainty)
    assert b"property float uncertainty" in Path("out/a.ply").read_bytes()
    run("export", unsure, "--format=stablehlo", "--out=graph")
    exported = jax.export.deserialize(bytearray(Path("graph").read_bytes())).call(np.float32(photo[None] / 255))
    np.testing.assert_allclose(np.array(exported)[:, 0], expected, rtol=1e-4)


def test_onnx_gives_the_same_uncertainty(run, request):
    onnxruntime = pytest.importorskip("onnxruntime")
    photo, unsure = PHOTO[::2, ::2], request.getfixturevalue("unsure")
    run("export", unsure, "--format=onnx", "--out=model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    exported = session.run(["depth", "uncertainty"], {"images": np.float32(photo[None] / 255)})
    np.testing.assert_allclose(np.array(exported)[:, 0], depthjax.load(unsure).with_uncertainty(photo), rtol=1e-4)


def test_an_uncertainty_that_is_missing_or_not_calibrated_is_refused(run, refused, trained, unsure):
    toy.save(Path("a.png"), PHOTO)
    assert "only_uncertainty=true" in refused("predict", trained, "a.png", "--out=out", "--format=uncertainty")
    assert "needs model.uncertainty" in refused(toy.CONFIG, "--config.optimizer.only_uncertainty=true")
    run("export", unsure, "--out=early")
    card = Path("early/config.json")
    values = json.loads(card.read_text())
    values["camera"]["error_fit"] = None
    card.write_text(json.dumps(values))
    with pytest.raises(InputError, match="not calibrated yet"):
        depthjax.load("early").with_uncertainty(PHOTO)


@pytest.mark.slow
def test_a_trained_model_gains_a_head_that_knows_sky_and_keeps_its_depth(run, trained, rooms):
    shutil.copytree(rooms, "data")
    for number, path in enumerate(sorted(Path("data").glob("*/rgb/*"))):
        labels, sky = Path(str(path).replace("rgb", "depth")), np.s_[:24, 48 * (number % 2) :]
        photo, depth = np.array(Image.open(path)), np.array(Image.open(labels))
        photo[sky][:, :48], depth[sky][:, :48] = (0, 0, 255), 60_000
        toy.save(path, photo), toy.save(labels, depth)
    settings = [
        f"model.start_from={trained}",
        "optimizer.only_uncertainty=true",
        "data.root=data",
        "data.depth_scale=1000",
        "num_steps=500",
    ]
    settings += ["data.max_depth=10", "eval_every=0", "checkpoint_every=0", "log_every=50"]
    command = [toy.CONFIG, ON, *(f"--config.{setting}" for setting in settings), "--workdir=run"]
    run(*command)
    assert "is finished" in run(*command)
    np.testing.assert_allclose(depthjax.load("run")(PHOTO), depthjax.load(trained)(PHOTO), rtol=1e-6)
    says_sky = depthjax.load("run").with_uncertainty(photo).uncertainty > SKY / 2
    assert np.mean(says_sky == (depth == 60_000)) > 0.97
