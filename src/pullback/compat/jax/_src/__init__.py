"""The private names of JAX that libraries import. Each module says which library needs it."""

import importlib
import importlib.util
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Libraries count on JAX having imported these modules itself."""
    if not name.isidentifier() or not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module 'jax._src' has no attribute {name!r}: pullback does not provide it")
    return importlib.import_module(f"{__name__}.{name}")
