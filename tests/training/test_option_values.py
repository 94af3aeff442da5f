"""Options of the optimizer, the loss, the head and the augmentation, against values worked out by hand."""

import colorsys

import jax
import numpy as np
import optax
import pytest

import depthjax
from depthjax import library
from depthjax.config.base import base_config
from depthjax.config.loading import override
from depthjax.config.rules import resolve
from depthjax.data.augment import augment
from depthjax.models.depth_model import variable_shapes
from depthjax.models.heads import DepthHead
from depthjax.shapes import Example
from depthjax.training.configure import schedule_of
from depthjax.training.optimizer import make_optimizer
from tests import toy


def create_config(**settings):
    return resolve(override(base_config(), {key.replace("__", "."): str(value) for key, value in settings.items()}))


def test_clip_norm_scales_the_gradient_that_adam_sees():
    gradients = {"head": {"layer": {"bias": np.float32([30, 40])}}}
    optimizer = make_optimizer(0.0, clip_norm=5.0)
    first_moment = optax.tree.get(optimizer.update(gradients, optimizer.init(gradients), gradients)[1], "mu")
    np.testing.assert_allclose(first_moment["head"]["layer"]["bias"], [0.3, 0.4], rtol=1e-5)


def test_decay_fraction_is_the_length_of_the_decay():
    config = create_config(num_steps=100, optimizer__decay="plateau", optimizer__decay_fraction=0.4)
    np.testing.assert_allclose(schedule_of(config)(np.array([10, 60, 80, 100])), [1e-4, 1e-4, 5e-5, 0], atol=1e-10)


@pytest.mark.parametrize("scale_invariance", [0, 0.75])
def test_scale_invariance_discounts_a_global_scale_error(scale_invariance):
    batch = Example(np.zeros((1, 4, 4, 3), np.uint8), np.ones((1, 4, 4), np.float32))
    loss = library.loss(create_config(loss__scale_invariance=scale_invariance), np.e * batch.depth, batch)
    assert loss == pytest.approx(10 * (1 - scale_invariance) ** 0.5, rel=1e-3)


def test_start_depth_is_what_an_untrained_head_predicts():
    outputs, _ = DepthHead(start_depth=2.7).init_with_output(jax.random.key(0), np.zeros((1, 2, 2, 3), np.float32))
    np.testing.assert_allclose(outputs.depth, 2.7, rtol=1e-5)


@pytest.mark.slow
def test_normalize_global_window_changes_the_depth_with_the_same_weights():
    models = [depthjax.create_model("dwin_nano", normalize_global_window=value) for value in (False, True)]
    assert variable_shapes(models[0]) == variable_shapes(models[1])
    variables, images = toy.random_variables(models[0]), np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    plain, normalized = (
        jax.jit(model.encoder.apply)({"params": variables["params"]["encoder"]}, images, None) for model in models
    )
    np.testing.assert_allclose(plain[0], normalized[0], atol=1e-5)  # Only odd blocks attend to the global window.
    assert np.abs(plain[1] - normalized[1]).max() > 1e-2


def draw_images(image, **settings):
    options = create_config(augment__color_probability=1, augment__flip_probability=0, **settings).augment
    example, rng = Example(image, np.ones(image.shape[:2], np.float32)), np.random.default_rng(0)
    return np.stack([augment(example, image.shape[:2], rng, options).image for _ in range(300)]).astype(float)


def test_contrast_scales_about_mid_gray():
    drawn = draw_images(np.uint8([[[78] * 3, [177] * 3]]), augment__contrast=0.4)[:, 0, :, 0]
    np.testing.assert_allclose(drawn.sum(1), 255, atol=1)
    np.testing.assert_allclose(np.percentile(np.diff(drawn) / 99, [0, 100]), [0.6, 1.4], atol=0.03)


def test_channel_gain_is_drawn_for_each_channel():
    gains = draw_images(np.full((1, 1, 3), 100, np.uint8), augment__channel_gain=0.2)[:, 0, 0] / 100
    np.testing.assert_allclose([gains.min(0), gains.max(0)], [[0.8] * 3, [1.2] * 3], atol=0.02)
    assert np.abs(np.corrcoef(gains.T)[np.triu_indices(3, 1)]).max() < 0.2


def test_hue_degrees_rotates_the_chroma_and_keeps_the_luma():
    drawn = draw_images(np.uint8([[[170, 110, 90]]]), augment__hue_degrees=30)[:, 0, 0]
    luma, in_phase, quadrature = np.array([colorsys.rgb_to_yiq(*pixel) for pixel in drawn]).T
    assert np.ptp(luma) < 2
    assert np.degrees(np.ptp(np.arctan2(quadrature, in_phase))) == pytest.approx(60, abs=3)


def test_rotate_probability_is_the_fraction_of_rotated_images():
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    drawn = draw_images(image, augment__rotate_degrees=20, augment__rotate_probability=0.25)
    assert np.mean((drawn != image).any((1, 2, 3))) == pytest.approx(0.25, abs=0.06)


@pytest.mark.slow
def test_summary_uses_devices_and_its_rows_add_up():
    settings = [toy.CONFIG, "--config.model.uncertainty=true", "--devices=2"]
    printed = toy.finish(toy.start("summary", *settings))
    *rows, total = (
        int(line.split()[1].replace(",", "")) for line in printed.splitlines() if line.endswith("parameters")
    )
    assert (len(rows), sum(rows)) == (4, total)
    assert "on 2 x cpu" in printed
