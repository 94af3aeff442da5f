"""The process and its peers: settings, memory, launchers and hosts."""

from depthjax.runtime.process import allow_many_open_files, cache_compilations, tune_for_cpu

__all__ = ["allow_many_open_files", "cache_compilations", "tune_for_cpu"]
