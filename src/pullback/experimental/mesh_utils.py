"""Arranging devices for a mesh."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.devices import Device, first_devices


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> NDArray[Any]:
    """Return the devices as an array of this shape. The options concern the wiring of TPUs."""
    return np.array(first_devices("create_device_mesh", prod(mesh_shape), devices), object).reshape(
        mesh_shape
    )
