"""Determinants."""

from math import inf
from typing import Any, NamedTuple

from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.dtypes import INT32
from pullback.core.values import Array, ArrayLike
from pullback.lax import linalg
from pullback.lax.linalg import elimination
from pullback.lax.linalg.matrices import (
    as_column,
    as_row,
    diagonal_of,
    heights,
    identity,
    imaginary_part,
    real_part,
    transposed,
)
from pullback.lax.linalg.orthogonal import geqrf_p
from pullback.numpy import cumulative, elementary, reductions
from pullback.numpy.linalg.arguments import as_square
from pullback.numpy.replay import replayed
from pullback.primitives.arithmetic import sign_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate, pad
from pullback.primitives.structure import full, iota
from pullback.transforms.custom_jvp import custom_jvp

__all__ = ["det", "slogdet"]


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _signed_pivots(factors: Array, pivots: Array) -> Array:
    """Return numbers whose product is the determinant."""
    diagonal = diagonal_of(factors)
    return select(pivots == iota(INT32, pivots.shape, pivots.ndim - 1), diagonal, -diagonal)


def _products_before(x: Array) -> Array:
    """Return the product of the elements before each one along the last axis."""
    return cumulative.cumprod(pad(x, 1, [*[(0, 0, 0)] * (x.ndim - 1), (1, -1, 0)]), -1)


def _adjugate_times(factors: Array, b: Array) -> Array:
    """Multiply by the adjugate of the upper triangle U. Nothing is divided, so U may be singular.

    Scaling back substitution by the pivots d gives adj(U) = diag(before) (I + N)⁻¹ diag(after). These hold
    the products of the pivots before and after each, and N[i, k] is U[i, k] times those between i and k.
    """
    d, dtype = diagonal_of(factors), factors.dtype
    before, after = _products_before(d), _products_before(d[..., ::-1])[..., ::-1]
    between = _products_before(select(heights(factors.shape) > 0, as_row(d, dtype), 1))
    solution = linalg.triangular_solve(
        factors * between, as_column(after, dtype) * b, left_side=True, unit_diagonal=True
    )
    return as_column(before, dtype) * solution


def _cofactors(a: Array) -> Array:
    if a.shape[-1] == 3:  # As a polynomial, this has further derivatives even where `a` is singular.

        def turned(x: Array, steps: int) -> Array:
            return concatenate([x[..., steps:], x[..., :steps]], x.ndim - 1)

        second, third = (transposed(turned(transposed(a), steps)) for steps in (1, 2))
        return turned(second, 1) * turned(third, 2) - turned(second, 2) * turned(third, 1)
    factors, pivots, order = linalg.lu(a)
    exchange = convert(as_column(order, INT32) == iota(INT32, a.shape, a.ndim - 1), a.dtype)
    reduced = linalg.triangular_solve(factors, exchange, left_side=True, lower=True, unit_diagonal=True)
    sign = reductions.prod(_signed_pivots(identity(a.shape, a.dtype), pivots), -1)
    return transposed(_adjugate_times(factors, reduced)) * sign[..., None, None]


@custom_jvp
def _determinant(a: Array) -> Array:
    return reductions.prod(_signed_pivots(*linalg.lu(a)[:2]), -1)


@_determinant.defjvp
def _determinant_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _determinant(*primals), (_cofactors(*primals) * tangents[0]).sum((-2, -1))


@replayed
def det(a: ArrayLike) -> Array:
    """Return the determinants. Their gradient is the matrix of cofactors, whatever the rank."""
    x = as_square("det", a)
    if x.dtype in dtypes.HALF:
        return convert(det(convert(x, dtypes.FLOAT32)), x.dtype)
    if x.shape[-1] == 2:
        return x[..., 0, 0] * x[..., 1, 1] - x[..., 0, 1] * x[..., 1, 0]
    result: Array = reductions.prod(diagonal_of(x), -1) if at_most(x.shape[-1], 1) else _determinant(x)
    return result


def _sign_and_logarithm(terms: Array) -> tuple[Array, Array]:
    is_singular = (terms == 0).any(-1)
    sign, logarithm = sign_p.apply(terms).prod(-1), elementary.log(abs(terms)).sum(-1)
    return select(is_singular, 0, sign), select(is_singular, -inf, logarithm)


def _by_elimination(a: Array) -> tuple[Array, Array]:
    return _sign_and_logarithm(_signed_pivots(*linalg.lu(a)[:2]))


def _by_reflection(a: Array) -> tuple[Array, Array]:
    packed, scales = geqrf_p.bind(a, pivoting=False)
    # The determinant of I - t v vᴴ is -t / conj(t), unless t is 0.
    turns = select(scales == 0, 1, -scales / select(scales == 0, 1, scales).conj())
    return _sign_and_logarithm(diagonal_of(packed) * turns)


def _slogdet_jvp(method: Any, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    [a], [da] = primals, tangents
    sign, logarithm = _slogdet(method, a)
    slope = (transposed(elimination.solve(a, identity(a.shape, a.dtype))) * da).sum((-2, -1))
    turn = sign * imaginary_part(slope) if a.dtype in dtypes.COMPLEX else full(sign.aval, 0)
    return (sign, logarithm), (turn, real_part(slope))


_slogdet = custom_jvp(lambda method, a: method(a), nondiff_argnums=(0,))
_slogdet.defjvp(_slogdet_jvp)


@replayed
def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """Return the sign of each determinant and the logarithm of its magnitude, by "lu" or "qr"."""
    if method not in (None, "lu", "qr"):
        raise ValueError(f"Unknown slogdet method {method!r}. Pass 'lu', which is the default, or 'qr'.")
    return SlogdetResult(
        *_slogdet(_by_reflection if method == "qr" else _by_elimination, as_square("slogdet", a))
    )
