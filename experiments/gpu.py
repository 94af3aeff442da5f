"""Checks, trains, times and profiles both networks on one GPU, beside PyTorch.

python -m experiments.gpu
python -m experiments.gpu dwin_xxtiny:480x640 --batches 4 --jobs train --out results.json

Needs jax, flax, optax, einops, torch and timm. Everything compiles side by side, and is then timed alone, with its
steps queued back to back. The defaults suit 16 cores and a card of 80 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from experiments.contenders import DEPTHJAX_MODES, PYTORCH_MODES
from experiments.kernels import by_operation
from experiments.worker import Worker, WorkerFailed

OURS = "depthjax"
CHECKED = ("trap_s", "dwin_xxtiny", "depth_anything_small")
TRAINING_STEPS = 50
ROUNDS, STEPS_IN_A_ROUND = 3, 10


def measure(worker: Worker, ours: bool, training: bool) -> dict[str, Any]:
    found = worker.ask("train twice", TRAINING_STEPS) if ours and training else {}
    worker.ask("warm up", 3)
    rounds = [worker.ask("time", STEPS_IN_A_ROUND) for _ in range(ROUNDS)]
    found |= {"ms": 1000 * median(timing["seconds"] for timing in rounds), "peak_gb": rounds[-1]["peak_gb"]}
    return found | ({"kernels": worker.ask("profile", 2)} if ours else {})


def report(results: list[dict[str, Any]]) -> None:
    ours = {result["case"]: result for result in results if result["mode"] == OURS}
    for case, result in ours.items():
        costliest = ", ".join(f"{name} {ms:.1f}" for name, ms in by_operation(result["kernels"]).most_common(8))
        print(f"\n{case}: {sum(row['launches'] for row in result['kernels']):,.0f} kernels. In ms: {costliest}.")
        if losses := result.get("losses"):
            repeated = "bit-identical" if result["identical"] else "not bit-identical"
            print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps.", end=" ")
            print(f"Two runs are {repeated}.")
    print("\n| Case | Mode | Step, ms | Over ours | Compiling, s | Peak, GB |\n" + "|---" * 6 + "|")
    for result in results:
        ratio = f"{result['ms'] / ours[result['case']]['ms']:.2f}" if result["case"] in ours else ""
        figures = f"{result['ms']:.1f} | {ratio} | {result['compiling']:.0f} | {result['peak_gb']:.1f}"
        print(f"| {result['case']} | {result['mode']} | {figures} |")


def main(args: argparse.Namespace, resources: ExitStack) -> None:
    deadline = time.monotonic() + args.compile_seconds
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    scripts = [["experiments.forms"], *(["experiments.agreement", name] for name in args.check)]
    checks = [subprocess.Popen([sys.executable, "-m", *s], env=environment, stdout=subprocess.PIPE) for s in scripts]
    workers = {}
    for row, job, batch, mode in product(args.rows, args.jobs, args.batches, [OURS, *args.modes]):
        name, _, size = row.partition(":")
        same_as_compiled = mode == "compiled-fused" and name in ("trap_s", "trap_m")  # XCiT has no window attention.
        if not (same_as_compiled and "compiled" in args.modes):
            worker = Worker(name, job, mode, (batch, *map(int, size.split("x"))))
            workers[f"{name} {size}, {job}, batch {batch}", job, mode] = resources.enter_context(closing(worker))

    compiling = {}
    for key, worker in workers.items():
        try:
            compiling[key] = worker.answer(timeout=max(deadline - time.monotonic(), 0))
        except WorkerFailed as failure:
            print(failure, flush=True)
            worker.close()
    print("| Operation or network | Type | Error | Gradient error |\n" + "|---" * 4 + "|")
    print("".join(check.communicate()[0].decode() for check in checks), flush=True)

    results = []
    for (case, job, mode), seconds in compiling.items():
        with closing(workers[case, job, mode]) as worker:
            try:
                found = measure(worker, ours=mode == OURS, training=job == "train")
            except WorkerFailed as failure:
                print(failure, flush=True)
                continue
        results.append({"case": case, "mode": mode, "compiling": seconds, **found})
        if args.out:
            args.out.write_text(json.dumps(results))
    report(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["trap_s:480x640", "dwin_large:352x704"], metavar="MODEL:SIZE")
    parser.add_argument("--jobs", nargs="+", choices=["train", "predict"], default=["train", "predict"])
    parser.add_argument("--batches", nargs="+", type=int, default=[8, 1])
    modes = [*PYTORCH_MODES, *DEPTHJAX_MODES]
    parser.add_argument("--modes", nargs="*", choices=modes, default=["compiled", "compiled-fused"])
    parser.add_argument("--check", nargs="*", default=CHECKED, metavar="MODEL", help="to compare with the CPU")
    parser.add_argument("--compile-seconds", type=float, default=420, help="whatever takes longer is left out")
    parser.add_argument("--out", type=Path, help="a JSON file for every figure and kernel")
    with ExitStack() as resources:
        main(parser.parse_args(), resources)
