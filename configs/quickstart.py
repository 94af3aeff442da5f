"""A tiny Trap network on built-in rooms: a trained model, scores and pictures in minutes on a CPU.

python launch.py --config=quickstart
"""

from ml_collections import ConfigDict

from depthjax.config.base import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.update(batch_size=8, num_examples=4_000, log_every=25, eval_every=0, checkpoint_every=100)
    config.model.name = "trap_nano"
    config.optimizer.update(learning_rate=1.5e-3, clip_norm=5.0)
    config.data.name = "scenes"
    return config
