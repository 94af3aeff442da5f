"""Stores the tensor names and shapes of the timm models that the configs name. Downloads nothing.

python -m tests.weights.record        (needs torch and timm)
"""

import gzip
import json
from pathlib import Path

import timm
import torch

NAMES = [
    "xcit_small_12_p8_224.fb_dist_in1k",
    "xcit_medium_24_p8_224.fb_dist_in1k",
    "swin_large_patch4_window7_224.ms_in22k",
    "tf_efficientnet_b7.ns_jft_in1k",
    "convnext_large.fb_in1k",
    "maxvit_large_tf_224.in1k",
    *(f"gcvit_{size}.in1k" for size in ("xxtiny", "xtiny", "tiny", "small", "base")),
]

if __name__ == "__main__":
    with torch.device("meta"):
        states = {f"timm/{name}": timm.create_model(name).state_dict() for name in NAMES}
    shapes = {source: {name: list(t.shape) for name, t in state.items()} for source, state in states.items()}
    Path(__file__).with_name("timm_shapes.json.gz").write_bytes(gzip.compress(json.dumps(shapes).encode(), mtime=0))
