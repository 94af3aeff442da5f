"""Several data sets in one run, and zoom."""

from collections import Counter
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import depthjax
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.config.sources import sources_of
from depthjax.data.augment import zoomed
from depthjax.data.opening import open_for_training
from depthjax.errors import InputError
from depthjax.models import variants
from depthjax.models.layers import PatchConv
from depthjax.models.parts import Encoder
from depthjax.prediction import predictor as predictor_module
from depthjax.shapes import Example
from tests import toy


def write_walls(root, size, metres, scale):
    for index, split in enumerate(["train"] * 3 + ["val"] * 2):
        toy.save(Path(f"{root}/{split}/rgb/{index}.png"), np.full((*size, 3), 100 + index, np.uint8))
        toy.save(Path(f"{root}/{split}/depth/{index}.png"), np.full(size, metres * scale, np.uint16))


@pytest.fixture
def settings():
    """A near wall through a lens of 40 pixels, and a far one through 80, as the network sees them."""
    write_walls("room", (64, 96), 3, 1000)
    write_walls("street", (32, 96), 30, 256)
    room = {"root": "room", "focal": 80, "depth_scale": 1000, "weight": 3, "max_depth": 10}
    street = {"root": "street", "focal": 80, "depth_scale": 256, "size": "32,96", "max_depth": 80}
    sources = {"room": room, "street": street}
    return {f"sources.{label}.{key}": str(value) for label, keys in sources.items() for key, value in keys.items()}


def batches(settings, start=0, host=0, hosts=1):
    loader = open_for_training(resolve(override(toy.get_config(), {"num_steps": "12"} | settings))).loader
    with loader.batches(start, host, hosts) as stream:
        return list(stream)


def test_sources_come_by_weight_unpadded_and_through_one_camera(settings):
    stream = batches(settings)
    assert Counter((batch.image.shape[1:3], float(batch.depth.max())) for batch in stream) == {
        ((32, 48), 3): 9,
        ((32, 96), 15): 3,
    }
    assert all(np.mean(batch.depth > 0) > 0.9 for batch in stream)
    assert [np.hypot(*batch.camera[0, 0, :2]) for batch in stream] == pytest.approx([40] * 12)


@pytest.mark.parametrize("street_size", ["32,96", "32,48"])
def test_batches_are_the_same_for_any_hosts_and_after_resuming(settings, street_size):
    settings["sources.street.size"] = street_size
    halves = [batches(settings, 5, host, 2) for host in range(2)]
    for whole, *parts in zip(batches(settings)[5:], *halves, strict=True):
        np.testing.assert_array_equal(np.concatenate([part.image for part in parts]), whole.image)


class Shades(Encoder):
    """Without the toy model's noise, so that it can learn two walls exactly."""

    strides = (4,)

    @nn.compact
    def __call__(self, images, drop_path_seeds):
        return [PatchConv(8, 4, name="patches")(images)]


@pytest.mark.slow
def test_a_mixture_learns_true_metres_for_each_camera(run, settings, monkeypatch):
    monkeypatch.setitem(variants.MODELS, "shades", (Shades(), variants.MODELS["toy"][1]))
    settings |= {"num_steps": "160", "eval_every": "0", "checkpoint_every": "0", "log_every": "80"}
    settings |= {"model.name": "shades", "sources.street.size": "32,48", "augment.brightness": "0"}
    for path in Path("street").glob("*/rgb/*"):
        toy.save(path, np.full((32, 96, 3), 218 + int(path.stem), np.uint8))
    settings["sources.street.focal"] = "160"
    run(toy.CONFIG, "--workdir=run", *(f"--config.{key}={value}" for key, value in settings.items()))
    results = toy.results(Path("run"))
    room, street = results["sources"].values()
    assert (room["max_depth"], street["max_depth"]) == (10, 80)
    assert max(room["abs_rel"], street["abs_rel"]) < 0.05
    assert results["abs_rel"] == pytest.approx((room["abs_rel"] + street["abs_rel"]) / 2)

    run("export", "run", "--out=model")
    assert str(Path.cwd()) not in Path("model/config.json").read_text()
    assert depthjax.load("model")(np.full((32, 96, 3), 220, np.uint8)).mean() == pytest.approx(30, rel=0.05)
    run(
        "evaluate",
        "model",
        "--config.sources.room.root=room",
        "--config.sources.street.root=street",
        "--out=results.json",
    )
    assert toy.results(Path())["abs_rel"] == pytest.approx(results["abs_rel"])
    assert "2 images" in run("evaluate", "model", "--config.data.root=room", "--config.data.depth_scale=1000")


def test_mistakes_name_the_source(refused, settings):
    flags = [f"--config.{key}={value}" for key, value in settings.items() if "max_depth" not in key]
    assert "street: The train labels run" in (message := refused(toy.CONFIG, *flags))
    assert "sources.street.depth_scale" in message
    assert "sources.room.weight must be above 0" in refused(toy.CONFIG, *flags, "--config.sources.room.weight=0")
    with pytest.raises(InputError, match="Did you mean kitti"):
        override(load_config("nyu_kitti"), {"sources.kiti.root": "a"})


def test_a_source_inherits_how_frames_are_shown_and_nothing_about_their_files():
    (source,) = sources_of(override(toy.get_config(), {"sources.a.root": "a", "data.depth_scale": "256"}))
    assert (source.config.data.size, source.config.data.focal, source.config.data.depth_scale) == ((32, 48), None, None)


@given(st.floats(0.6, 1.6))
def test_zoom_enlarges_a_square_about_the_centre(zoom):
    square = np.pad(np.ones((80, 80), np.float32), ((60, 60), (110, 110)))
    shown = zoomed(Example((255 * np.dstack([square] * 3)).astype(np.uint8), square), (100, 150), zoom)
    for mask in (shown.depth > 0, shown.image[..., 0] > 127):
        rows, columns = np.nonzero(mask[15:85, 35:115])
        assert np.ptp(columns) + 1 == pytest.approx(40 * zoom, abs=1.5)
        assert (rows.mean() + 15, columns.mean() + 35) == pytest.approx((49.5, 74.5), abs=1)


def test_zoom_keeps_the_true_width_of_what_is_seen():
    write_walls("room", (64, 96), 4, 1000)
    for path in Path("room/train/depth").iterdir():
        toy.save(path, np.pad(np.full((64, 32), 4000, np.uint16), ((0, 0), (32, 32))))
    settings = {"data.root": "room", "data.size": "64,96", "augment.zoom": "1.6", "augment.rotate_degrees": "0"}
    settings["data.depth_scale"] = "1000"
    depths = np.concatenate([batch.depth for batch in batches(settings)])
    metres, pixels = depths[:, 32, 48], np.count_nonzero(depths[:, 32], axis=1)
    assert metres.min() < 3 < 5.5 < metres.max()
    np.testing.assert_allclose(metres * pixels, 4 * 32, rtol=0.06)


def test_a_network_that_follows_zoom_by_half_is_corrected_by_half(run, monkeypatch):
    def by_apparent_width(model, variables, images):
        widths = (np.asarray(images)[:, 16, :48, 0] / 255).sum(1)
        return np.ones(images.shape[:3], np.float32) * np.float32(12 / np.sqrt(widths))[:, None, None]

    write_walls("room", (64, 96), 3, 1000)
    post = np.pad(np.full((64, 32, 3), 255, np.uint8), ((0, 0), (32, 32), (0, 0)))
    for path in Path("room").glob("*/rgb/*"):
        toy.save(path, post)
    monkeypatch.setattr(predictor_module, "predict_step", by_apparent_width)
    run(
        toy.CONFIG,
        "--config.data.root=room",
        "--config.data.depth_scale=1000",
        "--config.augment.zoom=2",
        "--workdir=run",
    )
    predictor = depthjax.load("run")
    assert predictor.profile.sources[0].calibration.zoom_response == pytest.approx(0.5, abs=0.01)
    assert predictor(post[8:56, 12:84], focal=78.0).mean() == pytest.approx(3, rel=0.02)
