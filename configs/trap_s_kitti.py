"""Trap-S on KITTI's Eigen split, with the paper's recipe: trap_s_nyu.py's, with these changes.

python launch.py --config=configs/trap_s_kitti.py --config.data.root=/data/kitti
"""

from ml_collections import ConfigDict

from depthjax.config.loading import load_config


def get_config() -> ConfigDict:
    config = load_config("trap_s_nyu")
    config.model.max_depth = 80.0
    config.data.update(name="kitti", crop=(352, 1120))
    config.augment.brightness = 0.1
    return config
