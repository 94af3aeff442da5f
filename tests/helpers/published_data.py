from depthjax.config.base import base_config
from depthjax.data.datasets import open_split


def opened(name, root, split, listed=""):
    data = base_config().data
    data.update(name=name, root=str(root), train_list=listed, val_list=listed)
    return open_split(data, split)
