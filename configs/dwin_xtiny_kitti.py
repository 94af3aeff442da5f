"""DwinFormer-xtiny on KITTI's Eigen split, with the paper's recipe, which is in dwin_large_kitti.py.

python launch.py --config=configs/dwin_xtiny_kitti.py --config.data.root=/data/kitti
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import dwinformer


def get_config() -> ConfigDict:
    return dwinformer("xtiny", "kitti")
