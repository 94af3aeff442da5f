"""Every faster form gives the values and the gradients of its plain definition."""

import gc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depthjax.models import ops
from depthjax.models.fast import cudnn
from depthjax.models.fast.cpu import convolutions
from depthjax.models.fast.cpu.barriers import store
from depthjax.models.ops.forms import Operation
from depthjax.models.traps import trap_interpolate
from depthjax.weights import export  # noqa: F401  It has a form for ONNX.
from experiments.forms import CASES, errors, random_inputs, value_and_gradients

sides = st.integers(1, 11)


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("operation", "shapes", "options"), CASES, ids=[case[0].__name__ for case in CASES])
def test_each_form_is_its_plain_definition(operation, shapes, options, dtype):
    inputs, plain = random_inputs(shapes, dtype), partial(operation.definition, **options)
    with ops.portable(True):
        expected = value_and_gradients(plain, jax.tree.map(np.float32, inputs))
        rounded = value_and_gradients(plain, inputs) if dtype == "bfloat16" else expected
    for platform in {"cpu", "gpu"} | operation.forms.keys() - {"tpu"}:  # A TPU's are among the GPU's.
        with ops.tracing_for(platform):
            found = value_and_gradients(partial(operation, **options), inputs)
        assert found[0].dtype == rounded[0].dtype
        compared = 1 if platform == "onnx" else None  # An exported graph has no gradients.
        if dtype == "float32":
            assert_close(found[:compared], expected[:compared])
        else:  # No worse than the definition is in bfloat16, give or take two roundings.
            assert (errors(found[:compared], expected) < errors(rounded[:compared], expected) + 0.008).all()


def test_no_form_is_left_out_above():
    with_forms = {found for found in gc.get_objects() if type(found) is Operation and found.forms}
    assert with_forms == {operation for operation, *_ in CASES}


@pytest.mark.parametrize(
    ("operation", "kernel"), [(ops.max_pool, []), (ops.depthwise_conv, [(3, 3, 2, 2)]), (ops.conv, [(3, 3, 4, 6)])]
)
@settings(max_examples=3)
@given(sides, sides)
def test_slicing_works_at_any_size(operation, kernel, height, width):
    inputs = random_inputs([(2, height, width, 4), *kernel], "float32")
    assert_close(*(value_and_gradients(form, inputs) for form in (operation, operation.definition)))


def test_a_large_convolution_goes_in_bands(monkeypatch):
    monkeypatch.setattr(convolutions, "MOST_TAPS", 700)
    inputs = random_inputs([(2, 11, 5, 4), (3, 3, 4, 6)], "float32")
    assert "scan" in str(jax.make_jaxpr(convolutions.conv)(*inputs))
    assert_close(*(value_and_gradients(form, inputs) for form in (convolutions.conv, ops.conv.definition)))


@settings(max_examples=4)
@given(sides, sides, st.sampled_from([1, 2, 4, 16]))
def test_upsampling(height, width, factor):
    resize = partial(jax.image.resize, shape=(1, height * factor, width * factor, 2), method="bilinear")
    inputs = random_inputs([(1, height, width, 2)], "float32")
    assert_close(*(value_and_gradients(f, inputs) for f in (partial(ops.upsample, factor=factor), resize)))


def test_max_pool_gives_a_tie_to_the_first_pixel():
    gradient = jax.grad(lambda x: ops.max_pool(x).sum())(jnp.ones((1, 4, 4, 1)))
    np.testing.assert_array_equal(gradient[0, :, :, 0], np.pad(np.ones((2, 2)), (0, 2)))


def test_a_barrier_changes_no_value():
    x = np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(jax.grad(lambda x: jax.vmap(store)(x * x).sum())(x), 2 * x)


def test_the_cpus_forms_are_traced_only_for_a_cpu():
    def program():
        return str(jax.make_jaxpr(lambda x: ops.gelu(ops.matmul(x, x)))(np.ones((2, 2))))

    assert "custom_vjp" in program()
    for elsewhere in (ops.portable(True), ops.tracing_for("gpu"), ops.tracing_for("tpu")):
        with elsewhere:
            assert "custom_vjp" not in program() and "barrier" not in program()


def test_a_trap_passes_gradients_where_it_passes_values():
    x = jnp.array([0.1, 0.4, 0.7, 1.0, 1.2, 1.5]).reshape(1, 1, 1, 6)
    gradient = jax.grad(lambda x: trap_interpolate(x).sum())(x)
    np.testing.assert_array_equal(gradient.ravel(), [1, 2, 3, 4, 3, 2])


@pytest.mark.parametrize("given", ["bias", "mask"])
def test_a_bias_or_a_mask_alone_is_used(given):
    query, key, value = np.random.default_rng(0).normal(size=(3, 1, 1, 1, 4, 8)).astype(np.float32)
    only_the_last_key = np.broadcast_to(np.float32([-1e4, -1e4, -1e4, 0]), (1, 1, 4, 4))
    attended = ops.attend(query, key, value, **{given: only_the_last_key})
    np.testing.assert_allclose(attended, np.broadcast_to(value[..., -1:, :], value.shape), rtol=1e-5)


@pytest.mark.parametrize("tokens", [6, 7])
def test_fused_attention_ignores_the_token_that_makes_a_length_even(tokens):
    inputs = random_inputs([(2, 3, 1, tokens, 8)] * 3, "float32")
    fused = partial(cudnn.fused_attention, library="xla")
    assert_close(*(value_and_gradients(form, inputs) for form in (fused, ops.attend.definition)))
