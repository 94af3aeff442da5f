"""Trap-L on NYU Depth V2, with the paper's recipe, which is in trap_s_nyu.py.

python launch.py --config=configs/trap_l_nyu.py --config.data.root=/data/nyu
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import trap


def get_config() -> ConfigDict:
    return trap("l", "nyu")
