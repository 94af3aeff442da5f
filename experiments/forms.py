"""How far each fast form, on this machine's accelerator, is from its plain definition in float32 on the CPU.

python -m experiments.forms

The tests run the same cases through every platform's forms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from depthjax.models import ops, traps
from depthjax.models.decoders.trap import enlarge_and_project, largest_of, trap_and_normalise
from depthjax.models.encoders.xcit import cross_covariance_attention
from depthjax.models.fast import algebra
from depthjax.models.traps import trap_interpolate
from depthjax.models.windows import Layout

MAP, MASK = (2, 6, 10, 8), np.where(np.arange(20) == 1, -np.inf, 0).astype(np.float32)
LOW_ROW = np.float32(Layout(3).padding_mask((4, 5)))


def weights(*shape: int) -> jax.ShapeDtypeStruct:
    """Marks an argument that stays float32."""
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def projection(inputs: int, outputs: int) -> ops.Weights:
    return ops.Weights(weights(inputs, outputs), weights(outputs))


# An operation, the shapes of its arrays, and its other arguments.
CASES = [
    (ops.matmul, [MAP, (8, 5)], {}),
    (ops.add_residual, [MAP, MAP], {}),
    (ops.scale_channels, [MAP, weights(8)], {}),
    (ops.scale_channels, [MAP, weights(2, 1, 1, 8)], {}),
    (ops.mean_over_pixels, [(2, 8, 16, 3)], {}),
    *((activation, [MAP], {}) for activation in (ops.gelu, ops.silu, ops.tanh_gelu)),
    (ops.layer_norm, [(2, 8, 6, 48), weights(48), weights(48)], {"epsilon": 1e-5}),
    (ops.to_windows, [MAP], {"window": 2, "heads": 2, "grid": True}),
    (ops.from_windows, [(2, 2, 6, 4, 3)], {"window": 2, "rows": 3, "grid": False}),
    (ops.relative_position_bias, [weights(25, 2)], {"window": 3}),
    (ops.attend, [(2, 2, 3, 20, 8)] * 3 + [weights(2, 1, 20, 20)], {"mask": MASK}),
    (ops.attend, [(2, 2, 3, 4, 8), (2, 2, 1, 4, 8), (2, 2, 1, 4, 8)], {}),
    (ops.conv, [(2, 7, 5, 4), (3, 3, 4, 1)], {}),
    (ops.conv, [(2, 7, 6, 4), (3, 3, 4, 6)], {"stride": 2}),
    (ops.depthwise_conv, [(2, 5, 6, 20), (3, 3, 4, 5)], {}),
    (ops.depthwise_conv, [(2, 9, 3, 5), (7, 7, 1, 5)], {}),
    (ops.depthwise_transposed_conv, [MAP, (4, 4, 8)], {}),
    (ops.max_pool, [(2, 7, 6, 3)], {}),
    (ops.resize, [MAP], {"size": (9, 4)}),
    (trap_interpolate, [MAP], {}),
    (traps.fold_cells, [MAP], {}),
    (cross_covariance_attention, [MAP, projection(8, 24), weights(2, 1, 1), projection(8, 8)], {}),
    (ops.attend_globally, [(1, 1, 1, 2101, 8)] * 3, {}),
    (
        enlarge_and_project,
        [MAP, ops.Weights(weights(4, 4, 1, 8), weights(8)), ops.Weights(weights(8), weights(8)), projection(8, 5)],
        {},
    ),
    (ops.add_bias, [MAP, weights(8)], {}),
    (largest_of, [[jax.ShapeDtypeStruct(MAP, jnp.float32)] * 3], {}),
    (
        ops.attend_above_padding,
        [(2, 2, 4, 9, 8)] * 3 + [weights(2, 1, 9, 9)],
        {"mask": LOW_ROW, "last_row": ops.LastRow(2, 3)},
    ),
    (
        ops.attend_above_padding,
        [(2, 2, 4, 9, 8), (2, 2, 1, 9, 8), (2, 2, 1, 9, 8), weights(2, 1, 9, 9)],
        {"mask": np.float32(0), "last_row": ops.LastRow(2, 3)},
    ),
    (trap_and_normalise, [MAP, ops.Weights(weights(8), weights(8))], {}),
    (algebra.weighted_sums, [MAP, weights(8, 5)], {}),
    (algebra.gram, [(2, 9, 5)], {}),
    (algebra.matmul_for_each_image, [(2, 9, 5), (2, 5, 4)], {}),
]


def value_and_gradients(function: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    def run(*inputs: Any) -> Any:
        value, pull_back = jax.vjp(function, *inputs)
        cotangent = np.sin(np.arange(value.size)).astype(jnp.bfloat16)  # Exact in either type.
        return value, pull_back(cotangent.astype(value.dtype).reshape(value.shape))

    return jax.tree.leaves(jax.jit(run)(*inputs))


def random_inputs(shapes: list[Any], dtype: str) -> list[Any]:
    rng = np.random.default_rng(0)
    described = [jax.ShapeDtypeStruct(shape, dtype) if type(shape) is tuple else shape for shape in shapes]
    return jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), described)


def errors(found: list[Any], expected: list[Any]) -> np.ndarray:
    return np.array(
        [np.linalg.norm(np.float32(a) - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=False)]
    )


if __name__ == "__main__":
    for operation, shapes, options in CASES:
        for dtype in ("float32", "bfloat16"):
            inputs = random_inputs(shapes, dtype)
            with ops.portable(True), jax.default_device(jax.devices("cpu")[0]):
                expected = value_and_gradients(partial(operation, **options), jax.tree.map(np.float32, inputs))
            with ops.products_in(dtype):
                value, *gradients = errors(value_and_gradients(partial(operation, **options), inputs), expected)
            print(f"| {operation.__name__} | {dtype} | {value:.1e} | {max(gradients):.1e} |")
