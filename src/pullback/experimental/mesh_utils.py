"""Arranging devices for a mesh."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.devices import CPU, Device, require_one_device


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> NDArray[Any]:
    """Return the devices as an array of this shape. The options concern the wiring of TPUs."""
    require_one_device("create_device_mesh", prod(mesh_shape))
    return np.array([CPU] if devices is None else devices, object).reshape(mesh_shape)
