"""Watches the steps as they finish: progress, throughput, and losses that are not finite."""

import logging
import resource
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from clu.metrics import Average
from ml_collections import ConfigDict
from tqdm import tqdm

from depthjax.errors import InputError, some_of
from depthjax.runtime import hosts
from depthjax.runtime.allocator import release_freed_memory
from depthjax.training.step import Report

MOST_SKIPPED_IN_A_ROW = 5
log = logging.getLogger(__name__)


def peak_memory_gb() -> dict[str, float]:
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peaks = {"host_memory_gb": host / 1e9}
    if statistics := jax.local_devices()[0].memory_stats():
        peaks["device_memory_gb"] = statistics["peak_bytes_in_use"] / 1e9
    return peaks


class Monitor:
    def __init__(self, config: ConfigDict, finished_steps: int, names: Callable[[int], list[str]]):
        self._config, self._names, self._first_step = config, names, finished_steps + 1
        self._pending: deque[tuple[int, Report]] = deque()
        self._skipped_in_a_row = 0
        self._bar = tqdm(
            desc="Training", total=config.num_steps, initial=finished_steps, unit="step", disable=hosts.hide_progress()
        )
        self._running: dict[str, Average] = {}  # Since the last line.
        self._restart_clock(finished_steps)

    def _restart_clock(self, step: int) -> None:
        self._since_step, self._since, self._waited = step, time.perf_counter(), 0.0

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._waited += time.perf_counter() - started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps evaluating and saving out of the throughput."""
        self.catch_up()
        started = time.perf_counter()
        yield
        self._since += time.perf_counter() - started

    def started(self, step: int, report: Report) -> None:
        self._pending.append((step, report))
        if step == self._first_step:
            self.catch_up()
            # Small allocations split the first step's scratch memory, so later steps cannot reuse it.
            release_freed_memory()
            if step % self._config.log_every and step < self._config.num_steps:
                self._restart_clock(step)  # That step included compiling.
                self._bar.unpause()
        # An accelerator always has the next step queued. On a CPU that would only double the scratch memory.
        self.catch_up(leave=0 if jax.default_backend() == "cpu" else 1)

    def _note(self, **values: Any) -> None:
        one_step: Any = np.int64(1)  # With NumPy scalars, clu does its sums on the host.
        for name, value in values.items():
            newest = Average(total=one_step * value, count=one_step)
            self._running[name] = self._running[name].merge(newest) if name in self._running else newest

    def catch_up(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            step, report = self._pending.popleft()
            self._latest = report = jax.device_get(report)
            self._bar.update()
            self._note(empty_images=int(report.empty_images), skipped_steps=int(not report.applied))
            self._skipped_in_a_row = 0 if report.applied else self._skipped_in_a_row + 1
            if report.applied:
                self._note(loss=float(report.loss))
                continue
            what = f"The loss or its gradient is not finite at step {step}, on {some_of(self._names(step - 1), 8)}."
            if self._skipped_in_a_row >= min(MOST_SKIPPED_IN_A_ROW, self._config.num_steps):
                raise InputError(
                    f"{what} That is {self._skipped_in_a_row} steps in a row, none of which changed the weights. "
                    "Check those frames, lower optimizer.learning_rate, or try dtype=float32."
                )
            log.warning(f"{what} The step is skipped.")

    def measure(self, step: int) -> dict[str, float]:
        """A line of metrics.jsonl: this step's loss, and rates and counts since the last line."""
        self.catch_up()
        seconds, steps = time.perf_counter() - self._since, step - self._since_step
        values = {name: float(getattr(self._latest, name)) for name in ("loss", "learning_rate", "gradient_norm")}
        values |= {
            **{f"loss_{name}": float(value) for name, value in self._latest.terms.items()},
            "images_per_second": steps * self._config.batch_size / seconds,
            "data_wait_share": self._waited / seconds,
            **{name: int(self._running[name].total) for name in ("empty_images", "skipped_steps")},
            **peak_memory_gb(),
        }
        mean_loss = self._running["loss"].compute() if "loss" in self._running else values["loss"]
        self._running = {}
        self._restart_clock(step)
        status = f"mean loss {mean_loss:.3f}, {values['images_per_second']:.1f} images/s"
        self._bar.set_postfix_str(status)
        if self._bar.disable:  # A log file gets lines in place of a bar.
            left = tqdm.format_interval((self._config.num_steps - step) * seconds / steps)
            log.info(f"Step {step:,} of {self._config.num_steps:,}: {status}, {left} left")
        return values

    def close(self) -> None:
        self._bar.close()
