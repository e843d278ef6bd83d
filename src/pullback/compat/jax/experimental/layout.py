"""For flax.nnx, which tests for these classes, and orbax."""

from typing import Any

from pullback.compat.unsupported import refusing

_refuse = refusing("memory layouts", "Arrays are row-major; pass a Sharding alone.")


class Layout:
    """An order of axes in memory."""

    __new__ = _refuse


class Format:
    """A layout and a sharding. Without a layout that is just the sharding, which is what the call returns."""

    def __new__(cls, layout: Layout | None = None, sharding: Any = None) -> Any:
        return sharding if layout is None else _refuse()
