"""DwinFormer-large on NYU Depth V2, with the paper's recipe: dwin_large_kitti.py's, with these changes.

python launch.py --config=configs/dwin_large_nyu.py --config.data.root=/data/nyu
"""

from ml_collections import ConfigDict

from depthjax.config.loading import load_config


def get_config() -> ConfigDict:
    config = load_config("dwin_large_kitti")
    config.model.max_depth = 10.0
    config.data.update(name="nyu", crop=None)
    config.num_examples = 30 * 50_000  # 30 epochs of the paper's count of frames.
    return config
