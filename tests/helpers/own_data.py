from pathlib import Path

import numpy as np
from etils import epath
from PIL import Image

from depthjax.config.base import base_config
from depthjax.data.datasets import open_split
from depthjax.data.lists import read_list
from tests import toy


def read_text(text, encoding="utf-8"):
    Path("list.csv").write_bytes(text.encode(encoding))
    return read_list(epath.Path("list.csv"))


def opened(root, split="train", **values):
    config = base_config().data
    config.depth_scale = 1000.0 if values.get("name", "folder") == "folder" else None
    config.update(root=str(root), **values)
    return open_split(config, split)


def relabel(data, change, suffix=".png"):
    for path in list(data.glob("*/depth/*.png")):
        values = np.asarray(Image.open(path))
        path.unlink()
        toy.save(path.with_suffix(suffix), change(values))


def sparse(values):
    return np.where(np.arange(96) % 4 == 0, values, 0).astype(np.uint16)
