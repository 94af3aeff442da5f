import os
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depthjax.errors import InputError
from depthjax.weights.files import read_weights
from tests.weights.pytorch_samples import DIRECTORY, EXPECTED, FILENAMES, MMCV_CONFIG


@pytest.mark.parametrize("filename", FILENAMES)
def test_pytorch_file_is_read_without_pytorch(monkeypatch, filename):
    monkeypatch.setitem(sys.modules, "torch", None)
    tensors, meta = read_weights(str(DIRECTORY / filename))
    assert list(tensors) == list(EXPECTED)
    for name, expected in EXPECTED.items():
        np.testing.assert_array_equal(tensors[name], np.float32(expected), err_msg=name, strict=True)
    assert meta.get("config") == (MMCV_CONFIG if filename in ("mmcv.pth", "legacy.pth") else None)


@given(st.sampled_from(FILENAMES), st.floats(0, 0.95))
def test_truncated_file_is_rejected(filename, fraction):
    data = (DIRECTORY / filename).read_bytes()
    Path("truncated.pth").write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(InputError, match="truncated, corrupt or not a PyTorch file"):
        read_weights("truncated.pth")


def rewrite_member(suffix, transform):
    with zipfile.ZipFile(DIRECTORY / "plain.pt") as source, zipfile.ZipFile("edited.pth", "w") as target:
        for name in source.namelist():
            target.writestr(name, transform(source.read(name)) if name.endswith(suffix) else source.read(name))
    return "edited.pth"


def test_tensor_outside_its_storage_is_rejected():
    with pytest.raises(InputError, match="corrupt"):
        read_weights(rewrite_member("data/0", lambda data: data[:-4]))


class MakeDirectory:
    def __reduce__(self):
        return os.mkdir, ("created",)


@pytest.mark.parametrize("is_zip", [True, False])
def test_global_outside_the_allow_list_is_named_and_never_called(is_zip):
    pickled = pickle.dumps({"state_dict": {}, "hook": MakeDirectory()})
    Path("edited.pth").write_bytes(pickled)
    with pytest.raises(InputError, match=r"posix\.mkdir.*could run code"):
        read_weights(rewrite_member("data.pkl", lambda _: pickled) if is_zip else "edited.pth")
    assert not Path("created").exists()


@pytest.mark.slow
@given(
    st.sampled_from(["float32", "float16", "bfloat16", "float64", "int32", "uint8"]),
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=4),
    st.integers(0, 20),
    st.booleans(),
)
def test_any_view_equals_pytorchs(dtype, axes, offset, is_zip):
    torch = pytest.importorskip("torch")
    storage = (100 * torch.rand(200, generator=torch.Generator().manual_seed(0))).to(getattr(torch, dtype))
    view = storage.as_strided([length for length, _ in axes], [stride for _, stride in axes], offset)
    torch.save({"view": view, "storage": storage}, "view.pth", _use_new_zipfile_serialization=is_zip)
    np.testing.assert_array_equal(read_weights("view.pth")[0]["view"], view.float().numpy(), strict=True)


@pytest.mark.slow
def test_buffers_and_versions_are_read_and_negated_views_are_rejected():
    torch = pytest.importorskip("torch")
    torch.save({"model_state_dict": {"mean": torch.nn.Buffer(torch.ones(2))}, "torch": torch.__version__}, "a.pth")
    np.testing.assert_array_equal(read_weights("a.pth")[0]["mean"], [1, 1])
    torch.save({"negated": torch._neg_view(torch.ones(2))}, "b.pth")
    with pytest.raises(InputError, match="negated"):
        read_weights("b.pth")
