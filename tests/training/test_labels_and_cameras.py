"""Which labels count, and that training, scoring and prediction have one camera."""

import json
import shutil
from functools import cache
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import depthjax
from depthjax.camera import Intrinsics
from depthjax.config.rules import resolve
from depthjax.data.calibration import Calibration
from depthjax.data.datasets import open_split
from depthjax.data.loader import Examples, Loader
from depthjax.data.profiling import create_profile
from depthjax.data.survey import survey
from depthjax.errors import InputError
from depthjax.evaluation.evaluator import Evaluator, method_of
from depthjax.evaluation.protocols import PROTOCOLS
from depthjax.evaluation.scorer import Scorer
from depthjax.models.depth_model import padding_for
from depthjax.prediction import predictor as predictor_module
from depthjax.prediction.lens import Lens
from depthjax.prediction.predictor import Predictor
from depthjax.profiles import ModelProfile
from depthjax.shapes import Example, Prediction
from depthjax.sharding import make_mesh
from depthjax.training.configure import build_trainer
from tests import toy
from tests.helpers.own_data import opened
from tests.helpers.predictions import EVERY_PIXEL, PHOTO, exif_with, points_of, read_points

TOY = depthjax.create_model("toy")


@cache
def gradients():
    trainer = build_trainer(resolve(toy.get_config()), make_mesh())
    variables, images = toy.random_variables(trainer.model), np.stack([PHOTO[:32, :32]] * 4)
    return jax.jit(lambda depths: trainer.gradients(variables, Example(images, depths), 0, 0)[0])


@given(st.integers(0, 1000), st.sampled_from([10.0, 10.01, 1000.0, 1e10, np.inf, np.nan, -1.0, 1e-4]))
def test_labels_that_do_not_count_change_neither_loss_nor_score(seed, value):
    rng = np.random.default_rng(seed)
    prediction, truth = rng.uniform(1, 9, (2, 4, 32, 32)).astype(np.float32)
    sky = rng.random(truth.shape) < 0.3
    with_sky, with_holes = (np.where(sky, np.float32(fill), truth) for fill in (value, 0))
    assert toy.same(gradients()(with_sky), gradients()(with_holes))
    scores = [
        Scorer(PROTOCOLS["plain"])(Prediction(prediction[0]), labels[0], 10.0, "") for labels in (with_sky, with_holes)
    ]
    assert scores[0] == scores[1]


def write_list(frames, splits=("train", "val")):
    """From (photo, metres, focal length) to a data set in the working folder."""
    for index, (photo, depth, _) in enumerate(frames):
        toy.save(Path(f"{index}.png"), photo)
        toy.save(Path(f"{index}.npy"), depth.astype(np.float32))
    for split in splits:
        lines = [f"{index}.png,{index}.npy,{focal or ''}" for index, (*_, focal) in enumerate(frames)]
        Path(f"{split}.csv").write_text("\n".join(lines))
    return [toy.CONFIG, "--config.data.root=.", "--config.data.depth_scale=1", "--config.data.focal=None"]


RAMP = np.linspace(2, 8, 64)[:, None].repeat(96, axis=1)


@pytest.mark.parametrize("sky", [1000.0, 1e10, 12.0, np.linspace(900, 1000, 96)], ids=["far", "huge", "near", "dome"])
def test_a_sky_of_any_size_is_left_out_and_its_share_is_printed(run, sky):
    depth = RAMP.copy()
    depth[:32] = sky
    toy.save(Path("right/0.npy"), RAMP)
    printed = run(
        "evaluate",
        *write_list([(PHOTO, depth, None)]),
        "--predictions=right",
        "--config.model.max_depth=10",
        "--out=results.json",
    )
    assert "50% of the labels left out" in printed
    assert toy.results(Path())["abs_rel"] == pytest.approx(0, abs=1e-7)


def test_labels_that_a_wider_lens_puts_out_of_reach_are_refused_with_the_range_that_they_need(run, refused):
    command = [*write_list([(PHOTO, RAMP, 160), (PHOTO, RAMP, 160), (PHOTO, RAMP, 64)]), "--workdir=run"]
    assert "its range ends at 4 m, but its labels run to 8 m. That needs a model.max_depth above 20." in refused(
        *command
    )
    assert "1% of the labels left out" in run(*command, "--config.model.max_depth=19.7", "--config.num_steps=1")
    assert depthjax.load("run").profile.sources[0].camera.several_lenses
    with pytest.raises(InputError, match="several lenses"):
        depthjax.load("run", correction="resize")


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(30, 120), st.integers(30, 120), st.floats(0.7, 1.6)), min_size=1, max_size=4))
def test_a_model_that_has_fitted_its_frames_scores_them_well(monkeypatch, cameras):
    frames = []
    for index, (height, width, zoom) in enumerate(cameras):
        photo, depth = (
            np.full((height, width, 3), (index + 1, 255, 0), np.uint8),
            np.full((height, width), 2.0 + index / 2),
        )
        frames.append((photo, depth, zoom * max(height, width)))
    write_list(frames)
    config = resolve(toy.get_config())
    config.update(batch_size=len(frames), num_steps=1)
    config.augment.update(rotate_degrees=0.0, color_probability=0.0)
    config.data.update(root=".", depth_scale=1.0, focal=None, size=None)
    found = survey(open_split(config.data, "train"))
    source_profile = create_profile(found, config.data, None)
    profile = ModelProfile((source_profile,))
    with Loader(Examples(found.split, source_profile, config)).batches(0) as batches:
        batch = next(batches)

    def look_of(image):
        """Its colour, its size, and how much of it is black."""
        padded = np.pad(image, padding_for(image.shape[:2], 32)[1:], mode="edge")
        return padded[..., 0].max(), padded.shape, round((padded[..., 1] == 0).mean(), 1)

    learned = {look_of(image): depth.max() for image, depth in zip(batch.image, batch.depth, strict=True)}

    def recite(model, variables, images):
        """Knows its labels, but only for a frame that is shown to it as in training."""
        return np.stack([np.full(image.shape[:2], learned.get(look_of(image), 9.9)) for image in np.asarray(images)])

    monkeypatch.setattr(predictor_module, "predict_step", recite)
    scored = Evaluator(found.split, config, profile).score(method_of(Predictor(TOY, {}, profile)))
    assert max(row.abs_rel for row in scored) < 1e-5


@pytest.mark.slow
def test_a_real_network_on_two_cameras_is_scored_as_it_was_trained(run):
    walls = [(np.full((64, 96, 3), 200, np.uint8), np.full((64, 96), focal / 20), focal) for focal in (60, 60, 120)]
    run(
        *write_list(walls),
        "--config.num_steps=60",
        "--config.eval_every=0",
        "--config.checkpoint_every=0",
        "--workdir=run",
    )
    run("export", "run", "--out=model")
    run(
        "evaluate",
        "model",
        "--config.data.root=.",
        "--config.data.depth_scale=1",
        "--config.eval.include_training_frames=true",
        "--out=results.json",
    )
    assert toy.results(Path())["abs_rel"] == toy.results(Path("run"))["abs_rel"] < 0.1


@given(st.floats(0.6, 4), st.floats(150, 500), st.sampled_from(["resize", "scale"]))
def test_resizing_a_photo_with_its_intrinsics_keeps_its_metres_and_its_cloud(monkeypatch, factor, focal, correction):
    monkeypatch.setattr(predictor_module, "predict_step", lambda _, __, images: 2 + np.float32(images)[..., 0] / 100)
    predictor = Predictor(TOY, {}, ModelProfile.from_sizes((240, 320), (120, 160), 260.0), correction=correction)
    lens = Lens(predictor.profile, calibration=Calibration(Intrinsics(focal, focal, 150, 130), (240, 320), "file"))
    photo = np.linspace(0, 255, 320).astype(np.uint8)[None, :, None].repeat(240, 0).repeat(3, 2)

    def cloud(photo):
        optics = lens.optics(photo.shape[:2], "photo")
        points = points_of(photo, next(predictor.unresized([(photo, optics.focal)])), optics.intrinsics)["xyz"]
        return np.percentile(points, [5, 50, 95], axis=0)

    np.testing.assert_allclose(cloud(cv2.resize(photo, None, fx=factor, fy=factor)), cloud(photo), rtol=0.02, atol=0.03)


@pytest.mark.parametrize("text", ["720 720 432 288", "39 39 23.5 15.5", "78 78 31.5 47.5"])
def test_intrinsics_for_another_size_are_refused_on_every_path(refused, rooms, trained, text):
    shutil.copytree(rooms, "data")
    Path("data/intrinsics.txt").write_text(text)
    for command in (
        [toy.CONFIG, "--config.data.root=data"],
        ["evaluate", trained, "--config.data.root=data"],
        ["prepare", "folder", "--source=data"],
    ):
        assert "far from the centre of room0" in refused(*command)
    with pytest.raises(InputError, match="far from the centre"):
        Calibration(Intrinsics(*map(float, text.split())), None, "file").for_picture((64, 96), "a")


def test_intrinsics_that_state_their_size_are_rescaled_to_each_frame(run, refused, trained):
    large = cv2.resize(PHOTO, (192, 128))
    command = write_list([(PHOTO, RAMP, None), (PHOTO, RAMP, None), (large, np.kron(RAMP, np.ones((2, 2))), None)])
    assert "data.focal is in pixels, but" in refused(*command, "--config.data.focal=78")
    assert "--focal is in pixels, but" in refused("predict", trained, "1.png", "2.png", "--focal=78", "--out=out")
    Path("intrinsics.txt").write_text("78 78 47.5 31.5")
    assert "far from the centre of 2" in refused(*command)
    Path("intrinsics.txt").write_text("39 0 23.5\n0 39 15.5\n0 0 1\n48 32")
    run("prepare", "folder", "--source=.", "--config.data.depth_scale=1", "--out=pack")
    for root in (".", "pack"):
        assert [frame.focal for frame in opened(root, depth_scale=1.0).frames(range(3))] == [78, 78, 156]
    run("predict", trained, "0.png", "--intrinsics=intrinsics.txt", "--format=ply", *EVERY_PIXEL, "--out=out")
    x, _, z = read_points(Path("out/0.ply").read_bytes())["xyz"].T
    np.testing.assert_allclose([(x / z).min(), (x / z).max()], [-47.5 / 78, 47.5 / 78], rtol=1e-5)


def test_the_exif_of_a_cropped_photo_is_not_trusted():
    lens = Lens(ModelProfile.from_sizes((480, 640), (480, 640), 518.86))
    exif = exif_with(FocalLengthIn35mmFilm=36, ExifImageWidth=3000, ExifImageHeight=2000)
    assert [lens.optics(size, "a", exif).focal for size in ((1000, 1500), (3000, 2000))] == pytest.approx([1500, 3000])
    cropped = lens.optics((2000, 1500), "a", exif)
    assert (cropped.focal, cropped.remark[:7]) == (None, "cropped")


def test_a_run_of_format_1_learns_its_lenses_when_its_command_is_run_again(run):
    command = [*write_list([(PHOTO, RAMP, 80), (PHOTO, RAMP, 80), (PHOTO, RAMP, 120)]), "--workdir=run"]
    run(*command)
    card = json.loads(Path("run/config.json").read_text())
    card["camera"] = {key: card["camera"][key] for key in ("frame_size", "input_size", "focal")}
    del card["identities"], card["kind"]
    Path("run/config.json").write_text(json.dumps(card | {"format_version": 1}))
    assert "from step 10" in run(*command)
    assert depthjax.load("run").profile.sources[0].camera.several_lenses
