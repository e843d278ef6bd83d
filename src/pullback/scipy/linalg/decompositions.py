"""Factorizations under SciPy's names."""

from typing import Any

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import larger, smaller
from pullback.core.dtypes import INT32
from pullback.core.values import Array, ArrayLike
from pullback.lax import linalg
from pullback.lax.linalg.banded import tridiagonal_eigh_p
from pullback.lax.linalg.elimination import inverse_order, take_rows
from pullback.lax.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    identity,
    lower_triangle,
    padded,
    real_part,
    rows,
    upper_triangle,
)
from pullback.lax.linalg.orthogonal import geqrf_p
from pullback.numpy.linalg.arguments import as_floats, as_square, broadcast_stacks, require_choice
from pullback.numpy.promotion import as_inexact
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import iota

__all__ = [
    "cho_factor", "cholesky", "det", "eigh", "eigh_tridiagonal", "hessenberg", "lu", "lu_factor", "qr",
    "qr_multiply", "svd",
]  # fmt: skip


@replayed
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """Return the upper or the lower factor of positive definite matrices, reading only that triangle."""
    x = as_square("cholesky", a)
    factor = linalg.cholesky(x if lower else adjoint(x), symmetrize_input=False)
    return factor if lower else adjoint(factor)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """Return the Cholesky factor and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """Return the determinants."""
    return jnp.linalg.det(a)


@replayed
def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Array, Array]:
    """Return the packed triangular factors and the row exchanges, as `lu_solve` takes them."""
    factors, pivots, _ = linalg.lu(as_inexact("lu_factor", a))
    return factors, pivots


@replayed
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """Return a permutation matrix, a unit lower and an upper factor. `permute_l` joins the first two."""
    factors, pivots, order = linalg.lu(as_inexact("lu", a))
    lower, upper = columns(factors, 0, pivots.shape[-1]), upper_triangle(rows(factors, 0, pivots.shape[-1]))
    lower = lower_triangle(lower, strict=True) + identity(lower.shape, lower.dtype)
    if permute_l:
        return take_rows(lower, inverse_order(order)), upper
    places = as_row(order, INT32) == iota(INT32, (*order.shape, 1), order.ndim - 1)
    return convert(places, dtypes.real_dtype(factors.dtype)), lower, upper


@replayed
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """Return Q, unless `mode` is "r"; R; and with `pivoting` the order of the columns."""
    require_choice("qr", "mode", mode, ("full", "r", "economic"))
    results = linalg.qr(as_inexact("qr", a), pivoting=pivoting, full_matrices=mode != "economic")
    return results[1:] if mode == "r" else results


def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """Return `c @ Q`, or `Q @ c` in mode "left", for the economic Q of `a`; then the rest of `qr`."""
    require_choice("qr_multiply", "mode", mode, ("left", "right"))
    a, c = as_floats("qr_multiply", a, c)
    left, is_vector = mode == "left", c.ndim == 1
    if is_vector:
        c = as_column(c, c.dtype) if left else as_row(c, c.dtype)
    a, c = broadcast_stacks("qr_multiply", a, c)
    height, size = a.shape[-2], smaller(*a.shape[-2:])
    if (c.shape[-2] != size) if left else (c.shape[-1] != height):
        raise ValueError(
            f"qr_multiply: Q is {height} x {size}, which does not fit {c.aval} in mode {mode!r}."
        )
    packed, scales, *order = geqrf_p.bind(a, pivoting=bool(pivoting))
    c = padded(c, -2, 0, height - size) if left else c
    result = linalg.ormqr(packed, scales, c.conj() if conjugate else c, left=left)
    result = result.conj() if conjugate else result
    result = result if left else columns(result, 0, size)
    return (
        result.squeeze(-1 if left else -2) if is_vector else result,
        upper_triangle(rows(packed, 0, size)),
        *order,
    )


@replayed
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """Return U, the descending singular values and Vh, or only the values. Both drivers run as "gesdd"."""
    require_choice("svd", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    return linalg.svd(as_inexact("svd", a), full_matrices=full_matrices, compute_uv=compute_uv)


def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """Return the upper Hessenberg form H and, with `calc_q`, the unitary Q for which `a` is Q H Qᴴ."""
    packed, scales = linalg.hessenberg(as_square("hessenberg", a))
    form = jnp.triu(packed, -1)
    if not calc_q:
        return form
    # With a first reflector that does nothing, the others lie where those of a QR factorization do.
    reflectors, scales = padded(packed, -1, 1, -1), padded(scales, -1, packed.shape[-1] - scales.shape[-1], 0)
    return form, linalg.householder_product(reflectors, scales)


def _range(name: str, parameter: str, bounds: Any, size: int) -> tuple[int, int]:
    if bounds is None or len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] < size:
        raise ValueError(f"{name}: {parameter}={bounds} must be a first and a last index, both below {size}.")
    return bounds[0], bounds[1] + 1


@replayed
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """Solve `a v = w b v`, `a b v = w v` or `b a v = w v`, by `type`, for Hermitian `a` and definite `b`.

    Both are symmetrized first. `eigvals` gives the first and the last index of the ascending values to keep.
    """
    require_choice("eigh", "type", type, (1, 2, 3))
    a, factor = as_square("eigh", a), None
    if b is not None:
        a, b = broadcast_stacks("eigh", *as_floats("eigh", a, as_square("eigh", b)))
        factor = linalg.cholesky(b)
        if type == 1:
            a = linalg.triangular_solve(factor, a, left_side=True, lower=True)
            a = linalg.triangular_solve(adjoint(factor), a)
        else:
            a = adjoint(factor) @ a @ factor
    kept = (0, a.shape[-1]) if eigvals is None else _range("eigh", "eigvals", eigvals, a.shape[-1])
    if eigvals_only:
        return columns(jnp.linalg.eigvalsh(a, "L" if lower else "U"), *kept)
    vectors, values = (columns(x, *kept) for x in linalg.eigh(a, lower=lower))
    if factor is not None:
        vectors = (
            factor @ vectors
            if type == 3
            else linalg.triangular_solve(adjoint(factor), vectors, left_side=True)
        )
    return values, vectors


def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Array | None = None,
) -> Any:
    """Return the eigenvalues and eigenvectors of the Hermitian matrix with diagonal `d` and `e` above it.

    They are found to full precision and without chance, which meets any `tol` and needs no `key`.
    """
    require_choice("eigh_tridiagonal", "select", select, ("a", "i", "v"))
    if select == "v":
        raise NotImplementedError(
            "eigh_tridiagonal: with select='v' the result's shape would depend on the data. Use select='i'."
        )
    d, e = as_floats("eigh_tridiagonal", d, e)
    if not d.ndim or e.shape != (*d.shape[:-1], larger(d.shape[-1] - 1, 0)):
        raise ValueError(
            f"eigh_tridiagonal: e must be one element shorter than d, got {e.aval} and {d.aval}."
        )
    size, is_complex = d.shape[-1], d.dtype in dtypes.COMPLEX
    kept = (0, size) if select == "a" else _range("eigh_tridiagonal", "select_range", select_range, size)
    beside = padded(abs(e) if is_complex else e, -1, 0, smaller(size, 1))
    values, *vectors = tridiagonal_eigh_p.bind(real_part(d), beside, compute_vectors=not eigvals_only)
    if eigvals_only:
        return columns(values, *kept)
    basis = convert(columns(vectors[0], *kept), d.dtype)
    if is_complex:  # A diagonal matrix of phases made the problem real.
        turns = jnp.concatenate([jnp.ones_like(d[..., :1]), jnp.where(e == 0, 1, jnp.sign(e).conj())], -1)
        basis = as_column(turns.cumprod(-1), d.dtype) * basis
    return columns(values, *kept), basis
