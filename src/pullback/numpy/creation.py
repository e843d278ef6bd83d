"""Arrays that hold one value, or ones and zeros in a pattern."""

from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array, ArrayLike, Value, to_user, typeof
from pullback.numpy.arguments import is_eager, new_shape, static_integer
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand
from pullback.numpy.shapes import stretched
from pullback.primitives import structure
from pullback.primitives.elementwise import convert
from pullback.primitives.varying import vary

__all__ = [
    "empty", "empty_like", "eye", "full", "full_like", "identity", "ones", "ones_like", "tri", "zeros",
    "zeros_like",
]  # fmt: skip

# Up to this many elements, filling at once is quicker than the primitive, which makes a view of larger ones.
_LARGEST_FILLED = 4096


def _dtype(name: str, dtype: Any) -> DType:
    return dtypes.default_float() if dtype is None else dtypes.requested_dtype(dtype, name)


def _counting(aval: ShapedArray, value: int) -> Array:
    """Return zeros or ones."""
    if aval.dtype in dtypes.ANY and is_eager() and aval.size <= _LARGEST_FILLED:
        return Array(aval, (np.ones if value else np.zeros)(aval.shape, aval.dtype))
    if aval.dtype is dtypes.KEY:
        value *= 1 + 2**32  # A key is two words.
    return to_user(structure.full(aval, value))  # type: ignore[no-any-return]


def zeros(shape: Any, dtype: Any = None, *, device: object = None, out_sharding: object = None) -> Array:
    """Return an array of zeros."""
    return _counting(array_type(new_shape("zeros", shape), _dtype("zeros", dtype)), 0)


def ones(shape: Any, dtype: Any = None, *, device: object = None, out_sharding: object = None) -> Array:
    """Return an array of ones."""
    return _counting(array_type(new_shape("ones", shape), _dtype("ones", dtype)), 1)


def empty(shape: Any, dtype: Any = None, *, device: object = None, out_sharding: object = None) -> Array:
    """Return an array whose contents are not to be relied on."""
    return _counting(array_type(new_shape("empty", shape), _dtype("empty", dtype)), 0)


def full(
    shape: Any, fill_value: Any, dtype: Any = None, *, device: object = None, out_sharding: object = None
) -> Array:
    """Return `fill_value` broadcast to `shape`."""
    if dtype is None:
        value = as_operand("full", fill_value, 1)
    else:
        value = cast("full", fill_value, dtypes.requested_dtype(dtype, "full"))
    return stretched("full", value, new_shape("full", shape))


def _type_like(name: str, a: Any, dtype: Any, shape: Any) -> ShapedArray:
    if isinstance(a, Value):
        aval = a.aval
    elif hasattr(a, "shape") and hasattr(a, "dtype") and not hasattr(a, "__jax_array__"):
        aval = ShapedArray(a.shape, dtypes.narrow(a.dtype), getattr(a, "weak_type", False))
    else:
        aval = typeof(as_operand(name, a))
    if dtype is not None:
        aval = aval.update(dtype=dtypes.requested_dtype(dtype, name), weak_type=False)
    return aval if shape is None else aval.update(new_shape(name, shape))


def zeros_like(
    a: Any, dtype: Any = None, shape: Any = None, *, device: object = None, out_sharding: object = None
) -> Array:
    """Return zeros with the shape and the dtype of `a`, unless others are given."""
    return _counting(_type_like("zeros_like", a, dtype, shape), 0)


def ones_like(
    a: Any, dtype: Any = None, shape: Any = None, *, device: object = None, out_sharding: object = None
) -> Array:
    """Return ones with the shape and the dtype of `a`, unless others are given."""
    return _counting(_type_like("ones_like", a, dtype, shape), 1)


def empty_like(prototype: Any, dtype: Any = None, shape: Any = None, *, device: object = None) -> Array:
    """Like `empty`, with the shape and the dtype of `prototype`, unless others are given."""
    return _counting(_type_like("empty_like", prototype, dtype, shape), 0)


def full_like(
    a: Any,
    fill_value: ArrayLike,
    dtype: Any = None,
    shape: Any = None,
    *,
    device: object = None,
    out_sharding: object = None,
) -> Array:
    """Like `full`, with the shape and the dtype of `a`, unless others are given."""
    aval = _type_like("full_like", a, dtype, shape)
    value = vary(cast("full_like", fill_value, aval.dtype, aval.weak_type), aval.varying)
    return stretched("full_like", value, aval.shape)


def diagonal_numbers(name: str, shape: Shape, k: Any) -> tuple[Array, Array]:
    """Return the row numbers plus `k`, and the column numbers, for the last two axes of `shape`."""
    ones = (1,) * (len(shape) - 2)
    rows = structure.iota(dtypes.INT32, (*ones, shape[-2], 1), len(ones))
    columns = structure.iota(dtypes.INT32, (*ones, 1, shape[-1]), len(ones) + 1)
    if type(k) is not int:
        k = as_operand(name, k)
        if k.shape or k.dtype not in dtypes.INTEGER:
            raise ValueError(f"{name}: k must be a scalar integer, got {k.aval}.")
        return rows + convert(k, dtypes.INT32), columns
    return rows + k if k else rows, columns


def _matrix_shape(name: str, rows: Any, columns: Any) -> Shape:
    shape = static_integer(name, "N", rows), static_integer(name, "M", rows if columns is None else columns)
    if shape[0] < 0 or shape[1] < 0:
        raise ValueError(f"{name}: negative dimensions are not allowed, got {shape[0]} and {shape[1]}.")
    return shape


def eye(N: int, M: int | None = None, k: Any = 0, dtype: Any = None, *, device: object = None) -> Array:
    """Return the matrix with ones on the diagonal that lies `k` above the main one."""
    shape, dtype = _matrix_shape("eye", N, M), _dtype("eye", dtype)
    if type(k) is int and is_eager():
        return Array(array_type(shape, dtype), np.eye(shape[0], shape[1], k, dtype))
    rows, columns = diagonal_numbers("eye", shape, k)
    return convert(rows == columns, dtype)


def identity(n: int, dtype: Any = None) -> Array:
    """Return the identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    """Return the matrix with ones on and below the diagonal that lies `k` above the main one."""
    rows, columns = diagonal_numbers("tri", _matrix_shape("tri", N, M), k)
    return convert(rows >= columns, _dtype("tri", dtype))
