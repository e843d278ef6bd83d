"""Arrays as bytes, Python objects and files, and to and from other libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends import cuda
from pullback.core import dtypes
from pullback.core.values import Array
from pullback.numpy import shapes
from pullback.numpy.conversion import asarray
from pullback.primitives.arithmetic import complex_p
from pullback.primitives.elementwise import bitcast, convert
from pullback.primitives.slicing import concatenate
from pullback.primitives.structure import reshape, rev

__all__ = ["from_dlpack", "frombuffer", "fromfile", "fromiter", "fromstring", "load"]

_DLPACK_CUDA = 2


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> Array:
    """Return a vector of the numbers that a buffer's bytes hold."""
    return asarray(np.frombuffer(buffer, dtype, count, offset))


def fromstring(string: str, dtype: Any = float, count: int = -1, *, sep: str) -> Array:
    """Return a vector of the numbers in a text."""
    return asarray(np.fromstring(string, dtype, count, sep=sep))


def _impure(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"jnp.{name} is not implemented: under jit it would read only once. Use jnp.asarray(np.{name}(...))."
    )


def fromfile(*args: Any, **kwargs: Any) -> Array:
    """Refuse, as reading a file is an effect that tracing does not record."""
    raise _impure("fromfile")


def fromiter(*args: Any, **kwargs: Any) -> Array:
    """Refuse, as consuming an iterator is an effect that tracing does not record."""
    raise _impure("fromiter")


def from_dlpack(x: Any, /, *, device: object = None, copy: bool | None = None) -> Array:
    """Return an array with the contents of another library's. They are copied, since it may change them."""
    if isinstance(x, Array):
        return x
    return (
        cuda.arrays.from_dlpack(x) if x.__dlpack_device__()[0] == _DLPACK_CUDA else asarray(np.from_dlpack(x))
    )


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Like `numpy.load`, but a single array of numbers comes back as one of ours."""
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    if loaded.dtype == "V2":  # NumPy's format has no name for bfloat16.
        loaded = loaded.view(dtypes.BFLOAT16)
    return asarray(loaded) if loaded.dtype.newbyteorder("=") in dtypes.ANY else loaded


def _as_reals(x: Array) -> Array:
    """Return an array with the same bytes that `bitcast` accepts."""
    if x.dtype in dtypes.COMPLEX:
        return concatenate([reshape(part, (*x.shape, 1)) for part in (x.real, x.imag)], x.ndim)
    return convert(x, dtypes.UINT8) if x.dtype is dtypes.BOOL else x


def view(self: Array, dtype: Any = None, type: None = None) -> Array:
    """Return the same bytes as another dtype. One of another width changes the length of the last axis."""
    if type is not None:
        raise NotImplementedError(
            "view: the `type` argument is not supported. Convert with np.asarray first."
        )
    dtype = self.dtype if dtype is None else dtypes.requested_dtype(dtype, "view")
    if dtype is self.dtype:
        return self
    length, excess = divmod((self.shape or (1,))[-1] * self.dtype.itemsize, dtype.itemsize)
    if excess or (not self.shape and length != 1):
        raise ValueError(
            f"view: the bytes along the last axis of {self.aval} do not divide into {dtype}. Reshape it."
        )
    shape, x = (*self.shape[:-1], length)[: self.ndim], _as_reals(self)
    target = dtypes.UINT8 if dtype is dtypes.BOOL else dtypes.real_dtype(dtype)
    if (group := target.itemsize // x.dtype.itemsize) > 1:
        x = reshape(x, (x.size // group, group))
    x = bitcast(x, target)
    if dtype in dtypes.COMPLEX:
        x = reshape(x, (*shape, 2))
        return complex_p.apply(x[..., 0], x[..., 1])
    return convert(reshape(x, shape), dtype)


def byteswap(self: Array) -> Array:
    """Return the array with the bytes of each number reversed."""
    if self.dtype.itemsize == 1:
        return self
    octets = bitcast(_as_reals(self), dtypes.UINT8)
    return reshape(view(shapes.ravel(rev(octets, [octets.ndim - 1])), self.dtype), self.shape)


def _contents(x: Array, use: str) -> NDArray[Any]:
    if x.dtype is dtypes.KEY:
        raise TypeError(f"Random keys do not support {use}. Call jax.random.key_data first.")
    return x.concrete(use)


def item(self: Array, *args: int) -> Any:
    """Return the only element, or the one at a position, as a Python number."""
    return _contents(self, "item()").item(*args)


def tolist(self: Array) -> Any:
    """Return the elements as nested lists of Python numbers."""
    return _contents(self, "tolist()").tolist()


def tobytes(self: Array, order: Any = "C") -> bytes:
    """Return the bytes of the elements."""
    return _contents(self, "tobytes()").tobytes("F" if order == "F" else "C")


def to_dlpack(self: Array, *, copy: bool | None = None, **options: Any) -> Any:
    """Export a copy, as the consumer may write to it, or a read-only view if `copy` is False."""
    return self.__array__(copy=copy is not False).__dlpack__(**options)
