"""The weights that scored best in a run's validation. Their score is saved with them, so no kill can part the two."""

import logging
import zlib
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from depthjax import sharding
from depthjax.runtime import hosts
from depthjax.shapes import Tree
from depthjax.weights import checkpoints

log = logging.getLogger(__name__)


class Choice(NamedTuple):
    step: int
    abs_rel: float
    frames: int  # A hash of the val frames' identities. Scores on other frames say nothing about these.


def _choice_shapes(mesh: Mesh) -> Tree:
    """Three float64 values, as words, since JAX would round them."""
    return {"words": jax.ShapeDtypeStruct((6,), np.uint32, sharding=sharding.replicated(mesh))}


def restore(
    folder: epath.Path, mesh: Mesh, shapes: Tree | None = None, training: bool = False
) -> tuple[Choice, checkpoints.Checkpoint] | None:
    """Without `shapes`, the weights are not read. `training` is passed to `checkpoints.restore`."""
    items = {"choice": _choice_shapes(mesh)} | ({"variables": shapes} if shapes else {})
    restored = checkpoints.restore(folder, items, training)
    if restored is None:
        return None
    step, abs_rel, frames = np.asarray(restored.trees["choice"]["words"].addressable_data(0)).view(np.float64)
    return Choice(int(step), float(abs_rel), int(frames)), restored._replace(step=int(step))


class Keeper:
    def __init__(self, folder: epath.Path, mesh: Mesh, val_identities: list[str]):
        self._folder, self._mesh, self._frames = folder, mesh, zlib.crc32(" ".join(val_identities).encode())
        try:
            restored = restore(folder, mesh, training=True)
        except checkpoints.NoneReadable as error:
            log.warning(f"{error} The next one that is scored takes its place.")
            restored = None
            with hosts.together():
                for step in checkpoints.saved_steps(folder) if hosts.is_first() else ():
                    checkpoints.quarantine_checkpoint(folder, step)
        self.choice = restored[0] if restored and restored[0].frames == self._frames else None

    def offer(
        self, step: int, abs_rel: float, variables: Tree, metadata: dict[str, Any], always_replace: bool = False
    ) -> None:
        """Every host must call it. The earlier weights are deleted only once these are whole."""
        if not abs_rel < (self.choice.abs_rel if self.choice and not always_replace else np.inf):  # Which NaN never is.
            return
        choice = Choice(step, abs_rel, self._frames)
        words = sharding.from_host({"words": np.array(choice, np.float64).view(np.uint32)}, _choice_shapes(self._mesh))
        # Numbered in turn and not by step, since a resumed run may go over earlier steps again.
        number = hosts.gather(max(checkpoints.saved_steps(self._folder), default=0))[0] + 1
        with closing(checkpoints.Saver(self._folder, kept=1)) as saver:
            saver.save(number, {"variables": variables, "choice": words}, metadata, wait=True)
        self.choice = choice
