"""Gives arrays and tracers the methods and attributes of NumPy's arrays."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from pullback.core.values import Array, Value
from pullback.numpy import arithmetic, conversion, indexing, shapes
from pullback.numpy.indexing_updates import At

# The methods that are the function of the same name, with the array as its first argument.
_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose clip conj conjugate copy cumprod cumsum diagonal dot max
    mean min nonzero prod ptp ravel repeat round searchsorted sort squeeze std sum swapaxes take trace var
""".split()


class _Methods:
    """The methods whose arguments differ from those of a function."""

    def astype(self: Any, dtype: Any, copy: bool = False, device: object = None) -> Array:
        """Return the array with another dtype."""
        return conversion.astype(self, dtype)

    def reshape(self: Any, *args: Any, order: str = "C", out_sharding: object = None) -> Array:
        """Return the elements under another shape, given as one sequence or as separate sizes."""
        return shapes.reshape(self, args[0] if len(args) == 1 else args, order)

    def transpose(self: Any, *args: Any) -> Array:
        """Return the array with its axes reversed, or in an order given as one sequence or as separate axes."""
        is_whole = len(args) == 1 and (args[0] is None or hasattr(args[0], "__len__"))
        return shapes.transpose(self, args[0] if is_whole else args or None)

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (indexing.getitem(self, position) for position in range(len(self)))

    __getitem__ = indexing.getitem
    flatten = shapes.ravel
    at = property(At)
    T = property(shapes.transpose)
    mT = property(shapes.matrix_transpose)
    real = property(arithmetic.real)
    imag = property(arithmetic.imag)


def install_methods(namespace: ModuleType) -> None:
    """Set the methods of `Value`, many of them to functions of `namespace`."""
    for name in _FUNCTIONS:
        if hasattr(namespace, name):
            setattr(Value, name, getattr(namespace, name))
    for name, method in vars(_Methods).items():
        if callable(method) or isinstance(method, property):
            setattr(Value, name, method)
