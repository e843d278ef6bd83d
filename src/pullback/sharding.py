"""Meshes and shardings."""

from pullback.core.meshes import (
    AbstractMesh,
    AxisType,
    Mesh,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
    use_abstract_mesh,
)
from pullback.core.shardings import NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding
from pullback.core.types import ManualAxisType
from pullback.transforms.placement import auto_axes, reshard

__all__ = [
    "AbstractMesh", "AxisType", "ManualAxisType", "Mesh", "NamedSharding", "PartitionSpec", "Sharding",
    "SingleDeviceSharding", "auto_axes", "get_abstract_mesh", "get_mesh", "reshard", "set_mesh",
    "use_abstract_mesh",
]  # fmt: skip
