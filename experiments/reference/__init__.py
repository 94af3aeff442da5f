"""Both networks in PyTorch: the oracle for parity and the baseline for speed."""

from torch import nn

from experiments.reference.torch_dwin import DwinFormer
from experiments.reference.torch_trap import Trap


def build_reference(name: str, max_depth: float = 10.0) -> nn.Module:
    """Takes depthjax's names, such as "trap_s" and "dwin_large"."""
    family, size = name.split("_")
    return {"trap": Trap, "dwin": DwinFormer}[family](size, max_depth)
