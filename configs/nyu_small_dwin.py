"""DwinFormer-xxtiny from scratch, on NYU's 795 labelled training frames, sized for a CPU.

python launch.py --config=configs/nyu_small_dwin.py --config.data.root=/data/nyu_small
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import nyu_small


def get_config() -> ConfigDict:
    config = nyu_small()
    # From scratch, more steps on smaller frames beat fewer on larger ones.
    config.update(batch_size=8, num_examples=7_200)
    config.data.size = (96, 128)
    config.model.update(name="dwin_xxtiny", drop_path=0.05)
    config.loss.group_size = 4
    config.optimizer.learning_rate = 3e-4
    return config
