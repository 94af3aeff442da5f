"""The toy model's config file, and helpers for running it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from PIL import Image, PngImagePlugin

import depthjax
import tests.toy_model  # noqa: F401
from depthjax.config.base import base_config
from depthjax.data.scenes import FOCAL, render
from experiments.agreement import random_variables  # noqa: F401

CONFIG = f"--config={__file__}"
CHECKOUT = Path(__file__).parents[1]


def get_config():
    config = base_config()
    config.update(batch_size=4, num_steps=10, log_every=1, eval_every=5, checkpoint_every=4, dtype="float32")
    config.model.name = "toy"
    config.optimizer.update(learning_rate=1e-2, warmup_fraction=0.2)
    config.data.update(size=(32, 48), focal=FOCAL)
    config.augment.update(rotate_degrees=3.0, brightness=0.1)
    return config


def write_rooms(root, counts=(("train", 10), ("val", 7))):
    rng = np.random.default_rng(0)
    for split, count in counts:
        for index in range(count):
            image, depth = render(rng)
            save(root / split / "rgb" / f"room{index}.png", image)
            metadata = PngImagePlugin.PngInfo()
            metadata.add_text("units_per_metre", "1000")
            save(root / split / "depth" / f"room{index}.png", np.rint(1000 * depth).astype(np.uint16), pnginfo=metadata)
    return root


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, pixels)
    else:
        Image.fromarray(pixels).save(path, **options)
    return path


def logged(folder, name="metrics.jsonl"):
    return [json.loads(line) for line in (folder / name).read_text().splitlines()]


def results(folder):
    """Less where the model and the data were, and what only a run knows."""
    values = json.loads((folder / "results.json").read_text())
    return {key: value for key, value in values.items() if key not in ("model", "root", "list", "best_on_validation")}


def weights(folder):
    return jax.device_get(depthjax.load(folder).variables)


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start(*arguments, devices=1, program=("launch.py",), **options):
    """A process of its own, in the checkout."""
    return subprocess.Popen(
        [sys.executable, *program, *map(str, arguments)],
        cwd=CHECKOUT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, status=0, timeout=600):
    try:
        printed = process.communicate(timeout=timeout)[0]
    finally:
        process.kill()
    assert process.returncode == status, printed
    return printed


def peak_gigabytes(*command):
    """Of a process that runs the command. Its own record, as `getrusage` would include its parent's."""
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    code = f"import sys, tests.toy, depthjax; depthjax.run(*sys.argv[1:]); {report}"
    return int(finish(start(code, *command, program=["-c"])).split()[-1]) / 1e6
