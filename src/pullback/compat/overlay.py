"""Lets a package under `compat.jax` add modules to the public package of the same name."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any


def falling_back_on(package: str) -> Callable[[str], Any]:
    """Return a module's `__getattr__` that finds the submodules of `package`.

    `from jax.X import y` would otherwise look for the module `y` only in the folder of the overlay.
    """

    def submodule(name: str) -> Any:
        if (
            not name.isidentifier()
            or name.startswith("__")
            or not importlib.util.find_spec(f"{package}.{name}")
        ):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return submodule
