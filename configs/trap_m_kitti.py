"""Trap-M on KITTI's Eigen split, with the paper's recipe, which is in trap_s_kitti.py.

python launch.py --config=configs/trap_m_kitti.py --config.data.root=/data/kitti
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import trap


def get_config() -> ConfigDict:
    return trap("m", "kitti")
