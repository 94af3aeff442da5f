"""The model that a config describes."""

import jax.numpy as jnp
from ml_collections import ConfigDict

from depthjax.models.depth_model import DepthModel
from depthjax.models.variants import create_model
from depthjax.runtime.precision import resolve_dtype


def build_model(config: ConfigDict, dtype: str = "float32", remat: bool = False) -> DepthModel:
    options = {key: value for key, value in config.model.to_dict().items() if value is not None}
    del options["pretrained"], options["start_from"]
    return create_model(**options, dtype=jnp.dtype(resolve_dtype(dtype)), remat=remat)


def list_network_plugins(config: ConfigDict) -> list[str]:
    """The names under which `plugin_sources` would record the encoder, the decoder and the head."""
    return [f"{component} {config.model[component]}" for component in ("encoder", "decoder", "head")]
