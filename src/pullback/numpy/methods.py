"""Gives arrays and tracers the methods and attributes of NumPy's arrays."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from pullback.core.values import Array, Value
from pullback.numpy import arithmetic, conversion, floats, indexing, interchange, reductions, shapes
from pullback.numpy.indexing_updates import At
from pullback.numpy.namespace_info import __array_api_version__ as API_VERSION
from pullback.numpy.promotion import as_operand
from pullback.transforms.placement import device_put

# The methods that are the function of the same name, with the array as its first argument.
_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose clip conj conjugate copy cumprod cumsum diagonal dot max
    mean min nonzero prod ptp ravel repeat round searchsorted sort squeeze std sum swapaxes take trace var
""".split()
_DLPACK_CPU = 1


class _Methods:
    """What arrays and tracers have besides `_FUNCTIONS` and the operators."""

    namespace: Any

    def astype(self: Any, dtype: Any, copy: bool = False, device: object = None) -> Array:
        """Return the array with another dtype."""
        return conversion.astype(self, dtype)

    def reshape(self: Any, *args: Any, order: str = "C", out_sharding: object = None) -> Array:
        """Return the elements under another shape, given as one sequence or as separate sizes."""
        return shapes.reshape(self, args[0] if len(args) == 1 else args, order)

    def transpose(self: Any, *args: Any) -> Array:
        """Return the array with its axes reversed, or in an order given as one sequence or one by one."""
        is_whole = len(args) == 1 and (args[0] is None or hasattr(args[0], "__len__"))
        return shapes.transpose(self, args[0] if is_whole else args or None)

    def compress(self: Any, condition: Any, axis: int | None = None, **options: Any) -> Any:
        """Return the layers along an axis for which `condition` holds."""
        return _Methods.namespace.compress(condition, self, axis, **options)

    def __iter__(self: Any) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array: a scalar has no axes. Use jnp.atleast_1d(x) first.")
        return (indexing.getitem(self, position) for position in range(len(self)))

    def __contains__(self: Any, value: Any) -> bool:
        return bool(reductions.any(self == as_operand("in", value)))

    def __setitem__(self: Any, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            "JAX arrays are immutable and do not support in-place item assignment. "
            "Instead of x[index] = y, write x = x.at[index].set(y)."
        )

    def __delitem__(self: Any, index: Any) -> NoReturn:
        raise TypeError(
            "JAX arrays are immutable and do not support item deletion. "
            "Instead of del x[index], write x = jnp.delete(x, index, axis=0)."
        )

    def __round__(self: Any, ndigits: int | None = None) -> Array:
        rounded = floats.round(self, ndigits or 0)
        return conversion.astype(rounded, int) if ndigits is None else rounded

    def __array_namespace__(self: Any, *, api_version: str | None = None) -> Any:
        if api_version not in (None, API_VERSION):
            raise ValueError(f"api_version={api_version!r} is not available. Ask for {API_VERSION!r}.")
        return _Methods.namespace

    def __array_module__(self: Any, types: Iterable[type]) -> Any:
        known = all(issubclass(kind, Value | np.ndarray) for kind in types)
        return _Methods.namespace if known else NotImplemented

    @property
    def flat(self) -> NoReturn:
        raise NotImplementedError("Arrays do not have the attribute flat. Use x.flatten().")

    __getitem__ = indexing.getitem
    flatten = shapes.ravel
    byteswap, view = interchange.byteswap, interchange.view
    item, tobytes, tolist = interchange.item, interchange.tobytes, interchange.tolist
    at = property(At)
    T, mT = property(shapes.transpose), property(shapes.matrix_transpose)
    real, imag = property(arithmetic.real), property(arithmetic.imag)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)


class _ConcreteMethods:
    """What only concrete arrays have. Computation is synchronous and in the host's memory."""

    def is_ready(self) -> bool:
        """Tell that the contents have been computed, as they always have."""
        return True

    def copy_to_host_async(self) -> None:
        """Do nothing: the contents are on the host already."""

    def is_deleted(self) -> bool:
        """Tell that the contents are there, as they are for as long as the array is, even once donated."""
        return False

    def delete(self) -> None:
        """Do nothing: the memory is freed with the last reference to the array."""

    def on_device_size_in_bytes(self: Any) -> Any:
        """Return the size of the contents."""
        return self.nbytes

    def to_device(self: Any, device: Any, *, stream: None = None) -> Any:
        """Return the array on a device, or with a sharding."""
        return device_put(self, device)

    def platform(self) -> str:
        """Return the kind of device that holds the array."""
        return "cpu"

    def unsafe_buffer_pointer(self: Any) -> Any:
        """Return the address of the first element."""
        return self.concrete("array").ctypes.data

    def __buffer__(self: Any, flags: int) -> Any:
        return self.__array__().data

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    __dlpack__ = interchange.to_dlpack


def install_methods(namespace: ModuleType) -> None:
    """Set the methods of `Value` and `Array`, many of them to functions of `namespace`."""
    for name in _FUNCTIONS:
        setattr(Value, name, getattr(namespace, name))
    for target, source in (Value, _Methods), (Array, _ConcreteMethods):
        for name, method in vars(source).items():
            if callable(method) or isinstance(method, property):
                setattr(target, name, method)
    _Methods.namespace = namespace
