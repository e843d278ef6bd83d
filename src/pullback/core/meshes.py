"""Meshes: devices arranged along named axes."""

from __future__ import annotations

import enum
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, Self

import numpy as np

from pullback.core.config import set_for_thread, settings
from pullback.core.devices import Device, first_devices, job


class AxisType(enum.Enum):
    """Who places data along an axis: the compiler, the types, or the body of a `shard_map`."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


AxisTypes = AxisType | Sequence[AxisType] | None


def _axes_of(kind: AxisType) -> Any:
    return property(lambda mesh: tuple(n for n, own in zip(mesh.axis_names, mesh.axis_types) if own is kind))


def _all_axes_are(kind: AxisType) -> Any:
    return property(lambda mesh: set(mesh.axis_types) == {kind})


class MeshAxes:
    """The names, sizes and types of a mesh's axes."""

    def __init__(
        self, axis_sizes: Sequence[int], axis_names: Sequence[Hashable], axis_types: AxisTypes = None
    ) -> None:
        self.axis_sizes = tuple(axis_sizes)
        self.axis_names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        if axis_types is None:
            axis_types = [AxisType.Auto] * len(self.axis_names)
        self.axis_types = (axis_types,) if isinstance(axis_types, AxisType) else tuple(axis_types)
        distinct = set(self.axis_names) - {None}
        if not len(self.axis_sizes) == len(self.axis_names) == len(distinct) == len(self.axis_types):
            raise ValueError(
                f"{type(self).__name__} needs a different name and a type for each axis, but it got the "
                f"sizes {self.axis_sizes}, the names {self.axis_names} and the types {self.axis_types}."
            )

    auto_axes, explicit_axes, manual_axes = map(_axes_of, AxisType)
    are_all_axes_auto, are_all_axes_explicit, are_all_axes_manual = map(_all_axes_are, AxisType)

    @property
    def shape_tuple(self) -> tuple[tuple[Hashable, int], ...]:
        return tuple(zip(self.axis_names, self.axis_sizes))

    @property
    def shape(self) -> OrderedDict[Hashable, int]:
        return OrderedDict(self.shape_tuple)

    @property
    def empty(self) -> bool:
        return not self.axis_names

    @property
    def size(self) -> int:
        return 0 if self.empty else prod(self.axis_sizes)

    @property
    def abstract_mesh(self) -> AbstractMesh:
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types)

    def _identity(self) -> tuple[object, ...]:
        return type(self), self.shape_tuple, self.axis_types

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MeshAxes) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape_tuple) or "()"
        return f"{type(self).__name__}({axes}, axis_types={self.axis_types})"


class AbstractMesh(MeshAxes):
    """The axes of a mesh, without its devices."""


class Mesh(MeshAxes):
    """An array of devices with a name for each axis. `with mesh:` lets bare `PartitionSpec`s refer to it."""

    def __init__(self, devices: Any, axis_names: Sequence[Hashable], axis_types: AxisTypes = None) -> None:
        self.devices = np.array(devices, object)
        super().__init__(self.devices.shape, axis_names, axis_types)
        self.flat_devices: tuple[Device, ...] = () if self.empty else tuple(self.devices.flat)
        if len({each for each in self.flat_devices if isinstance(each, Device)}) != self.size:
            raise ValueError(f"Mesh takes an array of different devices from jax.devices(), not {devices!r}.")
        self._outer: list[Any] = []

    def _identity(self) -> tuple[object, ...]:
        return *super()._identity(), self.flat_devices

    @property
    def local_devices(self) -> list[Device]:
        return [device for device in self.flat_devices if device.process_index == job.device.process_index]

    @property
    def is_multi_process(self) -> bool:
        return len(self.local_devices) < self.size

    @property
    def device_ids(self) -> Any:
        return np.reshape([device.id for device in self.flat_devices], self.axis_sizes)

    @property
    def local_mesh(self) -> Mesh:
        if not self.is_multi_process:
            return self
        return Mesh(np.full([1] * len(self.axis_names), job.device), self.axis_names, self.axis_types)

    def coordinates(self, device: Device) -> dict[Hashable, int]:
        """Return a device's position along each axis."""
        place = np.unravel_index(self.flat_devices.index(device), self.axis_sizes)
        return dict(zip(self.axis_names, map(int, place), strict=True))

    def __enter__(self) -> Self:
        self._outer.append(set_for_thread("resource_mesh", self))
        return self

    def __exit__(self, *exception: object) -> None:
        set_for_thread("resource_mesh", self._outer.pop())


NO_MESH = Mesh(None, ())
NO_AXES = NO_MESH.abstract_mesh


def make_mesh(
    axis_sizes: Sequence[int],
    axis_names: Sequence[Hashable],
    axis_types: AxisTypes = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """Return a mesh of this shape, whose axes are explicit unless `axis_types` says otherwise."""
    types = [AxisType.Explicit] * len(axis_sizes) if axis_types is None else axis_types
    chosen = first_devices("make_mesh", prod(axis_sizes), devices)
    return Mesh(np.array(chosen, object).reshape(axis_sizes), axis_names, types)


def with_devices(name: str, mesh: MeshAxes) -> Mesh:
    """Give an abstract mesh the devices of the current one, if that fits, or else the first ones."""
    if isinstance(mesh, Mesh):
        return mesh
    if get_mesh().shape_tuple == mesh.shape_tuple:
        return get_mesh()
    return make_mesh(
        mesh.axis_sizes, mesh.axis_names, mesh.axis_types, devices=first_devices(name, mesh.size)
    )


class set_mesh:  # noqa: N801 (JAX's name)
    """Makes `mesh` this thread's current mesh: from now on, or until the end of a `with` block."""

    def __init__(self, mesh: Mesh | None) -> None:
        if mesh is not None and not isinstance(mesh, Mesh):
            raise ValueError(f"set_mesh takes a Mesh or None, not {mesh!r}. Make one with jax.make_mesh.")
        self._outer = set_for_thread("mesh", mesh)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_for_thread("mesh", self._outer)


@contextmanager
def use_abstract_mesh(mesh: AbstractMesh) -> Iterator[None]:
    """Make `mesh` what `get_abstract_mesh` returns in a `with` block."""
    outer = set_for_thread("mesh", mesh)
    try:
        yield
    finally:
        set_for_thread("mesh", outer)


def get_mesh() -> Mesh:
    """Return the current mesh, which is empty if none is set."""
    return settings.mesh if isinstance(settings.mesh, Mesh) else NO_MESH


def get_abstract_mesh() -> AbstractMesh:
    """Return the axes of the current mesh."""
    return NO_AXES if settings.mesh is None else settings.mesh.abstract_mesh
