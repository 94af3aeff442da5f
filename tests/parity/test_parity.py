"""Outputs and gradients equal the PyTorch references', in float64, with every parameter randomised."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import depthjax
from depthjax.models import ops
from depthjax.weights.convert import convert
from depthjax.weights.mappings import GCVIT, convert_trap
from tests.parity import cases

DWIN_REFERENCE = [
    (r"^head", "depth_head"),
    (r"^bottleneck", "decoder.bottleneck"),
    (r"^levels\.(\d)\.upsample", r"decoder.upsample\1"),
    (r"^levels\.", "decoder.level"),
    (r"skip\.0", "skip_norm"),
    (r"skip\.1", "skip_proj"),
    (r"global_window\.blocks", "global_window"),
    *GCVIT,
    (r"^depth_head", "head"),
]
_SHALLOW_TRAP = {"name": "trap_nano", "decoder_widths": cases.TRAP_WIDTHS}
OPTIONS = {
    "trap_s": {"name": "trap_s", "blocks_per_span": 2},  # As released.
    "trap_xcit": {
        **_SHALLOW_TRAP,
        "encoder": "xcit_nano",
        "width": 64,
        "spans": ((0, 1), (0, 2), (0, 3), (1, 3), (2, 3)),
    },
    "trap_swin": {**_SHALLOW_TRAP, "depths": (2, 1, 3, 1)},
    "dwin_shallow": {"name": "dwin_nano", "layer_scale": 1e-5},
}
FULL_SIZE = [pytest.param(case, marks=pytest.mark.full_size) for case in cases.FULL_SIZE]


def run_ours(case, shapes):
    """Returns our depth, our gradients, and a function that converts PyTorch tensors."""
    model = depthjax.create_model(**OPTIONS.get(case, {"name": case}), dtype=jnp.float64)
    images = cases.images()
    template = jax.eval_shape(model.init, jax.random.key(0), images)

    def to_flax(make):
        tensors = {name: make(name, shape) for name, shape in shapes.items()}
        if case.startswith("trap"):
            return convert_trap(tensors, type(model.encoder), template, case)
        return convert(tensors, DWIN_REFERENCE, template, case)

    def weighted_depth(params, others):
        depth = model.apply({"params": params, **others}, images)
        return (depth * cases.output_weights()).sum(), depth

    variables = to_flax(cases.random_tensor)
    gradients, depth = jax.jit(jax.grad(weighted_depth, has_aux=True))(variables.pop("params"), variables)
    return np.asarray(depth), flatten_dict(jax.device_get(gradients)), to_flax


def assert_depths_match(case, ours, theirs):
    assert theirs.std() > 0.1, "a saturated head would hide errors"
    error = np.abs(ours / theirs - 1)
    # The traps are step functions: rounding can put a rare value on the other side of a step.
    assert (np.median(error) if case.startswith("trap") else error.max()) < 1e-6


def with_forms(forms, mark):
    return [pytest.param(case, forms, marks=mark) for case in cases.SHALLOW]


@pytest.mark.parametrize(
    ("case", "forms"),
    [
        *with_forms("cpu", ()),
        *with_forms("plain", pytest.mark.slow),
        *with_forms("gpu", pytest.mark.slow),
        *(
            pytest.param(case, forms, marks=pytest.mark.full_size)
            for case in cases.FULL_SIZE
            for forms in ("cpu", "plain")
        ),
    ],
)
def test_matches_stored_reference(case, forms):
    stored = np.load(Path(__file__).with_name(f"{case}.npz"))
    shapes = json.loads(str(stored["shapes"]))
    with jax.enable_x64(), ops.portable(True) if forms == "plain" else ops.tracing_for(forms):
        depth, gradients, to_flax = run_ours(case, shapes)
        directions = flatten_dict(to_flax(cases.direction)["params"])
        # Filling each tensor with its own number shows where it went. Some norms are rescaled by under 2%.
        numbers = {name: 1.05**index for index, name in enumerate(stored["names"])}
        origins = flatten_dict(to_flax(lambda name, shape: np.broadcast_to(numbers.get(name, 0), shape))["params"])
    assert_depths_match(case, depth[cases.STORED_PIXELS], stored["depth"])

    products = np.full(len(numbers), np.nan)
    for path, gradient in gradients.items():
        products[round(np.log(origins[path].flat[0]) / np.log(1.05))] = np.vdot(gradient, directions[path])
    errors = np.abs(products - stored["products"]) / stored["norms"]
    assert errors.max() < 1e-6, stored["names"][errors.argmax()]


@pytest.mark.parametrize("case", [*(pytest.param(case, marks=pytest.mark.slow) for case in cases.SHALLOW), *FULL_SIZE])
def test_matches_pytorch_element_by_element(case):
    pytest.importorskip("timm")
    from tests.parity.record import run_reference

    shapes, their_depth, their_gradients = run_reference(case)
    with jax.enable_x64():
        depth, gradients, to_flax = run_ours(case, shapes)
        expected = flatten_dict(to_flax(lambda name, shape: their_gradients.get(name, np.zeros(shape)))["params"])
        factors = flatten_dict(to_flax(lambda name, shape: np.broadcast_to(1.0, shape))["params"])
    assert_depths_match(case, depth, their_depth)
    for path, gradient in gradients.items():
        # A parameter that conversion multiplies by f has 1 / f of the gradient, where conversion gave it f.
        theirs = expected[path] / factors[path] ** 2
        assert np.abs(gradient - theirs).max() < 1e-6 * np.abs(theirs).max(), path
