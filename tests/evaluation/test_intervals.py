import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.data.sequences import assign_clusters
from depthjax.evaluation.intervals import mean_interval
from depthjax.evaluation.papers import paper_row
from tests import toy


@pytest.mark.parametrize("template", ["sequence{0}/{1}", "frame{0}{1:02d}"], ids=["directories", "one directory"])
def test_interval_covers_the_mean_of_correlated_sequences(template):
    rng, sequence_count = np.random.default_rng(0), 5 if "/" in template else 10
    names = [template.format(sequence, frame) for sequence in range(sequence_count) for frame in range(60)]
    values = rng.normal(size=(sequence_count, 1500)).repeat(60, 0) + 0.3 * rng.normal(size=(len(names), 1500))
    low, high = mean_interval(values, assign_clusters(names, None))
    assert 0.93 <= np.mean((low <= 0) & (high >= 0)) <= 0.97


def test_intervals_of_few_frames_stay_in_each_metrics_range(run, rooms):
    shutil.copytree(rooms / "val" / "depth", "predictions")
    for name in ("room0", "room1"):
        toy.save(Path("predictions", f"{name}.png"), np.full((64, 96), 9_000, np.uint16))
    Path("list.txt").write_text("\n".join(f"val/rgb/room{index}.png val/depth/room{index}.png" for index in range(4)))
    settings = [f"--config.data.root={rooms}", "--config.data.val_list=list.txt", "--config.data.depth_scale=1000"]
    run("evaluate", toy.CONFIG, "--predictions=predictions", *settings, "--out=results.json")
    intervals = json.loads(Path("results.json").read_text())["intervals"]
    assert intervals["delta1"] == [0, 1]
    assert intervals["abs_rel"][0] == 0


def test_compare_pairs_frames_by_name(run, trained):
    shutil.copytree(trained, "sorted")
    with open("sorted/results_per_image.csv", newline="") as file:
        header, *rows = csv.reader(file)
    with open("sorted/results_per_image.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *sorted(rows, key=lambda row: row[1])])
    run("compare", trained / "results.json", "sorted/results.json", "--out=table")
    scores = json.loads(Path("table/comparison.json").read_text())["tables"][0]["rows"][1]["scores"]
    assert scores["abs_rel"]["interval"] == [0, 0]


def test_papers_row_comes_with_the_departures_from_its_recipe():
    recipe = resolve(load_config("trap_s_nyu"))
    assert paper_row(recipe, "nyu", recipe)[1] == []
    short = resolve(override(load_config("trap_s_nyu"), {"num_steps": "3", "model.pretrained": ""}))
    (caveat,) = paper_row(short, "nyu", short)[1]
    assert "num_steps is 3, not 320000" in caveat and "model.pretrained is ''" in caveat
