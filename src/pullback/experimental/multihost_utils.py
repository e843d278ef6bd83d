"""Agreement and exchange between the processes of a job. All of them must make each call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.devices import job
from pullback.core.meshes import Mesh
from pullback.core.pytree import broadcast_prefix, tree_flatten, tree_map
from pullback.core.shardings import NamedSharding, PartitionSpec
from pullback.core.values import SpanningArray, as_array
from pullback.parallel.ranks import as_bytes, joined
from pullback.transforms.placement import make_array_from_process_local_data


def sync_global_devices(name: str) -> None:
    """Return when all processes have made this call, with this name."""
    if job.size > 1:
        joined[0].agree(f"sync_global_devices({name!r})")


def _of_all(call: str, x: Any) -> NDArray[Any]:
    """Return the arrays of all processes, stacked."""
    own = np.array(as_array(x), order="C")
    if job.size == 1:
        return own[None]
    world, stacked = joined[0], np.empty((job.size, *own.shape), own.dtype)
    world.agree(f"{call} of {own.dtype}{list(own.shape)}")
    world.finish(world.all.Iallgather(as_bytes(own), as_bytes(stacked)))
    return stacked


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """Return the tree of the process that is the source, by default process 0, as NumPy arrays."""
    call = "broadcast_one_to_all"
    sources = np.flatnonzero(_of_all(call, job.device.id == 0 if is_source is None else bool(is_source)))
    if len(sources) != 1:
        raise ValueError(f"{call}: is_source is true in the processes {sources.tolist()}. Make it so in one.")

    def sent(leaf: Any) -> NDArray[Any]:
        x = np.array(as_array(leaf), order="C")
        for world in joined:
            world.agree(f"{call} of {x.dtype}{list(x.shape)}")
            world.finish(world.all.Ibcast(as_bytes(x), int(sources[0])))
        return x

    return tree_map(sent, in_tree)


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Return each leaf of all processes as a NumPy array: stacked, or with `tiled` concatenated.

    An array with a sharding over the processes comes back whole, and needs `tiled`.
    """

    def gathered(x: Any) -> NDArray[Any]:
        if getattr(x, "is_fully_addressable", True):
            stacked = _of_all("process_allgather", x)
            return np.concatenate(list(map(np.atleast_1d, stacked))) if tiled else stacked
        if not tiled:
            raise ValueError(
                f"process_allgather: {x.aval} is shared by the processes. Pass tiled=True to fetch it."
            )
        if type(x) is not SpanningArray:
            return np.asarray(x)
        parts, whole = _of_all("process_allgather", x.part), np.empty(x.shape, x.dtype)
        for device, index in x.sharding.devices_indices_map(x.shape).items():
            whole[index] = parts[device.process_index]
        return whole

    return tree_map(gathered, in_tree)


def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise `AssertionError` unless all processes have the same values."""
    for stacked in tree_flatten(process_allgather(in_tree))[0]:
        if not (stacked == stacked[0]).all():
            raise AssertionError(f"{fail_message} The processes have these values:\n{stacked}".lstrip())


def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Return the arrays of which each process has given its own parts."""
    leaves, treedef = tree_flatten(local_inputs)
    specs = broadcast_prefix(pspecs, treedef, lambda spec: spec is None)
    return treedef.unflatten(
        x if spec is None else make_array_from_process_local_data(NamedSharding(global_mesh, spec), x)
        for x, spec in zip(leaves, specs, strict=True)
    )


def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Undo `host_local_array_to_global_array`."""
    leaves, treedef = tree_flatten(global_inputs)
    specs = broadcast_prefix(pspecs, treedef, lambda spec: spec is None)
    placed = [
        as_array(x).with_sharding(NamedSharding(global_mesh, spec or PartitionSpec()))
        for x, spec in zip(leaves, specs)
    ]
    return treedef.unflatten(x.part if type(x) is SpanningArray else x.to_device(job.device) for x in placed)


def reached_preemption_sync_point(step_id: int) -> bool:
    """Return False: MPI gives no notice that a job is about to be preempted."""
    return False
