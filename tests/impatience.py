"""Shortens the pauses between tries and heartbeats, and nothing else. Also works as a --plugin."""

import asyncio
from types import SimpleNamespace


def shorten_pauses(assign):
    import gcsfs.retry

    from depthjax.files import failures
    from depthjax.training import run_folder
    from depthjax.weights import checkpoints

    assign(failures, "PAUSES", [pause / 100 for pause in failures.PAUSES])
    assign(checkpoints, "SECOND_LOOK_SECONDS", 0.01)
    assign(run_folder, "HEARTBEAT_SECONDS", 0.5)
    assign(gcsfs.retry, "asyncio", SimpleNamespace(sleep=lambda seconds: asyncio.sleep(seconds / 100)))


if __name__ != "tests.impatience":
    shorten_pauses(setattr)
