"""For flax.nnx, which tests for these classes."""

from pullback.compat.unsupported import refusing


class Layout:
    """An order of axes in memory."""

    __new__ = refusing("memory layouts", "Arrays are row-major; pass a Sharding alone.")


class Format:
    """A layout and a sharding."""

    __new__ = Layout.__new__
