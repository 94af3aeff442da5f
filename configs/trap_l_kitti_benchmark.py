"""Trap-L on KITTI's online benchmark, with the paper's recipe, which is in trap_s_kitti.py.

python launch.py --config=configs/trap_l_kitti_benchmark.py --config.data.root=/data/kitti_benchmark
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import trap


def get_config() -> ConfigDict:
    return trap("l", "kitti_benchmark")
