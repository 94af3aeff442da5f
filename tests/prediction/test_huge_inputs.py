"""One huge input costs only itself."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.errors import JaxRuntimeError

import depthjax
from depthjax.prediction import predictor as predictor_module
from depthjax.prediction.predictor import Predictor
from depthjax.prediction.tiles import predict_in_tiles
from depthjax.profiles import ModelProfile
from tests import toy
from tests.helpers.predictions import PHOTO

NYU, KITTI = (
    ModelProfile.from_sizes((480, 640), (480, 640), 518.86),
    ModelProfile.from_sizes((352, 1216), (352, 1216), 721.54),
)


def sizes_shown(monkeypatch, camera, millimetres):
    """To the network, for 4:3 photos through lenses of these 35 mm equivalents."""
    sizes = set()
    monkeypatch.setattr(
        predictor_module, "predict_step", lambda _, __, x: sizes.add(x.shape[1:3]) or np.ones(x.shape[:3], np.float32)
    )
    photos = ((np.zeros((600, 800, 3), np.uint8), focal * 1000 / 43.27) for focal in millimetres)
    list(Predictor(depthjax.create_model("toy"), {}, camera).stream(photos))
    return sizes


def test_a_zoom_lens_needs_few_compilations(monkeypatch):
    assert len(sizes_shown(monkeypatch, NYU, np.linspace(18, 55, 8))) <= 3
    assert len(sizes_shown(monkeypatch, KITTI, np.linspace(24, 70, 8))) <= 4


def test_the_widest_lens_is_enlarged_only_so_far(monkeypatch):
    ((height, width),) = sizes_shown(monkeypatch, KITTI, [13])
    assert height * width < 6 * 352 * 1216


def test_a_photo_that_the_device_cannot_hold_is_named_and_the_others_are_written(run, trained, monkeypatch):
    step = predictor_module.predict_step

    def small_device(model, variables, images):
        if images.shape[1] > 32:
            raise JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return step(model, variables, images)

    monkeypatch.setattr(predictor_module, "predict_step", small_device)
    for name in "abcde":
        toy.save(Path(f"in/{name}.png"), PHOTO.swapaxes(0, 1) if name == "c" else PHOTO)
    assert "c.png: RESOURCE_EXHAUSTED" in run("predict", trained, "in", "--out=out", "--format=npy", status=1)
    assert sorted(os.listdir("out")) == ["a.npy", "b.npy", "d.npy", "e.npy"]


@given(st.tuples(*[st.integers(1, 64)] * 4))
def test_tiles_cover_the_image_and_go_back_where_they_came_from(sides):
    photo = PHOTO[: sides[0], : sides[1]]
    depth = predict_in_tiles(photo, sides[2:], lambda tiles: (np.float32(tile) for tile in tiles))
    np.testing.assert_allclose(depth, photo, rtol=1e-5)


@pytest.mark.slow
def test_four_photos_of_108_megapixels_take_the_memory_of_one(trained, tmp_path):
    Path("in").mkdir()
    cv2.imwrite("in/0.jpg", cv2.resize(PHOTO, (12_000, 9_000)))
    for index in (1, 2, 3):
        os.link("in/0.jpg", f"in/{index}.jpg")
    assert toy.peak_gigabytes("predict", trained, tmp_path / "in", f"--out={tmp_path}/out", "--format=png16,color") < 3
    assert len(os.listdir("out")) == 8


@pytest.mark.slow
def test_frames_of_24_megapixels_train_with_a_crop_as_the_error_advises(refused, tmp_path):
    for index, split in enumerate(("train", "val")):
        toy.save(Path(f"{split}/rgb/a.jpg"), cv2.resize(PHOTO, (6000, 4000)))
        toy.save(Path(f"{split}/depth/a.png"), np.full((4000, 6000), 3000 + index, np.uint16))
    command = [
        toy.CONFIG,
        f"--config.data.root={tmp_path}",
        f"--workdir={tmp_path}/run",
        "--config.num_steps=2",
        "--config.data.depth_scale=1000",
    ]
    command += ["--config.data.size=None", "--config.data.focal=None"]
    assert "data.crop" in refused(*command)
    assert toy.peak_gigabytes(*command, "--config.data.crop=256,256") < 3
    assert depthjax.load("run").profile.sources[0].preprocessing.tile == (256, 256)
