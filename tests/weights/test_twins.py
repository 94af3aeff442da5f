"""The encoders of the ablations, DINOv2 and Depth Anything, against timm and Transformers."""

import json
from functools import reduce
from pathlib import Path

import jax
import numpy as np
import pytest

import depthjax
from depthjax.errors import InputError
from depthjax.models import ops
from depthjax.models.depth_model import variable_shapes
from depthjax.models.parts import stage_ends
from depthjax.weights import depth_anything
from depthjax.weights.pretrained import pretrained_encoder
from tests.helpers.pretrained import TIMM_SHAPES, block_outputs, fit

FULL_SIZE = {
    "efficientnet_b7": "timm/tf_efficientnet_b7.ns_jft_in1k",
    "convnext_large": "timm/convnext_large.fb_in1k",
    "maxvit_large": "timm/maxvit_large_tf_224.in1k",
}


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [*FULL_SIZE, "gcvit_large", "dinov2_small", "dinov2_base", "dinov2_large"])
def test_an_encoder_fits_its_weights_and_the_papers_sizes(encoder):
    model = depthjax.create_model("dwin_xxtiny", encoder=encoder)
    if encoder in FULL_SIZE:
        assert fit(
            model, {name: np.broadcast_to(0.0, shape) for name, shape in TIMM_SHAPES[FULL_SIZE[encoder]].items()}
        )
    for size in ((480, 640), (352, 1216)):
        depth = jax.eval_shape(model.apply, variable_shapes(model), jax.ShapeDtypeStruct((1, *size, 3), "float32"))
        assert depth.shape == (1, *size)


def assert_close(ours, theirs):
    theirs = theirs.detach().numpy()
    assert theirs.std() > 1e-3
    assert np.abs(ours - theirs).max() < 1e-4 * np.abs(theirs).max()


def small_twin(encoder):
    import timm
    from timm.models import _efficientnet_builder, efficientnet, gcvit

    if encoder == "convnext_nano":
        return timm.create_model("convnext_large", dims=(16, 32, 64, 128), depths=(1, 1, 2, 1))
    if encoder == "maxvit_nano":
        sizes = {"embed_dim": (32, 64, 128, 256), "depths": (1, 1, 2, 1), "stem_width": 32}
        return timm.create_model("maxvit_large_tf_224", **sizes)
    if encoder == "gcvit_nano":
        return gcvit.GlobalContextVit(embed_dim=32, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8), mlp_ratio=2)
    stages = "ds_r1_k3_s1_e1_c8 ir_r2_k3_s2_e6_c16 ir_r1_k5_s2_e6_c24 ir_r1_k3_s2_e6_c32 ir_r2_k5_s1_e6_c40"
    stages += " ir_r1_k5_s2_e6_c48 ir_r1_k3_s1_e6_c64"
    blocks = _efficientnet_builder.decode_arch_def([[f"{stage}_se0.25"] for stage in stages.split()])
    like_b7 = timm.create_model("tf_efficientnet_b0")
    network = efficientnet.EfficientNet(blocks, stem_size=16, pad_type="same", act_layer=type(like_b7.bn1.act))
    for module in network.modules():
        if hasattr(module, "running_var"):
            module.eps = like_b7.bn1.eps
    return network


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["convnext_nano", "efficientnet_nano", "maxvit_nano", "gcvit_nano"])
def test_an_encoder_gives_timms_features(encoder):
    torch = pytest.importorskip("torch")
    from tests.parity.record import randomised

    theirs, seen = randomised(small_twin(encoder)), []
    stages = [theirs.blocks[index] for index in (1, 2, 4, 6)] if encoder.startswith("efficient") else theirs.stages
    for stage in stages:
        stage.register_forward_hook(lambda module, inputs, output: seen.append(output.permute(0, 2, 3, 1)))
    # timm's MaxViT and GCViT run only where their windows divide the map. MaxViT is wider, so that a grid differs.
    images = np.random.default_rng(0).normal(size=(1, 224, 224 * (1 + encoder.startswith("max")), 3)).astype("f4")
    theirs(torch.from_numpy(images).permute(0, 3, 1, 2))
    torch.save(theirs.state_dict(), "weights.pth")
    model = depthjax.create_model("dwin_nano", encoder=encoder)
    blocks = block_outputs(model, pretrained_encoder(model, "weights.pth"), images)
    for end, expected in zip(stage_ends(model.encoder.strides), seen, strict=True):
        assert_close(blocks[end - 1], expected)


def shrunk_for_patches(images):
    import torch

    size = [side * 14 // 16 for side in images.shape[2:]]
    return torch.nn.functional.interpolate(images, size, mode="bilinear")


@pytest.mark.slow
def test_real_dinov2_weights_give_transformers_features():
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    name, model = "facebook/dinov2-small", depthjax.create_model("trap_s", encoder="dinov2_small")
    images = np.random.default_rng(0).normal(size=(1, 192, 288, 3)).astype(np.float32)
    blocks = block_outputs(model, pretrained_encoder(model, name), images)
    theirs = transformers.Dinov2Backbone.from_pretrained(name, out_indices=[3, 12]).eval()
    maps = theirs(shrunk_for_patches(torch.from_numpy(images).permute(0, 3, 1, 2))).feature_maps
    for end, expected in zip((3, 12), maps, strict=True):
        assert_close(blocks[end - 1], expected.permute(0, 2, 3, 1))


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "pretrained."], ids=["dinov2", "depth_anything"])
def test_dinov2_with_the_authors_names_gives_timms_features(prefix):
    """timm's DINOv2 has the authors' tensor names and their fused qkv projection."""
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from tests.parity.record import randomised

    reference = randomised(timm.create_model("vit_small_patch14_dinov2", embed_dim=64, depth=4, num_heads=1))
    state = reference.state_dict() | {"mask_token": torch.zeros(1, 64)}
    head = {"depth_head.scratch.output_conv1.bias": torch.zeros(32)} if prefix else {}
    torch.save({prefix + name: tensor for name, tensor in state.items()} | head, "weights.pth")
    images = np.random.default_rng(0).normal(size=(1, 592, 592, 3)).astype(np.float32)
    expected = reference.forward_features(shrunk_for_patches(torch.from_numpy(images).permute(0, 3, 1, 2)))
    model = depthjax.create_model("trap_nano", encoder="dinov2_nano")
    actual = block_outputs(model, pretrained_encoder(model, "weights.pth"), images)[-1]
    assert_close(actual, expected[:, 1:].reshape(1, 37, 37, 64))


def rename_to_authors(state):
    """The attribute names of the authors' DepthAnythingV2 module, for the tensors of Transformers' model."""
    import torch

    replacements = {
        "backbone.embeddings.position_embeddings": "pretrained.pos_embed",
        "backbone.embeddings.patch_embeddings.projection": "pretrained.patch_embed.proj",
        "backbone.embeddings": "pretrained",
        "backbone.encoder.layer": "pretrained.blocks",
        "backbone.layernorm": "pretrained.norm",
        "attention.output.dense": "attn.proj",
        "attention.attention.query": "attn.qkv",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "head.conv1": "depth_head.scratch.output_conv1",
        "head.conv2": "depth_head.scratch.output_conv2.0",
        "head.conv3": "depth_head.scratch.output_conv2.2",
        "residual_layer": "resConfUnit",
        "convolution": "conv",
    }
    for index, level in enumerate((4, 3, 2, 1)):
        replacements |= {
            f"neck.reassemble_stage.layers.{index}.projection": f"depth_head.projects.{index}",
            f"neck.reassemble_stage.layers.{index}.resize": f"depth_head.resize_layers.{index}",
            f"neck.convs.{index}": f"depth_head.scratch.layer{index + 1}_rn",
            f"neck.fusion_stage.layers.{index}.projection": f"depth_head.scratch.refinenet{level}.out_conv",
            f"neck.fusion_stage.layers.{index}": f"depth_head.scratch.refinenet{level}",
        }
    renamed = {}
    for name, tensor in state.items():
        if ".query." in name:
            tensor = torch.cat([state[name.replace("query", role)] for role in ("query", "key", "value")])
        if ".key." not in name and ".value." not in name:
            renamed[reduce(lambda text, pair: text.replace(*pair), replacements.items(), name)] = tensor
    return renamed


@pytest.mark.slow
def test_depth_anything_predicts_as_in_transformers(run, refused):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    import safetensors.torch

    from tests.parity.record import normalised, randomised

    backbone = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, image_size=518, out_indices=[3, 6, 9, 12], reshape_hidden_states=False
    )
    config = transformers.DepthAnythingConfig(backbone_config=backbone, depth_estimation_type="metric", max_depth=20)
    theirs = randomised(transformers.DepthAnythingForDepthEstimation(config)).requires_grad_(False)
    theirs.save_pretrained("metric")
    photo = np.random.default_rng(0).integers(256, size=(592, 784, 3), dtype=np.uint8)
    depth = theirs(shrunk_for_patches(normalised(photo[None] / 255).float())).predicted_depth
    expected = torch.nn.functional.interpolate(depth[None], (592, 784), mode="bilinear")[0, 0]
    assert expected.std() > 0.1
    assert_close(depthjax.load("metric")(photo), expected)

    run("export", "metric", "--out=ours")
    assert_close(depthjax.load("ours")(photo), expected)
    assert pretrained_encoder(depthjax.create_model("trap_s", encoder="dinov2_small"), "metric")

    torch.save(rename_to_authors(safetensors.torch.load_file("metric/model.safetensors")), "metric.pth")
    command = ["convert", "--config=depth_anything", "--out=converted"]
    assert "does not record its range" in refused(*command, "metric.pth")
    assert "relative depth" in refused(*command, "depth_anything_v2_vits.pth", "--config.model.max_depth=20")
    run(*command, "metric.pth", "--config.model.max_depth=20")
    assert_close(depthjax.load("converted")(photo), expected)


@pytest.mark.parametrize(
    ("size", "seen"), [((375, 1242), (518, 1722)), ((1080, 1920), (518, 924)), ((640, 480), (686, 518))]
)
def test_depth_anything_sees_the_size_that_its_own_processor_gives(size, seen):
    model = depthjax.create_model("depth_anything_small", pad_to=16)
    images = jax.ShapeDtypeStruct((1, *depth_anything.PREPROCESSING.get_input_size(size), 3), "float32")
    assert f"f32[1,{seen[0]},{seen[1]},3]" in str(jax.make_jaxpr(model.apply)(variable_shapes(model), images))


def test_relative_depth_is_never_given_as_metres():
    Path("relative").mkdir()
    values = {"model_type": "depth_anything", "backbone_config": {"hidden_size": 1024}}
    Path("relative/config.json").write_text(json.dumps(values))
    with pytest.raises(InputError, match=r"relative depth.*dinov2_large"):
        depthjax.load("relative")


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "corners"), [("bilinear", False), ("bilinear", True), ("bicubic", False)])
def test_resizing_is_pytorchs(mode, corners):
    torch = pytest.importorskip("torch")
    x = torch.randn(1, 2, 7, 10, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.interpolate(x, (12, 4), mode=mode, align_corners=corners).permute(0, 2, 3, 1)
    assert_close(ops.resize(x.permute(0, 2, 3, 1).numpy(), (12, 4), corners, mode == "bicubic"), expected)
