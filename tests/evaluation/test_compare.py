"""`depthjax compare` and `depthjax sweep`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depthjax.commands import cli
from tests import toy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def swept(tmp_path_factory, rooms):
    out = tmp_path_factory.mktemp("swept")
    settings = [f"--config.data.root={rooms}", "--config.eval_every=0", "--config.checkpoint_every=0"]
    grid = ["--grid", "augment.brightness", "0.1", "0.5", "--seeds", "0", "1"]
    assert cli.main(["sweep", toy.CONFIG, *settings, *grid, f"--out={out}"]) == 0
    return out


def rows_in(path):
    return json.loads(Path(path).read_text())["tables"][0]["rows"]


def test_seeds_are_pooled_and_the_keys_that_differ_are_shown(run, swept):
    folders = sorted(swept.glob("*_seed?"))
    scores = np.reshape([toy.results(folder)["abs_rel"] for folder in folders], (2, 2))
    assert "augment.brightness" in run("compare", *folders, "--out=out")
    for first, second in (rows_in("out/comparison.json"), rows_in(swept / "toy.json")):
        assert (first["settings"], second["settings"]) == ({"augment.brightness": 0.1}, {"augment.brightness": 0.5})
        figures = second["scores"]["abs_rel"]
        assert (figures["mean"], figures["deviation"]) == pytest.approx((scores[1].mean(), scores[1].std(ddof=1)))
        assert figures["interval"][0] < scores[1].mean() - scores[0].mean() < figures["interval"][1]
    assert f"| 0.1 | 2 | {scores[0].mean():.4f} ±" in Path("out/comparison.md").read_text()
    assert rf"& 0.1 & 2 & {scores[0].mean():.4f} $\pm$" in Path("out/comparison.tex").read_text()
    assert Image.open("out/differences.png").height > 3000


def test_a_run_its_export_and_its_results_file_do_not_differ(run, trained, rooms):
    run("export", trained, "--out=<b>a&b_|")
    scoring = f"--config.data.root={rooms}"
    run("compare", trained, "<b>a&b_|", trained / "results.json", scoring, "--metrics=rmse", "--out=out")
    assert r"| \<b\>a\&b\_\| |" in Path("out/comparison.md").read_text()
    assert r"a\&b\_\textbar{} &" in Path("out/comparison.tex").read_text()
    assert [row["scores"]["rmse"]["difference"] for row in rows_in("out/comparison.json")[1:]] == pytest.approx([0, 0])


def test_other_frames_or_other_scoring_are_refused(run, refused, trained, rooms):
    shutil.copytree(rooms, "data")
    shutil.copy("data/train/depth/room0.png", "data/val/depth/room1.png")
    for setting, cause in (
        ("data.root=data", "identity"),
        ("eval.align=median", "eval.align"),
        ("eval.max_depth=3", "range"),
    ):
        run("evaluate", trained, f"--config.{setting}", "--out=other.json", "--overwrite")
        assert cause in refused("compare", trained, "other.json")
    assert "+0.0000" in run("compare", trained, "other.json", "--config.eval.max_depth=3")
    Path("other_per_image.csv").unlink()
    assert "other_per_image.csv" in refused("compare", trained, "other.json")
