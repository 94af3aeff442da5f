"""What several configs share. The papers' recipes are configs/trap_s_nyu.py and configs/dwin_large_kitti.py."""

from ml_collections import ConfigDict

from depthjax.config.base import base_config
from depthjax.config.encoders import PUBLISHED_WEIGHTS
from depthjax.config.loading import load_config

SWIN_TINY_WEIGHTS = PUBLISHED_WEIGHTS["swin_tiny"]
TRAP_ENCODER_WEIGHTS = {
    "s": PUBLISHED_WEIGHTS["xcit_small"],
    "m": PUBLISHED_WEIGHTS["xcit_medium"],
    "l": PUBLISHED_WEIGHTS["swin_large"],
}


def gcvit_weights(size: str) -> str:
    return PUBLISHED_WEIGHTS[f"dwin_{size}"]


def trap(size: str, dataset: str) -> ConfigDict:
    """Trap-S's recipe, for this size."""
    config = load_config("trap_s_nyu" if dataset == "nyu" else "trap_s_kitti")
    config.model.update(name=f"trap_{size}", pretrained=TRAP_ENCODER_WEIGHTS[size])
    config.data.name = dataset
    if dataset == "kitti_benchmark":
        config.model.max_depth = 88.0
    if size == "l" and dataset != "nyu":
        config.model.drop_path = 0.3
    return config


def dwinformer(size: str, dataset: str) -> ConfigDict:
    """DwinFormer-large's recipe, for this size."""
    config = load_config(f"dwin_large_{dataset}")
    config.model.update(name=f"dwin_{size}", pretrained=gcvit_weights(size))
    return config


def use_best_known(config: ConfigDict) -> None:
    """The network, rates and loss that won in short runs on a few hundred frames. docs/ablations.md has the trials."""
    config.model.update(name="dinov2_base_light", pretrained="auto", uncertainty=True)
    config.optimizer.update(learning_rate=4e-4, clip_norm=20.0)
    config.optimizer.update(encoder_multiplier=None, frozen_share=None)  # They follow the encoder, as its weights do.
    config.loss.update(terms="silog,gradient=5", scale_invariance=0.5)


def nyu_small() -> ConfigDict:
    """Not a paper's: small NYU frames in the `folder` layout, scored inside the NYU window."""
    config = base_config()
    config.update(batch_size=4, log_every=20, eval_every=0, checkpoint_every=200)
    config.optimizer.clip_norm = 20.0
    config.data.update(name="folder", root="data/nyu_small", size=(192, 256), focal=518.86, depth_scale=1000.0)
    config.augment.update(gamma=0.1, brightness=0.25, channel_gain=0.1)
    config.eval.protocol = "nyu"
    return config
