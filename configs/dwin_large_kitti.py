"""DwinFormer-large on KITTI's Eigen split, with the paper's recipe.

python launch.py --config=configs/dwin_large_kitti.py --config.data.root=/data/kitti
"""

from ml_collections import ConfigDict

from depthjax.config.base import base_config
from depthjax.config.recipes import gcvit_weights


def get_config() -> ConfigDict:
    config = base_config()
    config.model.update(name="dwin_large", pretrained=gcvit_weights("large"), max_depth=80.0)
    config.data.update(name="kitti", crop=(352, 704))

    config.batch_size = 8
    config.num_examples = 30 * 26_000  # 30 epochs of the paper's count of frames.
    config.eval_every = 8_000
    config.loss.group_size = 1  # The paper has one image on each GPU.
    config.optimizer.update(
        initial_learning_rate=3e-6, learning_rate=2.5e-5, warmup_fraction=0.1, decay="cosine", weight_decay=0.0
    )

    # The paper names these augmentations but not their strengths. docs/models.md has the rest of our reading.
    config.augment.update(
        rotate_degrees=2.5, brightness=0.2, contrast=0.2, hue_degrees=18.0, grey_probability=0.1, noise_probability=0.2
    )
    return config
