"""Storage that fails: trying again, and saying what went wrong.

The bucket clients (gcsfs, TensorStore and ArrayRecord) each retry 429, 5xx and broken connections.
Only gcsfs also retries the 401 of an expired token, and nothing retries a network disk.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PAUSES = (1, 2, 4, 8, 16)  # Seconds between tries.
_CLIENT_PACKAGES = ("gcsfs", "aiohttp", "requests", "google.auth", "google.api_core")
log = logging.getLogger(__name__)


def is_from_a_bucket(error: BaseException) -> bool:
    """Most of gcsfs's errors are no `OSError`. They are known by their package, which is slow to import."""
    return type(error).__module__.startswith(_CLIENT_PACKAGES)


def is_from_storage(error: BaseException) -> bool:
    return isinstance(error, OSError) or is_from_a_bucket(error)


def cause_of(error: BaseException) -> str:
    """One line of the first error in a chain. Orbax's messages run to pages."""
    if error.__cause__ is not None:
        return cause_of(error.__cause__)
    text = str(error).strip() or type(error).__name__
    return "no space is left on the device" if "No space left" in text else text.partition("\n")[0][:200]


def explain(error: BaseException) -> str:
    """The error's own words, unless they are a bucket client's."""
    if not is_from_a_bucket(error):
        return str(error)
    return (
        f"A bucket keeps failing ({cause_of(error)}). Check the network and your credentials, "
        "and run the same command again; finished work is kept."
    )


def patiently[T](action: Callable[[], T], may_pass: Callable[[Exception], bool]) -> T:
    """Tries for half a minute, and then raises the last error."""
    for pause in PAUSES:
        try:
            return action()
        except Exception as error:
            if not may_pass(error):
                raise
        time.sleep(pause)
    return action()


@contextmanager
def optional(task: str) -> Iterator[None]:
    """For a write that is not worth ending a run over."""
    try:
        yield
    except Exception as error:
        if not is_from_storage(error):
            raise
        log.warning(f"Could not {task}: {cause_of(error)}.")
