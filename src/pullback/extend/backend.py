"""The backend, for programs that ask what they run on."""

from typing import NamedTuple

from pullback.runtime.platforms import devices

__all__ = ["get_backend"]


class Backend(NamedTuple):
    """A kind of device, and what runs programs on it."""

    platform: str
    runtime_type: str = "pullback"


def get_backend(platform: str | None = None) -> Backend:
    """Return the backend of a platform, or the default one."""
    return Backend(devices(platform)[0].platform)
