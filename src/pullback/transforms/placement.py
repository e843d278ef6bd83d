"""Moves between NumPy and arrays, and waiting for results. There is one device, and it is synchronous."""

from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.devices import Device
from pullback.core.pytree import tree_leaves, tree_map
from pullback.core.values import Value, to_user
from pullback.transforms.arguments import flatten_arrays


def device_put(
    x: Any, device: Any = None, *, src: Any = None, donate: Any = False, may_alias: Any = None
) -> Any:
    """Return the tree `x` with each leaf as an array. NumPy arrays are copied, whatever is permitted."""
    for place in tree_leaves((device, src)):
        if not isinstance(place, Device) and not hasattr(place, "device_set"):
            raise ValueError(
                f"device_put accepts None, a Device, a Sharding or a pytree of those, not {place!r}. "
                "Take a device from jax.devices()."
            )
    arrays, treedef = flatten_arrays(x, "device_put: x")
    return treedef.unflatten(map(to_user, arrays))


def device_get(x: Any) -> Any:
    """Return the tree `x` with each array as a read-only NumPy array. Random keys and other leaves stay."""
    return tree_map(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, Value) and leaf.dtype is not dtypes.KEY else leaf, x
    )


def block_until_ready(x: Any) -> Any:
    """Return `x`. Every call finishes before it returns, so arrays are always ready."""
    return x


def effects_barrier() -> None:
    """Return at once. A call's callbacks have all run by the time it returns."""
