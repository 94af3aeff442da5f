"""How far a network on this machine's accelerator is from its plain definition on the CPU, in float64.

python -m experiments.agreement trap_s

The parity tests tie that CPU result to the PyTorch references.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

import depthjax
from depthjax.models import ops
from depthjax.models.depth_model import DepthModel, variable_shapes
from depthjax.shapes import Tree

IMAGES = (2, 64, 96, 3)  # No window divides any of its feature maps.


def random_variables(model: DepthModel, seed: int = 0) -> Tree:
    """Every value is random and large enough to matter, which fresh weights are not."""
    rng = np.random.default_rng(seed)

    def draw(path: Any, x: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key in ("scale", "var", "gamma", "temperature"):
            return rng.uniform(0.5, 1, x.shape).astype(np.float32)
        return (rng.normal(size=x.shape) * (0.7 / np.prod(x.shape[:-1]) ** 0.5 if x.ndim > 1 else 0.1)).astype("f4")

    return jax.tree.map_with_path(draw, variable_shapes(model))


def depth_and_gradient(name: str, dtype: str, device: Any) -> tuple[np.ndarray, np.ndarray]:
    model, rng = depthjax.create_model(name, dtype=dtype), np.random.default_rng(1)
    wide = np.float64 if dtype == "float64" else np.float32
    variables = jax.tree.map(lambda x: x.astype(wide), random_variables(depthjax.create_model(name)))
    images, weights = rng.random(IMAGES, np.float32).astype(wide), rng.normal(size=IMAGES[:3]).astype(np.float32)

    def weighted_depth(params: Tree, others: Tree, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        depth = model.apply({"params": params, **others}, images)
        return (depth * weights).sum(), depth

    with jax.enable_x64(dtype == "float64"), ops.portable(dtype == "float64"):
        inputs = jax.device_put((variables.pop("params"), variables, images), device)
        gradients, depth = jax.device_get(jax.jit(jax.grad(weighted_depth, has_aux=True))(*inputs))
    return depth, np.concatenate([x.ravel() for x in jax.tree.leaves(gradients)])


if __name__ == "__main__":
    name = sys.argv[1]
    devices = {"float64": jax.devices("cpu")[0], "float32": jax.devices()[0], "bfloat16": jax.devices()[0]}
    with ThreadPoolExecutor() as pool:
        runs = {dtype: pool.submit(depth_and_gradient, name, dtype, device) for dtype, device in devices.items()}
    true_depth, true_gradient = runs.pop("float64").result()
    for dtype, run in runs.items():
        depth, gradient = run.result()
        depth_error = np.median(np.abs(depth / true_depth - 1))
        gradient_error = np.linalg.norm(gradient - true_gradient) / np.linalg.norm(true_gradient)
        print(f"| {name} | {dtype} | {depth_error:.1e} | {gradient_error:.1e} |")
