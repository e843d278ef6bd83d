"""The QR factorization, and products of Householder reflectors."""

from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import smaller
from pullback.core.dtypes import INT32, DType
from pullback.core.primitive import builtin
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike, as_array
from pullback.core.zeros import Zero
from pullback.lax.linalg import lapack, unrolled
from pullback.lax.linalg.base import LARGEST_UNROLLED, MatrixPrimitive, MemberTypes, Solver
from pullback.lax.linalg.elimination import solve, take_rows
from pullback.lax.linalg.lapack import IGNORED_STATUS, Overwrite
from pullback.lax.linalg.matrices import (
    adjoint,
    columns,
    heights,
    identity,
    imaginary_part,
    lower_triangle,
    padded,
    product,
    rows,
    transposed,
    upper_triangle,
)
from pullback.lax.linalg.triangular import triangular_solve
from pullback.lax.linalg.unrolled import Member, Stack
from pullback.primitives.elementwise import select
from pullback.primitives.slicing import concatenate
from pullback.primitives.structure import full

__all__ = ["householder_product", "householder_product_p", "ormqr", "ormqr_p", "qr", "qr_p"]


class Reflectors(MatrixPrimitive):
    """Gives R packed with the reflectors, their scales and, with `pivoting`, the order of the columns."""

    largest_unrolled_in_stacks = LARGEST_UNROLLED

    def member_types(self, dtype: DType, a: Shape, *, pivoting: bool) -> MemberTypes:
        return [(a, dtype), ((smaller(*a),), dtype), *[(a[1:], INT32)] * pivoting]

    def by_library(self, batch: Shape, a: Array, *, pivoting: bool) -> list[Array]:
        (height, width), dtype = a.shape[-2:], a.dtype
        matrix = height, width, Overwrite(a), height
        rest = [lapack.result((min(height, width),), dtype), lapack.workspace(dtype)]
        if not pivoting:
            return lapack.call("geqrf", batch, *matrix, *rest, IGNORED_STATUS)
        if dtype in dtypes.COMPLEX:
            rest.append(lapack.scratch(2 * width, dtypes.real_dtype(dtype)))
        free = Overwrite(full(array_type((*batch, width), INT32), 0))
        packed, order, scales = lapack.call("geqp3", batch, *matrix, free, *rest, IGNORED_STATUS)
        return [packed, scales, order - 1]

    def unrolled(self, stack: Stack, a: Member, *, pivoting: bool) -> list[Member]:
        return unrolled.householder_qr(stack, a)


class HouseholderProduct(MatrixPrimitive):
    multiple_results = False
    ranks = (2, 1)
    largest_unrolled_in_stacks = LARGEST_UNROLLED

    def member_types(self, dtype: DType, a: Shape, scales: Shape) -> MemberTypes:
        if not a[0] >= a[1] >= scales[0]:
            raise self.mismatch("Pass no more columns than rows, and no more scales than columns.", a, scales)
        return [(a, dtype)]

    def by_library(self, batch: Shape, a: Array, scales: Array) -> list[Array]:
        sizes, work = (*a.shape[-2:], scales.shape[-1]), lapack.workspace(a.dtype)
        return lapack.call("orgqr", batch, *sizes, Overwrite(a), sizes[0], scales, work, IGNORED_STATUS)

    def unrolled(self, stack: Stack, a: Member, scales: Member) -> list[Member]:
        return [unrolled.householder_product(stack, a, scales)]


class ReflectorsApplied(Solver):
    ranks = (2, 1, 2)

    def acts_on_columns(self, params: dict[str, Any]) -> bool:
        return bool(params["left"])

    def member_types(self, dtype: DType, a: Shape, scales: Shape, c: Shape, *, left: bool, **_: bool) -> Any:
        if a[0] != c[0 if left else 1] or scales[0] > smaller(*a):
            side = "rows" if left else "columns"
            remedy = f"The last needs as many {side} as the first has rows, and each scale needs a column."
            raise self.mismatch(remedy, a, scales, c)
        return [(c, dtype)]

    def _defined(self, results: Any, params: dict[str, Any], *operands: Array) -> Any:
        # A symbolic number of reflectors may turn out to be 0, and their product is then the identity.
        return super()._defined(results, params, *operands) if operands[1].size else [operands[2]]

    def by_library(
        self, batch: Shape, a: Array, scales: Array, c: Array, *, left: bool, transpose: bool
    ) -> list[Array]:
        operation = "N" if not transpose else "C" if a.dtype in dtypes.COMPLEX else "T"
        sizes = *c.shape[-2:], scales.shape[-1]
        # The routine changes the reflectors while it runs, which other threads could see in a shared array.
        operands = Overwrite(a), a.shape[-2], scales, Overwrite(c), sizes[0], lapack.workspace(a.dtype)
        return lapack.call(
            "ormqr", batch, "L" if left else "R", operation, *sizes, *operands, IGNORED_STATUS
        )[1:]


def _thin_tangents(q: Array, r: Array, da: Array) -> tuple[Array, Array]:
    """Differentiate where `r` is square: Qᴴ dA R⁻¹ is the sum of the skew Qᴴ dQ and the upper dR R⁻¹."""
    scaled = triangular_solve(r, da)
    both = product(adjoint(q), scaled)
    below = lower_triangle(both, strict=True)
    skew = below - adjoint(below)
    if q.dtype in dtypes.COMPLEX:  # The diagonal of R stays real.
        skew = select(heights(both.shape) == 0, imaginary_part(both), skew)
    upper = both - skew
    return scaled - product(q, upper), product(upper_triangle(upper), r)


def _complement_tangent(q: Array, dq: Array) -> Array:
    """Differentiate the columns that complete the thin factor `q` to a product of as many reflectors.

    That product differs from the identity [E F] by a matrix of low rank, so they are F + (E - q) Z, where Z
    solves (I - top of q)ᴴ Z = (bottom of q)ᴴ.
    """
    height, width = q.shape[-2:]
    gap = identity(q.shape, q.dtype) - q
    system = adjoint(rows(gap, 0, width))
    z = solve(system, adjoint(rows(q, width, height)))
    dz = solve(system, adjoint(rows(dq, width, height)) + product(adjoint(rows(dq, 0, width)), z))
    return product(gap, dz) - product(dq, z)


class QR(MatrixPrimitive):
    lower: Any = None

    def member_types(self, dtype: DType, a: Shape, *, pivoting: bool, full_matrices: bool) -> MemberTypes:
        inner = a[0] if full_matrices else smaller(*a)
        return [((a[0], inner), dtype), ((inner, a[1]), dtype), *[(a[1:], INT32)] * pivoting]

    def expand(self, a: Array, *, pivoting: bool, full_matrices: bool) -> list[Array]:
        packed, scales, *order = geqrf_p.bind(a, pivoting=pivoting)
        height, width = a.shape[-2:]
        inner = height if full_matrices else smaller(height, width)
        q = householder_product(padded(packed, -1, 0, inner - width), scales)
        return [q, upper_triangle(rows(packed, 0, inner)), *order]

    def by_library(self, batch: Shape, a: Array, **params: bool) -> list[Array]:
        return self.expand(a, **params)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array], **params: bool) -> tuple[Any, Any]:
        q, r, *order = results = self.bind(*primals, **params)
        da = transposed(take_rows(transposed(tangents[0]), *order)) if order else tangents[0]
        (height, width), size = da.shape[-2:], smaller(*da.shape[-2:])
        thin = columns(q, 0, size)
        dq, dr = _thin_tangents(thin, rows(columns(r, 0, size), 0, size), columns(da, 0, size))
        if width != size and height <= size:
            beside = columns(da, size, width) - product(dq, columns(r, size, width))
            dr = concatenate([dr, product(adjoint(q), beside)], da.ndim - 1)
        elif q.shape[-1] != size:
            dq = concatenate([dq, _complement_tangent(thin, dq)], da.ndim - 1)
            dr = padded(dr, -2, 0, height - size)
        return results, [dq, dr, *map(Zero.from_primal_value, order)]


geqrf_p = builtin(Reflectors("geqrf"))
householder_product_p = builtin(HouseholderProduct("householder_product"))
ormqr_p = builtin(ReflectorsApplied("ormqr"))
qr_p = builtin(QR("qr"))


def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: bool | None = None
) -> tuple[Array, ...]:
    """Return a unitary and an upper triangular factor and, with `pivoting`, the order of the columns."""
    return tuple(qr_p.bind(x, pivoting=bool(pivoting), full_matrices=bool(full_matrices)))


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """Return the first columns of the product of the reflectors that lie below the diagonal of `a`."""
    return householder_product_p.apply(as_array(a), as_array(taus))


def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """Multiply `c` by the product of the reflectors in `a`, or by its adjoint, without forming it."""
    a, taus, c = as_array(a), as_array(taus), as_array(c)
    params = {"left": bool(left), "transpose": bool(transpose)}
    ormqr_p.result_type(a.aval, taus.aval, c.aval, **params)
    return ormqr_p.apply(a, taus, c, **params) if taus.size else c
