"""Saves the float64 loss and gradient of one fixed batch, however it is laid out. Run as a process.

python -m tests.distributed.gradients MODEL OUT LAYOUT... [--coordinator=... --process-id=...]

A layout is a number of devices and any config settings, as in 4,fsdp=true,remat=true.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from depthjax import runtime, sharding
from depthjax.config.loading import override
from depthjax.config.rules import resolve
from depthjax.runtime import hosts, launchers
from depthjax.shapes import Example
from depthjax.training.configure import build_trainer
from tests import toy

MODELS = {
    "toy": {},
    "trap": {"model.name": "trap_nano", "model.encoder": "xcit_nano", "model.drop_path": "0.3"},
    "dwin": {"model.name": "dwin_nano", "model.drop_path": "0.3"},
}


def loss_and_gradients(model, layout):
    devices, *settings = layout.split(",")
    # With 8 images on 4 devices, groups of 4 span devices.
    texts = {"batch_size": "8", "loss.group_size": "4", **MODELS[model], **dict(s.split("=") for s in settings)}
    config = resolve(override(toy.get_config(), texts), int(devices))
    config.dtype = "float64"
    trainer = build_trainer(config, sharding.make_mesh(jax.devices()[: int(devices)]))
    shapes = jax.tree.map(lambda x: x.update(dtype=np.float64), trainer.shapes.variables)
    variables = sharding.from_host(toy.random_variables(trainer.model), shapes)

    rng = np.random.default_rng(0)
    depths = rng.uniform(1, 9, (8, 32, 64)) * (rng.random((8, 32, 64)) < rng.random((8, 1, 1)))
    depths[2] = 0
    batch = Example(rng.integers(256, size=(8, 32, 64, 3)).astype(np.float64), depths)
    mine = jax.tree.map(lambda x: np.split(x, hosts.count())[hosts.index()], batch)
    (_, terms, gradients), _ = jax.jit(trainer.gradients)(variables, sharding.global_batch(mine, trainer.mesh), 3, 0)
    return jax.device_get(
        sharding.local_copy({"loss": terms["silog"], **flatten_dict(gradients, sep=".")}, trainer.mesh)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("out", type=Path)
    parser.add_argument("layouts", nargs="+")
    parser.add_argument("--coordinator")
    parser.add_argument("--num-processes", type=int)
    parser.add_argument("--process-id", type=int)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    runtime.tune_for_cpu()
    sharding.SMALLEST_SPLIT = 64  # These models are tiny.
    launchers.join(False, args.coordinator, args.num_processes, args.process_id)
    for layout in args.layouts:
        values = loss_and_gradients(args.model, layout)
        if hosts.is_first():
            np.savez(args.out / f"{hosts.count()} processes, {layout}.npz", **values)
