"""Makes a run's `TrainingRecord` in the background, while its step compiles."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import numpy as np

from depthjax.data.fingerprints import stream_fingerprints
from depthjax.data.opening import TrainingData
from depthjax.data.training_record import TrainingRecord
from depthjax.runtime import hosts


class Recorder:
    def __init__(self, data: TrainingData, previous: TrainingRecord):
        """`previous` holds the frames of the model that the run starts from, or of the run so far."""
        self._record, self._is_merged, self._closed = previous, False, threading.Event()
        self._executor = ThreadPoolExecutor(1)
        self._shard = self._executor.submit(self._fingerprint_shard, data, hosts.index(), hosts.count())

    def _fingerprint_shard(self, data: TrainingData, host_index: int, host_count: int) -> dict[str, list[int]]:
        shard = {}
        for opened in data.sources:
            split = opened.training.split
            fingerprints = stream_fingerprints(split, range(host_index, len(split), host_count))
            shard[opened.source.label] = list(takewhile(lambda _: not self._closed.is_set(), fingerprints))
        return shard

    def wait_for_record(self) -> TrainingRecord:
        """Every host must call it."""
        if not self._is_merged:
            with hosts.together():
                local_shard = self._shard.result()
            for shard in hosts.gather(local_shard):
                self._record = self._record.add({name: np.array(values, np.uint64) for name, values in shard.items()})
            self._is_merged = True
        return self._record

    def close(self) -> None:
        self._closed.set()
        self._executor.shutdown()
