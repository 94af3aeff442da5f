"""DwinFormer-xtiny on NYU Depth V2, with the paper's recipe, which is in dwin_large_nyu.py.

python launch.py --config=configs/dwin_xtiny_nyu.py --config.data.root=/data/nyu
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import dwinformer


def get_config() -> ConfigDict:
    return dwinformer("xtiny", "nyu")
