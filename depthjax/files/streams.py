"""Streams of work, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

DEFAULT_THREADS = min(os.cpu_count() or 1, 32)
THREADS_FOR_A_BUCKET = min(8 * DEFAULT_THREADS, 64)  # Most of them are waiting for a reply.


def map_in_threads[A, B](function: Callable[[A], B], items: Iterable[A], threads: int = DEFAULT_THREADS) -> Iterator[B]:
    """Like `Executor.map`, but runs only a little ahead of whoever reads the results."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def with_results[A, B](items: Iterable[A], stream: Callable[[Iterator[A]], Iterator[B]]) -> Iterator[tuple[A, B]]:
    """Pairs each item with its result, from a stream that reads ahead.

    `itertools.tee` would do, but it frees items only in blocks of 57, and these are whole photos.
    """
    waiting: deque[A] = deque()

    def remembered() -> Iterator[A]:
        for item in items:
            waiting.append(item)
            yield item

    for result in stream(remembered()):
        yield waiting.popleft(), result
