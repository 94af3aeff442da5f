"""Joining the processes that srun, mpirun, a TPU pod or the user started, and sharing out their GPUs."""

import ctypes
import json
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jax._src.distributed import global_state

from depthjax.errors import InputError
from depthjax.files.paths import as_path, is_remote
from depthjax.runtime.process import may_use_an_accelerator

SILENT_SECONDS = 60  # After which a host is taken for dead, and the others end.
START_SECONDS = 300
_EXPLICIT_FLAGS = "--coordinator=HOST:PORT, --num-processes and --process-id"


def _typed_into_a_slurm_shell() -> bool:
    """`srun -n4 --pty bash` says that there are four tasks, but only the one shell runs what is typed."""
    task = Path("/proc", os.environ.get("SLURM_TASK_PID", "none"))
    try:
        at_a_terminal = os.readlink(task / "fd" / "0").startswith("/dev/pts/")
        _, *arguments = (task / "cmdline").read_bytes().rstrip(b"\0").split(b"\0")
    except OSError:
        return False
    runs_no_script = all(argument.startswith(b"-") for argument in arguments)
    return at_a_terminal and runs_no_script and task.name != str(os.getpid())


def _one_of_several() -> bool:
    if "OMPI_COMM_WORLD_SIZE" in os.environ:  # First, because in an allocation mpirun itself goes through srun.
        return os.environ["OMPI_COMM_WORLD_SIZE"] != "1"
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        return not _typed_into_a_slurm_shell()
    return "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")  # As on GKE.


def _join_detected() -> None:
    under_mpirun = "OMPI_COMM_WORLD_SIZE" in os.environ
    if under_mpirun and (libraries := os.environ.get("OMPI_LIBDIR_LOC")):
        os.environ.setdefault("MPI4PY_LIBMPI", libraries)  # mpirun's own, which need not be on the search path.
    try:
        jax.distributed.initialize(
            cluster_detection_method="ompi" if under_mpirun else None, heartbeat_timeout_seconds=SILENT_SECONDS
        )
    except ValueError as error:
        raise InputError(f"No cluster was found ({error}). Give {_EXPLICIT_FLAGS}.") from error


def _join_at(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if coordinator is None or processes is None or process_id not in range(processes):
        raise InputError(f"Give all of {_EXPLICIT_FLAGS}, with ids that count from 0.")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        # JAX would listen on every interface, even for a run that stays on this machine.
        coordinator_bind_address=coordinator if coordinator.startswith(("127.", "localhost:")) else None,
        heartbeat_timeout_seconds=SILENT_SECONDS,
    )


def _exchange(topic: str, value: Any) -> list[Any]:
    """Every process's value, before there are devices to send it through. JAX has no public call for that."""
    client: Any = global_state.client
    client.key_value_set(f"depthjax/{topic}/{global_state.process_id}", json.dumps(value))
    keys = (f"depthjax/{topic}/{process}" for process in range(global_state.num_processes))
    return [json.loads(client.blocking_key_value_get(key, 1000 * START_SECONDS)) for key in keys]


def visible_gpus() -> list[str]:
    """The UUIDs of the GPUs that this process may open, in CUDA's order. They are unique across machines."""
    if not may_use_an_accelerator():
        return []
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, identity, found = ctypes.c_int(), ctypes.create_string_buffer(16), []
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))  # Leaves it 0 if there is no device.
    for ordinal in range(count.value):
        driver.cuDeviceGetUuid_v2(identity, ordinal)
        found.append(str(uuid.UUID(bytes=identity.raw)))
    return found


def share_out(visible: Sequence[Sequence[str]]) -> list[list[int]]:
    """For each process, which of the GPUs that it sees it takes. Each is taken once, and all take as many."""
    gpus = {gpu for seen in visible for gpu in seen}
    each = len(gpus) // len(visible)
    taken: set[str] = set()
    shares: list[list[int]] = [[] for _ in visible]
    fewest_gpus_first = sorted(range(len(visible)), key=lambda process: len(visible[process]))
    for process in fewest_gpus_first:
        shares[process] = [place for place, gpu in enumerate(visible[process]) if gpu not in taken][:each]
        taken.update(visible[process][place] for place in shares[process])
    if taken != gpus:
        raise InputError(
            f"{len(gpus)} GPUs cannot be shared evenly among {len(visible)} processes, which see "
            f"{', '.join(str(len(seen)) for seen in visible)} of them. Start one process for each GPU, or one for "
            "each node, on nodes with as many GPUs."
        )
    return shares


def _take_own_gpus() -> None:
    """JAX would take one GPU by the process's place on its node, whatever was allotted, or else take them all."""
    visible = _exchange("gpus", visible_gpus())
    if any(visible) and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        own = share_out(visible)[global_state.process_id]
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, own)))


def _cache_only_if_shared() -> None:
    """Only the first host writes compiled programs. If it alone found one, the others would wait for its autotuning."""
    folder, first = jax.config.jax_compilation_cache_dir, global_state.process_id == 0
    if folder and is_remote(folder):
        return
    marker = as_path(folder or "") / f".{uuid.uuid4().hex}"
    if folder and first:
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
    first_marker = marker.with_name(_exchange("cache marker", marker.name)[0])
    if not all(_exchange("cache is shared", first_marker.exists())):
        jax.config.update("jax_enable_compilation_cache", False)
    marker.unlink(missing_ok=True)


def join(detect: bool, coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Starts JAX's distributed runtime, but only if asked: its cluster detection probes the network."""
    if jax.distributed.is_initialized():
        return
    if (coordinator, processes, process_id) != (None, None, None):
        _join_at(coordinator, processes, process_id)
    elif detect or _one_of_several():
        _join_detected()
    else:
        return
    _take_own_gpus()
    _cache_only_if_shared()
