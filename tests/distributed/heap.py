"""A --plugin that logs the bytes that malloc has handed out. With PLANT_A_LEAK set, every batch is kept."""

import ctypes
import gc
import os

from depthjax.data import loader
from depthjax.training import monitor


class _Statistics(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "f", "g", "in_use", "i", "j")]


def heap():
    """Unlike the process's peak, which compiling sets, it shows every kilobyte that is kept."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Statistics
    return {"heap_mb": (mallinfo().mapped + mallinfo().in_use) / 1e6}


monitor.peak_memory_gb = heap
if os.environ.get("PLANT_A_LEAK"):
    kept, stacked = [], loader._stacked
    loader._stacked = lambda examples: kept.append(stacked(examples)) or kept[-1]
