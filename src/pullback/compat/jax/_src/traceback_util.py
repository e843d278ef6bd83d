"""For equinox, flax and jaxtyping. The files that they exclude are hidden like pullback's own."""

from collections.abc import Callable
from types import FrameType
from typing import Any

from pullback.core.source import _excluded_paths as _exclude_paths
from pullback.core.source import is_users_file, register_exclusion
from pullback.core.tracebacks import UnfilteredStackTrace, hiding_frames

__all__ = ["UnfilteredStackTrace", "_exclude_paths", "api_boundary", "include_frame", "register_exclusion"]


def include_frame(frame: FrameType) -> bool:
    """Tell whether a frame is the user's."""
    return is_users_file(frame.f_code.co_filename)


def api_boundary(fun: Callable[..., Any], *, repro_api_name: str | None = None) -> Callable[..., Any]:
    """Return a wrapper of `fun` that hides its errors' frames. The caller may set attributes on it."""
    return hiding_frames(fun)
