"""Runs the PyTorch references in float64 and stores what the parity test compares with.

python -m tests.parity.record [CASE...]       (needs torch and timm)
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

from experiments.reference import build_reference, torch_dwin, torch_trap
from tests.parity import cases

torch_trap.SIZES["xcit"] = (
    partial(torch_trap.Xcit, 64, 3, 1.0, 0.0),
    [(0, 1), (0, 2), (0, 3), (1, 3), (2, 3)],
    list(cases.TRAP_WIDTHS),
)
torch_trap.SIZES["swin"] = (
    partial(torch_trap.Swin, 32, (2, 1, 3, 1), 0.0),
    [(0, 2), (2, 3), (3, 5), (4, 6), (6, 7)],
    list(cases.TRAP_WIDTHS),
)
torch_dwin.SIZES["shallow"] = (32, (2, 2, 2, 2), 2, 1e-5, 0.0)


def randomised(network):
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.from_numpy(cases.random_tensor(name, tensor.shape)))
    return network.eval()


def normalised(images):
    return torch.from_numpy((images - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).permute(0, 3, 1, 2)


def run_reference(case):
    """Returns the shapes of the reference's tensors, its depth, and its gradients by name."""
    network = randomised(build_reference(case).double())
    depth = network(normalised(cases.images()))[:, 0]
    (depth * torch.from_numpy(cases.output_weights())).sum().backward()
    shapes = {name: list(t.shape) for name, t in network.state_dict().items() if t.is_floating_point()}
    gradients = {name: p.grad.numpy() for name, p in network.named_parameters() if p.grad is not None}
    return shapes, depth.detach().numpy(), gradients


if __name__ == "__main__":
    for case in sys.argv[1:] or (*cases.SHALLOW, *cases.FULL_SIZE):
        shapes, depth, gradients = run_reference(case)
        np.savez_compressed(
            Path(__file__).with_name(f"{case}.npz"),
            shapes=json.dumps(shapes),
            depth=depth[cases.STORED_PIXELS],
            names=list(gradients),
            norms=[np.linalg.norm(gradient) for gradient in gradients.values()],
            products=[np.vdot(g, cases.direction(name, g.shape)) for name, g in gradients.items()],
        )
        print(f"{case}: depth from {depth.min():.2f} to {depth.max():.2f} m, {len(gradients)} gradients")
