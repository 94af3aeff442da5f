"""The bundled configs."""

from pathlib import Path

import jax
import numpy as np
import pytest

from depthjax.config.build import build_model
from depthjax.config.loading import BUNDLED, load_config, override
from depthjax.config.rules import resolve
from depthjax.sharding import make_mesh
from depthjax.training.configure import build_trainer
from tests import toy

NAMES = sorted(path.stem for path in BUNDLED.glob("*.py") if path.stem not in ("ablations", "depth_anything"))


def tier(name):
    if name == "quickstart":
        return ()
    return (
        pytest.mark.slow
        if name in ("trap_s_nyu", "dwin_xxtiny_kitti", "folder", "nyu_kitti")
        else pytest.mark.full_size
    )


@pytest.mark.parametrize("name", [pytest.param(name, marks=tier(name)) for name in NAMES])
def test_every_train_step_traces(name):
    trainer = build_trainer(resolve(load_config(name)), make_mesh())
    state, report = trainer.step.eval_shape(
        trainer.shapes, trainer.batch_shapes(8, load_config(name).data.crop or (480, 640)), 0, 0
    )
    assert report.loss.dtype == np.float32
    assert jax.tree.all(jax.tree.map(lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), state, trainer.shapes))


@pytest.mark.parametrize(
    ("name", "steps", "rate", "crop", "group"),
    [
        ("trap_s_nyu", 320_000, 1e-4, None, 2),
        ("trap_m_kitti", 320_000, 1e-4, (352, 1120), 2),
        ("dwin_tiny_nyu", 187_500, 2.5e-5, None, 1),
        ("dwin_large_kitti", 97_500, 2.5e-5, (352, 704), 1),
    ],
)
def test_the_papers_schedules(name, steps, rate, crop, group):
    config = resolve(load_config(name))
    assert (config.num_steps, config.batch_size, config.optimizer.learning_rate) == (steps, 8, rate)
    assert (config.data.crop, config.loss.group_size) == (crop, group)
    assert resolve(override(load_config(name), {"batch_size": "16"})).num_steps == steps // 2


@pytest.mark.parametrize(("settings", "momentum"), [({}, 0.001), ({"num_steps": "500"}, 0.02)])
def test_batch_norm_keeps_up_in_a_short_run(settings, momentum):
    config = resolve(override(load_config("trap_s_nyu"), settings))
    assert build_trainer(config, make_mesh()).model.encoder.batch_norm_momentum == momentum


def test_every_paper_variant_has_a_config_that_names_its_weights():
    papers = [load_config(name) for name in NAMES if name.startswith(("trap", "dwin"))]
    assert len({(config.model.name, config.data.name) for config in papers}) == 2 * 9 + 1
    assert all(config.model.pretrained and build_model(resolve(config)) for config in papers)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        pytest.param("dwin_nano", "parameters", marks=pytest.mark.slow),
        pytest.param("dwin_large", "261,285,535 parameters", marks=pytest.mark.full_size),
    ],
)
def test_the_headline_config_trains_on_real_kitti_frames(real_data, tmp_path, name, parameters):
    root = real_data / "samples" / "kitti"
    labels = sorted(root.rglob("groundtruth/image_02/*.png"))
    drive = "2011_09_26_drive_0001_sync"
    lines = [
        f"2011_09_26/{drive}/image_02/data/{p.name} {drive}/proj_depth/groundtruth/image_02/{p.name}" for p in labels
    ]
    (listed := Path("list.txt").absolute()).write_text("\n".join(lines))
    settings = [f"data.root={root}", f"data.train_list={listed}", f"data.val_list={listed}"]
    settings += ["batch_size=1", "num_steps=3", "model.pretrained=", f"model.name={name}"]
    command = ["--config=configs/dwin_large_kitti.py", f"--workdir={tmp_path / 'run'}"]
    printed = toy.finish(toy.start(*command, *(f"--config.{setting}" for setting in settings)), timeout=1500)
    results = toy.results(tmp_path / "run")
    assert (results["images"], results["protocol"], results["step"]) == (3, "kitti_garg", 3)
    assert parameters in printed
    assert (tmp_path / "run" / "checkpoints" / "3").is_dir()
