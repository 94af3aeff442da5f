"""SIGTERM and Ctrl-C, turned into one step at which every host stops."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from jax.experimental import multihost_utils


@contextmanager
def stop_requests() -> Iterator[Callable[[int], int]]:
    """Gives a function to call after every step, which returns the signal to stop for, or 0.

    A second Ctrl-C stops at once.
    """
    # In a distributed run JAX catches SIGTERM itself, and gets the hosts to agree on a step.
    distributed, received = jax.distributed.is_initialized(), 0

    def request(number: int, frame: object) -> None:
        nonlocal received
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number
        if distributed:
            signal.raise_signal(signal.SIGTERM)

    def get_stop_signal(step: int) -> int:
        return signal.SIGTERM * multihost_utils.reached_preemption_sync_point(step) if distributed else received

    caught = [signal.SIGINT] if distributed else [signal.SIGINT, signal.SIGTERM]
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, request) for number in caught if in_main_thread}
    try:
        yield get_stop_signal
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
