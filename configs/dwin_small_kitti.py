"""DwinFormer-small on KITTI's Eigen split, with the paper's recipe.

python launch.py --config=configs/dwin_small_kitti.py --config.data.root=/data/kitti
"""

from ml_collections import ConfigDict

from depthjax.config.loading import load_config
from depthjax.config.recipes import as_dwinformer


def get_config() -> ConfigDict:
    return as_dwinformer(load_config("dwin_large_kitti"), "small")
