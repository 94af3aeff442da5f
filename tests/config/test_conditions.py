"""Every setting takes effect or is rejected."""

import hashlib
import json
from pathlib import Path

import jax
import numpy as np
import pytest

from depthjax.config.keys import AUGMENT_KEYS, LOSS_KEYS, MODEL_KEYS, OPTIMIZER_KEYS, SECTIONS
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.errors import InputError
from depthjax.evaluation.benchmark import score_all, validation_of
from depthjax.files.paths import as_path
from depthjax.shapes import Prediction
from depthjax.sharding import make_mesh
from depthjax.training.configure import build_trainer
from depthjax.training.fine_tuning import starting_weights
from depthjax.training.preparing import prepare_run
from tests import toy


@pytest.mark.parametrize("command", [["train"], ["inspect", "--out=out"]])
def test_root_beside_the_built_in_scenes_is_rejected(refused, command):
    assert "needs data.name=folder" in refused(*command, "--config=quickstart", "--config.data.root=mine")


def test_root_is_rejected_for_a_run_on_the_built_in_scenes(refused):
    assert "needs data.name=folder" in refused(
        "evaluate", toy.CHECKOUT / "tests/format_2/run", "--config.data.root=mine"
    )


@pytest.mark.parametrize(
    ("config", "setting", "message"),
    [
        ("nyu_kitti", "data.depth_scale=256", "Set sources.kitti.depth_scale"),
        ("nyu_kitti", "data.val_list=val.txt", "beside sources"),
        ("quickstart", "batch_size=true", "must be a whole number"),
        ("quickstart", "optimizer.warmup_steps=501", "at most num_steps, which is 500"),
        ("quickstart", "optimizer.decay_fraction=0.5", "needs optimizer.decay=plateau"),
        ("nyu_small", "data.longest_side=100", "needs data.size=None"),
    ],
)
def test_setting_without_an_effect_is_rejected(refused, config, setting, message):
    assert message in refused(f"--config={config}", f"--config.{setting}")


def test_num_examples_replaces_the_steps_of_a_stored_config(trained):
    stored = load_config(str(trained / "config.json"))
    assert resolve(override(stored, {"num_examples": "40000"})).num_steps == 10_000
    with pytest.raises(InputError, match="no effect beside num_steps"):
        override(stored, {"num_examples": "40000", "num_steps": "5"})


def test_source_with_a_similar_name_is_added_only_with_its_root():
    assert override(load_config("nyu_kitti"), {"sources.kitti2.root": "x"}).sources.kitti2.root == "x"
    with pytest.raises(InputError, match="Did you mean kitti"):
        override(load_config("nyu_kitti"), {"sources.kittii.weight": "2"})


@pytest.mark.parametrize("key", ["eval.max_depth", "model.max_depth"])
def test_sweep_that_could_not_be_compared_is_rejected_before_training(refused, key):
    assert "different eval.max_depth" in refused("sweep", "--config=quickstart", "--grid", key, "8", "9")
    assert not Path("runs").exists()


def test_architecture_beside_start_from_is_rejected(refused, trained):
    assert "those of model.start_from" in refused(
        "--config=quickstart", f"--config.model.start_from={trained}", "--config.model.name=trap_s"
    )


# A value for each key that differs from the toy config's.
VALUES = {
    **{f"augment.{key}": "0.3" for key in AUGMENT_KEYS},
    **{f"optimizer.{key}": "0.3" for key in OPTIMIZER_KEYS},
    **{f"model.{key}": "2" for key in MODEL_KEYS},
    **{f"loss.{key}": "2" for key in LOSS_KEYS},
    **{"seed": "1", "batch_size": "2", "num_examples": "80", "num_steps": "20", "dtype": "bfloat16", "fsdp": "true"},
    **{"accumulation": "2", "per_device_batch_size": "2", "profile_steps": "11,12"},
    **{"model.name": "trap_nano", "model.encoder": "dinov2_nano", "model.decoder": "dpt", "model.uncertainty": "true"},
    **{"model.earlier_max_depths": "5,", "model.pad_to": "16", "model.max_depth": "20"},
    **{"optimizer.warmup_steps": "5", "optimizer.decay": "cosine", "optimizer.only_uncertainty": "true"},
    **{"loss.terms": "silog,gradient", "loss.scale_invariance": "0.3"},
    **{
        "augment.zoom": "1.5",
        "augment.gamma_on_255": "true",
        "augment.hue_degrees": "30",
        "augment.rotate_degrees": "9",
    },
    **{f"data.{key}": "missing" for key in ("root", "train_list", "val_list", "images", "depths", "masks")},
    **{"data.name": "scenes", "data.intrinsics": "missing.txt", "data.time_tolerance": "1", "data.val_fraction": "0.5"},
    **{
        "data.assumed_depth_scale": "5",
        "data.sequence_level": "2",
        "data.depth_scale": "2000",
        "data.depth_offset": "100",
        "data.depth_channel": "1",
    },
    **{"data.depth_kind": "distance", "data.baseline": "0.1", "data.max_depth": "6", "data.focal": "90"},
    **{"data.size": "64,96", "data.longest_side": "80", "data.crop": "32,32"},
    **{"eval.protocol": "nyu", "eval.max_depth": "5", "eval.align": "median", "eval.metrics": "boundary_f1"},
}
# These change when or how fast a run works, or need a run to show. Other tests observe each of them.
OBSERVED_ELSEWHERE = {
    *("log_every", "eval_every", "checkpoint_every", "keep_every", "remat", "fsdp", "data.threads"),
    *("eval.flip", "eval.include_training_frames", "sources.NAME.weight", "sources.NAME.protocol"),
}
ALL_KEYS = [f"{section}.{name}".lstrip(".") for section, keys in SECTIONS.items() for name in keys]


def observe_run(root, settings):
    """What a run would do: its batches, its traced step, its initial state and its scores."""
    data, card, _ = prepare_run(
        override(toy.get_config(), {"data.root": str(root)} | settings), as_path("run"), settings
    )
    config, (key, *_) = card.config, (*settings, "")
    with data.loader.batches(0) as stream:
        batches = list(stream)
    arrays = hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(batches))).hexdigest()

    def predict(frames, protocol):
        return (Prediction(np.full_like(frame.depth, 3)) for frame in frames)

    results = score_all(validation_of(data, data.profile), lambda _: predict).results
    step = ""
    if not key.startswith(("data.", "eval.", "augment.")):
        starting_weights(config)
        trainer = build_trainer(config, make_mesh())
        step = trainer.step.lower(trainer.shapes, trainer.shapes_like(data.loader.example(0), 4), 0, 0).as_text()
        step += str(trainer.model.head.start_depth)
    return arrays, json.dumps({name: value for name, value in results.items() if name != "notes"}), step


@pytest.fixture(scope="module")
def baseline(rooms):
    return observe_run(rooms, {})


@pytest.mark.slow
@pytest.mark.parametrize("key", [key for key in ALL_KEYS if key not in OBSERVED_ELSEWHERE])
def test_every_key_changes_the_run_or_is_rejected(rooms, baseline, key):
    settings = {f"{key}.width": "4"} if key.endswith("_options") else {key: VALUES[key]}
    try:
        *actual, step = observe_run(rooms, settings)
    except InputError:
        return
    assert actual != list(baseline[:2]) or step not in ("", baseline[2])


def test_reading_settings_that_the_data_ignore_are_rejected(run, refused, rooms, trained):
    assert "have a val split" in refused(toy.CONFIG, f"--config.data.root={rooms}", "--config.data.val_fraction=0.3")
    assert "one channel" in refused("evaluate", trained, "--config.data.depth_channel=7")
    run("prepare", "folder", f"--source={rooms}", "--out=pack")
    assert "is a pack" in refused("evaluate", trained, "--config.data.root=pack", "--config.data.depth_kind=inverse")
