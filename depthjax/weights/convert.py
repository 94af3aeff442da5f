"""Fits PyTorch tensors into a Flax tree, and accounts for every one of them."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from depthjax.errors import InputError, some_of
from depthjax.shapes import Tree

type Tensors = Mapping[str, np.ndarray]
type Rules = Sequence[tuple[str, str | None]]
"""Substitutions applied in turn to a PyTorch name. A match with None drops the tensor."""

BUFFERS = r"(relative_position_index|attn_mask|num_batches_tracked)$"
LEAVES = {"running_mean": "mean", "running_var": "var", "relative_position_bias_table": "position_bias"}


def rename(name: str, rules: Rules) -> str | None:
    for pattern, replacement in [(BUFFERS, None), *rules]:
        if replacement is not None:
            name = re.sub(pattern, replacement, name)
        elif re.search(pattern, name):
            return None
    return name


def _to_flax(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    module, dot, leaf = name.rpartition(".")
    if leaf == "relative_position_bias_table" and tensor.ndim == 3:
        # TensorFlow's table is [head, row, column], indexed by key minus query.
        tensor = tensor[:, ::-1, ::-1].reshape(len(tensor), -1).T
    if leaf != "weight":
        return module + dot + LEAVES.get(leaf, leaf), tensor
    if tensor.ndim == 1:
        return f"{module}.scale", tensor
    if tensor.shape[2:] == (1, 1):
        tensor = tensor[:, :, 0, 0]
    return f"{module}.kernel", np.moveaxis(tensor, (0, 1), (-1, -2))


def convert(tensors: Tensors, rules: Rules, template: Tree, source: str) -> Tree:
    """Returns variables shaped like `template`. `source` names the tensors' file in errors."""
    wanted = {".".join(path[1:]): (path, leaf.shape) for path, leaf in flatten_dict(template).items()}
    converted, extra, misshapen = {}, [], []
    for name, tensor in tensors.items():
        renamed = rename(name, rules)
        if renamed is None:
            continue
        renamed, value = _to_flax(renamed, tensor)
        if renamed not in wanted:
            extra.append(name)
            continue
        path, shape = wanted.pop(renamed)
        converted[path] = value
        if value.shape != shape:
            misshapen.append(f"{name} (gives {list(value.shape)} where the model has {list(shape)})")
    problems = {"Wrong shape": misshapen, "Missing": list(wanted), "Not in the model": extra}
    if any(problems.values()):
        details = " ".join(f"{kind}: {some_of(names)}." for kind, names in problems.items() if names)
        raise InputError(f"The weights in {source} do not fit this model. {details}")
    return unflatten_dict(converted)
