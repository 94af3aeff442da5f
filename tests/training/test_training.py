import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import depthjax
from depthjax.config.base import base_config
from depthjax.config.rules import resolve
from depthjax.data.datasets import open_split
from depthjax.models.depth_model import variable_shapes
from depthjax.shapes import Example
from depthjax.sharding import make_mesh
from depthjax.training.configure import build_trainer
from depthjax.training.loop import train
from depthjax.training.optimizer import decay_mask, make_schedule
from tests import toy


def test_a_run_learns_and_leaves_its_records(trained):
    lines = toy.logged(trained)
    assert [line["step"] for line in lines] == list(range(1, 11))
    assert lines[-1]["loss"] < 0.8 * lines[0]["loss"]
    assert all(line["images_per_second"] > 0 for line in lines)
    rates = [0, 0.005, *np.linspace(0.01, 0, 9)[:-1]]
    np.testing.assert_allclose([line["learning_rate"] for line in lines], rates, atol=1e-8)
    assert [line["step"] for line in toy.logged(trained, "scores.jsonl")] == [5, 10]
    assert toy.results(trained)["images"] == 7
    assert json.loads((trained / "config.json").read_text())["config"]["batch_size"] == 4
    assert Image.open(trained / "results_examples.png").width > 1000

    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == [line["loss"] for line in lines]
    assert [event.step for event in events.Images("val/examples")] == [5, 10]


def test_evaluate_and_load_agree_with_the_run(run, trained, rooms, tmp_path):
    run("evaluate", trained, "--out=results.json")
    assert toy.results(tmp_path) == toy.results(trained)
    predictor, errors = depthjax.load(trained), []
    for path in (rooms / "val" / "rgb").iterdir():
        truth = np.asarray(Image.open(rooms / "val" / "depth" / path.name)) / 1000
        errors.append(np.mean(np.abs(predictor(np.asarray(Image.open(path))) - truth) / truth))
    assert toy.results(trained)["abs_rel"] == pytest.approx(np.mean(errors), rel=1e-5)


def test_a_run_finds_its_data_from_any_folder(run, rooms, monkeypatch):
    shutil.copytree(rooms, "data")
    run(toy.CONFIG, "--config.data.root=data", "--workdir=run")
    monkeypatch.chdir("run")
    assert "7 images" in run("evaluate", ".")


def test_another_config_is_refused_and_nothing_changes(refused, trained, rooms):
    before = toy.contents(trained)
    command = [toy.CONFIG, f"--config.data.root={rooms}", f"--workdir={trained}"]
    message = refused(*command, "--config.num_steps=20", "--config.seed=1", "--config.log_every=3")
    assert "num_steps (10 there, 20 here)" in message
    assert "seed" in message
    assert "log_every" not in message
    assert toy.contents(trained) == before


def test_a_run_does_not_resume_on_other_data(refused, trained, rooms, tmp_path):
    shutil.copytree(rooms, "fewer", ignore=shutil.ignore_patterns("room9.*"))
    assert "10 frames" in refused(toy.CONFIG, "--config.data.root=fewer", f"--workdir={trained}")


@pytest.mark.parametrize("name", ["config.json", "results.json", "metrics.jsonl"])
def test_somebody_elses_folder_is_left_alone(refused, rooms, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    assert "another --workdir" in refused(toy.CONFIG, f"--config.data.root={rooms}", "--workdir=.")
    assert toy.contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_cosine_schedule():
    rates = [make_schedule(1000, 2.5e-5, 3e-6, 100, "cosine")(step) for step in (0, 50, 100, 400, 1000)]
    np.testing.assert_allclose(rates, [3e-6, 1.4e-5, 2.5e-5, 0.75 * 2.5e-5, 0], rtol=1e-5, atol=1e-12)


def test_norms_and_position_biases_do_not_decay():
    params = variable_shapes(depthjax.create_model("trap_nano"))["params"]
    block = decay_mask(params)["encoder"]["stage0_block0"]
    assert block["norm1"] == {"scale": False, "bias": False}
    assert block["attn"]["position_bias"] is False
    assert block["attn"]["qkv"] == {"kernel": True, "bias": True}


def one_step(depth=3.0, **optimizer):
    config = toy.get_config()
    config.optimizer.update(weight_decay=0.5, **optimizer)
    trainer = build_trainer(resolve(config), make_mesh())
    before = toy.random_variables(trainer.model)
    images = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    batch = Example(images, np.full((4, 32, 32), depth, np.float32))
    state, report = trainer.step(trainer.initial_state(0, jax.tree.map(np.copy, before)), batch, 2, 0)
    return jax.tree.map(np.subtract, state.variables, before), report


@pytest.mark.slow
def test_the_encoder_multiplier_scales_its_update_and_zero_freezes_it():
    full, tenth, frozen = (one_step(encoder_multiplier=factor)[0] for factor in (1.0, 0.1, 0.0))
    kernel = lambda moved, part, *path: moved["params"][part][path[0]]["kernel"]  # noqa: E731
    np.testing.assert_allclose(kernel(tenth, "encoder", "patches"), kernel(full, "encoder", "patches") / 10, atol=1e-7)
    np.testing.assert_allclose(kernel(tenth, "decoder", "proj"), kernel(full, "decoder", "proj"), atol=1e-7)
    assert not any(x.any() for x in jax.tree.leaves([frozen["params"]["encoder"], frozen["batch_stats"]]))
    assert kernel(frozen, "decoder", "proj").all()


def test_a_batch_without_labels_is_counted_and_harmless():
    moved, report = one_step(depth=0.0)
    assert (report.loss, report.gradient_norm, report.empty_images, report.applied) == (0, 0, 4, True)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(moved))


@pytest.mark.slow
def test_the_quickstart_learns_depth(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # As users compile it.
    printed = toy.finish(toy.start("--config=quickstart", f"--workdir={tmp_path}"))
    data = base_config().data
    data.name = "scenes"
    truth = np.stack([frame.depth for frame in open_split(data, "val").frames(range(64))])
    best_constant = min(np.mean(np.abs(constant - truth) / truth) for constant in np.arange(1, 6, 0.01))
    assert toy.results(tmp_path)["abs_rel"] < min(0.2, best_constant / 2)
    assert str(tmp_path / "results_examples.png") in printed


def test_training_leaves_its_config_as_it_was(rooms):
    shutil.copytree(rooms, "data")
    config = toy.get_config()
    config.data.root = "data"
    before = config.to_dict()
    assert train(config, "run")["images"] == 7
    assert config.to_dict() == before
