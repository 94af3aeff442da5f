"""Finds and reads files of PyTorch weights."""

import re
from typing import Any

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import safetensors
from etils import epath

from depthjax.errors import InputError
from depthjax.files.paths import as_path
from depthjax.weights.pytorch_file import read_pytorch_file

PICKLE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".pth.tar")
_TYPES: dict[str, Any] = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": jnp.dtype(jnp.bfloat16),
    "I64": "<i8",
    "I32": "<i4",
}
_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # Of DataParallel and torch.compile.
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+))?")


def locate(name: str, default_file: str = "model.safetensors") -> epath.Path:
    """A file, a folder that holds `default_file`, or OWNER/REPOSITORY[/FILE] on the Hugging Face Hub."""
    path = as_path(name)
    if path.exists():
        return path / default_file if path.is_dir() else path
    on_hub = _HUB_NAME.fullmatch(name)
    # "runs/typo" and "weights/typo.pth" are mistyped paths, which the Hub need not hear about.
    if not on_hub or as_path(name.partition("/")[0]).exists() or on_hub[1].endswith((".safetensors", *PICKLE_SUFFIXES)):
        raise InputError(f"There is no file or folder {path}.")
    try:
        return epath.Path(huggingface_hub.hf_hub_download(on_hub[1], on_hub[2] or default_file))
    except Exception as error:  # The client passes on its HTTP library's errors.
        raise InputError(
            f"{name} is not a local path, and cannot be fetched from the Hugging Face Hub "
            f"({str(error).strip().partition('\n')[0]}). Check the name, or download it and give its path."
        ) from error


def read_safetensors(path: epath.Path) -> dict[str, np.ndarray]:
    try:
        tensors = safetensors.deserialize(path.read_bytes())  # Its NumPy reader does not know bfloat16.
        return {name: np.frombuffer(t["data"], _TYPES[t["dtype"]]).reshape(t["shape"]) for name, t in tensors}
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read the weights in {path}: {error}") from error


def read_weights(name: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors of a safetensors or PyTorch file, as float32, and what mmcv stored about their training."""
    path = locate(name)
    pickled = path.name.lower().endswith(PICKLE_SUFFIXES)
    tensors, meta = read_pytorch_file(path) if pickled else (read_safetensors(path), {})
    return {_WRAPPER_PREFIX.sub("", key): x.astype(np.float32, copy=False) for key, x in tensors.items()}, meta
