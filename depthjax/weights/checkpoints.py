"""Orbax checkpoints that are written in the background and checked when they are read.

A checkpoint is a step and named trees of arrays. Every host must make the same calls.
"""

import logging
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from json import JSONDecodeError
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint import checkpoint_managers

from depthjax.errors import InputError
from depthjax.files.failures import cause_of, is_from_a_bucket, is_from_storage, patiently
from depthjax.files.paths import is_remote, move_directory
from depthjax.runtime import hosts

KEPT = 2  # So that there is one to fall back on.
SECOND_LOOK_SECONDS = 1
CHECKSUMS = "checksums"
CORRUPT = "corrupt"  # The subdirectory of a run for checkpoints that failed verification.
# TensorStore's words for bytes that it got and that are wrong, cut short or absent.
_DAMAGE = re.compile(r"\b(DATA_LOSS|OUT_OF_RANGE|NOT_FOUND)\b")
log = logging.getLogger(__name__)


def _share_of_checksum(tree: Any) -> int:
    shards = [shard for x in jax.tree.leaves(tree) for shard in x.addressable_shards if shard.replica_id == 0]
    return sum(int(np.ravel(shard.data).view(np.uint32).sum(dtype=np.uint32)) for shard in shards)


def checksum(tree: Any) -> int:
    """The sum of all 32-bit words, which is the same however the arrays are spread over devices."""
    return sum(hosts.gather(_share_of_checksum(tree))) % 2**32


def saved_steps(folder: epath.Path) -> list[int]:
    """Newest first. A save that was cut off does not count, though in a bucket it has a folder."""
    return sorted((found.step for found in ocp.step.standard_name_format().find_all(folder)), reverse=True)


class NoneReadable(InputError):
    """Every checkpoint was proved damaged."""


class _Damaged(Exception):
    pass


def _shows_damage(error: BaseException | None) -> bool:
    """Any other error, such as a timeout or a lack of memory, says nothing about the stored bytes."""
    if error is None:
        return False
    found = isinstance(error, FileNotFoundError | JSONDecodeError | UnicodeDecodeError) or _DAMAGE.search(str(error))
    return bool(found) or _shows_damage(error.__cause__)


def _read_here(folder: epath.Path, shapes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
    """Orbax's handlers wait for no other host, so that each can try again by itself."""
    with closing(ocp.JsonCheckpointHandler()) as texts, closing(ocp.StandardCheckpointHandler()) as arrays:
        checksums = texts.restore(folder / CHECKSUMS)
        trees = {name: arrays.restore(folder / name, args=ocp.args.StandardRestore(shapes[name])) for name in shapes}
    return trees, dict(checksums)


def _read(folder: epath.Path, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """Raises `_Damaged` or `InputError` on every host, if on any."""
    damage = None
    with hosts.together():
        try:
            trees, checksums = patiently(
                partial(_read_here, folder, shapes), lambda error: not (_shows_damage(error) or is_from_a_bucket(error))
            )
        except Exception as error:  # TensorStore and Orbax raise many kinds, down to Exception itself.
            if not _shows_damage(error):
                raise InputError(
                    f"Cannot read the checkpoint {folder}: {cause_of(error)}. Nothing was changed, so fix that and "
                    "run the same command again. To use the checkpoint before it, move this one away."
                ) from error
            damage = cause_of(error)
    if damage := next(filter(None, hosts.gather(damage)), None):
        raise _Damaged(damage)
    if any(checksum(trees[name]) != checksums[name] for name in shapes):
        raise _Damaged("its checksum does not match")
    return trees


def _read_or_prove_damaged(folder: epath.Path, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """A network disk can lose sight of a file for a moment, so one bad reading is no proof."""
    with suppress(_Damaged):
        return _read(folder, shapes)
    time.sleep(SECOND_LOOK_SECONDS)
    return _read(folder, shapes)


def quarantine_checkpoint(directory: epath.Path, step: int) -> None:
    """Moves `step` out of `directory`. A storage outage can look like corruption, so it is never deleted."""
    destination = directory.parent / CORRUPT / f"{directory.name}_{step}_{uuid.uuid4().hex[:8]}"
    move_directory(directory / str(step), destination)
    log.warning(f"Moved {directory / str(step)} to {destination}.")


def restore(
    folder: epath.Path, shapes: Mapping[str, Any], training: bool = False, step: int | None = None
) -> tuple[int, dict[str, Any]] | None:
    """That step, or else the newest whole checkpoint, placed as `shapes` says. None if there is none.

    Training is about to write any newer step again, so for it those are quarantined.
    """
    with hosts.together():
        steps = saved_steps(folder) if step is None else [step]
    damaged: dict[int, str] = {}
    for step in hosts.gather(steps)[0]:
        try:
            trees = _read_or_prove_damaged(folder / str(step), shapes)
        except _Damaged as damage:
            damaged[step] = str(damage)
            continue
        with hosts.together():
            for bad, cause in damaged.items():
                log.warning(f"The checkpoint of step {bad} is damaged ({cause}). Falling back to step {step}.")
                if training and hosts.is_first():
                    quarantine_checkpoint(folder, bad)
        return step, trees
    if damaged:
        causes = "; ".join(f"step {step}: {cause}" for step, cause in damaged.items())
        raise NoneReadable(f"No checkpoint in {folder} can be read ({causes}).")
    return None


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Only the training loop may ask JAX, which stops at one more than the last step that it was asked about.

        Asked about an earlier checkpoint, it would choose a step that has passed, and the run would never stop.
        """
        return False


class Saver:
    def __init__(self, folder: epath.Path, kept: int = KEPT, keep_every: int = 0, kept_steps: Sequence[int] = ()):
        """Retains the latest `kept` checkpoints, each multiple of `keep_every`, and `kept_steps`."""
        self._folder = folder
        # A run's two savers may write at once, and must not meet at each other's barriers.
        own_barriers = ocp.options.MultiprocessingOptions(barrier_sync_key_prefix=folder.name)
        policies = [checkpoint_managers.LatestN(kept), checkpoint_managers.CustomSteps(kept_steps)]
        policies += [checkpoint_managers.EveryNSteps(keep_every)] if keep_every else []
        self._options = ocp.CheckpointManagerOptions(
            preservation_policy=checkpoint_managers.AnyPreservationPolicy(policies),
            cleanup_tmp_directories=True,
            multiprocessing_options=own_barriers,
        )
        self._manager: ocp.CheckpointManager | None = None
        # Other hosts would not try again with us. They end too, and the same command resumes.
        self._tries_again = is_remote(folder) and hosts.count() == 1
        with self._writing():
            self._open()

    def _open(self) -> ocp.CheckpointManager:
        """A new manager clears away any save that was cut off."""
        if self._manager is None:
            self._manager = _Manager(self._folder, options=self._options)
        return self._manager

    def _give_up_manager(self) -> None:
        manager, self._manager = self._manager, None
        if manager is not None:
            with suppress(Exception):  # It raises the same error again.
                manager.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (isinstance(error, ValueError) or is_from_storage(error)):  # TensorStore's are ValueErrors.
                raise
            raise InputError(
                f"Cannot write a checkpoint in {self._folder}: {cause_of(error)}. "
                "Earlier ones are intact, so fix that and run the same command again."
            ) from error

    def save(self, step: int, trees: Mapping[str, Any], wait: bool = False) -> None:
        """Unless it must `wait` for the write, it returns once the arrays are copied. They may then be donated."""
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        items[CHECKSUMS] = ocp.args.JsonSave({name: checksum(tree) for name, tree in trees.items()})

        def attempt() -> None:
            nonlocal wait
            try:
                manager = self._open()
                manager.wait_until_finished()  # If the last write failed, this one takes its place.
                if step != manager.latest_step():
                    manager.save(step, args=ocp.args.Composite(**items), force=True)
                if wait:
                    manager.wait_until_finished()
            except Exception as error:
                if self._tries_again:
                    log.warning(f"A checkpoint was not written ({cause_of(error)}).")
                    self._give_up_manager()
                    wait = True
                raise

        with self._writing():
            patiently(attempt, lambda error: self._tries_again)

    def close(self) -> None:
        """Waits for the last write."""
        with self._writing():
            if self._manager is not None:
                self._manager.close()
