"""timm's and Transformers' versions of the further encoders and of Depth Anything, with random weights."""

import timm
import transformers
from torch import Tensor, nn

TIMM_NAMES = {
    "efficientnet_b7": "tf_efficientnet_b7",
    "convnext_large": "convnext_large",
    "maxvit_large": "maxvit_large_tf_224",
}
DINOV2_SIZES = {"small": (384, 12), "base": (768, 12), "large": (1024, 24)}  # Width and depth.


class OnPatches(nn.Module):
    """Shrinks the image by 14 / 16 first, as depthjax does, so that both have the same tokens."""

    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> object:
        return self.network(nn.functional.interpolate(images, scale_factor=14 / 16, mode="bilinear"))


def _dinov2_config(size: str, **options: object) -> transformers.Dinov2Config:
    width, depth = DINOV2_SIZES[size]
    sizes = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": width // 64, "image_size": 518}
    return transformers.Dinov2Config(**sizes, out_indices=[depth * quarter // 4 for quarter in (1, 2, 3, 4)], **options)


def depth_anything_small() -> nn.Module:
    backbone = _dinov2_config("small", reshape_hidden_states=False)
    config = transformers.DepthAnythingConfig(backbone_config=backbone, depth_estimation_type="metric")
    return OnPatches(transformers.DepthAnythingForDepthEstimation(config))


def encoder_twin(name: str, size: tuple[int, int]) -> nn.Module:
    """timm's MaxViT needs sides that are multiples of 224, and its GCViT a square of those."""
    if name.startswith("dinov2"):
        return OnPatches(transformers.Dinov2Backbone(_dinov2_config(name.removeprefix("dinov2_"))))
    if name == "gcvit_large":  # timm has the class, but no name for this size.
        sizes = {"embed_dim": 192, "num_heads": (6, 12, 24, 48), "mlp_ratio": 2, "layer_scale": 1e-5}
        return timm.models.GlobalContextVit(num_classes=0, img_size=size, window_size=(7, 7, 14, 7), **sizes)
    return timm.create_model(TIMM_NAMES[name], features_only=True, out_indices=(-4, -3, -2, -1))
