"""Settings of the whole process. The command line applies them; importing the library does not."""

import importlib.util
import resource
from contextlib import suppress
from pathlib import Path

import jax

from depthjax.runtime.allocator import keep_freed_memory


def may_use_an_accelerator() -> bool:
    """Answers without starting JAX's backends."""
    installed = any(importlib.util.find_spec(plugin) for plugin in ("jax_plugins", "libtpu"))
    return installed and jax.config.jax_platforms != "cpu"


def tune_for_cpu() -> None:
    """Does nothing if JAX may use an accelerator. Call it before JAX first runs anything."""
    if not may_use_an_accelerator():
        keep_freed_memory()
        # A step that is queued behind another takes its own scratch memory before that one's is freed.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def allow_many_open_files() -> None:
    """A large pack has thousands of shards, and the usual allowance is 1,024 files."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # Then fewer shards are kept open.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, 2**16)), most))


def cache_compilations(cache: Path) -> None:
    # cuDNN attention on several GPUs would put the address of its partitioning callback in the cache key.
    jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
