"""The named encoders, decoders, heads and models."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax.typing import DTypeLike

from depthjax.errors import PLUGIN_HINT, InputError, look_up
from depthjax.models.decoders.baselines import AddConv, ConcatConv, NestedSkip, Sam
from depthjax.models.decoders.dpt import Dpt
from depthjax.models.decoders.dwin_cat import DwinCat
from depthjax.models.decoders.trap import TrapDecoder
from depthjax.models.depth_model import COARSEST_STRIDE, DepthModel
from depthjax.models.encoders.convnext import ConvNext
from depthjax.models.encoders.dinov2 import Dinov2
from depthjax.models.encoders.dwin_sat import DwinSat
from depthjax.models.encoders.efficientnet import EfficientNet
from depthjax.models.encoders.maxvit import MaxVit
from depthjax.models.encoders.swin import Swin
from depthjax.models.encoders.xcit import Xcit
from depthjax.models.heads import DepthHead
from depthjax.models.parts import Decoder, Encoder, Head
from depthjax.models.uncertainty import UncertaintyHead

# The nano sizes are not in the papers; they are for the quickstart and for tests.
DWIN_SIZES = {
    "dwin_nano": DwinSat(32, (2, 2, 2, 2), mlp_ratio=2, drop_path=0.0),
    "dwin_xxtiny": DwinSat(64, (2, 2, 6, 2), mlp_ratio=3, drop_path=0.2),
    "dwin_xtiny": DwinSat(64, (3, 4, 6, 5), mlp_ratio=3, drop_path=0.2),
    "dwin_tiny": DwinSat(64, (3, 4, 19, 5), mlp_ratio=3, drop_path=0.2),
    "dwin_small": DwinSat(96, (3, 4, 19, 5), mlp_ratio=2, drop_path=0.3, layer_scale=1e-5),
    "dwin_base": DwinSat(128, (3, 4, 19, 5), mlp_ratio=2, drop_path=0.5, layer_scale=1e-5),
    "dwin_large": DwinSat(192, (3, 4, 19, 5), mlp_ratio=2, drop_path=0.5, layer_scale=1e-5),
}
ENCODERS: dict[str, Encoder] = {
    "xcit_nano": Xcit(32, 3, layer_scale=1.0, drop_path=0.0, batch_norm_momentum=0.1),
    "xcit_small": Xcit(384, 12, layer_scale=1.0, drop_path=0.05),
    "xcit_medium": Xcit(512, 24, layer_scale=1e-5, drop_path=0.0),
    "swin_nano": Swin(32, (1, 1, 2, 1), drop_path=0.0),
    "swin_tiny": Swin(96, (2, 2, 6, 2), drop_path=0.2),
    "swin_large": Swin(192, (2, 2, 18, 2), drop_path=0.5),
    **DWIN_SIZES,
    "gcvit_nano": DWIN_SIZES["dwin_nano"].clone(global_queries=True),
    "gcvit_large": DWIN_SIZES["dwin_large"].clone(global_queries=True),
    "efficientnet_nano": EfficientNet(16, (8, 16, 24, 32, 40, 48, 64), (1, 2, 1, 1, 2, 1, 1), drop_path=0.1),
    "efficientnet_b7": EfficientNet(64, (32, 48, 80, 160, 224, 384, 640), (4, 7, 7, 10, 10, 13, 4), drop_path=0.2),
    "convnext_nano": ConvNext(16, (1, 1, 2, 1), drop_path=0.1),
    "convnext_large": ConvNext(192, (3, 3, 27, 3), drop_path=0.4),
    "maxvit_nano": MaxVit(32, (1, 1, 2, 1), drop_path=0.1),
    "maxvit_large": MaxVit(128, (2, 6, 14, 2), drop_path=0.4),
    "dinov2_nano": Dinov2(64, 4),
    "dinov2_small": Dinov2(384, 12),
    "dinov2_base": Dinov2(768, 12),
    "dinov2_large": Dinov2(1024, 24),
}
DECODERS: dict[str, Decoder] = {
    "trap": TrapDecoder(),
    "dwin_cat": DwinCat(),
    "dpt": Dpt(),
    "add_conv": AddConv(),
    "concat_conv": ConcatConv(),
    "nested_skip": NestedSkip(),
    "sam": Sam(),
}
HEADS: dict[str, Head] = {"depth": DepthHead()}
MODELS: dict[str, tuple[Encoder, Decoder]] = {
    "trap_nano": (ENCODERS["swin_nano"], TrapDecoder((16, 24, 48, 96, 128))),
    "trap_s": (ENCODERS["xcit_small"], TrapDecoder((64, 96, 192, 384, 768))),
    "trap_m": (ENCODERS["xcit_medium"], TrapDecoder((128, 192, 384, 768, 1536))),
    "trap_l": (ENCODERS["swin_large"], TrapDecoder((192, 288, 576, 1152, 2304))),
    "depth_anything_small": (ENCODERS["dinov2_small"], Dpt((48, 96, 192, 384), 64)),
    "depth_anything_base": (ENCODERS["dinov2_base"], Dpt((96, 192, 384, 768), 128)),
    "depth_anything_large": (ENCODERS["dinov2_large"], Dpt((256, 512, 1024, 1024), 256, (5, 12, 18, 24))),
    "dinov2_small_light": (ENCODERS["dinov2_small"], Dpt(coarse_head=True)),
    "dinov2_base_light": (ENCODERS["dinov2_base"], Dpt(coarse_head=True)),
    **{
        name: (encoder, DwinCat(tuple(encoder.width << level for level in range(4)), encoder.mlp_ratio))
        for name, encoder in DWIN_SIZES.items()
    },
}


def _fields_of(part: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(part)} - {"name", "parent", "remat"}


def _with_options(part: Any, own: Mapping[str, Any] | None, shared: dict[str, Any], remat: bool) -> Any:
    """Sets a part's own options, and takes those that it has fields for out of `shared`."""
    if unknown := (own or {}).keys() - _fields_of(part):
        known = ", ".join(sorted(_fields_of(part))) or "none"
        raise InputError(f"{type(part).__name__} has no option {', '.join(sorted(unknown))}. Its options: {known}.")
    taken = {name: shared.pop(name) for name in _fields_of(part) & shared.keys()}
    return part.clone(remat=remat, **(taken | dict(own or {})))


def create_model(
    name: str,
    max_depth: float = 10.0,
    dtype: DTypeLike = jnp.float32,
    encoder: str | None = None,
    decoder: str | None = None,
    *,
    head: str | None = None,
    uncertainty: bool = False,
    remat: bool = False,
    pad_to: int = COARSEST_STRIDE,
    encoder_options: Mapping[str, Any] | None = None,
    decoder_options: Mapping[str, Any] | None = None,
    head_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> DepthModel:
    """Builds a named model, such as "trap_s" or "dwin_large".

    `encoder`, `decoder` and `head` swap in other named parts, and their `_options` set their fields. Each further
    option, such as `drop_path` or `decoder_widths`, sets the first part that has such a field; None leaves it.
    """
    own_encoder, own_decoder = look_up(MODELS, name, "model")
    chosen_encoder = look_up(ENCODERS, encoder, "encoder", PLUGIN_HINT) if encoder else own_encoder
    chosen_decoder = look_up(DECODERS, decoder, "decoder", PLUGIN_HINT) if decoder else own_decoder
    if chosen_decoder == type(own_decoder)():  # Naming a model's own decoder keeps its widths.
        chosen_decoder = own_decoder
    chosen_head = look_up(HEADS, head or "depth", "head", PLUGIN_HINT).clone(max_depth=max_depth)

    shared = {key: value for key, value in options.items() if value is not None}
    parts = (
        _with_options(chosen_encoder, encoder_options, shared, remat),
        _with_options(chosen_decoder, decoder_options, shared, remat),
        _with_options(chosen_head, head_options, shared, remat),
    )
    if shared:
        kinds = ", ".join(type(part).__name__ for part in parts)
        raise InputError(f"None of {kinds} has the option {', '.join(shared)}; leave it unset.")
    if pad_to != COARSEST_STRIDE and (pad_to, type(chosen_encoder), type(chosen_decoder)) != (16, Dinov2, Dpt):
        raise InputError(f"pad_to must be {COARSEST_STRIDE}, or 16 for DINOv2 with DPT.")
    return DepthModel(*parts, dtype=dtype, pad_to=pad_to, uncertainty=UncertaintyHead() if uncertainty else None)
