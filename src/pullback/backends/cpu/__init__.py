"""The back end for CPUs. Its modules load on first use, since only programs that compile need them."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pullback.backends.cpu import boundary as boundary
    from pullback.backends.cpu import buffers as buffers
    from pullback.backends.cpu import compilation as compilation
    from pullback.backends.cpu import native as native
    from pullback.backends.cpu import progress as progress
    from pullback.backends.cpu import sized as sized


def __getattr__(name: str) -> ModuleType:
    if name not in ("boundary", "buffers", "compilation", "native", "progress", "sized"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
