"""`prepare nyu_small`, on a file with the arrays and the axis order of NYU's labelled .mat."""

from pathlib import Path

import h5py
import numpy as np
import scipy.io

from depthjax.config.loading import load_config
from depthjax.data.datasets import open_split


def test_prepare_builds_the_data_that_the_nyu_small_configs_read(run):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(3, 60, 80, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    depths = np.float32([1, 2, 3])[:, None, None] + np.arange(640, dtype=np.float32) / 256 + np.zeros((480, 1), "f4")
    Path("nyu").mkdir()
    with h5py.File("nyu/nyu_depth_v2_labeled.mat", "w") as file:
        file["images"], file["depths"] = images.transpose(0, 3, 2, 1), depths.transpose(0, 2, 1)
        file["rawDepths"] = np.zeros((3, 640, 480), np.float32)
    scipy.io.savemat("nyu/splits.mat", {"trainNdxs": [[1], [3]], "testNdxs": [[2]]})

    run("prepare", "nyu_small", "--source=nyu")

    for split_name, indices in (("train", [0, 2]), ("val", [1])):
        split = open_split(load_config("nyu_small_fast").data, split_name)
        assert len(split) == len(indices)
        for frame, index in zip(split.frames(range(len(split))), indices, strict=True):
            np.testing.assert_array_equal(frame.image, images[index])
            np.testing.assert_allclose(frame.depth, depths[index], atol=1e-3)
