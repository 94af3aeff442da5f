"""Each encoder's published weights, and the learning rates that suit it."""

from ml_collections import ConfigDict

from depthjax.errors import PLUGIN_HINT, look_up
from depthjax.models.encoders.dinov2 import Dinov2
from depthjax.models.variants import ENCODERS, MODELS

PUBLISHED_WEIGHTS = {
    "xcit_small": "timm/xcit_small_12_p8_224.fb_dist_in1k",
    "xcit_medium": "timm/xcit_medium_24_p8_224.fb_dist_in1k",
    "swin_tiny": "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "swin_large": "timm/swin_large_patch4_window7_224.ms_in22k",
    **{
        f"dwin_{size}": f"nvidia/GCViT/gcvit_1k_{size}.pth.tar"
        for size in ("xxtiny", "xtiny", "tiny", "small", "base", "large")
    },
    "gcvit_large": "nvidia/GCViT/gcvit_1k_large.pth.tar",
    "efficientnet_b7": "timm/tf_efficientnet_b7.ns_jft_in1k",
    "convnext_large": "timm/convnext_large.fb_in1k",
    "maxvit_large": "timm/maxvit_large_tf_224.in1k",
    **{f"dinov2_{size}": f"facebook/dinov2-{size}" for size in ("small", "base", "large")},
}
# docs/ablations.md has the trials behind DINOv2's. Those of other trained encoders are nyu_small's, for Swin-T.
DINOV2_RATES = {"encoder_multiplier": 0.04, "frozen_share": 2 / 3}
TRAINED_ENCODER_RATES = {"encoder_multiplier": 0.25, "frozen_share": 0.0}
RANDOM_ENCODER_RATES = {"encoder_multiplier": 1.0, "frozen_share": 0.0}


def resolve_encoder_defaults(config: ConfigDict, resumed: ConfigDict | None) -> None:
    """Fills in `model.pretrained=auto` and the optimizer keys that are None. A `resumed` run keeps its own values."""
    model, optimizer = config.model, config.optimizer
    if model.pretrained != "auto" and all(optimizer[key] is not None for key in DINOV2_RATES):
        return
    encoder = look_up(MODELS, model.name, "model")[0]
    if model.encoder:
        encoder = look_up(ENCODERS, model.encoder, "encoder", PLUGIN_HINT)
    if model.pretrained == "auto":
        published = next((weights for name, weights in PUBLISHED_WEIGHTS.items() if ENCODERS[name] is encoder), "")
        model.pretrained = resumed.model.pretrained if resumed else published
    if model.pretrained or model.start_from:
        rates = DINOV2_RATES if isinstance(encoder, Dinov2) else TRAINED_ENCODER_RATES
    else:
        rates = RANDOM_ENCODER_RATES
    for key, rate in rates.items():
        if optimizer[key] is None:
            optimizer[key] = resumed.optimizer[key] if resumed else rate
