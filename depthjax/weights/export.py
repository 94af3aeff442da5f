"""A model's forward pass as one file: float32 [batch, height, width, 3] in 0..1 to metres, and their uncertainty."""

import json
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from depthjax.errors import InputError
from depthjax.models import ops
from depthjax.models.depth_model import DepthModel
from depthjax.models.uncertainty import ErrorFit
from depthjax.profiles import SourceProfile
from depthjax.shapes import Features, Size, Tree


def _forward(model: DepthModel, variables: Tree, profile: SourceProfile, images: jax.Array) -> Any:
    """The depth, or with a calibrated uncertainty a pair."""
    if profile.calibration.error_fit is None:
        return profile.camera.gain * jnp.asarray(model.apply(variables, images))
    channels = jnp.asarray(model.apply(variables, images, method="channels"))
    return profile.camera.gain * channels[..., 0], ErrorFit(*profile.calibration.error_fit)(
        channels[..., 1], channels[..., 2]
    )


def to_stablehlo(model: DepthModel, variables: Tree, size: Size, profile: SourceProfile) -> bytes:
    """For `jax.export.deserialize`, with any batch size, on CPUs, GPUs and TPUs."""
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *size, 3), jnp.float32)

    def traced_for(platform: str, images: jax.Array) -> Any:
        with ops.tracing_for(platform):
            return _forward(model, variables, profile, images)

    # A TPU's forms are a GPU's, less the calls to cuDNN.
    forms = {"cpu": partial(traced_for, "cpu"), "default": partial(traced_for, "tpu")}
    forward = jax.jit(lambda images: jax.lax.platform_dependent(images, **forms))
    return bytes(jax.export.export(forward, platforms=("cpu", "cuda", "tpu"))(images).serialize())


ops.attend_globally.form_for("onnx")(ops.attend_globally.definition)  # Keeps loops out of the graph.


@ops.max_pool.form_for("onnx")
def _max_pool_by_slices(x: Features) -> Features:
    """The converter misreads a channels-last pooling."""
    _, height, width, _ = x.shape
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    taps = (
        jax.lax.slice(x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, 2, 2, 1))
        for i in range(3)
        for j in range(3)
    )
    return reduce(jnp.maximum, taps)


def to_onnx(model: DepthModel, variables: Tree, size: Size, profile: SourceProfile, facts: dict[str, Any]) -> bytes:
    """For one image at a time. `facts` go into the file's metadata."""
    try:
        import jax2onnx
    except ImportError as error:
        raise InputError(
            "ONNX export needs the onnx extra, in an environment of its own because it holds JAX at 0.11 "
            "(in a checkout: pip install '.[onnx]')."
        ) from error
    images = jax.ShapeDtypeStruct((1, *size, 3), jnp.float32)
    # Traced here, so that the converter meets JAX's primitives and not its own stand-ins for Flax's layers.
    with ops.tracing_for("onnx"):
        forward = jaxpr_as_fun(jax.make_jaxpr(partial(_forward, model, variables, profile))(images))
    names = ["depth", "uncertainty"] if profile.calibration.error_fit else ["depth"]
    graph = jax2onnx.to_onnx(lambda x: tuple(forward(x)), [images], input_names=["images"], output_names=names)
    graph.metadata_props.add(key="depthjax", value=json.dumps(facts))
    return graph.SerializeToString()
