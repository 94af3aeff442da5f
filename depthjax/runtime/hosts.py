"""The processes of one run, and what they tell one another. Alone, a process is host 0 of 1."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from depthjax.errors import InputError
from depthjax.files import failures

index = jax.process_index
count = jax.process_count


def is_first() -> bool:
    """Only the first host writes logs and results."""
    return index() == 0


def hide_progress() -> bool | None:
    """For tqdm's `disable`: bars show on the first host, if it has a terminal."""
    return None if is_first() else True


def gather(value: Any) -> list[Any]:
    """Every host's value, through JSON."""
    if count() == 1:
        return [value]
    data = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    rows = multihost_utils.process_allgather(np.frombuffer(data.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


@contextmanager
def together() -> Iterator[None]:
    """If the block meets bad input on any host, all of them raise it, and none is left waiting."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or failures.is_from_storage(error):
            gather(failures.explain(error))
        raise
    for host, message in enumerate(gather(None)):
        if message is not None:
            raise InputError(f"On host {host}: {message}")


def explain(error: Exception) -> str | None:
    """Plain words for the failures of devices and of other hosts."""
    first_line = str(error).partition("\n")[0][:300]
    if "RESOURCE_EXHAUSTED" in first_line:
        return f"A device ran out of memory ({first_line}). Try remat, fsdp or accumulation; see `depthjax summary`."
    if jax.distributed.is_initialized() and re.search(r"(?i)gloo|nccl|barrier|coordination|UNAVAILABLE", first_line):
        return f"Lost contact with another host ({first_line}). The same command resumes from the last checkpoint."
    return None


def leave(status: int) -> int:
    """With other hosts, exits at once: JAX's orderly exit would wait for them, while they wait for us."""
    if jax.distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status
