"""Diagonals and triangles of matrices."""

from typing import Any

from pullback.core.dimensions import larger, smaller
from pullback.core.values import Array, ArrayLike
from pullback.numpy import reductions, shapes
from pullback.numpy.arguments import as_axes, reject_out, static_integer
from pullback.numpy.creation import diagonal_numbers
from pullback.numpy.promotion import as_operand
from pullback.numpy.replay import replayed
from pullback.numpy.shapes import at_least_matrix
from pullback.primitives.base import without
from pullback.primitives.elementwise import select
from pullback.primitives.slicing import pad, span_of
from pullback.primitives.structure import full, reshape, transpose

__all__ = ["diag", "diagflat", "diagonal", "trace", "tril", "triu"]


def _matrices(name: str, a: ArrayLike, axis1: int, axis2: int) -> Array:
    x = at_least_matrix(name, a)
    axes = as_axes(name, (axis1, axis2), x.ndim)
    return transpose(x, without(range(x.ndim), axes) + axes)


@replayed
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """Return the diagonal that lies `offset` above the main one, as the last axis."""
    x, offset = _matrices("diagonal", a, axis1, axis2), static_integer("diagonal", "offset", offset)
    *batch, rows, columns = x.shape
    length = larger(smaller(rows + smaller(offset, 0), columns - larger(offset, 0)), 0)
    if length == 0:
        return full(x.aval.update((*batch, 0)), 0)
    # In the flattened matrix the diagonal is a strided slice, which needs no gather.
    start = larger(offset, 0) + larger(-offset, 0) * columns
    flat = reshape(x, (*batch, rows * columns))
    return span_of(flat, start, length, len(batch), columns + 1)


@replayed
def trace(
    a: ArrayLike, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Array:
    """Return the sum along a diagonal. `offset` may be traced."""
    reject_out("trace", out)
    x = _matrices("trace", a, axis1, axis2)
    if type(offset) is int:
        return reductions.sum(diagonal(x, offset, -2, -1), -1, dtype)
    rows, columns = diagonal_numbers("trace", x.shape, offset)
    return reductions.sum(select(rows == columns, x, 0), (-2, -1), dtype)


@replayed
def diag(v: ArrayLike, k: int = 0) -> Array:
    """Return a diagonal of a matrix, or the matrix that has a vector as its `k`th diagonal."""
    x, k = as_operand("diag", v), static_integer("diag", "k", k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag input must be 1d or 2d, got {x.aval}. Use jnp.diagonal or jnp.diagflat.")
    size = x.size + abs(k)
    rows, columns = diagonal_numbers("diag", (size, size), k)
    return select(rows == columns, reshape(pad(x, 0, [(larger(k, 0), larger(-k, 0), 0)]), (1, size)), 0)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """Return the matrix that has all the elements of `v` as its `k`th diagonal."""
    return diag(shapes.ravel(as_operand("diagflat", v)), k)


@replayed
def tril(m: ArrayLike, k: int = 0) -> Array:
    """Return matrices with zeros above the `k`th diagonal."""
    x = at_least_matrix("tril", m)
    rows, columns = diagonal_numbers("tril", x.shape, k)
    return select(rows >= columns, x, 0)


@replayed
def triu(m: ArrayLike, k: int = 0) -> Array:
    """Return matrices with zeros below the `k`th diagonal."""
    x = at_least_matrix("triu", m)
    rows, columns = diagonal_numbers("triu", x.shape, k)
    return select(rows <= columns, x, 0)
