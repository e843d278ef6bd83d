"""Checks and small compositions on stacks of matrices, which stand in the last two axes of an array."""

from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import INT32, DType
from pullback.core.types import Shape
from pullback.core.values import Array
from pullback.primitives.arithmetic import conj_p, imag_p, real_p
from pullback.primitives.dot import dot_general
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import pad, slice_in_dim
from pullback.primitives.structure import broadcast_to, iota, reshape, transpose


def require_square(name: str, x: Any) -> None:
    """Raise unless the array or type `x` holds square matrices."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(
            f"Argument to {name} must have shape [..., n, n], got {x.shape}. "
            "Put square matrices in the last two axes."
        )


def conjugate(x: Array) -> Array:
    """Return the complex conjugate."""
    return conj_p.apply(x) if x.dtype in dtypes.COMPLEX else x


def real_part(x: Array) -> Array:
    """Return the real part, in a real dtype."""
    return real_p.apply(x) if x.dtype in dtypes.COMPLEX else x


def imaginary_part(x: Array) -> Array:
    """Return a complex array less its real part."""
    return convert(imag_p.apply(x), x.dtype) * 1j


def transposed(x: Array) -> Array:
    """Return the transposes."""
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def adjoint(x: Array) -> Array:
    """Return the conjugate transposes."""
    return conjugate(transposed(x))


def product(x: Array, y: Array) -> Array:
    """Multiply two stacks with the same leading axes."""
    batch = tuple(range(x.ndim - 2))
    return dot_general(x, y, (((x.ndim - 1,), (x.ndim - 2,)), (batch, batch)), x.dtype)


def heights(shape: Shape) -> Array:
    """Return how far each element lies above the diagonal, in a shape that broadcasts to `shape`."""
    shape = (1,) * (len(shape) - 2) + shape[-2:]
    return iota(INT32, shape, len(shape) - 1) - iota(INT32, shape, len(shape) - 2)


def identity(shape: Shape, dtype: DType) -> Array:
    """Return matrices with ones on the diagonal."""
    return broadcast_to(convert(heights(shape) == 0, dtype), shape)


def lower_triangle(x: Array, strict: bool = False) -> Array:
    """Return matrices with zeros above the diagonal, and on it if `strict`."""
    return select(heights(x.shape) <= -strict, x, 0)


def upper_triangle(x: Array, strict: bool = False) -> Array:
    """Return matrices with zeros below the diagonal, and on it if `strict`."""
    return select(heights(x.shape) >= int(strict), x, 0)


def diagonal_of(x: Array) -> Array:
    """Return the diagonals of square matrices."""
    size = x.shape[-1]
    return slice_in_dim(reshape(x, (*x.shape[:-2], size * size)), 0, size * size, x.ndim - 2, size + 1)


def symmetrized(x: Array) -> Array:
    """Return the nearest Hermitian matrices."""
    half = x * 0.5  # Halving first keeps the sum from overflowing.
    return half + adjoint(half)


def hermitian_from(x: Array, lower: bool) -> Array:
    """Return the Hermitian matrices of which `x` holds one triangle."""
    above = heights(x.shape)
    whole = select(above <= 0 if lower else above >= 0, x, adjoint(x))
    return select(above == 0, convert(real_part(x), x.dtype), whole) if x.dtype in dtypes.COMPLEX else whole


def rows(x: Array, start: int, limit: int) -> Array:
    """Return a range of rows."""
    return slice_in_dim(x, start, limit, x.ndim - 2)


def columns(x: Array, start: int, limit: int) -> Array:
    """Return a range of columns, or of the elements of vectors."""
    return slice_in_dim(x, start, limit, x.ndim - 1)


def padded(x: Array, axis: int, before: int, after: int) -> Array:
    """Return `x` with zeros at the ends of one axis. A negative count removes elements."""
    return pad(x, 0, [(before, after, 0) if at == axis % x.ndim else (0, 0, 0) for at in range(x.ndim)])


def as_row(vectors: Array, dtype: DType) -> Array:
    """Return vectors as matrices of one row."""
    return reshape(convert(vectors, dtype), (*vectors.shape[:-1], 1, vectors.shape[-1]))


def as_column(vectors: Array, dtype: DType) -> Array:
    """Return vectors as matrices of one column."""
    return reshape(convert(vectors, dtype), (*vectors.shape, 1))
