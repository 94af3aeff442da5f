"""A profile of a few steps, for TensorBoard or Perfetto."""

import os
from contextlib import ExitStack
from typing import Any

import jax
from etils import epath


class Profiler:
    def __init__(self, folder: epath.Path, steps: tuple[int, int] | None):
        self._folder, self._steps, self._trace = folder, steps, ExitStack()

    def before(self, step: int, state: Any) -> None:
        """Records from the first of the steps to the last, inclusive."""
        if self._steps and step in (self._steps[0], self._steps[1] + 1):
            jax.block_until_ready(state)
            self.close()
            if step == self._steps[0]:
                self._trace.enter_context(jax.profiler.trace(os.fspath(self._folder / "tensorboard")))

    def close(self) -> None:
        self._trace.close()
