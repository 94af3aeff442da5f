"""Describes a metric checkpoint of the Depth Anything V2 authors to `convert`. The file does not record its range.

depthjax convert depth_anything_v2_metric_hypersim_vitb.pth --config=depth_anything:base \
    --config.model.max_depth=20 --out=models/indoor
"""

from ml_collections import ConfigDict

from depthjax.weights.depth_anything import create_config


def get_config(size: str = "small") -> ConfigDict:
    return create_config(size)
