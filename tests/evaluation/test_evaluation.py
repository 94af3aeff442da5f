import csv
import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from depthjax.config.loading import load_config, override
from depthjax.errors import InputError
from depthjax.evaluation.metrics import benchmark_metrics, eigen_metrics
from depthjax.evaluation.papers import paper_row
from depthjax.evaluation.protocols import PROTOCOLS
from depthjax.evaluation.scorer import Scorer
from depthjax.shapes import Prediction
from tests import toy


def test_metrics_by_hand():
    scores = benchmark_metrics(np.array([2.5, 2.0]), np.array([2.0, 4.0]))
    logs = math.log(1.25), math.log(0.5)
    assert scores == pytest.approx(
        {
            "abs_rel": (0.25 + 0.5) / 2,
            "sq_rel": (0.25 / 2 + 4 / 4) / 2,
            "rmse": math.sqrt((0.25 + 4) / 2),
            "rmse_log": math.sqrt((logs[0] ** 2 + logs[1] ** 2) / 2),
            "log10": (math.log10(1.25) + math.log10(2)) / 2,
            "silog": 100 * (logs[0] - logs[1]) / 2,
            "delta1": 0,  # Strictly below 1.25.
            "delta2": 0.5,
            "delta3": 0.5,
            "sq_error_rel": 100 * (0.25**2 + 0.5**2) / 2,
            "abs_error_rel": 37.5,
            "irmse": 1000 * math.sqrt((0.1**2 + 0.25**2) / 2),
        }
    )


@given(st.integers(0, 1000), st.floats(0.1, 10))
def test_silog_ignores_scale_and_relative_errors_ignore_units(seed, factor):
    prediction, truth = np.random.default_rng(seed).uniform(1, 9, (2, 50))
    scores = eigen_metrics(prediction, truth)
    assert eigen_metrics(factor * prediction, truth)["silog"] == pytest.approx(scores["silog"])
    in_other_units = eigen_metrics(factor * prediction, factor * truth)
    assert all(in_other_units[name] == pytest.approx(scores[name]) for name in ("abs_rel", "log10", "delta1"))


@pytest.mark.parametrize(
    ("name", "size", "view_corner", "rows", "columns"),
    [
        ("nyu", (480, 640), (0, 0), (45, 471), (41, 601)),
        ("kitti_garg", (375, 1242), (23, 13), (166, 372), (56, 1185)),
        ("kitti_garg_full", (375, 1242), (23, 13), (153, 371), (44, 1197)),
        ("kitti_garg_full", (370, 1224), (18, 4), (151, 366), (43, 1180)),
        ("kitti_eigen", (352, 1216), (0, 0), (117, 321), (43, 1172)),
        ("kitti_benchmark", (352, 1216), (0, 0), (0, 352), (0, 1216)),
        ("sunrgbd", (427, 561), (0, 0), (45, 427), (41, 561)),
    ],
)
def test_exactly_the_published_window_is_scored(name, size, view_corner, rows, columns):
    protocol, (top, left) = PROTOCOLS[name], view_corner
    truth, prediction = np.full(size, 5, np.float32), np.full(size, 1e6, np.float32)
    prediction[slice(*rows), slice(*columns)] = 5
    view = np.s_[top:, left : left + 1216]
    assert Scorer(protocol)(Prediction(prediction[view]), truth, 80.0, "frame").scores["rmse"] == 0
    assert (protocol.scored_truth(truth, 80.0) > 0).sum() == (rows[1] - rows[0]) * (columns[1] - columns[0])


@pytest.mark.parametrize(
    ("name", "far", "error"), [("nyu", 10, 0), ("sunrgbd", 9, 0.25), ("kitti_benchmark", 100, 0.48)]
)
def test_far_truth_is_dropped_capped_or_kept(name, far, error):
    truth = np.full((352, 1216) if "kitti" in name else (480, 640), 4, np.float32)
    truth[::2] = far
    measured = Scorer(PROTOCOLS[name])(Prediction(np.full_like(truth, 4)), truth, 80.0, "frame")
    assert measured.scores["abs_rel"] == pytest.approx(error)


def test_a_nan_fails_the_evaluation():
    prediction = np.ones((480, 640), np.float32)
    prediction[0, 0] = np.nan
    with pytest.raises(InputError, match="kitchen has NaN"):
        Scorer(PROTOCOLS["nyu"])(Prediction(prediction), np.ones_like(prediction), 10.0, "kitchen")


@pytest.fixture
def saved(rooms, tmp_path):
    """Predictions that are 10% too far in room 0, 20% in room 1 and so on."""
    for index in range(7):
        truth = np.asarray(Image.open(rooms / "val" / "depth" / f"room{index}.png"))
        depth = truth * (1.1 + index / 10)
        if index % 2:
            toy.save(tmp_path / "saved" / f"room{index}.npy", depth / 1000)
        else:
            toy.save(tmp_path / "saved" / f"room{index}.png", np.rint(depth).astype(np.uint16))
    return ["evaluate", toy.CONFIG, f"--config.data.root={rooms}", "--config.model.max_depth=20", "--predictions=saved"]


def test_saved_predictions_are_scored_image_by_image(run, saved, tmp_path):
    assert "7 images" in run(*saved, "--out=out/mine.json")
    assert json.loads((tmp_path / "out/mine.json").read_text())["abs_rel"] == pytest.approx(0.4, abs=1e-4)
    rows = list(csv.DictReader((tmp_path / "out/mine_per_image.csv").open()))
    assert [(row["name"], round(float(row["abs_rel"]), 3)) for row in rows] == [
        (f"room{i}", (i + 1) / 10) for i in range(7)
    ]
    assert Image.open(tmp_path / "out/mine_worst.png").height > 1000


def test_missing_or_misscaled_predictions_are_refused(refused, saved, tmp_path):
    path = tmp_path / "saved" / "room3.npy"
    np.save(path, 1000 * np.load(path))
    assert "room3.npy is 1.4e+03 times the truth" in refused(*saved)
    np.save(path, np.load(path).T / 1000)
    assert "Save predictions upright" in refused(*saved)
    path.unlink()
    assert "no prediction for 1 of 7 frames: room3" in refused(*saved)


def test_empty_frames_are_counted_and_names_stay_text(run, trained, rooms, tmp_path):
    shutil.copytree(rooms, "data")
    for kind in ("rgb", "depth"):
        (tmp_path / f"data/val/{kind}/room0.png").rename(tmp_path / f"data/val/{kind}/=1+1.png")
    toy.save(tmp_path / "data/val/depth/room1.png", np.zeros((64, 96), np.uint16))
    assert "1 frames have no pixel to score" in run(
        "evaluate", trained, "--config.data.root=data", "--out=results.json"
    )
    assert (toy.results(tmp_path)["images"], toy.results(tmp_path)["empty_images"]) == (6, 1)
    assert "\n'=1+1," in (tmp_path / "results_per_image.csv").read_text()


def test_scores_do_not_depend_on_the_batch_size(run, trained, tmp_path):
    run("evaluate", trained, "--config.batch_size=3", "--out=results.json")
    assert toy.results(tmp_path)["images"] == 7
    assert toy.results(tmp_path)["rmse"] == pytest.approx(toy.results(trained)["rmse"], rel=1e-5)


def test_a_ten_metre_model_under_an_eighty_metre_config_is_refused(refused, trained):
    assert "model.max_depth=10.0" in refused("evaluate", trained, "--config.model.max_depth=80")
    assert "model.max_depth=10.0" in refused("evaluate", trained, "--config=trap_s_kitti")
    assert "ends at 10 m" in refused("evaluate", trained, "--config.eval.protocol=kitti_garg")


# From the Trap authors' scorer: delta1 to 3, AbsRel, SqRel, RMSE, RMSE log, log10, SILog.
AUTHORS_SCORES = {
    "kitti": [0.49443, 0.89013, 0.96669, 0.25626, 1.84784, 7.94574, 0.30870, 0.10904, 30.22447],
    "nyu": [0.40526, 0.85620, 0.94888, 0.29675, 0.38943, 1.13915, 0.33978, 0.12335, 31.92111],
}


@pytest.mark.parametrize("name", AUTHORS_SCORES)
def test_scores_equal_the_trap_authors(run, real_data, tmp_path, name):
    if name == "kitti":
        drive, stems = "2011_09_26_drive_0001_sync", [f"{number:010d}" for number in (5, 50, 100)]
        lines = [
            f"2011_09_26/{drive}/image_02/data/{s}.png {drive}/proj_depth/groundtruth/image_02/{s}.png" for s in stems
        ]
        ramp = np.linspace(40, 5, 352)[:, None] * np.linspace(0.9, 1.1, 1216)
    else:
        stems = [f"rgb_{number:05d}" for number in (0, 50, 100)]
        lines = [f"/{stem}.jpg /sync_depth_{stem[4:]}.png 518.8579" for stem in stems]
        ramp = np.linspace(5, 1.5, 480)[:, None] * np.linspace(0.9, 1.1, 640)
    (tmp_path / "list.txt").write_text("\n".join(lines))
    for stem in stems:
        toy.save(tmp_path / "saved" / f"{stem}.npy", ramp)
    data = [f"--config.data.root={real_data / 'samples' / name}", "--config.data.val_list=list.txt"]
    printed = run("evaluate", f"--config=trap_l_{name}", *data, "--predictions=saved", "--out=results.json")
    results = toy.results(tmp_path)
    columns = ["delta1", "delta2", "delta3", "abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "silog"]
    assert [results[column] for column in columns] == pytest.approx(AUTHORS_SCORES[name], abs=2e-5)
    assert "subset" in printed
    assert "subset" in results["notes"][0]
    assert results["paper"] == {}


def test_a_papers_row_stands_only_beside_that_very_network():
    assert paper_row(load_config("trap_s_nyu"), "nyu")[0]["abs_rel"] == 0.100
    assert paper_row(load_config("dwin_large_kitti"), "kitti_garg")[0]["abs_rel"] == 0.047
    wider = override(load_config("trap_s_nyu"), {"model.decoder_widths": "8,8,8,8,8"})
    for config in (wider, load_config("ablations:trap_s_bs2"), load_config("dwin_xxtiny_nyu")):
        assert paper_row(config, "nyu") == ({}, [])
