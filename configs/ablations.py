"""Any row of the papers' ablation tables. docs/ablations.md lists them.

python launch.py --config=configs/ablations.py:trap_s_ta --config.data.root=/data/nyu
"""

from ml_collections import ConfigDict

from depthjax.config.ablations import ablation


def get_config(row: str = "") -> ConfigDict:
    return ablation(row)
