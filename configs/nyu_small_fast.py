"""For trials: nyu_small_best with DINOv2-small, a quarter of the examples, and smaller frames throughout.

python launch.py --config=configs/nyu_small_fast.py --config.data.root=/data/nyu_small
"""

from ml_collections import ConfigDict

from depthjax.config.loading import load_config


def get_config() -> ConfigDict:
    config = load_config("nyu_small_best")
    config.num_examples = 1_600
    config.model.name = "dinov2_small_light"
    config.data.size = (192, 256)
    config.augment.small_fraction = 0.0
    return config
