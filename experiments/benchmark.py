"""Times depthjax and the PyTorch references alternately on a CPU. For a GPU, see gpu.py.

python -m experiments.benchmark                          # the main table of docs/speed.md
python -m experiments.benchmark trap_s:480x640 --jobs train --batch 8
python -m experiments.benchmark convnext_large:480x640 --jobs encode  # an encoder alone, beside timm's

Needs torch and timm. Each PyTorch mode takes turns with depthjax, a step each, so that a busy
machine slows both. The peer's time is that of its fastest mode.
"""

import argparse
import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import geometric_mean, median

if not __package__:  # Run as a file.
    sys.path.insert(0, str(Path(__file__).parents[1]))

import jax
import jax.numpy as jnp

import depthjax
from depthjax.models.depth_model import forward_flops
from experiments.contenders import PYTORCH_MODES, Shape
from experiments.worker import Worker

ROWS = ("trap_s:480x640", "dwin_xxtiny:480x640", "trap_l:352x704", "dwin_large:352x704")
PASSES = {"train": 3, "predict": 1, "encode": 0}  # The FLOPs of each job, in forward passes of a whole model.
MOST_SECONDS = 20  # For timing one mode. A slow one gets fewer turns.


class Side:
    """A worker that has taken its first two steps."""

    def __init__(self, worker: Worker):
        self._worker, self.peak_gb = worker, 0.0
        self.first_step = worker.answer() + worker.ask("warm up", 1)["seconds"]
        self.second_step = self.step()

    def step(self) -> float:
        timing = self._worker.ask("time", 1)
        self.peak_gb = timing["peak_gb"]
        time.sleep(0.05)  # Its threads spin for a moment, on the cores that the other side needs.
        return timing["seconds"]


@contextmanager
def side(name: str, job: str, mode: str, shape: Shape) -> Iterator[Side]:
    with closing(Worker(name, job, mode, shape)) as worker:
        yield Side(worker)


def matmul_rate() -> float:
    """FLOP/s of one large bfloat16 product: the best that this device shows."""
    length = 2048
    x, times = jax.random.normal(jax.random.key(0), (length, length), jnp.bfloat16), []
    for _ in range(20):
        started = time.perf_counter()
        (x @ x).block_until_ready()
        times.append(time.perf_counter() - started)
    return 2 * length**3 / min(times)


def measure(row: str, job: str, args: argparse.Namespace, rate: float) -> float:
    """Prints a line for each contender, and returns how many times as fast we are as the peer's best."""
    name, _, size = row.partition(":")
    height, width = map(int, size.split("x"))
    shape, passes = (args.batch, height, width), PASSES[job] * args.batch
    flops = passes and passes * forward_flops(depthjax.create_model(name), (height, width))

    def show(mode: str, seconds: float, timed: Side, ratio: str = "") -> None:
        figures = [
            f"{seconds:.3f}",
            ratio,
            f"{timed.first_step:.0f}",
            f"{timed.peak_gb:.1f}",
            f"{flops / seconds / rate:.0%}" if flops else "",
        ]
        print("|", " | ".join([f"{name} {size}", job, mode, *figures]), "|", flush=True)

    ratios, all_ours = [], []
    with side(name, job, "depthjax", shape) as ours:
        for mode in args.modes:
            with side(name, job, mode, shape) as peer:
                turns = min(args.steps, math.ceil(MOST_SECONDS / peer.second_step))
                our_times, their_times = zip(*[(ours.step(), peer.step()) for _ in range(turns)], strict=True)
            all_ours += our_times
            ratios.append(median(their_times) / median(our_times))
            show(f"PyTorch {mode}", median(their_times), peer, f"{ratios[-1]:.2f}")
    show("**depthjax**", median(all_ours), ours)
    if job == "train" and args.remat:
        with side(name, job, "remat", shape) as lean:
            show("depthjax remat", median(lean.step() for _ in range(args.steps)), lean)
    return min(ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, metavar="MODEL:HEIGHTxWIDTH")
    parser.add_argument("--jobs", nargs="+", choices=PASSES, default=["train", "predict"])
    parser.add_argument("--modes", nargs="+", choices=PYTORCH_MODES, default=["eager", "eager-bf16", "compiled"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--remat", action="store_true", help="also time training with rematerialisation")
    args = parser.parse_args()
    rate = matmul_rate()
    print(f"{jax.devices()[0].device_kind}, {rate / 1e9:,.0f} GFLOP/s in one large product, batch {args.batch}\n")
    print("| Model | Job | Mode | Step, s | Over ours | First step, s | Peak, GB | Of matmul rate |")
    print("|---" * 8 + "|")
    best = {job: [measure(row, job, args, rate) for row in args.rows] for job in args.jobs}
    for job, ratios in best.items():
        print(f"\n{job}: {geometric_mean(ratios):.2f} times as fast as PyTorch's fastest mode (geometric mean).")
