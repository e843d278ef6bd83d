"""The one device that holds every array: this process's CPUs, with the host's memory."""

from dataclasses import dataclass
from typing import NamedTuple


class Memory(NamedTuple):
    """A kind of memory that a device can use."""

    kind: str


@dataclass(frozen=True, repr=False)
class Device:
    """A place where arrays live and programs run."""

    id: int = 0
    platform: str = "cpu"
    device_kind: str = "cpu"
    process_index: int = 0

    @property
    def host_id(self) -> int:
        return self.process_index

    def default_memory(self) -> Memory:
        """Return the memory in which arrays live."""
        return Memory("device")

    def addressable_memories(self) -> list[Memory]:
        """Return all memories that the device can use."""
        return [self.default_memory()]

    def memory_stats(self) -> None:
        """Return None, as for any device whose memory is the host's."""

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def __repr__(self) -> str:
        return f"{self.platform.capitalize()}Device(id={self.id})"


CPU = Device()


def require_one_device(name: str, count: int) -> None:
    """Raise if the call `name` needs more devices than there are."""
    if count > 1:
        raise ValueError(
            f"{name} requires {count} devices, but pullback has one, which runs each program on all cores. "
            "Use axes of size 1, or map with jax.vmap(..., axis_name=...), under which collectives work too."
        )


def devices(backend: str | None = None) -> list[Device]:
    """Return the devices of a backend. There is one, which runs a program on all cores."""
    if backend not in (None, CPU.platform):
        raise RuntimeError(f"Unknown backend: {backend!r} requested, but pullback runs only on 'cpu'.")
    return [CPU]


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """Return the devices of one process. `host_id` is an older name for `process_index`."""
    if process_index or host_id:
        raise ValueError(f"local_devices: Unknown process_index {process_index or host_id}. There is only 0.")
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    """Return the number of devices."""
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """Return the number of this process's devices."""
    return len(local_devices(backend=backend))


def process_index(backend: str | None = None) -> int:
    """Return the number of this process among those that share the devices."""
    return local_devices(backend=backend)[0].process_index


def process_count(backend: str | None = None) -> int:
    """Return the number of processes that share the devices."""
    return len({device.process_index for device in devices(backend)})


def default_backend() -> str:
    """Return the name of the platform that programs are compiled for."""
    return CPU.platform
