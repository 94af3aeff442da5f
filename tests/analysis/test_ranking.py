"""Heads and trap stages, ranked over a data set."""

import json
import logging
from pathlib import Path

import jax
import numpy as np
import pytest

import depthjax
from depthjax import analysis
from depthjax.models import variants
from depthjax.models.decoders.trap import TrapDecoder
from tests import toy
from tests.helpers.pages import stored_model

pytestmark = pytest.mark.slow


def test_each_cost_is_that_of_zeroing_those_weights_and_the_network_compiles_once(run, rooms, caplog, monkeypatch):
    monkeypatch.setitem(variants.MODELS, "small", (variants.ENCODERS["dwin_nano"], TrapDecoder((4, 4, 4, 4, 4))))
    model = stored_model(name="small")
    with jax.log_compiles(), caplog.at_level(logging.WARNING, "jax"):
        run(
            "attention",
            model,
            "--config.data.name=folder",
            f"--config.data.root={rooms}",
            "--frames=7",
            "--out=out",
            "--layers=encoder/stage1*,trap",
        )
    assert sum("Compiling jit(predict_step)" in message for message in caplog.messages) == 1
    assert len(list(Path("out").glob("*.png"))) == 3
    rows = json.loads(Path("out/ranking.json").read_text())["ranking"]
    assert [row["cost"] for row in rows] == sorted((row["cost"] for row in rows), reverse=True)

    predictor = depthjax.load(model)
    frames = [
        [np.asarray(toy.Image.open(rooms / f"val/{kind}/room{i}.png")) for kind in ("rgb", "depth")] for i in range(7)
    ]

    def abs_rel(variables):
        return np.mean(
            [np.abs(1000 * predictor.with_variables(variables)(rgb) / depth - 1).mean() for rgb, depth in frames]
        )

    head, trap = (next(row for row in rows if (row["kind"] == "trap") == wanted) for wanted in (False, True))
    for row in (head, trap):
        changed = jax.tree.map(np.array, predictor.variables)
        part, block = row["layer"].split("/")
        weights = changed["params"][part][block]
        if row is head:
            weights["attn"]["proj"]["kernel"][32 * row["head"] :][:32] = 0
        else:
            weights["attn"]["conv"] = jax.tree.map(np.zeros_like, weights["attn"]["conv"])
        assert row["cost"] == pytest.approx(abs_rel(changed) - abs_rel(predictor.variables), abs=1e-5)
        assert row["interval"][0] < row["cost"] < row["interval"][1]
    each = [analysis.head_statistics(predictor.model, predictor.variables, rgb, head["layer"]) for rgb, _ in frames]
    assert head["entropy"] == pytest.approx(
        np.mean([found[head["layer"]].entropy[head["head"]] for found in each]), rel=1e-4
    )
