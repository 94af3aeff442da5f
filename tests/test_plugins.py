"""Parts that a user defines."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depthjax
from depthjax import plugins
from depthjax.config.build import build_model
from depthjax.config.loading import load_config, override
from depthjax.errors import InputError
from depthjax.training import losses
from tests import toy


@pytest.mark.slow
def test_the_documented_example_runs_outside_the_package(monkeypatch):
    page = (toy.CHECKOUT / "docs" / "extending.md").read_text()
    code, commands = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "sh"))
    Path("mine.py").write_text(code)

    def shell(command):
        words = [sys.executable, toy.CHECKOUT / "launch.py", *command.split()[1:]]
        return subprocess.run(words, capture_output=True, text=True)

    training, evaluation = map(shell, commands.splitlines())
    assert training.returncode == evaluation.returncode == 0, training.stderr + evaluation.stderr
    score = toy.results(Path("runs/mine"))["abs_rel"]
    assert score < 0.15  # The best constant scores over 0.3.
    assert f"{score:.4f}" in evaluation.stdout
    for line in toy.logged(Path("runs/mine")):
        assert line["loss"] == pytest.approx(line["loss_silog"] + 0.5 * line["loss_absolute"], rel=1e-5)


def test_opening_a_model_runs_no_file_that_it_names(refused, trained):
    Path("model").mkdir()
    Path("theirs.py").write_text("open('ran', 'w')")
    card = (trained / "config.json").read_text().replace('"encoder": ""', '"encoder": "theirs.py"')
    Path("model/config.json").write_text(card)
    assert "--plugin=FILE" in refused("export", "model", "--out=out")
    assert not Path("ran").exists()


def test_bad_registrations_are_refused():
    with pytest.raises(InputError, match="not built in"):
        plugins.register_loss("silog", abs)
    with pytest.raises(InputError, match="an instance"):
        plugins.register_encoder("mine", plugins.Encoder)


@pytest.mark.parametrize("text", ["", "silog,silog", "silog=heavy", "silog=-1", "silog,edges"])
def test_bad_loss_terms_are_refused(text):
    with pytest.raises(InputError, match=r"loss.term"):
        losses.parse_terms(text)


def test_a_term_averages_over_labelled_images_in_each_group(monkeypatch):
    l1 = losses.on_depths(lambda prediction, truth, valid: abs(prediction - truth).mean(where=valid))
    monkeypatch.setitem(losses.TERMS, "l1", l1)
    truth = jnp.array([[[1, 3]], [[0, jnp.nan]], [[6, 0]], [[2, 2]]], jnp.float32)

    def total(prediction):
        return losses.Objective({"l1": 2.0}, group_size=2)(plugins.Outputs(prediction), plugins.Example(None, truth))[0]

    value, gradient = jax.value_and_grad(total)(jnp.full((4, 1, 2), 4.0))
    assert value == pytest.approx((3 + 1) / 2 + (2 + 2) / 2)
    np.testing.assert_allclose(gradient[:, 0], [[0.5, 0.5], [0, 0], [-0.5, 0], [0.25, 0.25]])


def test_gradient_matching_ignores_scale_and_measures_slope():
    truth, valid = jnp.asarray(np.random.default_rng(0).uniform(1, 9, (16, 16))), jnp.ones((16, 16), bool)
    assert losses.gradient_matching(3 * truth, truth, valid) == pytest.approx(0, abs=1e-5)
    tilted = truth * jnp.exp(0.01 * jnp.arange(16))
    assert losses.gradient_matching(tilted, truth, valid) == pytest.approx(0.01 * (1 + 2 + 4 + 8), rel=1e-3)


@pytest.mark.slow
def test_the_documented_head_learns_a_further_map_and_takes_its_options(run, refused):
    page = (toy.CHECKOUT / "docs" / "extending.md").read_text()
    Path("sky.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1])
    command = [toy.CONFIG, "--plugin=sky.py", "--workdir=run", "--config.num_steps=60", "--config.eval_every=0"]
    command += ["--config.model.head=with_sky", "--config.loss.terms=silog,sky=5", "--config.data.name=horizons"]
    assert "WithSky has no option wide. Its options: hidden" in refused(*command, "--config.model.head_options.wide=1")
    run(*command, "--config.model.head_options.hidden=12", "--config.checkpoint_every=0")
    predictor = depthjax.load("run")
    assert predictor.variables["params"]["head"]["Conv3x3_0"]["kernel"].shape == (3, 3, 12, 2)
    image = np.ones((1, 32, 48, 3), np.float32)
    image[:, 16:] = 0.2
    sky = predictor.model.apply(predictor.variables, image, method="outputs").maps["sky"][0] > 0
    assert (sky[:12].all(), sky[20:].any()) == (True, False)
    assert "model.head_options.hidden (12 there, None here)" in refused(*command)


def test_a_config_file_sets_a_parts_own_fields():
    config = load_config("quickstart")
    config.model.encoder_options.depths = [1, 1, 1, 1]
    model = build_model(override(config, {"model.decoder_options.trap_attention": "false"}))
    assert (model.encoder.depths, model.decoder.trap_attention) == ((1, 1, 1, 1), False)


def test_run_leaves_its_callers_logging_alone(trained, caplog):
    def settings():
        loggers = map(logging.getLogger, ("", "depthjax", "absl"))
        return [(log.level, list(log.handlers), log.propagate) for log in loggers], sys.unraisablehook

    before = settings()
    depthjax.run("evaluate", trained)
    assert settings() == before
    assert "7 images" in caplog.text
