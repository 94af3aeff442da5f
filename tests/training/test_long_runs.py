"""The best checkpoint, averaged weights, rates by layer, and runs that are made longer."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import depthjax
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.files.paths import as_path
from depthjax.sharding import make_mesh
from depthjax.training.configure import build_trainer
from depthjax.training.loop import Run
from depthjax.weights import best
from tests import toy


@pytest.fixture
def train(run, rooms, monkeypatch):
    def train(folder, *settings, killed_at=None, status=0):
        command = toy.CONFIG, f"--config.data.root={rooms}", f"--workdir={folder}", *(f"--config.{s}" for s in settings)
        original = Run._do_what_is_due

        def dying(self, *arguments):
            original(self, *arguments)
            if self.step == killed_at:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Run, "_do_what_is_due", dying)
            return run(*command, status=130 if killed_at else status)

    return train


@pytest.mark.slow
def test_the_best_is_the_best_that_was_scored_however_the_run_was_interrupted(train, run, refused):
    settings = "eval_every=1", "checkpoint_every=0", "keep_every=3", "optimizer.learning_rate=0.3"
    train("whole", *settings)
    for step in (5, 4, 8, None):
        train("killed", *settings, killed_at=step)
    lowest = min(toy.logged(Path("whole"), "scores.jsonl"), key=lambda line: line["abs_rel"])
    assert lowest["step"] < 10
    assert json.loads(Path("killed/results.json").read_text())["best_on_validation"] == {
        key: lowest[key] for key in ("step", "abs_rel")
    }
    assert "chosen for its score" in run("evaluate", "killed@best", "--out=results.json")
    assert toy.results(Path())["abs_rel"] == lowest["abs_rel"]
    assert toy.same(toy.weights("killed@best"), toy.weights(f"whole@{lowest['step']}"))
    run("evaluate", "whole@3", "--out=results.json", "--overwrite")
    assert toy.results(Path())["abs_rel"] == toy.logged(Path("whole"), "scores.jsonl")[2]["abs_rel"]
    assert "It keeps: 3, 6, 9, 10, best" in refused("evaluate", "whole@11")


def test_neither_a_nan_nor_a_worse_score_nor_half_a_save_replaces_the_best():
    folder, mesh = as_path("best"), make_mesh()

    def offer(step, score, frames="val"):
        best.Keeper(folder, mesh, [frames]).offer(step, score, {"weight": jax.numpy.full(2, step)}, {})
        return best.restore(folder, mesh)

    assert offer(1, np.nan) is None
    offer(75, 0.268)
    shutil.copytree(folder / "1", folder / "2.orbax-checkpoint-tmp")
    assert [offer(100, score)[0].step for score in (np.nan, 0.303, 0.268)] == [75] * 3
    assert offer(50, 0.2)[0][:2] == (50, 0.2)
    assert offer(60, 0.9, "other frames")[0].step == 60


def test_corrupt_best_checkpoint_is_quarantined():
    directory, mesh = as_path("best"), make_mesh()
    best.Keeper(directory, mesh, ["val"]).offer(1, 0.2, {"weight": jax.numpy.ones(2)}, {})
    shutil.rmtree("best/1/choice")
    expected = sorted(toy.contents(Path("best/1")).values())
    best.Keeper(directory, mesh, ["val"]).offer(2, 0.3, {"weight": jax.numpy.ones(2)}, {})
    assert best.restore(directory, mesh)[0].step == 2
    assert sorted(toy.contents(Path("corrupt")).values()) == expected


def test_kept_checkpoints_survive_resuming_without_keep_every(train):
    train("run", "keep_every=2", "eval_every=0", killed_at=4)
    train("run", "eval_every=0", killed_at=5)
    train("run", "eval_every=0", "checkpoint_every=1")
    assert sorted(int(path.name) for path in Path("run/checkpoints").iterdir()) == [2, 4, 9, 10]


def test_rerunning_a_finished_run_changes_no_byte(train, trained):
    before = toy.contents(shutil.copytree(trained, Path("run")))
    assert "is finished" in train("run", "log_every=2")
    assert toy.contents(Path("run")) == before


def test_run_killed_before_writing_results_finishes(train, trained):
    shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("results.json"))
    train("run")
    assert toy.results(Path("run")) == toy.results(trained)
    assert [line["step"] for line in toy.logged(Path("run"), "scores.jsonl")] == [5, 10]


@pytest.mark.slow
def test_the_average_is_the_model_and_resumes_bit_for_bit(train):
    train("plain", "keep_every=1")
    train("whole", "optimizer.ema=0.4", "keep_every=1")
    train("killed", "optimizer.ema=0.4", killed_at=6)
    train("killed", "optimizer.ema=0.4")
    assert toy.same(toy.weights("killed"), toy.weights("whole"))
    expected = jax.tree.map(lambda old, new: 0.4 * old + 0.6 * new, toy.weights("whole@7"), toy.weights("plain@8"))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), toy.weights("whole@8"), expected)


@pytest.mark.slow
def test_a_run_on_its_plateau_can_be_made_longer(train):
    plateau = "optimizer.decay=plateau"
    train("longer", plateau, killed_at=8)
    assert "from step 8" in train("longer", plateau, "num_steps=20")
    train("planned", plateau, "num_steps=20", "optimizer.warmup_steps=2")
    assert toy.same(toy.weights("longer"), toy.weights("planned"))
    rates = [line["learning_rate"] for line in toy.logged(Path("longer"))]
    assert rates == pytest.approx(np.array([0, 0.5, *[1] * 15, 0.75, 0.5, 0.25]) / 100)
    assert "num_steps may change only while" in train("longer", plateau, "num_steps=30", status=1)


@pytest.mark.slow
def test_fine_tuning_says_how_it_compares_with_its_start(train, trained):
    printed = train("tuned", f"model.start_from={trained}", "optimizer.learning_rate=3")
    start = toy.results(trained)["abs_rel"]
    assert (
        toy.logged(Path("tuned"), "scores.jsonl")[0] | {"step": 0, "abs_rel": start}
        == toy.logged(Path("tuned"), "scores.jsonl")[0]
    )
    assert f"worse than the {start:.4f} at the start" in printed
    assert toy.same(toy.weights("tuned@best"), toy.weights(trained))


def test_a_runs_config_file_repeats_it_and_names_its_software(run, trained):
    run(f"--config={trained / 'config.json'}", "--workdir=again")
    assert toy.same(toy.weights("again"), toy.weights(trained))
    assert "again is finished" in run("--config=again/config.json")
    (software,) = json.loads(Path("again/config.json").read_text())["software"]
    assert (software["jax"], software["depthjax"]) == (jax.__version__, depthjax.__version__)
    assert len(software["commit"] or "") >= 40 or not (toy.CHECKOUT / ".git").exists()


@pytest.mark.slow
def test_each_block_has_the_next_ones_rate_times_the_decay():
    settings = {"model.encoder": "dinov2_small", "optimizer.layer_decay": "0.5", "optimizer.weight_decay": "0"}
    trainer = build_trainer(resolve(override(load_config("quickstart"), settings)), make_mesh())
    params = trainer.shapes.variables["params"]
    ones = {
        part: {name: {"dense": {"bias": np.ones(1, np.float32)}} for name in layers} for part, layers in params.items()
    }
    updates, _ = trainer.optimizer.update(ones, trainer.optimizer.init(ones), ones)
    rates = {name: -update["dense"]["bias"].item() for name, update in (updates["encoder"] | updates["head"]).items()}
    expected = {"cls_token": 0.5**13, "block0": 0.5**12, "block9": 0.125, "block11": 0.5, "kernel": 1}
    assert {name: rates[name] for name in expected} == pytest.approx(expected, rel=1e-4)
