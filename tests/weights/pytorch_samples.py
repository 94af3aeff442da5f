"""Small checkpoints that real PyTorch wrote, so that the ordinary suite can read them without it.

python -m tests.weights.pytorch_samples        (needs torch; rewrites the files)
"""

import argparse
import collections
from pathlib import Path

import numpy as np

DIRECTORY = Path(__file__).with_name("pytorch_samples")
BASE = np.arange(24, dtype=np.float32).reshape(4, 6) / 4 - 2  # Exact in every floating-point type.
EXPECTED = {
    "whole": BASE,
    "shared": BASE,
    "transposed": BASE.T,
    "sliced": BASE[1:, 1::2],
    "expanded": np.broadcast_to(BASE[2], (3, 6)),
    "scalar": BASE[3, 4],
    "empty": BASE[:0],
    "float16": BASE.T,
    "bfloat16": BASE[:, 2:],
    "float64": BASE,
    "int64": np.arange(5),
    "bool": BASE > 0,
    "parameter": BASE,
}
MMCV_CONFIG = "model = dict(decode_head=dict(max_depth=10))"
FILENAMES = ("plain.pt", "timm.pth.tar", "mmcv.pth", "legacy.pth", "protocol5.bin")


def write_samples():
    import torch

    base = torch.tensor(BASE)
    state = collections.OrderedDict(
        whole=base,
        shared=base,
        transposed=base.T,
        sliced=base[1:, 1::2],
        expanded=base[2].expand(3, 6),
        scalar=base[3, 4],
        empty=base[:0],
        float16=base.half().T,
        bfloat16=base.bfloat16()[:, 2:],
        float64=base.double(),
        int64=torch.arange(5),
        bool=base > 0,
        parameter=torch.nn.Parameter(base.clone()),
    )
    state._metadata = {"": {"version": 1}}
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.AdamW(layer.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1])
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    training_state = {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    timm = training_state | {
        "epoch": 3,
        "args": argparse.Namespace(output=Path("out"), device=torch.device("cpu"), mean=np.ones(3), tags={"a"}),
        "metric": np.float64(85.7),
        "state_dict": {f"module.{name}": tensor for name, tensor in state.items()},
        "state_dict_ema": {name: torch.zeros(1) for name in state},
    }
    mmcv = training_state | {"meta": {"config": MMCV_CONFIG, "best": np.float32(0.1)}, "state_dict": state}
    DIRECTORY.mkdir(exist_ok=True)
    torch.save(state, DIRECTORY / "plain.pt")
    torch.save(timm, DIRECTORY / "timm.pth.tar")
    torch.save(mmcv, DIRECTORY / "mmcv.pth")
    torch.save(mmcv, DIRECTORY / "legacy.pth", _use_new_zipfile_serialization=False)
    torch.save(training_state | {"model": state, "args": timm["args"]}, DIRECTORY / "protocol5.bin", pickle_protocol=5)


if __name__ == "__main__":
    write_samples()
