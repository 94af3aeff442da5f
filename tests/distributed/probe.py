"""Joins the other processes as `launch.py` does, and prints what it took. There are no GPUs, so it names them."""

import json
import os
import sys

import jax

from depthjax import runtime
from depthjax.commands import arguments
from depthjax.files.paths import cache_folder
from depthjax.runtime import hosts, launchers


def allotted():
    numbers = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1,2,3").split(",")
    return [f"{os.environ.get('SLURMD_NODENAME', 'node1')}:{number}" for number in numbers]


if __name__ == "__main__":
    args, launchers.visible_gpus = arguments.parse(["--config=none", *sys.argv[1:]]), allotted
    runtime.cache_compilations(cache_folder())
    launchers.join(args.distributed, args.coordinator, args.num_processes, args.process_id)
    chosen = jax.config.values["jax_cuda_visible_devices"]
    gpus = allotted() if chosen == "all" else [allotted()[int(place)] for place in chosen.split(",")]
    everyone = hosts.gather({"gpus": gpus, "caches": jax.config.jax_enable_compilation_cache})
    if hosts.is_first():
        print(f"Found {json.dumps(everyone)}")
