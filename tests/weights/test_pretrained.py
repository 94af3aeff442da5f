import gzip
import math
import re
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import depthjax
from depthjax.config.build import build_model
from depthjax.config.loading import load_config
from depthjax.errors import InputError
from depthjax.weights.pretrained import pretrained_encoder
from tests import toy
from tests.helpers.pretrained import SHAPES_DIRECTORY, TIMM_SHAPES, block_outputs, fit

# NVIDIA's name, the shape, and timm's name for the same tensor.
LARGE = [
    line.split("\t")
    for line in gzip.decompress((SHAPES_DIRECTORY / "gcvit_large_keys.tsv.gz").read_bytes()).decode().splitlines()[1:]
]
LARGE_SHAPES = {name: [int(side) for side in shape.split("x")] for name, shape, _ in LARGE}


@pytest.mark.parametrize(
    "name", ["trap_s", "trap_m", "trap_l", *(f"dwin_{s}" for s in ("xxtiny", "xtiny", "tiny", "small", "base"))]
)
def test_each_configs_weights_fit_with_nothing_left_over(name):
    config = load_config(f"{name}_nyu")
    if size := re.fullmatch(r"nvidia/GCViT/gcvit_1k_(\w+)\.pth\.tar", config.model.pretrained):
        nvidias = {timms: name for name, _, timms in LARGE}  # The large network has every smaller one's tensors.
        shapes = {nvidias[name]: shape for name, shape in TIMM_SHAPES[f"timm/gcvit_{size[1]}.in1k"].items()}
    else:
        assert name.startswith("trap")
        shapes = TIMM_SHAPES[config.model.pretrained]
    fitted = fit(build_model(config), {name: np.broadcast_to(0.0, shape) for name, shape in shapes.items()})
    classifier = ("head.", "cls_") if name.startswith("dwin") else ("head.", "cls_", "norm.")
    kept = [shape for key, shape in shapes.items() if not key.startswith(classifier) and "num_batches" not in key]
    assert sum(x.size for x in fitted.values()) == sum(map(math.prod, kept))


def test_nvidias_names_and_timms_lead_to_the_same_places():
    model = build_model(load_config("dwin_large_kitti"))
    numbered = [
        (ours, timms, np.broadcast_to(number, LARGE_SHAPES[ours])) for number, (ours, _, timms) in enumerate(LARGE)
    ]
    from_nvidia = fit(model, {name: tensor for name, _, tensor in numbered})
    from_timm = fit(model, {name: tensor for _, name, tensor in numbered if name})
    assert {path: x.flat[0] for path, x in from_nvidia.items()} == {path: x.flat[0] for path, x in from_timm.items()}


@pytest.fixture
def gcvit():
    return {name: np.full(shape, 0.5, np.float32) for name, shape in TIMM_SHAPES["timm/gcvit_xxtiny.in1k"].items()}


def test_a_prefix_index_buffers_and_half_precision_are_fine(gcvit):
    gcvit["stages.0.blocks.0.attn.relative_position_index"] = np.zeros((49, 49))
    save_file({f"module.{name}": x.astype(ml_dtypes.bfloat16) for name, x in gcvit.items()}, "weights.safetensors")
    encoder = pretrained_encoder(depthjax.create_model("dwin_xxtiny"), "weights.safetensors")["params"]["encoder"]
    assert encoder["stem"]["kernel"].shape == (3, 3, 3, 64)
    assert (encoder["stem"]["kernel"] == 0.5).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("stages.1.blocks.0.mlp.fc1.bias"), "Missing: stage1_block0.mlp.fc1.bias"),
        (lambda tensors: tensors.update({"adapter.weight": np.zeros(3)}), "Not in the model: adapter.weight"),
        (lambda tensors: tensors.update({"stem.conv1.bias": np.zeros(3)}), "Wrong shape: stem.conv1.bias"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(gcvit, change, message):
    change(gcvit)
    with pytest.raises(InputError, match=message):
        fit(depthjax.create_model("dwin_xxtiny"), gcvit)


def test_unreadable_files():
    for name in ("a.safetensors", "a.pth"):
        Path(name).write_text("<html>")
        with pytest.raises(InputError, match="Cannot read the weights"):
            pretrained_encoder(depthjax.create_model("dwin_xxtiny"), name)


@pytest.mark.slow
def test_real_swin_weights_give_timms_features():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    name, model = "swin_tiny_patch4_window7_224.ms_in1k", depthjax.create_model("trap_s", encoder="swin_tiny")
    images = np.random.default_rng(0).normal(size=(1, 224, 224, 3)).astype(np.float32)
    blocks = block_outputs(model, pretrained_encoder(model, f"timm/{name}"), images)
    # Plain timm skips the shift in its last block, whose map is one window; for dense prediction it stays.
    for always_partition, ends in ((True, (2, 4, 10, 12)), (False, (2, 4, 10))):
        theirs = timm.create_model(name, pretrained=True, always_partition=always_partition).eval()
        with torch.no_grad():
            stages = theirs.forward_intermediates(torch.from_numpy(images).permute(0, 3, 1, 2), intermediates_only=True)
        for end, stage in zip(ends, stages, strict=False):
            expected = stage.permute(0, 2, 3, 1).numpy()
            assert np.abs(blocks[end - 1] - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.slow
def test_xcit_in_timms_layout_gives_timms_features():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from tests.parity.record import randomised

    theirs, seen = randomised(timm.create_model("xcit_small_12_p8_224")), []
    theirs.blocks[-1].register_forward_hook(lambda module, inputs, output: seen.append(output.detach().numpy()))
    images = np.random.default_rng(0).normal(size=(1, 64, 96, 3)).astype(np.float32)
    theirs(torch.from_numpy(images).permute(0, 3, 1, 2))
    torch.save({"model": theirs.state_dict()}, "xcit.pth")
    model = depthjax.create_model("trap_s")
    ours = block_outputs(model, pretrained_encoder(model, "xcit.pth"), images)[-1]
    np.testing.assert_allclose(ours.reshape(seen[0].shape), seen[0], atol=1e-4)


@pytest.mark.slow
def test_a_file_like_nvidias_loads():
    torch = pytest.importorskip("torch")
    state = {f"module.{name}": torch.zeros(shape, dtype=torch.float16) for name, shape in LARGE_SHAPES.items()}
    torch.save({"state_dict": state, "epoch": 3, "metric": np.float64(85.7)}, "gcvit_1k_large.pth.tar")
    variables = pretrained_encoder(depthjax.create_model("dwin_large"), "gcvit_1k_large.pth.tar")
    assert sum(x.size for x in jax.tree.leaves(variables)) == 200_538_570


@pytest.mark.slow
def test_a_pickle_that_names_other_code_is_refused():
    torch = pytest.importorskip("torch")
    torch.save({"state_dict": {}, "hook": toy.get_config}, "other.pth")
    with pytest.raises(InputError, match=r"tests\.toy\.get_config"):
        pretrained_encoder(depthjax.create_model("dwin_xxtiny"), "other.pth")


def mmcv_file(network, neck=""):
    torch = pytest.importorskip("torch")
    text = f"model = dict(\n neck=dict({neck}),\n decode_head=dict(max_depth=10))\nevaluation = dict(start=0)"
    meta = {"config": text, "iter": 320_000, "hook_msgs": {"best_score": np.float64(0.1)}}
    torch.save({"meta": meta, "state_dict": network.state_dict(), "optimizer": {}}, "released.pth")


@pytest.mark.parametrize(
    ("name", "stored_spans"),
    [
        pytest.param("trap_s", True, marks=pytest.mark.slow),
        pytest.param("trap_s", False, marks=pytest.mark.full_size),
        pytest.param("trap_m", False, marks=pytest.mark.full_size),
        pytest.param("trap_l", True, marks=pytest.mark.full_size),
    ],
)
def test_a_released_checkpoint_converts_and_predicts_as_in_pytorch(run, refused, name, stored_spans):
    pytest.importorskip("timm")
    from experiments.reference import build_reference
    from tests.parity.record import normalised, randomised

    network = randomised(build_reference(name)).requires_grad_(False)
    if name == "trap_s" and stored_spans:
        network.neck.spans = [(1, 4), (3, 6), (5, 8), (7, 10), (9, 12)]
    starts, ends = map(list, zip(*network.neck.spans, strict=True))
    mmcv_file(network, f"start={starts}, end={ends}" if stored_spans else "")
    assert "depths to 10 m" in refused("convert", "released.pth", f"--config={name}_kitti", "--out=model")
    run("convert", "released.pth", f"--config={name}_nyu", "--out=model")

    photo = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    expected = network(normalised(photo[None] / 255).float())[0, 0].numpy()
    assert expected.std() > 0.1
    assert np.median(np.abs(depthjax.load("model")(photo) / expected - 1)) < 1e-4
