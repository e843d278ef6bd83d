"""Devices: threads of this process that share its memory, one for each process of a job, and a GPU."""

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

    @property
    def _maker(self) -> str:
        return "cuda" if self.platform == "gpu" else self.platform

    def __str__(self) -> str:
        return f"{self._maker}:{self.id}"

    def __repr__(self) -> str:
        return f"{self._maker.capitalize()}Device(id={self.id})"


@dataclass
class Job:
    """This process's place among those that share the devices, and the device of its ordinary arrays."""

    size: int = 1
    device: Device = Device()


job = Job()
GPU = Device(platform="gpu", device_kind="gpu")


def threads_asked_for() -> int:
    """Return how many devices the settings give this process."""
    if settings.num_cpu_devices > 0:
        return settings.num_cpu_devices
    counts = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return max(int(counts[-1]), 1) if counts else 1


def first_devices(name: str, count: int, among: Sequence[Device] | None = None) -> list[Device]:
    """Return as many devices as the call `name` needs."""
    available = cpu_devices() if among is None else list(among)
    if count > len(available):
        remedy = (
            f'Call jax.config.update("jax_num_cpu_devices", {count}) first, or use fewer.'
            if among is None and job.size == 1
            else "Use fewer, or supply more."
        )
        raise ValueError(f"{name} requires {count} devices, but has {len(available)}. {remedy}")
    return available[:count]


def cpu_devices() -> list[Device]:
    """Return the CPU devices of all processes. By default there is one, which uses all cores."""
    if job.size > 1:
        return [Device(rank, process_index=rank) for rank in range(job.size)]
    return list(map(Device, range(threads_asked_for())))
