"""Reads what `torch.save` writes, in its zip and legacy formats, without PyTorch and without running code."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import jax.numpy as jnp
import numpy as np
from etils import epath

from depthjax.errors import InputError

WRAPPER_KEYS = ("state_dict", "model", "model_state_dict")  # Of timm and mmcv; XCiT and Swin; PyTorch's tutorial.
LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C

_STORAGE_DTYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
# Trainers store these beside the weights. Nothing here needs their values, so each becomes a `_Placeholder`.
_METADATA_GLOBALS = {
    *("argparse.Namespace", "types.SimpleNamespace", "collections.Counter", "collections.defaultdict"),
    *("pathlib.PosixPath", "pathlib.WindowsPath", "pathlib._local.PosixPath", "_codecs.encode"),
    *("yacs.config.CfgNode", "easydict.EasyDict", "mmcv.utils.config.ConfigDict", "mmengine.config.config.ConfigDict"),
    *("torch.torch_version.TorchVersion", "collections.deque", "datetime.datetime", "datetime.timedelta"),
    *("numpy.dtype", "numpy.ndarray", "numpy._core.numeric._frombuffer"),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"torch.{name}" for name in ("Tensor", "Size", "device", "float64", "float32", "float16", "bfloat16")),
    *(
        f"{module}.{name}"
        for module in ("builtins", "__builtin__")
        for name in (
            "set",
            "frozenset",
            "bytes",
            "bytearray",
            "complex",
            "dict",
            "list",
            "int",
            "long",
            "float",
            "range",
            "xrange",
        )
    ),
}


class _Placeholder:
    """Accepts every pickle instruction that builds an object, and discards the values."""

    def _discard(self, *args: object) -> None:
        pass

    __init__ = __setstate__ = __setitem__ = append = extend = _discard


@dataclass(frozen=True)
class _Tensor:
    """A view of a storage. `offset` and `strides` count elements."""

    storage_type: str
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def to_array(self, storage: bytes) -> np.ndarray:
        """NumPy checks that the view lies inside `storage`."""
        dtype = np.dtype(_STORAGE_DTYPES[self.storage_type])
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, storage, self.offset * dtype.itemsize, strides)


def _rebuild_tensor(
    storage: tuple[str, str], offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *others: Any
) -> _Tensor:
    """`others` are `requires_grad`, the hooks and any flags."""
    if any(others[2:]):
        raise pickle.UnpicklingError("it holds a lazily negated or conjugated view")
    return _Tensor(*storage, offset, shape, strides)


class _ForbiddenGlobalError(pickle.UnpicklingError):
    pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], storage_types: dict[str, str]):
        """Adds the type of every storage that the pickle refers to, by key, to `storage_types`."""
        super().__init__(file, encoding="latin1")  # Python 2 pickled bytes as strings.
        self._storage_types = storage_types

    def find_class(self, module: str, name: str) -> Any:
        """Returns only new or immutable objects, since a pickle can set attributes on them."""
        qualified_name = f"{module}.{name}"
        if qualified_name == "collections.OrderedDict":
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGE_DTYPES:
            return name
        if qualified_name in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda *arguments: _rebuild_tensor(*arguments)
        if qualified_name == "torch._tensor._rebuild_from_type_v2":  # A tensor with attributes, such as a buffer.
            return lambda rebuild, _type, arguments, _attributes: rebuild(*arguments)
        if qualified_name in ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"):
            return lambda tensor, *_: tensor
        if qualified_name in _METADATA_GLOBALS:
            return type(name, (_Placeholder,), {})
        raise _ForbiddenGlobalError(qualified_name)

    def persistent_load(self, persistent_id: Any) -> tuple[str, str]:
        _, storage_type, key, _device, _element_count, *legacy_view = persistent_id
        if any(legacy_view):
            raise pickle.UnpicklingError("it has the storage views of PyTorch 0.3")
        self._storage_types[key] = storage_type
        return storage_type, key


type _StorageReader = Callable[[set[str]], dict[str, bytes]]


def _open_zip(file: IO[bytes]) -> tuple[Any, _StorageReader]:
    archive = zipfile.ZipFile(file)
    prefix = archive.namelist()[0].partition("/")[0]
    if f"{prefix}/byteorder" in archive.namelist() and archive.read(f"{prefix}/byteorder") != b"little":
        raise pickle.UnpicklingError("it is big-endian")
    with archive.open(f"{prefix}/data.pkl") as pickled:
        checkpoint = _Unpickler(pickled, {}).load()
    return checkpoint, lambda keys: {key: archive.read(f"{prefix}/data/{key}") for key in keys}


def _open_legacy(file: IO[bytes]) -> tuple[Any, _StorageReader]:
    """Five pickles, then each storage's element count and bytes."""
    storage_types: dict[str, str] = {}
    if _Unpickler(file, storage_types).load() != LEGACY_MAGIC_NUMBER:
        raise pickle.UnpicklingError("it lacks PyTorch's magic number")
    _protocol, _system, checkpoint, stored_keys = (_Unpickler(file, storage_types).load() for _ in range(4))

    def read_storages(keys: set[str]) -> dict[str, bytes]:
        storages = {}
        for key in stored_keys:
            byte_count = int.from_bytes(file.read(8), "little") * np.dtype(_STORAGE_DTYPES[storage_types[key]]).itemsize
            if key in keys:
                storages[key] = file.read(byte_count)
            else:
                file.seek(byte_count, 1)
        return storages

    return checkpoint, read_storages


def _find_state_dict(checkpoint: Any) -> dict[str, _Tensor]:
    if not isinstance(checkpoint, dict):
        return {}
    state = next((checkpoint[key] for key in WRAPPER_KEYS if isinstance(checkpoint.get(key), dict)), checkpoint)
    return state if all(isinstance(key, str) and isinstance(value, _Tensor) for key, value in state.items()) else {}


def read_pytorch_file(path: epath.Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the state dict as read-only arrays, and mmcv's `meta` dictionary. Optimizer state is not read."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        try:
            checkpoint, read_storages = _open_zip(file) if is_zip else _open_legacy(file)
            state = _find_state_dict(checkpoint)
            storages = read_storages({tensor.storage_key for tensor in state.values()})
            arrays = {name: tensor.to_array(storages[tensor.storage_key]) for name, tensor in state.items()}
        except _ForbiddenGlobalError as error:
            raise InputError(
                f"Cannot read the weights in {path}: it refers to {error}, and loading that could run code. "
                "Save only dense tensors of a 16- to 64-bit type, as with torch.save(model.float().state_dict(), FILE)."
            ) from error
        except Exception as error:  # A corrupt pickle can raise any type.
            raise InputError(
                f"Cannot read the weights in {path}: it is truncated, corrupt or not a PyTorch file ({error})."
            ) from error
    if not arrays:
        raise InputError(f"{path} holds no dictionary of tensors, by itself or under {' or '.join(WRAPPER_KEYS)}.")
    return arrays, checkpoint["meta"] if isinstance(checkpoint.get("meta"), dict) else {}
