"""How each family's PyTorch names become ours."""

import re

import numpy as np
from einops import rearrange

from depthjax.models.encoders.convnext import ConvNext
from depthjax.models.encoders.dinov2 import Dinov2
from depthjax.models.encoders.dwin_sat import DwinSat
from depthjax.models.encoders.efficientnet import EfficientNet
from depthjax.models.encoders.maxvit import MaxVit
from depthjax.models.encoders.swin import Swin
from depthjax.models.encoders.xcit import Xcit
from depthjax.shapes import Tree
from depthjax.weights.convert import Rules, Tensors, convert, rename

LAYER_SCALES: Rules = [(r"gamma(\d)$", r"ls\1.gamma")]


def _downsample_starts_next_stage(stages: str) -> Rules:
    """For layouts in which a stage ends with the downsampling that ours starts the next with."""
    return [(rf"\b{stages}\.{level}\.downsample", f"stage{level + 1}_downsample") for level in range(3)]


SWIN: Rules = [
    (r"^(head|norm)\.", None),
    (r"patch_embed\.proj(ection)?", "patch_embed"),
    (r"patch_embed\.norm", "patch_norm"),
    (r"(?:layers|stages)\.(\d)\.blocks\.", r"stage\1_block"),
    (r"layers\.(\d)\.downsample", r"stage\1_downsample"),
    # The Trap checkpoints have MMSegmentation's names.
    *_downsample_starts_next_stage("stages"),
    (r"w_msa\.", ""),
    (r"ffn\.layers\.0\.0", "mlp.fc1"),
    (r"ffn\.layers\.1", "mlp.fc2"),
]

XCIT: Rules = [
    (r"^(cls_token|cls_attn_blocks\.|norm\.|head\.)", None),
    *[(rf"patch_embed\.proj\.{2 * index}\.0", f"patch_embed.conv{index}") for index in range(3)],
    *[(rf"patch_embed\.proj\.{2 * index}\.1", f"patch_embed.norm{index}") for index in range(3)],
    (r"pos_embed(er)?\.token_projection", "positions"),
    (r"blocks\.", "block"),
    (r"local_mp\.bn", "local_mp.norm"),
    *LAYER_SCALES,
]

GCVIT: Rules = [
    (r"^head\.", None),
    # NVIDIA's names.
    (r"patch_embed\.proj", "stem"),
    (r"patch_embed\.conv_down", "stage0_downsample"),
    *_downsample_starts_next_stage("levels"),
    (r"downsample\.conv\.", "downsample.conv_block.conv."),
    *[(rf"q_global_gen\.to_q_global\.{index}", f"global_window.conv{index + 1}") for index in range(3)],
    (r"\.conv\.0", ".conv_dw"),
    (r"\.conv\.2\.fc\.0", ".squeeze"),
    (r"\.conv\.2\.fc\.2", ".excite"),
    (r"\.conv\.3", ".conv_pw"),
    *LAYER_SCALES,
    # timm's names.
    (r"stem\.conv1", "stem"),
    (r"stem\.down", "stage0_downsample"),
    (r"stages\.3\.norm", "norm"),
    (r"global_block\.blocks", "global_window"),
    (r"se\.fc1", "squeeze"),
    (r"se\.fc2", "excite"),
    (r"rel_pos\.", ""),
    # Both.
    (r"(?:stages|levels)\.(\d)\.", r"stage\1_"),
    (r"_blocks\.", "_block"),
]

_BLOCKS: Rules = [(r"stages\.(\d)\.blocks\.", r"stage\1_block")]

CONVNEXT: Rules = [
    (r"^head\.", None),
    (r"stem\.0", "stem"),
    (r"stem\.1", "stem_norm"),
    (r"stages\.(\d)\.downsample\.0", r"stage\1_norm"),
    (r"stages\.(\d)\.downsample\.1", r"stage\1_downsample"),
    (r"gamma$", "ls.gamma"),
    *_BLOCKS,
]

EFFICIENTNET: Rules = [
    (r"^(conv_head|bn2|classifier)\.", None),
    (r"^conv_stem", "stem"),
    (r"^bn1", "stem_norm"),
    # The first stage does not widen, so its layers are numbered one lower.
    (r"(blocks\.0\.\d+)\.bn2", r"\1.bn3"),
    (r"(blocks\.0\.\d+)\.bn1", r"\1.bn2"),
    (r"(blocks\.0\.\d+)\.conv_pw", r"\1.conv_pwl"),
    (r"blocks\.(\d)\.", r"stage\1_block"),
    (r"\.bn3", "_norm"),
    (r"\.bn", ".norm"),
    (r"conv_pwl", "narrow"),
    (r"conv_pw", "widen"),
    (r"se\.conv_reduce", "squeeze"),
    (r"se\.conv_expand", "excite"),
]

MAXVIT: Rules = [
    (r"^head\.", None),
    (r"^stem\.", "stem_"),
    (r"conv\.shortcut\.expand", "shortcut"),
    (r"conv\.pre_norm", "pre_norm"),
    (r"conv1_1x1", "widen"),
    (r"conv2_kxk", "conv_dw"),
    (r"conv3_1x1", "narrow"),
    (r"se\.fc1", "squeeze"),
    (r"se\.fc2", "excite"),
    (r"rel_pos\.", ""),
    *_BLOCKS,
]

DINOV2: Rules = [
    (r"^(neck|head)\.|mask_token", None),  # So that any Depth Anything checkpoint can start the encoder.
    (r"^backbone\.", ""),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed"),
    (r"^embeddings\.", ""),
    (r"encoder\.layer\.", "block"),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
]

# The names of the DINOv2 and Depth Anything authors' own files, as Transformers' names.
_AUTHORS_DINOV2: Rules = [
    (r"^(pretrained\.)?(cls_token|mask_token)", r"\1embeddings.\2"),
    (r"^(pretrained\.)?pos_embed", r"\1embeddings.position_embeddings"),
    (r"^(pretrained\.)?patch_embed\.proj", r"\1embeddings.patch_embeddings.projection"),
    (r"^(pretrained\.)?blocks\.", r"\1encoder.layer."),
    (r"^(pretrained\.)?norm\.", r"\1layernorm."),
    (r"^pretrained\.", "backbone."),
    (r"attn\.proj", "attention.output.dense"),
    (r"\.ls(\d)\.gamma", r".layer_scale\1.lambda1"),
]
_AUTHORS_DPT: Rules = [
    (r"^depth_head\.projects\.(\d)", r"neck.reassemble_stage.layers.\1.projection"),
    (r"^depth_head\.resize_layers\.(\d)", r"neck.reassemble_stage.layers.\1.resize"),
    *[(rf"^depth_head\.scratch\.layer{level + 1}_rn", f"neck.convs.{level}") for level in range(4)],
    *[(rf"^depth_head\.scratch\.refinenet{4 - index}", f"neck.fusion_stage.layers.{index}") for index in range(4)],
    (r"resConfUnit(\d)\.conv", r"residual_layer\1.convolution"),
    (r"\.out_conv\.", ".projection."),
    (r"^depth_head\.scratch\.output_conv1", "head.conv1"),
    (r"^depth_head\.scratch\.output_conv2\.0", "head.conv2"),
    (r"^depth_head\.scratch\.output_conv2\.2", "head.conv3"),
]


def rename_to_transformers(tensors: Tensors) -> Tensors:
    """Gives DINOv2 or Depth Anything tensors Transformers' names, whether they have those or the authors' own."""
    renamed = {}
    for name, tensor in tensors.items():
        new_name = rename(name, [*_AUTHORS_DINOV2, *_AUTHORS_DPT]) or name
        if ".attn.qkv." in new_name:
            for role, chunk in zip(("query", "key", "value"), np.array_split(tensor, 3), strict=True):
                renamed[new_name.replace("attn.qkv", f"attention.attention.{role}")] = chunk
        else:
            renamed[new_name] = tensor
    return renamed


ENCODER_RULES: dict[type, Rules] = {
    Swin: SWIN,
    Xcit: XCIT,
    DwinSat: GCVIT,
    ConvNext: CONVNEXT,
    EfficientNet: EFFICIENTNET,
    MaxVit: MAXVIT,
    Dinov2: DINOV2,
}

TRAP: Rules = [
    (r"^decode_head\.block1\.norm1\.", None),  # Stored, but never used.
    (r"^backbone", "encoder"),
    (r"^neck\.trans_proj\.", "decoder.select"),
    (r"^decode_head\.conv_depth", "head"),
    (r"^decode_head", "decoder"),
    (r"(decoder\.block\d)\.norm1", r"\1.attn.norm"),
    (r"(decoder\.block\d)\.attn_conv", r"\1.attn.conv"),
    (r"(decoder\.block\d)\.fc", r"\1.mlp.fc"),
    (r"(fusion\d)\.0", r"\1.norm"),
    (r"(fusion\d)\.1", r"\1.proj"),
    *LAYER_SCALES,
]


def _as_our_trap_computes(name: str, tensor: np.ndarray) -> np.ndarray:
    if re.fullmatch(r"decode_head\.block[2-6]\.norm1\.\w+", name):
        return rearrange(tensor, "(c i j) -> (i j c)", i=2, j=2)
    if re.fullmatch(r"backbone\.stages\.\d\.downsample\..+", name):
        return rearrange(tensor, "... (c i j) -> ... (j i c)", i=2, j=2)
    if re.fullmatch(r"decode_head\.(block\d\.norm2|fusion\d\.0)\.weight", name):
        # The released code divides these norms' variance by C - 1.
        return tensor * (1 - 1 / len(tensor)) ** 0.5
    return tensor


def convert_trap(tensors: Tensors, encoder: type, template: Tree, source: str) -> Tree:
    """Converts a whole network that has the names of the Trap authors' checkpoints."""
    neck: list[tuple[str, str]] = []
    for level in range(5):
        resamples = "resample" in template["params"]["decoder"][f"select{level}"]
        layers = ["resample.conv"] * resamples + ["norm", "proj"]
        neck += [(rf"select{level}\.{index}\.", f"select{level}.{layer}.") for index, layer in enumerate(layers)]
    adjusted = {name: _as_our_trap_computes(name, tensor) for name, tensor in tensors.items()}
    # The encoder's rules come first, so that they do not take our depth head for its classifier.
    return convert(adjusted, [*ENCODER_RULES[encoder], *TRAP, *neck], template, source)
