"""Shardings: which part of an array each device holds."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from math import prod
from operator import mod
from typing import Any, NamedTuple

from pullback.core.config import settings
from pullback.core.devices import Device, job
from pullback.core.meshes import Mesh, MeshAxes, with_devices


class _Unconstrained:
    def __repr__(self) -> str:
        return "UNCONSTRAINED"

    __reduce__ = __repr__


UNCONSTRAINED = _Unconstrained()


def _entry(names: Any) -> Any:
    if not isinstance(names, tuple | list):
        return names
    return tuple(names) if len(names) > 1 else names[0] if names else None


class PartitionSpec:
    """For each axis of an array, the mesh axis or axes along which it is split, or None."""

    UNCONSTRAINED = UNCONSTRAINED

    def __init__(self, *partitions: Any) -> None:
        self.partitions = tuple(map(_entry, partitions))

    def mesh_axes(self) -> list[tuple[Hashable, ...]]:
        """Return the names in each entry."""
        return [
            () if entry is None or entry is UNCONSTRAINED else entry if type(entry) is tuple else (entry,)
            for entry in self
        ]

    def update(self, *, partitions: Sequence[Any]) -> PartitionSpec:
        """Return the spec with other entries."""
        return PartitionSpec(*partitions)

    def index(self, value: Any) -> int:
        """Return the position of an entry."""
        return self.partitions.index(_entry(value))

    def count(self, value: Any) -> int:
        """Return how often an entry occurs."""
        return self.partitions.count(_entry(value))

    def __getitem__(self, position: Any) -> Any:
        return self.partitions[position]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.partitions)

    def __len__(self) -> int:
        return len(self.partitions)

    def __add__(self, other: Any) -> PartitionSpec:
        return PartitionSpec(*self, *other)

    def __radd__(self, other: Any) -> PartitionSpec:
        return PartitionSpec(*other, *self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and self.partitions == other.partitions

    def __hash__(self) -> int:
        return hash(self.partitions)

    def __repr__(self) -> str:
        return f"P{self.partitions}"


class Sharding:
    """The base class of shardings. Unless a subclass splits it, each device holds the whole array."""

    memory_kind = "device"

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        raise NotImplementedError

    @property
    def num_devices(self) -> int:
        return len(self._device_assignment)

    @property
    def is_fully_replicated(self) -> bool:
        return True

    @property
    def device_set(self) -> set[Device]:
        return set(self._device_assignment)

    @property
    def addressable_devices(self) -> set[Device]:
        return {each for each in self._device_assignment if each.process_index == job.device.process_index}

    # orbax reads the private name.
    _addressable_device_assignment = addressable_devices

    @property
    def is_fully_addressable(self) -> bool:
        return len(self.addressable_devices) == self.num_devices

    @property
    def spans_processes(self) -> bool:
        """Whether this process holds only a part of the array."""
        return job.size > 1 and not self.is_fully_replicated and not self.is_fully_addressable

    def shard_shape(self, global_shape: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of the part that one device holds."""
        return tuple(global_shape)

    def index_of(self, device: Device, global_shape: Sequence[int]) -> tuple[slice, ...]:
        """Return the index of one device's part."""
        return (slice(None),) * len(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        """Return the index of each device's part."""
        return {device: self.index_of(device, global_shape) for device in self._device_assignment}

    def addressable_devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        """Return the index of the part of each of this process's devices."""
        own = self.addressable_devices
        return {each: self.index_of(each, global_shape) for each in self._device_assignment if each in own}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Tell whether both give each device the same part of an array."""
        shape = (self.num_devices,) * ndim
        return self.device_set == other.device_set and (
            self.devices_indices_map(shape) == other.devices_indices_map(shape)
        )

    def _identity(self) -> tuple[object, ...]:
        return (type(self),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sharding) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


def _check_memory_kind(memory_kind: str | None) -> None:
    if memory_kind not in (None, Sharding.memory_kind):
        raise ValueError(f"The memory kind {memory_kind!r} is not supported: there is only 'device'.")


class SingleDeviceSharding(Sharding):
    """One device holds the whole array."""

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        _check_memory_kind(memory_kind)
        if not isinstance(device, Device):
            raise ValueError(f"SingleDeviceSharding takes a device from jax.devices(), not {device!r}.")
        self._device = device

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        return (self._device,)

    def _identity(self) -> tuple[object, ...]:
        return (self._device,)

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self._device!r}, memory_kind={self.memory_kind})"


class NamedSharding(Sharding):
    """An array is split over the axes of `mesh` as `spec` says, and repeated along the others."""

    def __init__(self, mesh: MeshAxes, spec: PartitionSpec, *, memory_kind: str | None = None) -> None:
        _check_memory_kind(memory_kind)
        if not isinstance(mesh, MeshAxes) or not isinstance(spec, PartitionSpec):
            raise TypeError(f"NamedSharding takes a mesh and a PartitionSpec, not {mesh!r} and {spec!r}.")
        names = [name for entry in spec.mesh_axes() for name in entry]
        for name in names:
            if name not in mesh.axis_names:
                raise ValueError(f"Resource axis: {name} of {spec} is not found in mesh: {mesh.axis_names}.")
            if names.count(name) > 1:
                raise ValueError(f"NamedSharding: {spec} has duplicate entries for {name!r}. Use it once.")
        self.mesh, self.spec = mesh, spec

    def update(self, **changes: Any) -> NamedSharding:
        """Return a copy with another `mesh` or `spec`. The spec may be given as a sequence."""
        parts: dict[str, Any] = {"mesh": self.mesh, "spec": self.spec} | changes
        parts["spec"] = PartitionSpec(*parts["spec"])
        return NamedSharding(**parts)

    def _pieces(self) -> list[int]:
        return [prod(self.mesh.shape[name] for name in entry) for entry in self.spec.mesh_axes()]

    @property
    def _concrete_mesh(self) -> Mesh:
        return with_devices(repr(self), self.mesh)

    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        return self._concrete_mesh.flat_devices or (job.device,)

    @property
    def num_devices(self) -> int:
        return self.mesh.size

    @property
    def is_fully_replicated(self) -> bool:
        return prod(self._pieces()) == 1

    def shard_shape(self, global_shape: Sequence[int]) -> tuple[int, ...]:
        pieces = self._pieces() + [1] * (len(global_shape) - len(self.spec))
        if any(self.spec.mesh_axes()[len(global_shape) :]) or any(map(mod, global_shape, pieces)):
            raise ValueError(
                f"An array of shape {tuple(global_shape)} is incompatible with its sharding {self}. "
                "Each entry of the spec needs an axis whose size the mesh axes divide."
            )
        return tuple(size // count for size, count in zip(global_shape, pieces))

    def index_of(self, device: Device, global_shape: Sequence[int]) -> tuple[slice, ...]:
        index, sizes = list(super().index_of(device, global_shape)), self.mesh.shape
        place = self._concrete_mesh.coordinates(device) if sizes else {}
        for axis, (names, length) in enumerate(zip(self.spec.mesh_axes(), self.shard_shape(global_shape))):
            if length != global_shape[axis]:
                number = reduce(lambda number, name: number * sizes[name] + place[name], names, 0)
                index[axis] = slice(number * length, (number + 1) * length)
        return tuple(index)

    def _identity(self) -> tuple[object, ...]:
        return self.mesh, self.spec

    def __repr__(self) -> str:
        kind = f", memory_kind={self.memory_kind}" * isinstance(self.mesh, Mesh)
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}{kind})"


class Shard(NamedTuple):
    """The part of an array that one device holds."""

    device: Device
    index: tuple[slice, ...]  # type: ignore[assignment]
    replica_id: int
    data: Any


def as_sharding(name: str, place: Any) -> Sharding:
    """Return the sharding that a sharding, a device or a spec on the current mesh stands for in a call."""
    if isinstance(place, PartitionSpec):
        if (mesh := settings.mesh or settings.resource_mesh) is None:
            raise RuntimeError(
                f"{name} requires a non-empty mesh in context to make sense of {place}. "
                "Call jax.set_mesh first, or pass a NamedSharding."
            )
        place = NamedSharding(mesh, place)
    if isinstance(place, Device):
        return SingleDeviceSharding(place)
    if not isinstance(place, Sharding):
        raise ValueError(
            f"{name} accepts None, a Device, a Sharding, a PartitionSpec or a pytree of those, "
            f"not {place!r}. Take a device from jax.devices()."
        )
    return place.update(mesh=with_devices(name, place.mesh)) if isinstance(place, NamedSharding) else place
