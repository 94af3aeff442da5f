"""The papers' ablation tables: what each row changes, and what the paper reports for it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from depthjax.config import recipes
from depthjax.config.encoders import PUBLISHED_WEIGHTS
from depthjax.config.loading import load_config
from depthjax.errors import look_up


class Row(NamedTuple):
    label: str
    model: dict[str, Any]  # Values of config.model.
    paper: tuple[float, ...]


class Table(NamedTuple):
    recipe: Callable[[], ConfigDict]
    columns: tuple[str, ...]
    rows: dict[str, Row]


def _traps(kind: str) -> dict[str, Any]:
    return {"attention_traps": kind, "interpolation_traps": kind}


def _encoder(name: str) -> dict[str, Any]:
    return {"encoder": name, "pretrained": PUBLISHED_WEIGHTS[name]}


_NO_SELECTION = {"blocks_per_span": 1}
_BILINEAR = _NO_SELECTION | {"interpolation_traps": "bilinear"}
_TRAP_S = {
    "plain": Row("S", _BILINEAR | {"trap_attention": False}, (0.883, 0.120, 0.385)),
    "ta": Row("S + TA", _BILINEAR, (0.892, 0.114, 0.371)),
    "ti_ta": Row("S + TI + TA", _NO_SELECTION, (0.900, 0.107, 0.363)),
    "bs2": Row("S + TI + TA + BS2", {"blocks_per_span": 2}, (0.902, 0.105, 0.361)),
    "bs4": Row("S + TI + TA + BS4", {"blocks_per_span": 4}, (0.910, 0.100, 0.356)),
}
_TRAP_M = {
    "ti_ta": Row("M + TI + TA", _NO_SELECTION, (0.916, 0.099, 0.342)),
    "bs2": Row("M + TI + TA + BS2", {"blocks_per_span": 2}, (0.917, 0.099, 0.337)),
    "bs4": Row("M + TI + TA + BS4", {"blocks_per_span": 4}, (0.917, 0.098, 0.335)),
    "bs6": Row("M + TI + TA + BS6", {"blocks_per_span": 6}, (0.920, 0.096, 0.334)),
    "bs8": Row("M + TI + TA + BS8", {"blocks_per_span": 8}, (0.925, 0.092, 0.332)),
    "unrounded": Row("Without rounding", _traps("unrounded"), (0.920, 0.096, 0.339)),
    "sine_of_square": Row("t3 from sin(x squared)", _traps("sine_of_square"), (0.923, 0.093, 0.336)),
    "no_traps": Row("Without traps", _traps("none"), (0.900, 0.112, 0.359)),
    "relu": Row("ReLU", {"attention_traps": "relu"}, (0.902, 0.111, 0.358)),
    "gelu": Row("GELU", {"attention_traps": "gelu"}, (0.913, 0.099, 0.340)),
    "silu": Row("SiLU", {"attention_traps": "silu"}, (0.904, 0.111, 0.362)),
    "learned": Row("4 learned weights", {"attention_traps": "learned"}, (0.904, 0.109, 0.354)),
}
_ENCODERS = {
    "efficientnet": Row("EfficientNet-B7", _encoder("efficientnet_b7"), (0.056, 0.165, 0.968)),
    "swin": Row("Swin-L", _encoder("swin_large"), (0.053, 0.153, 0.972)),
    "convnext": Row("ConvNeXt-L", _encoder("convnext_large"), (0.052, 0.154, 0.974)),
    "maxvit": Row("MaxViT-L", _encoder("maxvit_large"), (0.051, 0.140, 0.975)),
    "gcvit": Row("GCViT-L", {"encoder": "gcvit_large"}, (0.050, 0.138, 0.977)),
    "dwin_sat": Row("Dwin-SAT", {}, (0.047, 0.136, 0.980)),
}
_DECODERS = {
    "add_conv": Row("Add-Conv", {"decoder": "add_conv"}, (0.060, 0.176, 0.961)),
    "concat_conv": Row("Concat-Conv", {"decoder": "concat_conv"}, (0.058, 0.174, 0.963)),
    "nested_skip": Row("Nested-Skip", {"decoder": "nested_skip"}, (0.056, 0.168, 0.965)),
    "sam": Row("SAM", {"decoder": "sam"}, (0.052, 0.160, 0.969)),
    "dwin_cat": Row("Dwin-CAT", {"decoder": "dwin_cat"}, (0.047, 0.136, 0.980)),
}


def _dwin_large() -> ConfigDict:
    config = load_config("dwin_large_kitti")
    config.model.decoder_widths = (192, 384, 768, 1536)  # Whichever decoder it is.
    return config


def _small() -> ConfigDict:
    """Small frames and a frozen, pretrained Swin-T, as every row changes the decoder: a run takes a minute or two."""
    config = recipes.nyu_small()
    config.update(batch_size=8, num_examples=1_600, checkpoint_every=0)
    config.data.size = (96, 128)
    config.model.update(name="trap_s", encoder="swin_tiny", pretrained=recipes.SWIN_TINY_WEIGHTS, drop_path=0.0)
    config.optimizer.update(learning_rate=4e-4, encoder_multiplier=0.0)
    return config


_TRAP_COLUMNS, _DWIN_COLUMNS = ("delta1", "abs_rel", "rmse"), ("abs_rel", "sq_rel", "delta1")
TABLES = {
    "trap_s": Table(lambda: load_config("trap_s_nyu"), _TRAP_COLUMNS, _TRAP_S),
    "trap_m": Table(lambda: load_config("trap_m_nyu"), _TRAP_COLUMNS, _TRAP_M),
    "encoders": Table(_dwin_large, _DWIN_COLUMNS, _ENCODERS),
    "decoders": Table(_dwin_large, _DWIN_COLUMNS, _DECODERS),
    "small_trap": Table(_small, _TRAP_COLUMNS, {name: row for name, row in _TRAP_S.items() if name != "bs2"}),
    "small_decoders": Table(_small, _DWIN_COLUMNS, _DECODERS),
}
ROWS = {f"{name}_{key}": (table, row) for name, table in TABLES.items() for key, row in table.rows.items()}


def ablation(name: str) -> ConfigDict:
    table, row = look_up(ROWS, name, "ablation")
    config = table.recipe()
    config.model.update(row.model)
    return config
