import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depthjax.images import to_metres
from depthjax.training.losses import scale_invariant_loss


def pair(seed=0, batch=4):
    return np.random.default_rng(seed).uniform(0.5, 9, (2, batch, 6, 8)).astype(np.float32)


def loss_and_gradient(prediction, truth, group_size=1):
    (total, groups), gradient = jax.value_and_grad(scale_invariant_loss, has_aux=True)(prediction, truth, group_size)
    return float(total), int(groups), np.asarray(gradient)


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(1, 3))
def test_is_the_papers_formula_over_consecutive_groups(seed, batch, group_size):
    prediction, truth = pair(seed, batch)
    truth[truth < 3] = 0
    expected = []
    for start in range(0, batch, group_size):
        p, t = prediction[start : start + group_size], truth[start : start + group_size]
        error = np.log(p[t > 0]) - np.log(t[t > 0])
        expected.append(10 * np.sqrt((error**2).sum() / error.size - 0.85 * error.sum() ** 2 / error.size**2))
    total, groups = scale_invariant_loss(prediction, truth, group_size)
    assert (float(total), groups) == (pytest.approx(sum(expected), rel=1e-5), len(expected))


def test_an_empty_image_adds_nothing():
    prediction, truth = pair()
    truth[1] = 0
    total, groups, gradient = loss_and_gradient(prediction, truth)
    alone = loss_and_gradient(prediction[[0, 2, 3]], truth[[0, 2, 3]])
    assert (total, groups) == (pytest.approx(alone[0]), 3)
    np.testing.assert_allclose(gradient, np.insert(alone[2], 1, 0, axis=0), rtol=1e-5)


def test_a_batch_of_empty_images_and_a_perfect_prediction_have_no_gradient():
    prediction, truth = pair()
    for labels, count in ((0 * truth, 0), (prediction, 4)):
        total, groups, gradient = loss_and_gradient(prediction, labels)
        assert (total, groups, np.abs(gradient).max()) == (0, count, 0)


def test_one_valid_pixel():
    prediction, truth = np.full((1, 4, 4), 2, np.float32), np.zeros((1, 4, 4), np.float32)
    truth[0, 1, 1] = 1
    total, _, gradient = loss_and_gradient(prediction, truth)
    assert total == pytest.approx(10 * 0.15**0.5 * np.log(2), rel=1e-5)
    assert gradient.sum() == pytest.approx(10 * 0.15**0.5 / 2, rel=1e-4)


@pytest.mark.parametrize("hole", [0, -1, np.nan, np.inf, 65535])
def test_holes_leave_the_gradient_of_the_clean_pixels(hole):
    prediction, truth = pair()
    stored = 1000 * truth
    stored[:, :, 5:] = hole
    clean = loss_and_gradient(prediction[:, :, :5], truth[:, :, :5])
    for labels in [to_metres(stored, 1000)] + [stored / 1000] * (hole != 65535):
        total, _, gradient = loss_and_gradient(prediction, labels)
        assert total == pytest.approx(clean[0], rel=1e-5)
        np.testing.assert_allclose(gradient, np.pad(clean[2], ((0, 0), (0, 0), (0, 3))), rtol=1e-3, atol=1e-6)


def test_a_broken_prediction_is_not_hidden():
    prediction, truth = pair()
    prediction[0, 0, 0] = np.nan
    assert np.isnan(loss_and_gradient(prediction, truth)[0])
