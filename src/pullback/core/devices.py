"""Devices: threads of this process that share its memory, or one for each process of a job."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pullback.core.config import settings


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


@dataclass
class Job:
    """This process's place among those that share the devices, and the device of its ordinary arrays."""

    size: int = 1
    device: Device = Device()


job = Job()


def threads_asked_for() -> int:
    """Return how many devices the settings give this process."""
    if settings.num_cpu_devices > 0:
        return settings.num_cpu_devices
    counts = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return max(int(counts[-1]), 1) if counts else 1


def first_devices(name: str, count: int, among: Sequence[Device] | None = None) -> list[Device]:
    """Return as many devices as the call `name` needs."""
    available = devices() if among is None else list(among)
    if count > len(available):
        remedy = (
            f'Call jax.config.update("jax_num_cpu_devices", {count}) first, or use fewer.'
            if among is None and job.size == 1
            else "Use fewer, or supply more."
        )
        raise ValueError(f"{name} requires {count} devices, but has {len(available)}. {remedy}")
    return available[:count]


def devices(backend: str | None = None) -> list[Device]:
    """Return the devices of all processes. Unless more are asked for there is one, which uses all cores."""
    if backend not in (None, job.device.platform):
        raise RuntimeError(
            f"Unknown backend: {backend!r} requested, but pullback runs only on 'cpu'. Leave the backend out."
        )
    if job.size > 1:
        return [Device(rank, process_index=rank) for rank in range(job.size)]
    return list(map(Device, range(threads_asked_for())))


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """Return the devices of a process, by default this one. `host_id` is an older name for its index."""
    process = next(x for x in (process_index, host_id, job.device.process_index) if x is not None)
    if not 0 <= process < job.size:
        raise ValueError(f"local_devices: Unknown process_index {process}. There are {job.size} processes.")
    return [device for device in devices(backend) if device.process_index == process]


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
    return job.device.platform
