"""Solves and eigenvalues of tridiagonal matrices, which are given as diagonals of equal length."""

from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import INT32, DType
from pullback.core.primitive import builtin
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, as_array
from pullback.core.zeros import Zero
from pullback.lax.linalg import lapack
from pullback.lax.linalg.base import MatrixPrimitive, MemberTypes, Solver
from pullback.lax.linalg.lapack import IGNORED_STATUS, STATUS, Overwrite, result, scratch, workspace
from pullback.lax.linalg.matrices import as_column, padded, product, real_part, transposed
from pullback.lax.linalg.spectra import inverse_gaps
from pullback.primitives.elementwise import convert, select

__all__ = ["tridiagonal_solve", "tridiagonal_solve_p"]


def _earlier(x: Array, axis: int = -1) -> Array:
    """Return `x` with each element moved one place towards the start."""
    return padded(x, axis, -1, 1)


def _later(x: Array, axis: int = -1) -> Array:
    return padded(x, axis, 1, -1)


def _times(diagonals: Sequence[Any], x: Array) -> Array | None:
    """Multiply by a tridiagonal matrix, of which some diagonals may be symbolic zeros."""
    neighbours = _later(x, -2), x, _earlier(x, -2)
    terms = [
        as_column(d, x.dtype) * y for d, y in zip(diagonals, neighbours, strict=True) if type(d) is not Zero
    ]
    return sum(terms[1:], terms[0]) if terms else None


class TridiagonalSolve(Solver):
    ranks = (1, 1, 1, 2)

    def member_types(self, dtype: DType, dl: Shape, d: Shape, du: Shape, b: Shape, **_: bool) -> MemberTypes:
        if not dl == d == du == b[:1]:
            raise self.mismatch("Each diagonal must have an element for each row of the last.", dl, d, du, b)
        return [(b, dtype)]

    def by_library(self, batch: Shape, *operands: Array, perturb_singular: bool) -> list[Array]:
        dl, d, du, b = operands
        (size, count), dtype = b.shape[-2:], b.dtype
        diagonals = _earlier(dl), d, du
        if not perturb_singular:
            return lapack.call("gtsv", batch, size, count, *map(Overwrite, (*diagonals, b)), size, STATUS)[3:]
        slots = result((size,), dtype), result((size,), INT32), IGNORED_STATUS
        below, pivots, *rest = lapack.call("gttrf", batch, size, *map(Overwrite, diagonals), *slots)
        largest = (abs(_earlier(dl)) + abs(d) + abs(_later(du))).max(-1, keepdims=True)
        least = select(largest == 0, 1, largest) * dtypes.epsilon(dtype)
        pivots = select(
            abs(pivots) < least, convert(select(real_part(pivots) < 0, -least, least), dtype), pivots
        )
        return lapack.call("gttrs", batch, "N", size, count, below, pivots, *rest, Overwrite(b), size, STATUS)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: bool) -> tuple[Array, Array]:
        x, db = self.apply(*primals, **params), tangents[3]
        if (change := _times(tangents[:3], x)) is not None:
            db = -change if type(db) is Zero else db - change
        return x, self.apply(*primals[:3], db, **params)

    def transpose(
        self, cotangent: Array, dl: Array, d: Array, du: Array, b: Any, **params: bool
    ) -> list[Any]:
        return [None, None, None, self.apply(_later(du), d, _earlier(dl), cotangent, **params)]


class TridiagonalEigh(MatrixPrimitive):
    """Gives the ascending values and then the vectors. The last element beside the diagonal is not read."""

    ranks = (1, 1)
    accepted = lapack.DTYPES - dtypes.COMPLEX

    def member_types(self, dtype: DType, d: Shape, e: Shape, *, compute_vectors: bool) -> MemberTypes:
        if d != e:
            raise self.mismatch("Pad the second to the length of the first.", d, e)
        return [(d, dtype), *[(d * 2, dtype)] * compute_vectors]

    def by_library(self, batch: Shape, d: Array, e: Array, *, compute_vectors: bool) -> list[Array]:
        size, dtype = d.shape[-1], d.dtype
        vectors = result((size, size), dtype) if compute_vectors else scratch(1, dtype)
        # Only the first operand is checked, so it takes over what is not finite in the second.
        is_finite = e - e == 0
        diagonals = Overwrite(d + _earlier(_later(e - e))), Overwrite(select(is_finite, e, 0))
        arguments = size, *diagonals, vectors, size, workspace(dtype), workspace(INT32), STATUS
        values, _, *rest = lapack.call("stevd", batch, "NV"[compute_vectors], *arguments, needs_finite=True)
        return [values, *rest]

    def jvp(
        self, primals: Sequence[Array], tangents: Sequence[Any], *, compute_vectors: bool
    ) -> tuple[Any, Any]:
        (values, vectors), (dd, de) = self.bind(*primals, compute_vectors=True), tangents
        moved = _times([de if type(de) is Zero else _later(de), dd, de], vectors)
        assert moved is not None
        slopes = (vectors * moved).sum(-2)
        if not compute_vectors:
            return [values], [slopes]
        mixing = inverse_gaps(values, values.dtype) * product(transposed(vectors), moved)
        return [values, vectors], [slopes, product(vectors, mixing)]


tridiagonal_solve_p = builtin(TridiagonalSolve("tridiagonal_solve"))
tridiagonal_eigh_p = builtin(TridiagonalEigh("tridiagonal_eigh"))


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve for the columns of `b`, where row `i` of the matrix holds `dl[i]`, `d[i]` and `du[i]`.

    A singular matrix gives NaN, unless `perturb_singular` raises tiny pivots to the rounding error.
    """
    return tridiagonal_solve_p.apply(*map(as_array, (dl, d, du, b)), perturb_singular=bool(perturb_singular))
