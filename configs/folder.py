"""DINOv2 with DPT and an uncertainty, on your own data. docs/data.md has the layouts.

python launch.py --config=folder --config.data.root=/data/mine --config.data.depth_scale=1000 \
    --config.model.max_depth=10
"""

from ml_collections import ConfigDict

from depthjax.config.base import base_config
from depthjax.config.recipes import use_best_known


def get_config() -> ConfigDict:
    config = base_config()
    config.update(num_examples=40_000, eval_every=1_000, checkpoint_every=500)
    use_best_known(config)
    config.data.update(name="folder", longest_side=0)  # The size of model.start_from, or else 640.
    config.augment.update(rotate_degrees=2.5, gamma=0.1, brightness=0.25, channel_gain=0.1)
    return config
