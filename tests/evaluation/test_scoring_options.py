"""Alignment, the boundary score, errors by distance, intervals, and MoGe's layout."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from scipy import stats

from depthjax import plugins
from depthjax.evaluation.alignment import ALIGNMENTS
from depthjax.evaluation.intervals import difference_interval, mean_interval
from depthjax.evaluation.metrics import METRICS, boundary_f1
from depthjax.evaluation.protocols import PROTOCOLS
from depthjax.evaluation.scorer import Scorer
from depthjax.shapes import Prediction
from tests import toy

seeds = st.integers(0, 2**31)


def line_through(x, y):
    return np.polyval(np.polyfit(x, y, 1), x)


FITS = {
    "median": lambda ours, truth: ours * np.median(truth) / np.median(ours),
    "scale_shift": line_through,
    "scale_shift_inverse": lambda ours, truth: 1 / line_through(1 / ours, 1 / truth),
}


@pytest.mark.parametrize("name", FITS)
@given(seeds)
def test_alignment_is_fitted_to_the_valid_pixels_before_clipping(name, seed):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(2, 6, (12, 16)).astype(np.float32)
    ours = (50 * truth + rng.uniform(20, 60, truth.shape)).astype(np.float32)
    truth[:3] = 0
    expected = np.mean(np.abs(FITS[name](ours[3:].ravel().astype(float), truth[3:].ravel()) / truth[3:].ravel() - 1))
    measured = Scorer(PROTOCOLS["plain"], ALIGNMENTS[name])(Prediction(ours), truth, 10.0, "")
    assert measured.scores["abs_rel"] == pytest.approx(expected, rel=1e-4)


def f1_pair_by_pair(ours, truth):
    scores, thresholds = [], np.linspace(1.05, 1.25, 10)
    for threshold in thresholds:
        precision = recall = 0
        for down, across in ((0, 1), (0, -1), (1, 0), (-1, 0)):
            pairs = [((y, x), (y + down, x + across)) for y, x in itertools.product(*map(range, truth.shape))]
            pairs = [(a, b) for a, b in pairs if min(b) >= 0 and max(b) < len(truth) and truth[a] and truth[b]]
            found, true = ({a for a, b in pairs if depth[a] / depth[b] > threshold} for depth in (ours, truth))
            precision += len(found & true) / max(len(found), 1) / 4
            recall += len(found & true) / max(len(true), 1) / 4
        scores.append(2 * precision * recall / (precision + recall) if precision else 0)
    return np.dot(scores, thresholds) / thresholds.sum()


@given(seeds)
def test_the_boundary_score_follows_its_definition(seed):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(2, 2.8, (6, 6))
    ours = 3 * truth * rng.uniform(0.9, 1.1, truth.shape)
    truth *= rng.random(truth.shape) > 0.1
    assert boundary_f1(ours, truth, truth > 0) == pytest.approx(f1_pair_by_pair(ours, truth))


def test_the_boundary_score_of_a_box_in_place_and_a_pixel_off():
    box = np.pad(np.full((4, 4), 2.0), 4, constant_values=4.0)
    assert boundary_f1(7 * box, box, box > 0) == pytest.approx(1)
    # Three quarters of the top and the bottom edge still coincide, and nothing of the sides.
    assert boundary_f1(np.roll(box, 1, axis=1), box, box > 0) == pytest.approx(0.375)


def test_intervals_agree_with_scipy():
    values = np.random.default_rng(0).normal(3, 1, (400, 1))
    for count, tolerance in ((5, 1e-12), (400, 0.01)):
        expected = stats.ttest_1samp(values[:count, 0], 0).confidence_interval()
        assert mean_interval(values[:count])[:, 0] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("frames", [30, 200])
def test_intervals_cover_the_mean_of_skewed_errors(frames):
    errors, mean = np.random.default_rng(0).lognormal(-2, 0.6, (frames, 2000)), np.exp(-2 + 0.6**2 / 2)
    low, high = mean_interval(errors)
    assert 0.93 <= np.mean((low <= mean) & (mean <= high)) <= 0.97


@pytest.mark.parametrize(("seeds", "luck"), [(1, 0), (4, 0.005)])
def test_paired_intervals_cover_the_true_difference(seeds, luck):
    rng = np.random.default_rng(0)
    hardness = rng.lognormal(-2, 0.6, (100, 2000))
    first, second = (
        hardness + shift + rng.normal(0, 0.01, (seeds, 100, 2000)) + rng.normal(0, luck, (seeds, 1, 2000))
        for shift in (0, 0.02)
    )
    low, high = difference_interval(first, second)
    assert 0.93 <= np.mean((low <= 0.02) & (high >= 0.02)) <= 0.97


@pytest.fixture
def evaluate(run):
    """Scores predictions of two frames whose halves are at 1.5 m and 12 m."""
    truth = np.float32([1.5, 12]).repeat(8)[:, None].repeat(16, axis=1)

    def evaluate(predict, *flags):
        for name in "ab":
            toy.save(Path(f"val/rgb/{name}.png"), np.zeros((16, 16, 3), np.uint8))
            toy.save(Path(f"val/depth/{name}.png"), (1000 * truth).astype(np.uint16))
            toy.save(Path(f"saved/{name}.npy"), predict(truth))
        printed = run(
            "evaluate",
            "--config=folder",
            "--config.data.root=.",
            "--config.data.depth_scale=1000",
            "--predictions=saved",
            "--out=results.json",
            "--overwrite",
            *flags,
        )
        return toy.results(Path()), printed

    return evaluate


def test_errors_by_distance_and_a_range_of_ones_own(evaluate):
    results, _ = evaluate(lambda truth: truth + 0.3)
    assert [(row["metres"], round(row["abs_rel"], 5)) for row in results["by_distance"]] == [
        ([1, 2], 0.2),
        ([8, 16], 0.025),
    ]
    for model_range in ("1", "80"):
        results, _ = evaluate(
            lambda truth: truth + 0.3, "--config.eval.max_depth=5", f"--config.model.max_depth={model_range}"
        )
        assert (results["abs_rel"], results["max_depth"]) == (pytest.approx(0.2), 5)


def test_relative_inverse_depth_is_aligned_and_labelled(evaluate):
    results, printed = evaluate(lambda truth: 900 / truth - 75, "--inverse", "--config.eval.align=scale_shift_inverse")
    assert results["abs_rel"] < 1e-5
    assert results["align"] == "scale_shift_inverse"
    assert "aligned by scale_shift_inverse" in printed


def test_a_metric_and_a_protocol_of_ones_own(evaluate, monkeypatch):
    monkeypatch.setitem(METRICS, "worst", None)
    monkeypatch.setitem(PROTOCOLS, "top", None)
    plugins.register_metric("worst", lambda ours, truth, valid: np.abs(ours - truth)[valid].max())
    plugins.register_protocol("top", plugins.Protocol(window=lambda size: np.s_[: size[0] // 2, :]))
    results, _ = evaluate(
        lambda truth: 2 * truth, "--config.eval.metrics=worst,boundary_f1", "--config.eval.protocol=top"
    )
    assert (results["worst"], results["intervals"]["worst"], results["boundary_f1"]) == (1.5, [1.5, 1.5], 0)


def test_moges_sets_are_scored_in_one_call(run, refused, trained):
    for name, unit in (("iBims-1", 1), ("DDAD", 4), ("Sintel", 1)):
        values = np.uint16([0, 1, 32767, 65534, 65535, 1]).repeat(16)[None].repeat(64, axis=0)
        fields = PngImagePlugin.PngInfo()
        for key, text in (("near", "1.0"), ("far", "16.0"), ("unit", str(unit))):
            fields.add_text(key, text)
        toy.save(Path(f"sets/{name}/scene/0/image.jpg"), np.zeros((64, 96, 3), np.uint8))
        Image.fromarray(values).save(f"sets/{name}/scene/0/depth.png", pnginfo=fields)
        Path(f"sets/{name}/scene/0/meta.json").write_text(
            json.dumps({"intrinsics": [[1, 0, 0.5], [0, 1.5, 0.5], [0, 0, 1]]})
        )
        Path(f"sets/{name}/.index.txt").write_text("scene/0\n")
        toy.save(Path(f"saved/{name}/scene/0.npy"), np.full((64, 96), 4.0 * unit))
    flags = "--config.data.name=moge", "--config.data.root=sets", "--out=results.json", "--overwrite"
    assert "left out unless eval.align is set: Sintel" in run(
        "evaluate", "--config=folder", "--predictions=saved", *flags
    )
    sources = toy.results(Path())["sources"]
    assert {name: part["abs_rel"] for name, part in sources.items()} == pytest.approx(
        {"DDAD": 6.75 / 4, "iBims-1": 6.75 / 4}, rel=1e-4
    )
    run("evaluate", trained, *flags, "--config.eval.align=median")
    assert [part["max_depth"] for part in toy.results(Path())["sources"].values()] == [None] * 3
    assert "not in metres" in refused("evaluate", trained, *flags, "--config.data.root=sets/Sintel")
