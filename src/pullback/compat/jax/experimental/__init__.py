"""`pullback.experimental`, joined by the modules that libraries only import."""

import importlib as _importlib
import importlib.util as _util
from typing import Any as _Any

from pullback.experimental import *


def __getattr__(name: str) -> _Any:
    """`from jax.experimental import x` looks for modules only in this folder, so fetch the others."""
    if not name.isidentifier() or not _util.find_spec(f"pullback.experimental.{name}"):
        raise AttributeError(
            f"module 'jax.experimental' has no attribute {name!r}: pullback does not provide it"
        )
    return _importlib.import_module(f"pullback.experimental.{name}")
