"""Unitary similarities that leave a matrix with many zeros: the Schur, Hessenberg and tridiagonal forms."""

from collections.abc import Callable
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import larger
from pullback.core.dtypes import INT32, DType
from pullback.core.primitive import builtin
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike
from pullback.lax.linalg import lapack
from pullback.lax.linalg.base import MatrixPrimitive, MemberTypes
from pullback.lax.linalg.lapack import STATUS, Overwrite, result, scratch, workspace
from pullback.lax.linalg.matrices import columns, require_square

__all__ = ["hessenberg", "hessenberg_p", "schur", "schur_p", "tridiagonal", "tridiagonal_p"]


class Schur(MatrixPrimitive):
    def member_types(self, dtype: DType, a: Shape, *, compute_schur_vectors: bool) -> MemberTypes:
        require_square(self.name, array_type(a, dtype))
        return [(a, dtype)] * (1 + compute_schur_vectors)

    def by_library(self, batch: Shape, a: Array, *, compute_schur_vectors: bool) -> list[Array]:
        size, dtype, is_complex = a.shape[-1], a.dtype, a.dtype in dtypes.COMPLEX
        unused = scratch(1, INT32)  # It stands for the arguments that serve only to sort eigenvalues.
        values = [scratch(size, dtype)] * (1 if is_complex else 2)
        vectors = result((size, size), dtype) if compute_schur_vectors else scratch(1, dtype)
        work = [workspace(dtype), *[scratch(size, dtypes.real_dtype(dtype))] * is_complex]
        arguments: tuple[lapack.Argument, ...] = (
            unused,
            size,
            Overwrite(a),
            size,
            unused,
            *values,
            vectors,
            size,
            *work,
            unused,
            STATUS,
        )
        return lapack.call("gees", batch, "NV"[compute_schur_vectors], "N", *arguments, needs_finite=True)


class Hessenberg(MatrixPrimitive):
    def member_types(self, dtype: DType, a: Shape) -> MemberTypes:
        require_square(self.name, array_type(a, dtype))
        return [(a, dtype), ((larger(a[0] - 1, 0),), dtype)]

    def by_library(self, batch: Shape, a: Array) -> list[Array]:
        size = a.shape[-1]
        arguments: tuple[lapack.Argument, ...] = (
            Overwrite(a),
            size,
            result((size,), a.dtype),
            workspace(a.dtype),
            STATUS,
        )
        packed, scales = lapack.call("gehrd", batch, size, 1, size, *arguments)
        return [packed, columns(scales, 0, size - 1)]


class Tridiagonal(MatrixPrimitive):
    def member_types(self, dtype: DType, a: Shape, *, lower: bool) -> MemberTypes:
        require_square(self.name, array_type(a, dtype))
        real, shorter = dtypes.real_dtype(dtype), (larger(a[0] - 1, 0),)
        return [(a, dtype), (a[:1], real), (shorter, real), (shorter, dtype)]

    def by_library(self, batch: Shape, a: Array, *, lower: bool) -> list[Array]:
        size, real = a.shape[-1], dtypes.real_dtype(a.dtype)
        vectors = [result((size,), dtype) for dtype in (real, real, a.dtype)]
        arguments: tuple[lapack.Argument, ...] = (
            size,
            Overwrite(a),
            size,
            *vectors,
            workspace(a.dtype),
            STATUS,
        )
        packed, diagonal, *shorter = lapack.call("sytrd", batch, "L" if lower else "U", *arguments)
        return [packed, diagonal, *[columns(x, 0, size - 1) for x in shorter]]


schur_p = builtin(Schur("schur"))
hessenberg_p = builtin(Hessenberg("hessenberg"))
tridiagonal_p = builtin(Tridiagonal("tridiagonal"))


def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Callable[..., Any] | None = None,
) -> list[Array]:
    """Return the triangular form, with 2 x 2 blocks for a real matrix's complex pairs, and then its basis."""
    if sort_eig_vals:
        raise NotImplementedError(
            "schur cannot sort eigenvalues. Leave sort_eig_vals false, or use SciPy's schur."
        )
    return schur_p.bind(x, compute_schur_vectors=bool(compute_schur_vectors))  # type: ignore[no-any-return]


def hessenberg(a: ArrayLike) -> list[Array]:
    """Return the upper Hessenberg form with its reflectors packed below it, and their scales."""
    return hessenberg_p.bind(a)  # type: ignore[no-any-return]


def tridiagonal(a: ArrayLike, *, lower: bool = True) -> list[Array]:
    """Reduce Hermitian matrices. Return the packed reflectors, the two real diagonals and the scales."""
    return tridiagonal_p.bind(a, lower=bool(lower))  # type: ignore[no-any-return]
