"""The best model found for 30 minutes on 2 CPU cores: DINOv2-base with DPT, on NYU's 795 labelled training frames.

python launch.py --config=configs/nyu_small_best.py --config.data.root=/data/nyu_small

docs/ablations.md has the reasons.
"""

from ml_collections import ConfigDict

from depthjax.config.recipes import nyu_small, use_best_known


def get_config() -> ConfigDict:
    config = nyu_small()
    use_best_known(config)
    config.update(num_examples=6_400, checkpoint_every=400)
    config.data.size = (224, 288)
    config.augment.small_fraction = 0.65
    config.optimizer.update(decay="plateau", decay_fraction=0.6)  # The large frames start at about half the peak rate.
    config.model.start_depth = 2.7  # The data's median.
    return config
