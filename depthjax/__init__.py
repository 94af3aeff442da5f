"""Monocular metric depth estimation in JAX: Trap Attention and DwinFormer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depthjax.commands.cli import run
    from depthjax.models.variants import create_model
    from depthjax.prediction.predictor import load

__all__ = ["create_model", "load", "run"]
__version__ = "0.3.0"

_HOMES = {
    "create_model": "depthjax.models.variants",
    "load": "depthjax.prediction.predictor",
    "run": "depthjax.commands.cli",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `depthjax --help` is instant and the models import without the data libraries.
    if name not in _HOMES:
        raise AttributeError(f"module 'depthjax' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
