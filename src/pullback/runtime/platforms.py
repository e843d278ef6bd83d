"""Which devices there are, and which one a program runs on. The GPU is used only when it is asked for."""

from collections.abc import Sequence
from typing import Any

from pullback.backends import cuda
from pullback.core.config import PLATFORMS, settings
from pullback.core.devices import GPU, Device, cpu_devices, job


def is_gpu(call: str, platform: str) -> bool:
    """Tell whether a name is one of the GPU's rather than the CPU's."""
    if platform not in PLATFORMS:
        raise RuntimeError(
            f"{call}: Unknown backend {platform!r}. Choose among {', '.join(map(repr, PLATFORMS))}."
        )
    return platform != "cpu"


def _first_platform() -> str:
    return settings.platform_name or (settings.platforms or "cpu").split(",")[0]


def wants_gpu(args: Sequence[Any]) -> bool:
    """Tell whether a program runs on the GPU. It follows its arguments, or else the default device."""
    for x in args:
        if x.is_on_gpu:
            return True
    return is_gpu_default() and not any([getattr(x, "committed", False) for x in args])


def is_gpu_default() -> bool:
    """Tell whether the settings make the GPU the default device."""
    return bool(
        getattr(settings.default_device, "platform", settings.default_device or _first_platform()) != "cpu"
    )


def devices(backend: str | None = None) -> list[Device]:
    """Return the devices of a backend, by default the first of `jax_platforms`, in all processes."""
    if not is_gpu("devices", backend or _first_platform()):
        return cpu_devices()
    cuda.driver.driver()
    return [GPU]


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
    return job.device.process_index


def process_count(backend: str | None = None) -> int:
    """Return the number of processes that share the devices."""
    return job.size


def default_backend() -> str:
    """Return the name of the platform that programs are compiled for."""
    return devices()[0].platform
