"""Moves between NumPy and arrays, and waiting for results. There is one device, and it is synchronous."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.pytree import broadcast_prefix, tree_map
from pullback.core.shardings import as_sharding
from pullback.core.values import Array, to_user
from pullback.transforms.arguments import Function, flatten_arrays, like


def placed(name: str, x: Any, places: Any) -> Any:
    """Return the tree `x` with each leaf as an array that has its sharding from the prefix `places`."""
    arrays, treedef = flatten_arrays(x, f"{name}: x")
    if places is not None:
        for at, place in enumerate(broadcast_prefix(places, treedef, lambda place: place is None)):
            if place is not None:
                (sharding := as_sharding(name, place)).shard_shape(arrays[at].shape)
                if type(arrays[at]) is Array:
                    arrays[at] = arrays[at].with_sharding(sharding)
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
    name = "make_array_from_single_device_arrays"
    parts, expected = placed(name, list(arrays), sharding), tuple(shape)
    if [x.shape for x in parts] != [expected] or (dtype is not None and parts[0].dtype != dtype):
        raise ValueError(
            f"{name}: the one device needs one array, of shape {expected} and dtype {dtype or 'any'}, but it "
            f"was given {[x.aval for x in parts]}."
        )
    return parts[0]


def make_array_from_callback(
    shape: Sequence[int], sharding: Any, data_callback: Function, dtype: Any = None
) -> Any:
    """Return the array of which each device holds `data_callback(index)`, for the index of its part."""
    indices = as_sharding("make_array_from_callback", sharding).devices_indices_map(shape).values()
    return make_array_from_single_device_arrays(
        shape, sharding, list(map(data_callback, indices)), dtype=dtype
    )


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """Return `x`, whose arrays must suit `shardings`. The one device holds them whole either way."""
    return placed("with_sharding_constraint", x, shardings)


def reshard(xs: Any, out_shardings: Any) -> Any:
    """Return `xs`, whose arrays must suit `out_shardings`. The one device holds them whole either way."""
    return placed("reshard", xs, out_shardings)


def auto_axes(f: Function | None = None, /, *, axes: Any = None, out_sharding: Any = None) -> Any:
    """Return `f` with a keyword `out_sharding`. Types carry no shardings, so all axes are automatic."""
    if f is None:
        return partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @like(f)
    def automatic(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        return placed("auto_axes", f(*args, **kwargs), out_sharding)

    return automatic


def device_get(x: Any) -> Any:
    """Return the tree `x` with each array as a read-only NumPy array. Keys, tracers and the rest stay."""
    return tree_map(
        lambda leaf: np.asarray(leaf) if type(leaf) is Array and leaf.dtype is not dtypes.KEY else leaf, x
    )


def block_until_ready(x: Any) -> Any:
    """Return `x`. Every call finishes before it returns, so arrays are always ready."""
    return x


def effects_barrier() -> None:
    """Return at once. A call's callbacks have all run by the time it returns."""
