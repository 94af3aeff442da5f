"""What `dtype=auto` means on these devices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

CPU_INFO = Path("/proc/cpuinfo")
CPU_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
MIN_BFLOAT16_COMPUTE_CAPABILITY = 8.0  # An A100's. A T4 or a V100 emulates bfloat16.


def has_native_bfloat16(device: Any) -> bool:
    if device.platform == "cpu":
        return CPU_INFO.exists() and not CPU_BFLOAT16_FLAGS.isdisjoint(CPU_INFO.read_text().split())
    if device.platform == "gpu" and "cuda" in device.client.platform_version:
        return float(device.compute_capability) >= MIN_BFLOAT16_COMPUTE_CAPABILITY
    return True  # TPUs, and the AMD accelerators that JAX supports.


def resolve_dtype(dtype: str, devices: Sequence[Any] | None = None) -> str:
    """Replaces "auto" with bfloat16 if all `devices` (by default JAX's) have instructions for it, or else float32."""
    if dtype != "auto":
        return dtype
    devices = devices or jax.devices()
    # Every host must choose the same type, and none can read another's CPU flags.
    has_remote_cpus = devices[0].platform == "cpu" and len({device.process_index for device in devices}) > 1
    return "bfloat16" if not has_remote_cpus and all(map(has_native_bfloat16, devices)) else "float32"
