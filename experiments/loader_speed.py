"""Times the loader on one core, and its start-up for long lists. Needs a few NYU frames in BTS's format.

python -m experiments.loader_speed /data/nyu/sync/kitchen_0028b
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

from depthjax import runtime
from depthjax.config.loading import load_config
from depthjax.config.rules import resolve
from depthjax.data.datasets import open_split
from depthjax.data.loader import Examples, Loader
from depthjax.data.profiling import create_profile
from depthjax.data.survey import survey
from depthjax.training.monitor import peak_memory_gb

BATCHES = 60


def measure(frames: Path, name: str, listed: int) -> str:
    runtime.tune_for_cpu()
    config = resolve(load_config(name))
    pairs = [f"{path.name} {path.stem.replace('rgb', 'sync_depth')}.png\n" for path in sorted(frames.glob("rgb_*"))]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        file.writelines(pairs[index % len(pairs)] for index in range(listed))
        file.flush()
        config.data.update(root=str(frames), train_list=file.name, threads=1)
        started = time.perf_counter()
        split = open_split(config.data, "train")
    with Loader(Examples(split, create_profile(survey(split), config.data, None), config)).batches(0) as batches:
        next(batches)
        ready = time.perf_counter()
        samples = sum(len(batch.image) for batch in islice(batches, BATCHES))
        rate = samples / (time.perf_counter() - ready)
    memory = 1000 * peak_memory_gb()["host_memory_gb"]
    return f"| `{name}` | {listed:,} | {ready - started:.1f} s | {memory:.0f} MB | {rate:.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a folder of rgb_N.jpg and sync_depth_N.png")
    folder = parser.parse_args().frames
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Augmentation | Listed | Start-up | Peak memory | Samples a second |\n|---|---|---|---|---|")
    for case in (("trap_s_nyu", 24_000), ("trap_s_nyu", 240_000), ("dwin_large_nyu", 24_000)):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            print(fresh.submit(measure, folder, *case).result(), flush=True)
