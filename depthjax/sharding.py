"""Where arrays live: one mesh axis, along which batches are split."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "data"
SMALLEST_SPLIT = 2**14  # Values. Gathering smaller arrays costs more than it saves.


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """Its axis is automatic, since einops cannot partition windows under explicit sharding."""
    # In process order, so that each host holds consecutive rows of a batch.
    return Mesh(np.array(sorted(devices or jax.devices(), key=lambda device: device.process_index)), (AXIS,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


def fully_sharded(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    """FSDP: splits a large array along its longest axis that the devices divide."""
    axes = [axis for axis, length in enumerate(shape) if length % mesh.size == 0]
    if not axes or math.prod(shape) < SMALLEST_SPLIT:
        return replicated(mesh)
    return NamedSharding(mesh, PartitionSpec(*[None] * max(axes, key=shape.__getitem__), AXIS))


def global_batch[T](rows: T, mesh: Mesh) -> T:
    """Joins every host's rows, without moving them between hosts."""
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(by_rows(mesh), x), rows)


def placed(shapes: Any, shardings: Any) -> Any:
    """A tree of shapes that also say where each array goes."""
    return jax.tree.map(lambda x, where: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where), shapes, shardings)


def from_host(values: Any, shapes: Any) -> Any:
    """Puts arrays that every host has where `shapes` says."""

    def put(value: np.ndarray, shape: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.make_array_from_callback(shape.shape, shape.sharding, np.asarray(value, shape.dtype).__getitem__)

    return jax.tree.map(put, values, shapes)


def local_copy[T](tree: T, mesh: Mesh) -> T:
    """Whole arrays on one of this host's devices. Every host must call it."""
    return jax.tree.map(lambda x: x.addressable_data(0), jax.device_put(tree, replicated(mesh)))
