"""A pretrained Swin-T with the Trap decoder, on NYU's 795 labelled training frames, sized for a CPU.

python launch.py --config=configs/nyu_small.py --config.data.root=/data/nyu_small
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import SWIN_TINY_WEIGHTS, nyu_small


def get_config() -> ConfigDict:
    config = nyu_small()
    config.num_examples = 3_200
    config.model.update(name="trap_s", encoder="swin_tiny", pretrained=SWIN_TINY_WEIGHTS)
    config.model.drop_path = 0.1
    config.optimizer.update(learning_rate=4e-4, encoder_multiplier=0.25)
    return config
