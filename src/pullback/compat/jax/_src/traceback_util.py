"""For equinox, flax and jaxtyping. pullback hides no frames; it only looks past some for the user's line."""

from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

from pullback.core.source import _excluded_paths as _exclude_paths
from pullback.core.source import is_users_file, register_exclusion

__all__ = ["_exclude_paths", "api_boundary", "include_frame", "register_exclusion"]


def include_frame(frame: FrameType) -> bool:
    """Tell whether a frame is the user's."""
    return is_users_file(frame.f_code.co_filename)


def api_boundary(fun: Callable[..., Any], *, repro_api_name: str | None = None) -> Callable[..., Any]:
    """Return a wrapper of `fun`, on which the caller may set attributes."""
    return wraps(fun)(lambda *args, **kwargs: fun(*args, **kwargs))
