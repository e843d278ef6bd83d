"""Placing arrays on devices, and waiting for results.

A process holds each array whole, or its own part of one that spans processes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pullback.backends import cuda
from pullback.core import dtypes
from pullback.core.devices import GPU, job
from pullback.core.pytree import broadcast_prefix, tree_flatten, tree_map
from pullback.core.shardings import as_sharding
from pullback.core.tracing import Tracer
from pullback.core.values import Array, SpanningArray, to_user
from pullback.transforms.arguments import Function, flatten_arrays, like


def placed(name: str, x: Any, places: Any) -> Any:
    """Return the tree `x` with each leaf as an array that has its sharding from the prefix `places`."""
    arrays, treedef = flatten_arrays(x, f"{name}: x")
    if places is not None:
        for at, place in enumerate(broadcast_prefix(places, treedef, lambda place: place is None)):
            if place is not None:
                (sharding := as_sharding(name, place)).shard_shape(arrays[at].shape)
                if not isinstance(arrays[at], Tracer):
                    is_gpu = GPU in sharding.device_set
                    arrays[at] = (
                        cuda.arrays.upload(arrays[at]) if is_gpu else arrays[at].with_sharding(sharding)
                    )
    return treedef.unflatten(map(to_user, arrays))


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """Return the tree `x` with each leaf as an array. NumPy arrays are copied, whatever is permitted."""
    return placed("device_put", x if src is None else placed("device_put", x, src), device)


def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Any, arrays: Sequence[Any], *, dtype: Any = None
) -> Any:
    """Return the array of which each device of `sharding` holds one of `arrays`."""
    name, shape = "make_array_from_single_device_arrays", tuple(shape)
    sharding, parts = as_sharding(name, sharding), placed(name, list(arrays), None)
    indices, expected = sharding.addressable_devices_indices_map(shape), sharding.shard_shape(shape)
    kinds = {x.dtype for x in parts} | (set() if dtype is None else {dtypes.as_dtype(dtype)})
    if [x.shape for x in parts] != [expected] * len(indices) or len(kinds) != 1:
        raise ValueError(
            f"{name}: each of {len(indices)} devices needs one array, of shape {expected} and dtype "
            f"{dtype or 'any'}, but it was given {[x.aval for x in parts]}."
        )
    aval = parts[0].aval.update(shape)
    if sharding.spans_processes:
        return SpanningArray(aval, sharding, parts[0])
    # Arrays that say where they lie may come in any order.
    owners = [x.device if x.committed else None for x in parts]
    whole = np.empty(shape, dtypes.storage_dtype(aval.dtype))
    for device, part in zip(owners if set(owners) == indices.keys() else indices, parts, strict=True):
        whole[indices[device]] = part._contents
    return Array(aval, whole).with_sharding(sharding)


def make_array_from_callback(
    shape: Sequence[int], sharding: Any, data_callback: Function, dtype: Any = None
) -> Any:
    """Return the array of which each device holds `data_callback(index)`, for the index of its part."""
    indices = as_sharding("make_array_from_callback", sharding).addressable_devices_indices_map(shape)
    parts = [device_put(data_callback(index), device) for device, index in indices.items()]
    return make_array_from_single_device_arrays(shape, sharding, parts, dtype=dtype)


def make_array_from_process_local_data(sharding: Any, local_data: Any, global_shape: Any = None) -> Any:
    """Return the tree of arrays of which `local_data` has this process's parts.

    Along an axis where `global_shape` gives the size that the data has, the data is the whole.
    """
    name = "make_array_from_process_local_data"
    arrays, treedef = flatten_arrays(local_data, f"{name}: local_data")

    def is_shape(node: Any) -> bool:
        return node is None or (
            type(node) is tuple and all(size is None or np.isscalar(size) for size in node)
        )

    def assembled(x: Array, sharding: Any, shape: Any) -> Any:
        sharding = as_sharding(name, sharding)
        probe = (sharding.num_devices,) * x.ndim
        pieces = (
            [job.size // size for size in sharding.shard_shape(probe)] if sharding.spans_processes else []
        )
        implied = [size * count for size, count in zip(x.shape, pieces or [1] * x.ndim, strict=True)]
        shape = tuple([own if size is None else size for own, size in zip(implied, shape or implied)])
        if len(shape) != x.ndim or not all(size in pair for size, *pair in zip(shape, implied, x.shape)):
            raise ValueError(
                f"{name}: data of the shape {x.shape} is neither this process's part nor the whole of an "
                f"array of the shape {shape} with {sharding}. Leave global_shape out, and it is "
                f"{tuple(implied)}."
            )

        def part(index: tuple[slice, ...]) -> Array:
            return x[
                tuple([at if own == size else slice(None) for at, own, size in zip(index, x.shape, shape)])
            ]

        return make_array_from_callback(shape, sharding, part)

    shardings, shapes = broadcast_prefix(sharding, treedef), broadcast_prefix(global_shape, treedef, is_shape)
    return treedef.unflatten(map(assembled, arrays, shardings, shapes))


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """Return `x`, whose arrays must suit `shardings`. Only `shard_map` divides work by placement."""
    return placed("with_sharding_constraint", x, shardings)


def reshard(xs: Any, out_shardings: Any) -> Any:
    """Return `xs`, whose arrays must suit `out_shardings`. Only `shard_map` divides work by it."""
    return placed("reshard", xs, out_shardings)


def auto_axes(f: Function | None = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """Return `f` with a keyword `out_sharding`. Types carry no shardings, so all axes are automatic."""
    if f is None:
        return partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @like(f)
    def automatic(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        return placed("auto_axes", f(*args, **kwargs), out_sharding)

    return automatic


def _is_concrete(x: Any) -> bool:
    return isinstance(x, Array) and not isinstance(x, Tracer)


def device_get(x: Any) -> Any:
    """Return the tree `x` with each array as a read-only NumPy array. Keys, tracers and the rest stay."""
    return tree_map(
        lambda leaf: np.asarray(leaf) if _is_concrete(leaf) and leaf.dtype is not dtypes.KEY else leaf, x
    )


def block_until_ready(x: Any) -> Any:
    """Return `x` once its arrays have been computed. Only a call on the GPU can return before that."""
    if cuda.is_loaded():
        for leaf in tree_flatten(x)[0]:
            if getattr(leaf, "is_on_gpu", False):
                leaf.block_until_ready()
    return x


def effects_barrier() -> None:
    """Return at once. A call's callbacks have all run by the time it returns."""
