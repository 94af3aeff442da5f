"""glibc's allocator, set up for programs that free and reallocate gigabytes in every step."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From malloc.h.
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """By default each step maps its memory afresh and faults it in, which can double its time.

    Call it before any threads start.
    """
    if _libc:
        for setting, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            _libc.mallopt(setting, value)


def release_freed_memory() -> None:
    if _libc:
        _libc.malloc_trim(0)
