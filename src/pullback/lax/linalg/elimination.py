"""Gaussian elimination with row exchanges, and the solves that use its factors."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from pullback.compiler import scalar
from pullback.core.dimensions import smaller
from pullback.core.dtypes import FLOAT64, INT32, DType
from pullback.core.primitive import builtin
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, as_array
from pullback.core.zeros import Zero
from pullback.lax.linalg import lapack, unrolled
from pullback.lax.linalg.base import MatrixPrimitive, MemberTypes, Solver
from pullback.lax.linalg.lapack import IGNORED_STATUS, Overwrite
from pullback.lax.linalg.matrices import (
    as_row,
    columns,
    identity,
    lower_triangle,
    product,
    rows,
    transposed,
    upper_triangle,
)
from pullback.lax.linalg.triangular import triangular_solve
from pullback.lax.linalg.unrolled import Member, Stack
from pullback.primitives.elementwise import convert, stop_gradient_p
from pullback.primitives.slicing import concatenate
from pullback.primitives.structure import iota, reshape

__all__ = ["lu", "lu_p", "lu_pivots_to_permutation", "lu_pivots_to_permutation_p"]

# OpenBLAS wakes its threads for every `getrs` with several columns, but for `trsm` only above this size.
_MOST_SERIAL_ELEMENTS = 1023


def take_rows(x: Array, order: Array) -> Array:
    """Return matrices with their rows in another order."""
    if not x.size:
        return x
    count, height = prod(x.shape[:-2]), x.shape[-2]
    origins = reshape(order, (count, height)) + iota(INT32, (count, 1), 0) * height
    return reshape(reshape(x, (count * height, x.shape[-1]))[origins], x.shape)


def inverse_order(order: Array) -> Array:
    """Return the inverses of permutations."""
    places = as_row(order, INT32) == iota(INT32, (*order.shape, 1), order.ndim - 1)
    return convert(places.argmax(-1), INT32) if order.size else order


def substituted(factors: Array, order: Array, b: Array, transpose: bool, conjugate: bool = False) -> Array:
    """Solve with the matrix that has these factors and this order of rows, or with its transpose."""
    solve = partial(triangular_solve, factors, left_side=True, transpose_a=transpose, conjugate_a=conjugate)
    if transpose:
        return take_rows(solve(solve(b), lower=True, unit_diagonal=True), inverse_order(order))
    return solve(solve(take_rows(b, order), lower=True, unit_diagonal=True))


def _exchanged(batch: Shape, pivots_from_one: Array, size: int) -> Array:
    order = Overwrite(iota(FLOAT64, (*batch, size), len(batch)))
    [exchanged] = lapack.call(
        "laswp", batch, 1, order, size, 1, pivots_from_one.shape[-1], pivots_from_one, 1
    )
    return convert(exchanged, INT32)


class LU(MatrixPrimitive):
    def member_types(self, dtype: DType, a: Shape) -> MemberTypes:
        return [(a, dtype), ((smaller(*a),), INT32), (a[:1], INT32)]

    def by_library(self, batch: Shape, a: Array) -> list[Array]:
        height, width = a.shape[-2:]
        slot = lapack.result((min(height, width),), INT32)
        factors, pivots = lapack.call(
            "getrf", batch, height, width, Overwrite(a), height, slot, IGNORED_STATUS
        )
        return [factors, pivots - 1, _exchanged(batch, pivots, height)]

    unrolled = staticmethod(unrolled.lu)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[list[Array], list[Any]]:
        factors, pivots, order = results = self.bind(*primals)
        (height, width), size = factors.shape[-2:], pivots.shape[-1]
        da, square = take_rows(tangents[0], order), rows(columns(factors, 0, size), 0, size)

        def over_lower(x: Array) -> Array:
            return triangular_solve(square, x, left_side=True, lower=True, unit_diagonal=True)

        # L⁻¹ dA U⁻¹ is the sum of L⁻¹ dL, which is strictly lower, and dU U⁻¹, which is upper.
        both = triangular_solve(square, over_lower(rows(columns(da, 0, size), 0, size)))
        unit_lower = lower_triangle(square, strict=True) + identity(square.shape, square.dtype)
        dl = product(unit_lower, lower_triangle(both, strict=True))
        du = product(upper_triangle(both), upper_triangle(square))
        tangent = dl + du
        if height != size and width <= size:
            below = rows(da, size, height) - product(rows(factors, size, height), du)
            tangent = concatenate([tangent, triangular_solve(square, below)], da.ndim - 2)
        elif width != size:
            beside = columns(da, size, width) - product(dl, columns(factors, size, width))
            tangent = concatenate([tangent, over_lower(beside)], da.ndim - 1)
        return results, [tangent, Zero.from_primal_value(pivots), Zero.from_primal_value(order)]


class PivotsToPermutation(MatrixPrimitive):
    """Pivots that are out of range are clamped."""

    multiple_results = False
    ranks, index_operands = (1,), (0,)

    def member_types(self, dtype: DType, pivots: Shape, *, permutation_size: int) -> MemberTypes:
        if permutation_size < pivots[0]:
            raise ValueError(
                f"{self.name}: {pivots[0]} pivots cannot permute {permutation_size} rows. "
                "Pass the number of rows as permutation_size."
            )
        return [((permutation_size,), INT32)]

    def by_library(self, batch: Shape, pivots: Array, *, permutation_size: int) -> list[Array]:
        return [_exchanged(batch, pivots.clip(0, permutation_size - 1) + 1, permutation_size)]

    def unrolled(self, stack: Stack, pivots: Member, *, permutation_size: int) -> list[Member]:
        clamped = [scalar.clamp(pivots(j), 0, permutation_size - 1) for j in range(pivots.shape[0])]
        return [unrolled.permutation(stack, clamped, permutation_size)]


class LUSolve(Solver):
    """Solves with `a`, given its factors and pivots too. The derivative reads `a` and ignores the factors.

    So a derivative of any order costs one more solve, and never differentiates the factorization.
    """

    ranks, index_operands = (2, 2, 1, 2), (2,)

    def member_types(self, dtype: DType, a: Shape, factors: Shape, pivots: Shape, b: Shape, **_: bool) -> Any:
        if not a == factors == pivots * 2 == b[:1] * 2:
            raise self.mismatch("The first must be square, with as many rows as the second.", a, b)
        return [(b, dtype)]

    def by_library(
        self, batch: Shape, a: Array, factors: Array, pivots: Array, b: Array, *, transpose: bool
    ) -> list[Array]:
        size, count = b.shape[-2:]
        if count == 1 or size * count > _MOST_SERIAL_ELEMENTS:
            operands = factors, size, pivots.clip(0, size - 1) + 1, Overwrite(b), size
            return lapack.call("getrs", batch, "NT"[transpose], size, count, *operands, IGNORED_STATUS)
        return [substituted(factors, lu_pivots_to_permutation(pivots, size), b, transpose)]

    def unrolled(self, stack: Stack, a: Member, *operands: Member, transpose: bool) -> list[Member]:
        factors, pivots, b = operands
        return [unrolled.lu_solve(stack, factors, pivots, b, transpose)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], *, transpose: bool) -> tuple[Array, Any]:
        x, da, db = self.apply(*primals, transpose=transpose), tangents[0], tangents[-1]
        if type(da) is not Zero:
            change = product(transposed(da) if transpose else da, x)
            db = -change if type(db) is Zero else db - change
        return x, db if type(db) is Zero else self.apply(*primals[:-1], db, transpose=transpose)

    def transpose(self, cotangent: Array, *operands: Any, transpose: bool) -> list[Array | None]:
        return [None, None, None, self.apply(*operands[:-1], cotangent, transpose=not transpose)]


lu_p = builtin(LU("lu"))
lu_pivots_to_permutation_p = builtin(PivotsToPermutation("lu_pivots_to_permutation"))
lu_solve_p = builtin(LUSolve("lu_solve"))


def lu(x: ArrayLike) -> list[Array]:
    """Return both triangular factors in one matrix, the row exchanges, and the resulting order of rows."""
    return lu_p.bind(x)  # type: ignore[no-any-return]


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """Return the order of rows after row `j` is exchanged with row `pivots[j]`, for each in turn."""
    return lu_pivots_to_permutation_p.apply(as_array(pivots), permutation_size=permutation_size)


def factored(a: Array) -> tuple[Array, Array, Array]:
    """Return the operands by which `lu_solve_p` knows the square matrices `a`."""
    factors, pivots, _ = lu(stop_gradient_p.apply(a))
    return a, factors, pivots


def solve(a: Array, b: Array) -> Array:
    """Solve `a @ x = b` for two stacks of matrices with the same leading axes."""
    return lu_solve_p.apply(*factored(a), b, transpose=False)
