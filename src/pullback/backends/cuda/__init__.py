"""The back end for NVIDIA's GPUs. Its modules load on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pullback.backends.cuda import arrays as arrays
    from pullback.backends.cuda import compilation as compilation
    from pullback.backends.cuda import driver as driver


def is_loaded() -> bool:
    """Tell whether any array may be on a GPU."""
    return "arrays" in globals()


def __getattr__(name: str) -> ModuleType:
    if name not in ("arrays", "compilation", "driver"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
