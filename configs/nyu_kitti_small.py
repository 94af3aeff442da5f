"""nyu_kitti, sized for a CPU: NYU's labelled frames in the `folder` layout, and one KITTI drive.

python launch.py --config=nyu_kitti_small --config.sources.nyu.root=/data/nyu_small \
    --config.sources.kitti.root=/data/drive

The drive has image/NAME.* and groundtruth/NAME.png, and its last quarter is held out.
"""

from ml_collections import ConfigDict

from depthjax.config.loading import load_config


def get_config() -> ConfigDict:
    config = load_config("nyu_kitti")
    config.update(batch_size=4, num_examples=2_400, log_every=20, eval_every=0, checkpoint_every=200)
    config.sources.nyu.update(name="folder", weight=3.0, size=(144, 192), focal=518.86, protocol="nyu")
    config.sources.nyu.depth_scale = 1000.0
    config.sources.kitti.update(name="folder", images="image/*", depths="groundtruth/*", val_fraction=0.25)
    config.sources.kitti.update(depth_scale=256.0, focal=721.54, size=(96, 320), crop=None)
    return config
