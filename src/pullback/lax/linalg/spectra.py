"""Eigenvalues and singular values."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import at_most, smaller
from pullback.core.dtypes import INT32, DType
from pullback.core.primitive import builtin
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike, as_array
from pullback.lax.linalg import lapack
from pullback.lax.linalg.base import MatrixPrimitive, MemberTypes
from pullback.lax.linalg.elimination import solve
from pullback.lax.linalg.lapack import STATUS, Overwrite, result, scratch, workspace
from pullback.lax.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    conjugate,
    diagonal_of,
    heights,
    hermitian_from,
    imaginary_part,
    padded,
    product,
    real_part,
    require_square,
    rows,
    symmetrized,
)
from pullback.primitives.arithmetic import complex_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import iota, reduce_sum

__all__ = [
    "EigImplementation",
    "EighImplementation",
    "SvdAlgorithm",
    "eig",
    "eig_p",
    "eigh",
    "eigh_p",
    "svd",
    "svd_p",
]

# These choose among libraries on other devices. Here LAPACK's divide and conquer serves them all.
EigImplementation = Enum("EigImplementation", {"CUSOLVER": "cusolver", "MAGMA": "magma", "LAPACK": "lapack"})
EighImplementation = Enum("EighImplementation", {"QR": "qr", "JACOBI": "jacobi", "QDWH": "qdwh"})
SvdAlgorithm = Enum(
    "SvdAlgorithm",
    {
        "DEFAULT": "default",
        "QR": "QR",
        "JACOBI": "Jacobi",
        "POLAR": "polar",
        "DIVIDE_AND_CONQUER": "divide_and_conquer",
    },
)


def inverse_gaps(values: Array, dtype: DType) -> Array:
    """Return 1 / (values[j] - values[i]) at row i and column j, with zeros on the diagonal."""
    gaps = as_row(values, values.dtype) - as_column(values, values.dtype)
    apart = heights(gaps.shape) != 0
    return convert(select(apart, 1 / select(apart, gaps, 1), 0), dtype)


def _inner_products(x: Array, y: Array) -> Array:
    """Return the diagonal of xᴴ y."""
    return reduce_sum(conjugate(x) * y, [x.ndim - 2])


class Eigh(MatrixPrimitive):
    """Gives the vectors, if they are asked for, and then the values in ascending order."""

    def member_types(self, dtype: DType, a: Shape, *, lower: bool, compute_vectors: bool) -> MemberTypes:
        require_square(self.name, array_type(a, dtype))
        return [*[(a, dtype)] * compute_vectors, (a[:1], dtypes.real_dtype(dtype))]

    def by_library(self, batch: Shape, a: Array, *, lower: bool, compute_vectors: bool) -> list[Array]:
        size, real = a.shape[-1], dtypes.real_dtype(a.dtype)
        options = "V" if compute_vectors else "N", "L" if lower else "U"
        # What lies in the other triangle must not count as a failure.
        matrix = Overwrite(select(heights(a.shape) <= 0 if lower else heights(a.shape) >= 0, a, 0))
        work = [workspace(dtype) for dtype in dict.fromkeys([a.dtype, real, INT32])]
        results = lapack.call(
            "syevd",
            batch,
            *options,
            size,
            matrix,
            size,
            result((size,), real),
            *work,
            STATUS,
            needs_finite=True,
        )
        return results if compute_vectors else results[1:]

    def jvp(
        self, primals: Sequence[Array], tangents: Sequence[Array], *, lower: bool, compute_vectors: bool
    ) -> tuple[list[Array], list[Array]]:
        vectors, values = self.bind(*primals, lower=lower, compute_vectors=True)
        moved = product(hermitian_from(tangents[0], lower), vectors)
        slopes = real_part(_inner_products(vectors, moved))
        if not compute_vectors:
            return [values], [slopes]
        mixing = inverse_gaps(values, vectors.dtype) * product(adjoint(vectors), moved)
        return [vectors, values], [product(vectors, mixing), slopes]


def _unpacked(vectors: Array, imaginary: Array) -> Array:
    """Return complex eigenvectors from real ones, where a conjugate pair is a real and an imaginary part."""
    side = as_row(imaginary, imaginary.dtype)
    before, after = padded(vectors, -1, 1, -1), padded(vectors, -1, -1, 1)
    # A failure, which is NaN throughout, counts as the second of a pair.
    return complex_p.apply(
        select(side < 0, before, vectors), select(side == 0, 0, select(side > 0, after, -vectors))
    )


def _eigenvector_tangent(values: Array, vectors: Array, da: Array) -> Array:
    """Differentiate under LAPACK's scaling: a vector has length 1, and its largest element is real."""
    free = product(vectors, inverse_gaps(values, values.dtype) * solve(vectors, product(da, vectors)))
    stretch = as_row(real_part(_inner_products(vectors, free)), vectors.dtype)
    largest = iota(INT32, vectors.shape, vectors.ndim - 2) == as_row(abs(vectors).argmax(-2), INT32)
    turn = imaginary_part(select(largest, free, 0).sum(-2) / select(largest, vectors, 0).sum(-2))
    return free - vectors * (stretch + as_row(turn, vectors.dtype))


class Eig(MatrixPrimitive):
    def member_types(self, dtype: DType, a: Shape, **params: bool) -> MemberTypes:
        require_square(self.name, array_type(a, dtype))
        sides = params["compute_left_eigenvectors"] + params["compute_right_eigenvectors"]
        return [(shape, dtypes.complex_dtype(dtype)) for shape in (a[:1], *[a] * sides)]

    def by_library(self, batch: Shape, a: Array, **params: bool) -> list[Array]:
        size, dtype, is_complex = a.shape[-1], a.dtype, a.dtype in dtypes.COMPLEX
        wanted = params["compute_left_eigenvectors"], params["compute_right_eigenvectors"]
        left, right = (result((size, size), dtype) if each else scratch(1, dtype) for each in wanted)
        values = [result((size,), dtype)] * (1 if is_complex else 2)
        work = [workspace(dtype), *[scratch(2 * size, dtypes.real_dtype(dtype))] * is_complex]
        arguments: tuple[lapack.Argument, ...] = (
            size,
            Overwrite(a),
            size,
            *values,
            left,
            size,
            right,
            size,
            *work,
            STATUS,
        )
        _, *results = lapack.call(
            "geev", batch, *["NV"[each] for each in wanted], *arguments, needs_finite=True
        )
        if is_complex:
            return results
        real, imaginary, *vectors = results
        return [complex_p.apply(real, imaginary), *[_unpacked(each, imaginary) for each in vectors]]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Array], **params: bool) -> tuple[Any, Any]:
        has_left, has_right = params["compute_left_eigenvectors"], params["compute_right_eigenvectors"]
        if (has_left or has_right) and not params["enable_eigvec_derivs"]:
            raise NotImplementedError(
                "eig: derivatives of non-symmetric eigenvectors need distinct eigenvalues. If yours are, "
                "call lax.linalg.eig with enable_eigvec_derivs=True. Otherwise use eigvals or eigh."
            )
        values, *left, right = self.bind(*primals, **params | {"compute_right_eigenvectors": True})
        da = convert(tangents[0], values.dtype)
        results, slopes = [values, *left], [diagonal_of(solve(right, product(da, right)))]
        slopes += [_eigenvector_tangent(conjugate(values), vectors, adjoint(da)) for vectors in left]
        if has_right:
            return [*results, right], [*slopes, _eigenvector_tangent(values, right, da)]
        return results, slopes


class SVD(MatrixPrimitive):
    """Gives the values in descending order, and then the vectors."""

    def member_types(self, dtype: DType, a: Shape, *, full_matrices: bool, compute_uv: bool) -> MemberTypes:
        left, right = a if full_matrices else (smaller(*a), smaller(*a))
        vectors = [((a[0], left), dtype), ((right, a[1]), dtype)]
        return [((smaller(*a),), dtypes.real_dtype(dtype)), *vectors * compute_uv]

    def by_library(self, batch: Shape, a: Array, *, full_matrices: bool, compute_uv: bool) -> list[Array]:
        (height, width), dtype = a.shape[-2:], a.dtype
        short, long = sorted((height, width))
        types = self.member_types(dtype, (height, width), full_matrices=full_matrices, compute_uv=compute_uv)
        values, u, vh = [result(*each) for each in types] + [scratch(1, dtype)] * (0 if compute_uv else 2)
        work = [workspace(dtype), scratch(8 * short, INT32)]
        if dtype in dtypes.COMPLEX:  # LAPACK's manual gives these sizes, which it offers no query for.
            size = short * max(5 * short + 7, 2 * (long + short) + 1) if compute_uv else 7 * short
            work.insert(1, scratch(size, values.dtype))
        job = "N" if not compute_uv else "A" if full_matrices else "S"
        arguments: tuple[lapack.Argument, ...] = (
            Overwrite(a),
            height,
            values,
            u,
            height,
            vh,
            vh.shape[0],
            *work,
            STATUS,
        )
        return lapack.call("gesdd", batch, job, height, width, *arguments, needs_finite=True)[1:]

    def jvp(
        self, primals: Sequence[Array], tangents: Sequence[Array], *, full_matrices: bool, compute_uv: bool
    ) -> tuple[list[Array], list[Array]]:
        # Townsend 2016, "Differentiating the singular value decomposition".
        [da], (height, width) = tangents, primals[0].shape[-2:]
        if compute_uv and full_matrices and height != width:
            raise NotImplementedError(
                "Singular value decomposition JVP not implemented for full matrices, whose extra vectors are "
                "not unique. Pass full_matrices=False."
            )
        values, u, vh = self.bind(*primals, full_matrices=False, compute_uv=True)
        v, dtype = adjoint(vh), da.dtype
        moved = product(da, v)
        slopes = real_part(_inner_products(u, moved))
        if not compute_uv:
            return [values], [slopes]
        inner, gaps = product(adjoint(u), moved), inverse_gaps(values * values, dtype)
        inverse = as_row(select(values == 0, 0, 1 / select(values == 0, 1, values)), dtype)
        by_columns, by_rows = inner * as_row(values, dtype), inner * as_column(values, dtype)
        u_mixing, v_mixing = (gaps * (each + adjoint(each)) for each in (by_columns, by_rows))
        if (
            dtype in dtypes.COMPLEX
        ):  # Only the difference of a pair's phases is determined; U takes the change.
            u_mixing = select(heights(inner.shape) == 0, imaginary_part(inner) * inverse, u_mixing)
        du, dv = product(u, u_mixing), product(v, v_mixing)
        if not at_most(height, width):
            du = du + (moved - product(u, inner)) * inverse
        if not at_most(width, height):
            dv = dv + (product(adjoint(da), u) - product(v, adjoint(inner))) * inverse
        return [values, u, vh], [slopes, du, adjoint(dv)]


eigh_p = builtin(Eigh("eigh"))
eig_p = builtin(Eig("eig"))
svd_p = builtin(SVD("svd"))


def _subset(name: str, subset: Sequence[int] | None, size: int) -> tuple[int, int]:
    start, limit = (0, size) if subset is None else subset
    if subset is not None and not 0 <= start < limit <= size:
        raise ValueError(
            f"{name}: subset_by_index={subset} is not a range within 0 to {size}. Pass (start, stop)."
        )
    return start, limit


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """Return the eigenvectors and the eigenvalues of Hermitian matrices. The values always ascend."""
    x = as_array(x)
    require_square("eigh", x)
    vectors, values = eigh_p.bind(
        symmetrized(x) if symmetrize_input else x, lower=bool(lower), compute_vectors=True
    )
    subset = _subset("eigh", subset_by_index, x.shape[-1])
    return columns(vectors, *subset), columns(values, *subset)


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """Return the complex eigenvalues, and then the left and the right eigenvectors that are asked for."""
    return eig_p.bind(  # type: ignore[no-any-return]
        x,
        compute_left_eigenvectors=bool(compute_left_eigenvectors),
        compute_right_eigenvectors=bool(compute_right_eigenvectors),
        enable_eigvec_derivs=bool(enable_eigvec_derivs),
    )


def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """Return `u`, the singular values and `vh`, or only the values."""
    values, *vectors = svd_p.bind(x, full_matrices=bool(full_matrices), compute_uv=bool(compute_uv))
    subset = _subset("svd", subset_by_index, values.shape[-1])
    if subset != (0, values.shape[-1]):
        if full_matrices and compute_uv:
            raise ValueError(
                "svd: full_matrices and subset_by_index cannot both be set. Pass full_matrices=False."
            )
        values = columns(values, *subset)
        vectors = vectors and [columns(vectors[0], *subset), rows(vectors[1], *subset)]
    return (vectors[0], values, vectors[1]) if vectors else values
