"""Trap-S on NYU Depth V2, with the paper's recipe.

python launch.py --config=configs/trap_s_nyu.py --config.data.root=/data/nyu
"""

from ml_collections import ConfigDict

from depthjax.config.base import base_config
from depthjax.config.recipes import TRAP_ENCODER_WEIGHTS


def get_config() -> ConfigDict:
    config = base_config()
    config.model.update(name="trap_s", pretrained=TRAP_ENCODER_WEIGHTS["s"], max_depth=10.0)
    config.data.update(name="nyu", crop=None)

    config.batch_size = 8
    config.num_examples = 320_000 * config.batch_size
    config.eval_every = 8_000
    config.loss.group_size = 2  # The paper has two images on each GPU.
    config.optimizer.update(learning_rate=1e-4, warmup_fraction=0.01, decay="linear", weight_decay=0.01)

    config.augment.update(rotate_degrees=2.5, gamma=0.1, gamma_on_255=True, brightness=0.25, channel_gain=0.1)
    config.eval.flip = True
    return config
