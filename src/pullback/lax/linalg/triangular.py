"""Triangular systems, and the Cholesky factorization."""

from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.primitive import builtin
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike, as_array
from pullback.core.zeros import Zero
from pullback.lax.linalg import lapack, unrolled
from pullback.lax.linalg.base import MatrixPrimitive, MemberTypes, Solver
from pullback.lax.linalg.lapack import Overwrite
from pullback.lax.linalg.matrices import (
    as_column,
    as_row,
    conjugate,
    diagonal_of,
    heights,
    hermitian_from,
    lower_triangle,
    product,
    require_square,
    symmetrized,
    transposed,
    upper_triangle,
)
from pullback.lax.linalg.unrolled import Member, Position, Stack
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import reshape

__all__ = [
    "cholesky",
    "cholesky_p",
    "cholesky_update",
    "cholesky_update_p",
    "triangular_solve",
    "triangular_solve_p",
]


class TriangularSolve(Solver):
    ranks = (2, 2)

    def acts_on_columns(self, params: dict[str, Any]) -> bool:
        return bool(params["left_side"])

    def member_types(self, dtype: DType, a: Shape, b: Shape, *, left_side: bool, **_: bool) -> MemberTypes:
        if not a[0] == a[1] == b[0 if left_side else 1]:
            side = "rows" if left_side else "columns"
            raise self.mismatch(f"The first must be square, with as many {side} as the second.", a, b)
        return [(b, dtype)]

    def by_library(self, batch: Shape, a: Array, b: Array, **params: bool) -> list[Array]:
        size, left_side, transpose = a.shape[-1], params["left_side"], params["transpose_a"]
        # The whole equation is transposed, so that BLAS finds row-major operands in its own order.
        a = transposed(conjugate(a) if params["conjugate_a"] else a)
        triangle, diagonal = "U" if params["lower"] else "L", "U" if params["unit_diagonal"] else "N"
        if b.shape[-1 if left_side else -2] == 1:
            vector, operation = reshape(b, (*batch, size)), "N" if transpose == left_side else "T"
            [x] = lapack.call(
                "trsv", batch, triangle, operation, diagonal, size, a, size, Overwrite(vector), 1
            )
            return [reshape(x, b.shape)]
        options = "R" if left_side else "L", triangle, "T" if transpose else "N", diagonal
        width, height, one = b.shape[-2], b.shape[-1], lapack.number(1, a.dtype)
        [x] = lapack.call(
            "trsm", batch, *options, height, width, one, a, size, Overwrite(transposed(b)), height
        )
        return [transposed(x)]

    def unrolled(
        self, stack: Stack, a: Member, b: Member, *, left_side: bool, **params: bool
    ) -> list[Member]:
        # A system on the right is the transpose of one on the left.
        flipped = params["transpose_a"] == left_side

        def matrix(i: Position, j: Position) -> Any:
            element = a(j, i) if flipped else a(i, j)
            return unrolled.conjugate(element) if params["conjugate_a"] else element

        right, shape = (b, b.shape) if left_side else (lambda i, j: b(j, i), b.shape[::-1])
        lower, unit_diagonal = params["lower"] != flipped, params["unit_diagonal"]
        solved = unrolled.substitute(stack, matrix, right, shape, lower, unit_diagonal)
        return [stack.joined(solved, 0 if left_side else 1)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: bool) -> tuple[Array, Array]:
        (a, b), (da, db) = primals, tangents
        x = self.apply(a, b, **params)
        if type(da) is not Zero:
            da = (lower_triangle if params["lower"] else upper_triangle)(da, strict=params["unit_diagonal"])
            da = transposed(da) if params["transpose_a"] else da
            da = conjugate(da) if params["conjugate_a"] else da
            change = product(da, x) if params["left_side"] else product(x, da)
            db = -change if type(db) is Zero else db - change
        return x, self.apply(a, db, **params)

    def transpose(self, cotangent: Array, a: Array, b: Any, **params: bool) -> list[Array | None]:
        return [None, self.apply(a, cotangent, **params | {"transpose_a": not params["transpose_a"]})]


class Cholesky(MatrixPrimitive):
    """Reads the lower triangle, and gives zeros above it."""

    multiple_results = False

    def member_types(self, dtype: DType, a: Shape) -> MemberTypes:
        require_square(self.name, array_type(a, dtype))
        return [(a, dtype)]

    def by_library(self, batch: Shape, a: Array) -> list[Array]:
        size = a.shape[-1]
        [factor] = lapack.call("potrf", batch, "L", size, Overwrite(a), size, lapack.STATUS)
        return [lower_triangle(factor)]

    def unrolled(self, stack: Stack, a: Member) -> list[Member]:
        return [unrolled.cholesky(stack, a)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        # Murray 2016, "Differentiation of the Cholesky decomposition".
        factor = self.apply(*primals)
        change = triangular_solve(factor, hermitian_from(tangents[0], True), left_side=True, lower=True)
        change = triangular_solve(factor, change, lower=True, transpose_a=True, conjugate_a=True)
        halved = select(heights(change.shape) == 0, change * 0.5, lower_triangle(change))
        return factor, product(factor, halved)


class CholeskyUpdate(MatrixPrimitive):
    multiple_results = False
    ranks = (2, 1)
    accepted = lapack.DTYPES - dtypes.COMPLEX

    def member_types(self, dtype: DType, r: Shape, w: Shape) -> MemberTypes:
        if r != w * 2:
            raise self.mismatch("The matrix must be square, and the vector as long as its side.", r, w)
        return [(r, dtype)]

    def by_library(self, batch: Shape, r: Array, w: Array) -> list[Array]:
        # The new factor is the triangle of the QR factorization of the old one with `w` as one more row.
        size, spare = r.shape[-1], lapack.scratch(r.shape[-1], r.dtype)
        operands = Overwrite(r), size, Overwrite(w), 1
        r, _ = lapack.call("tpqrt", batch, 1, size, 0, 1, *operands, spare, 1, spare, lapack.IGNORED_STATUS)
        return [upper_triangle(select(as_column(diagonal_of(r), r.dtype) < 0, -r, r))]


triangular_solve_p = builtin(TriangularSolve("triangular_solve"))
cholesky_p = builtin(Cholesky("cholesky"))
cholesky_update_p = builtin(CholeskyUpdate("cholesky_update"))


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solve `x @ a = b`, or `a @ x = b` with `left_side`, for matrices or vectors `b`, by one triangle."""
    a, b = as_array(a), as_array(b)
    dtype, shape = b.dtype, b.shape
    if b.ndim == a.ndim - 1 > 0:
        b = as_column(b, dtype) if left_side else as_row(b, dtype)
    if a.dtype is dtype and dtype in dtypes.HALF:
        a, b = convert(a, dtypes.FLOAT32), convert(b, dtypes.FLOAT32)
    x = triangular_solve_p.apply(
        a,
        b,
        left_side=bool(left_side),
        lower=bool(lower),
        transpose_a=bool(transpose_a),
        conjugate_a=bool(conjugate_a) and dtype in dtypes.COMPLEX,
        unit_diagonal=bool(unit_diagonal),
    )
    return reshape(convert(x, dtype), shape)


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """Return the lower triangular `l` with `l @ l.conj().mT == x`, or NaN unless `x` is positive definite."""
    x = as_array(x)
    require_square("cholesky", x)
    return cholesky_p.apply(symmetrized(x) if symmetrize_input else x)


def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """Return the upper Cholesky factor of `r.T @ r + outer(w, w)`, in quadratic time."""
    return cholesky_update_p.apply(as_array(r_matrix), as_array(w_vector))
