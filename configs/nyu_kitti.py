"""One model for rooms and streets: a pretrained DINOv2-small with DPT, on NYU and KITTI in equal shares.

python launch.py --config=nyu_kitti --config.sources.nyu.root=/data/nyu --config.sources.kitti.root=/data/kitti
"""

from ml_collections import ConfigDict

from depthjax.config.base import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.update(num_examples=400_000, eval_every=5_000)
    config.model.update(name="depth_anything_small", pretrained="facebook/dinov2-small", max_depth=80.0)
    config.optimizer.update(learning_rate=4e-4, encoder_multiplier=0.02, clip_norm=20.0)
    config.augment.update(gamma=0.1, brightness=0.25, channel_gain=0.1)
    config.sources = {
        "nyu": {"name": "nyu", "weight": 1.0, "max_depth": 10.0},
        "kitti": {"name": "kitti", "weight": 1.0, "crop": (352, 704)},
    }
    return config
