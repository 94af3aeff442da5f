"""With the plain forms, and those of accelerators, whole networks work under JAX's other transformations."""

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import depthjax
from depthjax import sharding
from depthjax.models import ops
from tests import toy

NETWORKS = {
    "trap": {
        "name": "trap_nano",
        "encoder": "xcit_nano",
        "depth": 1,
        "spans": ((0, 1),) * 5,
        "decoder_widths": (8,) * 5,
    },
    "dwin": {"name": "dwin_nano", "depths": (1, 1, 1, 2), "decoder_widths": (32,) * 4},
}


def check(network, forms):
    """Run in a process that has two devices. A step of 1e-7 is too short to spring a trap."""
    jax.config.update("jax_enable_x64", True)
    model, rng = depthjax.create_model(**NETWORKS[network], dtype="float64"), np.random.default_rng(0)
    variables = jax.tree.map(np.float64, toy.random_variables(model))
    params, images, step = variables.pop("params"), rng.random((2, 32, 32, 3)), 1e-7
    direction = jax.tree.map(lambda x: 0.1 * x * rng.normal(size=x.shape), params)

    def loss(params, images=images):
        return (model.apply({"params": params, **variables}, images) ** 2).sum()

    def flat(tree):
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])

    @jax.jit
    def derivatives(params):
        gradient, hessian_product = jax.jvp(jax.grad(loss), (params,), (direction,))
        return gradient, hessian_product, jax.jvp(loss, (params,), (direction,))[1]

    rows = PartitionSpec(sharding.AXIS)
    by_device = jax.shard_map(
        jax.grad(lambda params, images: jax.lax.psum(loss(params, images), sharding.AXIS)),
        mesh=sharding.make_mesh(),
        in_specs=(PartitionSpec(), rows),
        out_specs=PartitionSpec(),
    )
    with ops.portable(True) if forms == "plain" else ops.tracing_for(forms):
        gradient, hessian_product, slope = map(flat, derivatives(params))
        ahead, behind = (
            flat(derivatives(jax.tree.map(lambda x, d, sign=sign: x + sign * step * d, params, direction))[0])
            for sign in (1, -1)
        )
        sharded = flat(jax.jit(by_device)(params, images))
    np.testing.assert_allclose(slope, gradient @ flat(direction), rtol=1e-9)
    np.testing.assert_allclose(
        hessian_product, (ahead - behind) / (2 * step), atol=1e-5 * np.abs(hessian_product).max()
    )
    np.testing.assert_allclose(sharded, gradient, atol=1e-9 * np.abs(gradient).max())


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    "forms", [pytest.param("plain", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.full_size)]
)
def test_jvp_hessian_vector_products_and_shard_map(network, forms):
    toy.finish(toy.start(f"from {__name__} import check; check({network!r}, {forms!r})", program=["-c"], devices=2))
