"""Whose a run folder is: one config's, and one process's at a time."""

import fcntl
import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from depthjax.config.loading import flatten
from depthjax.config.rules import differing_keys
from depthjax.config.sources import sources_of
from depthjax.data.loader import small_steps
from depthjax.errors import InputError
from depthjax.files.failures import optional
from depthjax.files.listing import names_in
from depthjax.files.paths import is_remote, size_in_bytes, write_whole
from depthjax.images import describe_size
from depthjax.training.configure import schedule_of
from depthjax.weights.checkpoints import saved_steps
from depthjax.weights.model_folder import BEST, CARD, CHECKPOINTS, RESULTS, Card, Kind

METRICS = "metrics.jsonl"
SCORES = "scores.jsonl"
HEARTBEAT = "heartbeat"
HEARTBEAT_SECONDS = 10.0
log = logging.getLogger(__name__)


def existing_card(folder: epath.Path) -> Card | None:
    """The card of the run in a folder, or None if nothing there could be lost."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"The run folder {folder} is a file. Choose another --workdir.")
    names = names_in(folder)
    logged = any(name in names and size_in_bytes(folder / name) > 0 for name in (METRICS, SCORES))
    saved = names_in(folder / CHECKPOINTS) or names_in(folder / BEST)
    used = logged or saved or any(name.startswith(("results", "model.")) for name in names)
    if not used and CARD not in names:
        return None
    try:
        card = Card.read(folder)
    except InputError as error:
        raise InputError(f"{error} Training there would overwrite its files; choose another --workdir.") from error
    if card.kind != Kind.RUN:
        raise InputError(f"{folder} holds an exported model, not a run. Choose another --workdir.")
    return card if used else None


def list_kept_steps(directory: epath.Path, stored: Card) -> tuple[int, ...]:
    """The checkpoints that `keep_every` has retained so far, under any of its values."""
    interval, steps = stored.config.keep_every, sorted(saved_steps(directory / CHECKPOINTS))
    return tuple(step for step in steps if step in stored.kept_steps or (interval and step % interval == 0))


def read_final_results(directory: epath.Path, num_steps: int) -> dict[str, Any] | None:
    """Returns results.json if it scores step `num_steps`. A run writes that file last."""
    path = directory / RESULTS
    if not path.exists():
        return None
    try:
        results = json.loads(path.read_bytes())
        return results if results["step"] == num_steps else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a run's results file. Move it away to score the run again.") from error


def _keeps_its_past(folder: epath.Path, stored: ConfigDict, config: ConfigDict) -> bool:
    finished = max(saved_steps(folder / CHECKPOINTS), default=0)
    old, new = (schedule_of(each)(np.arange(finished)) for each in (stored, config))
    same_sizes = min(small_steps(stored), finished) == min(small_steps(config), finished)
    return finished <= config.num_steps and same_sizes and np.array_equal(old, new)


def check_same_config(folder: epath.Path, stored: Card, config: ConfigDict) -> None:
    # `check_same_data` compares the focal length, whichever key or file gives it.
    keys = [key for key in differing_keys(stored.config, config) if not key.endswith(".focal")]
    if keys and not (keys == ["num_steps"] and _keeps_its_past(folder, stored.config, config)):
        old, new = flatten(stored.config), flatten(config)
        changes = "; ".join(f"{key} ({old.get(key)!r} there, {new.get(key)!r} here)" for key in keys)
        steps = (
            " num_steps may change only while the rates so far would be the same, as on a plateau (optimizer.decay), "
            "and so would the frames' sizes."
        )
        raise InputError(
            f"{folder} belongs to a run with another config: {changes}.{steps * ('num_steps' in keys)} To go on as it "
            f"began, give --config={folder / CARD}. Or choose another --workdir, and add "
            f"--config.model.start_from={folder} to fine-tune from this run."
        )


def check_same_data(folder: epath.Path, stored: Card, card: Card) -> None:
    """The frames may have moved, or been packed."""

    def described(card: Card) -> str:
        cameras = [
            describe_size(profile.preprocessing.frame_size)
            + (f", with a focal length of {profile.camera.focal}" if profile.camera.focal else "")
            for profile in card.profile.sources
        ]
        return f"{card.training_frames:,} frames of {' and '.join(cameras)}"

    remedy = f"Restore them, or choose another --workdir and add --config.model.start_from={folder} to fine-tune."
    if described(stored) != described(card):
        raise InputError(f"{folder} was trained on {described(stored)}, but there are now {described(card)}. {remedy}")
    for source in sources_of(stored.config):
        key, data = source.named("train"), source.config.data
        if stored.identities.get(key, card.identities[key]) != card.identities[key]:
            where = data.root or data.name
            raise InputError(
                f"{folder} was trained on other photos or labels than these, which were in {where}. {remedy}"
            )
    val_keys = [source.named("val") for source in sources_of(stored.config)]
    has_other_val = any(stored.identities.get(key, card.identities[key]) != card.identities[key] for key in val_keys)
    if has_other_val and read_final_results(folder, card.config.num_steps):
        raise InputError(
            f"{folder} is finished, and was scored on other val frames than these. To score it on these, run "
            f"`depthjax evaluate {folder}` with their data.root."
        )


def _in_use(folder: epath.Path) -> InputError:
    return InputError(f"Another run is using {folder}. Stop it, or choose another --workdir.")


@contextmanager
def _heartbeat(folder: epath.Path) -> Iterator[None]:
    """Stands in for a lock where there are none: a live run keeps rewriting one small file."""
    path, done = folder / HEARTBEAT, threading.Event()

    def last_beat() -> bytes | None:
        return path.read_bytes() if path.exists() else None

    def beat() -> bytes:
        token = uuid.uuid4().hex.encode()
        write_whole(path, token)
        return token

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with optional("renew the claim on the run folder"):
                beat()

    if seen := last_beat():
        log.info("Checking that the last run in this folder has ended.")
        time.sleep(2.5 * HEARTBEAT_SECONDS)
        if last_beat() not in (seen, None):
            raise _in_use(folder)
    mine = beat()
    time.sleep(HEARTBEAT_SECONDS / 5)  # Of two runs that start together, the later writer stays.
    if last_beat() != mine:
        raise _in_use(folder)
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with optional("release the run folder"):
            path.unlink(missing_ok=True)


@contextmanager
def claim(folder: epath.Path) -> Iterator[None]:
    """Keeps other runs out. The claim ends with this process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if is_remote(folder):
            stack.enter_context(_heartbeat(folder))
        else:
            file = stack.enter_context(open(folder / METRICS, "ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _in_use(folder) from None
            except OSError:  # Some cluster file systems have no locks.
                stack.enter_context(_heartbeat(folder))
        yield
