"""SciPy's functions for arrays that can be differentiated, batched and compiled."""

import importlib as _importlib
import pkgutil as _pkgutil
from types import ModuleType as _ModuleType


def __dir__() -> list[str]:
    return [module.name for module in _pkgutil.iter_modules(__path__)]


def __getattr__(name: str) -> _ModuleType:
    """Load a subpackage when it is first used."""
    if name not in __dir__():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
