"""One run on any number of devices and processes. CPU devices and loopback processes stand in."""

import re
import signal
from contextlib import closing
from pathlib import Path

import jax
import numpy as np
import pytest

import depthjax
from depthjax.config.loading import load_config, override
from depthjax.config.rules import departures, resolve
from depthjax.errors import InputError
from depthjax.files.paths import as_path
from depthjax.models import ops
from depthjax.models.depth_model import variable_shapes
from depthjax.sharding import make_mesh
from depthjax.training.configure import build_trainer
from depthjax.weights.checkpoints import Saver
from tests import toy
from tests.distributed.kill_and_resume import lines_logged, trace, wait_until
from tests.helpers.processes import start_two


@pytest.mark.parametrize(
    ("model", "layouts"),
    [
        pytest.param("toy", ["2", "4", "4,fsdp=true"], marks=pytest.mark.slow),
        pytest.param("trap", ["4,fsdp=true,remat=true"], marks=pytest.mark.slow),
        pytest.param("dwin", ["4,fsdp=true,remat=true,accumulation=2"], marks=pytest.mark.slow),
        pytest.param("trap", ["2", "4", "4,fsdp=true,remat=true"], marks=pytest.mark.full_size),
        pytest.param(
            "dwin", ["2,accumulation=2", "4", "4,fsdp=true,remat=true,accumulation=2"], marks=pytest.mark.full_size
        ),
    ],
)
def test_one_batch_gives_one_gradient(tmp_path, model, layouts):
    program = ["-m", "tests.distributed.gradients"]
    toy.finish(toy.start(model, tmp_path, "1", *layouts, devices=4, program=program), timeout=1200)
    across_processes = len(layouts) > 1
    for process in start_two(model, tmp_path, "4,fsdp=true", devices=2, program=program) if across_processes else ():
        toy.finish(process)
    expected, *others = (np.load(path) for path in sorted(tmp_path.glob("*.npz")))
    assert len(others) == len(layouts) + across_processes
    largest = max(np.abs(values).max() for name, values in expected.items() if name != "loss")
    assert largest > 0.01
    for other in others:
        for name, values in expected.items():
            np.testing.assert_allclose(other[name], values, rtol=1e-9, atol=1e-10 * largest, err_msg=name)


@pytest.mark.slow
def test_a_run_moves_from_two_processes_to_one_and_back(run, rooms, tmp_path):
    settings = [f"data.root={rooms}", "num_steps=400", "checkpoint_every=0", "eval_every=0", "fsdp=true"]
    command = [toy.CONFIG, *(f"--config.{setting}" for setting in settings)]
    folder = tmp_path / "moved"

    first, second = start_two(*command, f"--workdir={folder}", devices=2)
    wait_until(lambda: lines_logged(folder) >= 5, first)
    second.send_signal(signal.SIGTERM)
    stopped = int(re.search(r"Stopped and saved at step (\d+)", toy.finish(first, 143))[1])
    assert "Step" not in toy.finish(second, 143)
    assert [path.name for path in (folder / "checkpoints").iterdir()] == [str(stopped)]

    alone = toy.start(*command, f"--workdir={folder}")
    wait_until(lambda: lines_logged(folder) >= stopped + 5, alone)
    alone.send_signal(signal.SIGINT)
    assert f"from step {stopped}." in (printed := toy.finish(alone, 130))
    assert "Stopped and saved" in printed

    for process in start_two(*command, f"--workdir={folder}", devices=2):
        toy.finish(process)
    run(*command, "--workdir=steady")
    np.testing.assert_allclose(trace(folder), trace(tmp_path / "steady"), rtol=2e-3)

    # Seven images were scored on four devices. One device, from the folder alone, agrees.
    run("evaluate", folder, "--out=results.json")
    assert toy.results(folder)["images"] == 7
    assert toy.results(folder)["abs_rel"] == pytest.approx(toy.results(tmp_path)["abs_rel"], rel=1e-5)
    run("predict", folder, rooms / "val" / "rgb", "--out=depth")
    run("export", folder, "--out=exported")


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_peer_ends_the_run(rooms, tmp_path, victim):
    processes = start_two(
        toy.CONFIG, f"--config.data.root={rooms}", "--config.num_steps=100000", f"--workdir={tmp_path}"
    )
    wait_until(lambda: lines_logged(tmp_path) >= 10, processes[0])
    processes[victim].kill()
    toy.finish(processes[victim], -signal.SIGKILL)
    printed = processes[1 - victim].communicate(timeout=200)[0]
    # A step's collective fails at once. A checkpoint's barrier is ended by JAX, when the heartbeats stop.
    message = {1: "Lost contact with another host", -signal.SIGABRT: "another task died"}
    assert message[processes[1 - victim].returncode] in printed


@pytest.mark.slow
def test_ctrl_c_on_every_process_saves(rooms, tmp_path):
    processes = start_two(
        toy.CONFIG, f"--config.data.root={rooms}", "--config.num_steps=100000", f"--workdir={tmp_path}"
    )
    wait_until(lambda: lines_logged(tmp_path) >= 10, processes[0])
    for process in processes:
        process.send_signal(signal.SIGINT)
    printed = [toy.finish(process, 143) for process in processes]
    assert f"Stopped and saved at step {lines_logged(tmp_path)}." in printed[0]


def test_saving_leaves_the_step_at_which_hosts_will_stop_alone(monkeypatch):
    asked = []
    monkeypatch.setattr("orbax.checkpoint.utils.reached_preemption", asked.append)
    with closing(Saver(as_path("saved"))) as saver:
        saver.save(1, {"variables": {"x": jax.numpy.ones(2)}}, {}, wait=True)
    assert Path("saved/1").is_dir() and not asked


def test_a_batch_that_does_not_divide_is_refused_with_sizes_that_would():
    with pytest.raises(InputError, match="multiple of 6, such as 6 or 12"):
        resolve(load_config("trap_s_nyu"), devices=6)
    with pytest.raises(InputError, match=r"whole loss groups.*such as 16"):
        resolve(override(load_config("trap_s_nyu"), {"accumulation": "8"}))


def test_the_recipe_scales_to_the_devices():
    given = override(load_config("trap_s_nyu"), {"per_device_batch_size": "1"})
    scaled = resolve(given, devices=32)
    assert (scaled.batch_size, scaled.optimizer.learning_rate, scaled.num_steps) == (32, 2e-4, 80_000)
    assert "batch of 8 was scaled to 32" in departures(given, scaled)[0]
    assert resolve(given, devices=8, resumed=scaled) == scaled


@pytest.mark.parametrize("model", [{"name": "dwin_nano"}, {"name": "trap_nano", "encoder": "xcit_nano"}], ids=str)
@pytest.mark.slow
def test_float32_products_are_float32_on_accelerators(model):
    def products(dtype):
        network = depthjax.create_model(**model, dtype=dtype, remat=True)  # Which traces derivatives later.
        gradient = jax.jit(jax.grad(lambda variables, images: network.apply(variables, images).sum()))
        with ops.tracing_for("tpu"):
            traced = gradient.trace(variable_shapes(network), jax.ShapeDtypeStruct((1, 32, 32, 3), "float32"))
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
        return re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)

    assert all("HIGHEST" in product for product in products("float32"))
    head = [product for product in products("bfloat16") if "convolution" in product and "bf16" not in product]
    assert head and all("HIGHEST" in product for product in head)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dwin_large_kitti", "trap_l_nyu"])
def test_the_largest_steps_lower_for_accelerators(name):
    trainer = build_trainer(resolve(load_config(name)), make_mesh())
    batch = trainer.batch_shapes(8, load_config(name).data.crop or (480, 640))
    with ops.tracing_for("gpu"):  # Which has the same forms as a TPU.
        traced = trainer.step.trace(trainer.shapes, batch, 0, 0)
    for platform in ("tpu", "cuda"):
        assert "feature_group_count = 192" in traced.lower(lowering_platforms=(platform,)).as_text()


FSDP_REPORT = r"""
import math, re, jax
from depthjax.config.loading import load_config, override
from depthjax.config.rules import resolve
from depthjax.sharding import make_mesh
from depthjax.training.configure import build_trainer

def trainer(name, **texts):
    return build_trainer(resolve(override(load_config(name), {"fsdp": "true", **texts}), 8), make_mesh())

for name in ("dwin_large_kitti", "trap_l_nyu"):
    leaves = jax.tree.leaves(trainer(name).shapes)
    cut = sum(x.size for x in leaves) / sum(math.prod(x.sharding.shard_shape(x.shape)) for x in leaves)
    print(name, cut)
    assert cut >= 6

for name, model in (("dwin_large_kitti", "dwin_nano"), ("trap_s_nyu", "trap_nano")):
    # No weight has 13 or 104 in its shape, so they mark whatever has a batch axis.
    small = trainer(name, **{"model.name": model, "batch_size": "104", "loss.group_size": "1"})
    text = small.step.lower(small.shapes, small.batch_shapes(104, (32, 64)), 0, 0).compile().as_text()
    moved = re.findall(r"= (.*?) (?:all-gather|all-to-all|collective-permute)(?:-start)?\(", text)
    sizes = [int(n) for result in moved for shape in re.findall(r"\[([\d,]+)\]", result) for n in shape.split(",")]
    print(model, len(moved), "gathers")
    assert sizes and not any(size % 13 == 0 for size in sizes), moved
"""


@pytest.mark.slow
def test_fsdp_splits_the_state_and_gathers_only_weights():
    assert "trap_nano" in toy.finish(toy.start(FSDP_REPORT, program=["-c"], devices=8))


def test_summary(run):
    printed = run("summary", toy.CONFIG, "--parameters")
    assert re.search(r"head/kernel +\| \(3, 3, 8, 1\)", printed)
    parameters = (48 * 16 + 16) + 2 * 16 + (16 * 32 + 32 + 32 * 16 + 16) + 2 * 16 + (16 * 8 + 8) + (9 * 8 + 1)
    assert re.search(rf"All +{parameters:,} parameters", printed)
    assert re.search(r"GFLOP for one 32x48 image.*Scratch", printed, re.DOTALL)
