"""A contender in a process of its own, so that its memory is its own. Requests and answers are lines of JSON."""

import json
import os
import resource
import select
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from depthjax.runtime.allocator import release_freed_memory
from experiments.contenders import (
    DEPTHJAX_MODES,
    PYTORCH_MODES,
    Contender,
    Shape,
    depthjax_contender,
    pytorch_contender,
)


class WorkerFailed(Exception):
    pass


class Worker:
    """Starts compiling at once. Its first answer, which needs no request, is the seconds that this took."""

    def __init__(self, name: str, job: str, mode: str, shape: Shape):
        self.label = f"{name} {job} {mode} {'x'.join(map(str, shape))}"
        self._process = subprocess.Popen(
            [sys.executable, "-m", "experiments.worker", name, job, mode, *map(str, shape)],
            cwd=Path(__file__).parents[1],
            # The workers share one GPU, so none may preallocate its memory.
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | DEPTHJAX_MODES.get(mode, {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self, timeout: float | None = None) -> Any:
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            raise WorkerFailed(f"{self.label} did not finish in time.")
        if not (line := self._process.stdout.readline()):
            raise WorkerFailed(f"{self.label} failed.")
        return json.loads(line)

    def ask(self, request: str, steps: int) -> Any:
        """`request` is a key of REQUESTS."""
        print(json.dumps([request, steps]), file=self._process.stdin, flush=True)
        return self.answer()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def _time(contender: Contender, steps: int) -> dict[str, float]:
    started = time.perf_counter()
    contender.run(steps)
    seconds = (time.perf_counter() - started) / steps
    peak = contender.device_peak() or 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak_gb": peak / 1e9}


def _warm_up(contender: Contender, steps: int) -> dict[str, float]:
    timing = _time(contender, steps)
    if contender.program:
        release_freed_memory()  # As our training loop does.
    return timing


def _train_twice(contender: Contender, steps: int) -> dict[str, Any]:
    import jax

    (losses, first), (_, second) = contender.train_afresh(steps), contender.train_afresh(steps)
    return {"losses": losses, "identical": jax.tree.all(jax.tree.map(np.array_equal, first, second))}


def _profile(contender: Contender, steps: int) -> list[dict[str, Any]]:
    from experiments.kernels import profile

    return profile(contender.run, contender.program, steps)


REQUESTS = {"warm up": _warm_up, "time": _time, "train twice": _train_twice, "profile": _profile}

if __name__ == "__main__":
    launched = time.perf_counter()
    name, job, mode, *sides = sys.argv[1:]
    arguments = (name, job, tuple(map(int, sides)))
    contender = (
        pytorch_contender(*arguments, mode)
        if mode in PYTORCH_MODES
        else depthjax_contender(*arguments, remat=mode == "remat", portable=mode == "portable")
    )
    print(time.perf_counter() - launched, flush=True)
    for request, steps in map(json.loads, sys.stdin):
        print(json.dumps(REQUESTS[request](contender, steps)), flush=True)
