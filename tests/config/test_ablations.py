import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

import depthjax
from depthjax import sharding
from depthjax.config.ablations import ROWS, TABLES
from depthjax.config.build import build_model
from depthjax.config.loading import load_config
from depthjax.config.rules import resolve
from depthjax.errors import InputError
from depthjax.evaluation.papers import paper_row
from depthjax.models.attention import WindowBlock
from depthjax.models.decoders import trap
from depthjax.models.decoders.trap import TrapBlock
from depthjax.models.depth_model import variable_shapes
from depthjax.models.traps import Expand
from depthjax.shapes import Example
from depthjax.training.configure import build_trainer
from depthjax.training.step import State
from tests import toy

X = np.random.default_rng(0).normal(0, 2, (1, 3, 4, 5)).astype(np.float32)
WAVES = [np.abs(np.sin(X)), np.abs(np.sin(2 * X)), np.abs(np.cos(X)), np.sin(X) ** 2]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("rounded", X * np.round(WAVES)),
        ("unrounded", X * np.array(WAVES)),
        ("sine_of_square", X * np.round([*WAVES[:2], np.abs(np.sin(X**2)), WAVES[3]])),
        ("none", [X] * 4),
        ("relu", [np.maximum(X, 0)] * 4),
        ("gelu", [X * jax.scipy.stats.norm.cdf(X)] * 4),
        ("silu", [X / (1 + np.exp(-X))] * 4),
        ("learned", [weight * X for weight in (1, 2, 3, 4)]),
    ],
)
def test_each_kind_of_trap_fills_its_cell(kind, expected):
    y, backward = jax.vjp(lambda x: Expand(kind).apply({"params": {"weights": jnp.arange(1.0, 5)}}, x), X)
    assert np.isfinite(gradient := backward(y)[0]).all() and np.any(gradient)
    np.testing.assert_allclose(
        [y[:, ::2, ::2], y[:, 1::2, ::2], y[:, ::2, 1::2], y[:, 1::2, 1::2]], expected, atol=1e-5
    )


def test_bilinear_interpolation():
    expected = jax.image.resize(X, (1, 6, 8, 5), "bilinear")
    np.testing.assert_allclose(Expand("bilinear").apply({}, X), expected, atol=1e-5)


def test_a_block_without_trap_attention_is_one_whose_attention_is_scaled_to_zero():
    x, whole = X[:, :2], TrapBlock(5, 0.0, traps="rounded")
    params = jax.tree.map(lambda p: p + 0.1, whole.init(jax.random.key(0), x, None))["params"]
    params["ls1"]["gamma"] *= 0
    plain = {name: value for name, value in params.items() if name not in ("attn", "ls1")}
    np.testing.assert_allclose(
        TrapBlock(5, 0.0).apply({"params": plain}, x, None), whole.apply({"params": params}, x, None), atol=1e-6
    )


@pytest.mark.parametrize(
    ("row", "in_attention", "between_stages"),
    [
        ("trap_s_plain", None, "bilinear"),
        ("trap_s_ta", "rounded", "bilinear"),
        ("trap_s_ti_ta", "rounded", "rounded"),
        ("trap_m_no_traps", "none", "none"),
        ("trap_m_relu", "relu", "rounded"),
    ],
)
def test_a_rows_switches_reach_every_stage(monkeypatch, row, in_attention, between_stages):
    seen, expand = [], Expand.__call__
    monkeypatch.setattr(Expand, "__call__", lambda self, x: seen.append((self.name[:5], self.kind)) or expand(self, x))
    fused = trap.trap_and_normalise  # The paper's own traps, in trap attention.
    monkeypatch.setattr(trap, "trap_and_normalise", lambda *inputs: seen.append(("traps", "rounded")) or fused(*inputs))
    decoder, blocks = build_model(load_config(f"ablations:{row}")).decoder, [jnp.zeros((1, 4, 4, 8))] * 12
    jax.eval_shape(lambda: decoder.init(jax.random.key(0), blocks, (8,) * 12, None))
    assert sorted(seen) == [("traps", in_attention)] * 5 * bool(in_attention) + [("upsam", between_stages)] * 4


def test_gcvits_global_block_takes_its_values_from_the_window():
    x, summary = np.random.default_rng(0).normal(size=(2, 1, 7, 7, 32)).astype(np.float32)
    wide = np.concatenate([x, x + np.arange(32)], axis=2, dtype=np.float32)
    block = WindowBlock(7, 1, queries_from_context=True)
    variables = block.init(jax.random.key(0), x, summary, None)
    alone = block.apply(variables, x, summary, None)
    np.testing.assert_allclose(block.apply(variables, wide, summary, None)[:, :, :7], alone, atol=1e-5)
    assert np.abs(block.apply(variables, x, 50 * summary, None) - alone).max() > 1e-4


def test_each_decoder_joins_its_skips_as_its_name_says():
    def shapes(decoder):
        return variable_shapes(depthjax.create_model("toy", decoder=decoder))["params"]["decoder"]

    assert shapes("add_conv")["level0"]["conv1"]["kernel"].shape == (3, 3, 64, 64)
    assert shapes("concat_conv")["level0"]["conv1"]["kernel"].shape == (3, 3, 128, 64)
    assert shapes("nested_skip")["node0_3"]["conv1"]["kernel"].shape == (3, 3, 4 * 64, 64)
    sam = shapes("sam")["level0"]
    assert [sam["attn"][name]["kernel"].shape[1] for name in ("query", "qkv")] == [64, 128]
    assert sam["mlp"]["fc1"]["kernel"].shape == (64, 256)


def test_rows_are_configs_by_name():
    assert [len(TABLES[name].rows) for name in ("trap_s", "trap_m", "encoders", "decoders")] == [5, 12, 6, 5]
    for name in ROWS:
        build_model(resolve(load_config(f"ablations:{name}")))
    assert load_config(f"{toy.CHECKOUT}/configs/ablations.py:trap_m_bs6").model.blocks_per_span == 6
    assert paper_row(load_config("ablations:trap_s_plain"), "nyu") == ({}, [])
    with pytest.raises(InputError, match="Choose from: trap_s_plain"):
        load_config("ablations")


def shrunk(row):
    config = load_config(f"ablations:{row}")
    config.update(batch_size=2, num_steps=2, dtype="float32")
    config.optimizer.update(initial_learning_rate=1e-3)
    model = config.model
    family = (model.encoder or {"trap": "xcit", "dwin": "dwin"}[model.name[:4]]).partition("_")[0]
    is_trap = model.name.startswith("trap") and not model.decoder
    model.update(encoder=f"{family}_nano", decoder_widths=(8,) * 5 if is_trap else (32,) * 4, pretrained="")
    model.drop_path = 0.0  # It can drop a branch for both examples, whose weights then have no gradient.
    return resolve(config)


def layers_of(row):
    """What gives a row code of its own to compile. The traps without weights are checked alone, above."""
    model = build_model(shrunk(row))
    traps = {getattr(model.decoder, switch, None) for switch in ("attention_traps", "interpolation_traps")}
    encoder = type(model.encoder), getattr(model.encoder, "global_queries", False)
    return {encoder, type(model.decoder), row.startswith("small_"), *(traps & {"rounded", "bilinear", "learned"})}


def rows_by_novelty():
    """A row is left to the full-size tests if it has no new layer, or only an encoder that test_twins.py checks."""
    seen = set()
    for row in ROWS:
        is_covered = layers_of(row) <= seen or (row.startswith("encoders_") and row != "encoders_dwin_sat")
        yield pytest.param(row, marks=pytest.mark.full_size if is_covered else pytest.mark.slow)
        seen |= layers_of(row)


@pytest.mark.parametrize("row", list(rows_by_novelty()))
def test_every_row_takes_a_training_step(row):
    trainer, rng = build_trainer(shrunk(row), sharding.make_mesh()), np.random.default_rng(0)
    variables = toy.random_variables(trainer.model)
    batch = Example(rng.integers(256, size=(2, 64, 64, 3), dtype=np.uint8), rng.uniform(1, 9, (2, 64, 64)).astype("f4"))
    state = State(variables, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), trainer.shapes.optimizer))
    # Optimising the code would take far longer than the one step.
    step = trainer.step.lower(state, batch, 0, 0).compile({"xla_backend_optimization_level": 0})
    state, report = step(state, batch, 0, 0)
    assert report.applied
    moments = flatten_dict(optax.tree.get(state.optimizer, "mu"), sep=".")
    frozen = [name for name in moments if name.startswith("encoder.") and row.startswith("small_")]
    assert [name for name, moment in moments.items() if not np.any(moment)] == frozen


STOP_ONCE = """
import pathlib, signal
import tests.toy_model
from depthjax.training.monitor import Monitor

started = Monitor.started

def stop_once(self, step, report):
    started(self, step, report)
    if step == 2 and self._config.seed == 1 and not pathlib.Path("stopped").exists():
        pathlib.Path("stopped").touch()
        signal.raise_signal(signal.SIGTERM)

Monitor.started = stop_once
"""


@pytest.mark.slow
def test_the_sweep_resumes_and_gathers(rooms, tmp_path):
    Path("stop.py").write_text(STOP_ONCE)
    settings = "model.name=toy model.encoder= model.pretrained= model.drop_path=None eval.protocol=plain num_steps=4"
    settings += f" data.size=32,32 data.focal=None data.root={rooms}"
    command = ["sweep", "small_decoders", "--rows", "add_conv", "--seeds", "0", "1", "--out=out", "--plugin=stop.py"]
    command += [f"--config.{setting}" for setting in settings.split()]

    def sweep(status):
        process = subprocess.run([sys.executable, toy.CHECKOUT / "launch.py", *command], capture_output=True, text=True)
        assert process.returncode == status, process.stderr
        return process.stdout

    sweep(status=143)
    assert re.findall(r"seed(\d)\S* from step (\d)", sweep(status=0)) == [("1", "2")]
    mean = np.mean([toy.results(Path(f"out/small_decoders_add_conv_seed{seed}"))["abs_rel"] for seed in (0, 1)])
    assert re.search(
        rf"Add-Conv \| 2 \| {mean:.4f} ± .* 0.060 \| 0.176 \| 0.961",
        Path("out/small_decoders_2_of_10_runs.md").read_text(),
    )
