"""Linear systems, from matrices or from their factors."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pullback.numpy as jnp
from pullback.core.dtypes import INT32
from pullback.core.types import broadcast_shapes
from pullback.core.values import Array, ArrayLike
from pullback.lax import linalg
from pullback.lax.linalg.elimination import lu_solve_p, substituted
from pullback.lax.linalg.matrices import adjoint, as_column, as_row, diagonal_of, heights, require_square
from pullback.numpy.linalg.arguments import as_floats, require_choice, solved
from pullback.numpy.promotion import as_operand
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.structure import broadcast_to, iota
from pullback.scipy.linalg.decompositions import cholesky

__all__ = ["cho_solve", "inv", "lu_solve", "solve", "solve_triangular"]

_OPERATIONS = {0: "N", "N": "N", 1: "T", "T": "T", 2: "C", "C": "C"}


def _solved(name: str, solve: Callable[..., Array], operands: Sequence[Array], b: Array) -> Array:
    """Like `solved`, except that a stack with one axis fewer than the matrices may hold vectors."""
    a = operands[0]
    if not (b.ndim == a.ndim - 1 > 1 and b.shape[-1] == a.shape[-1]):
        return solved(name, solve, operands, b)
    warnings.warn(
        f"{name}: batched 1D solves with b.ndim > 1 are deprecated; b will count as matrices. "
        f"Use {name}(a, b[..., None])[..., 0].",
        FutureWarning,
        stacklevel=4,
    )
    return solved(name, solve, operands, as_column(b, b.dtype))[..., 0]


def _operation(name: str, trans: Any) -> str:
    require_choice(name, "trans", trans, list(_OPERATIONS))
    return _OPERATIONS[trans]


def _substitute(a: Array, b: Array, operation: str, lower: bool, unit_diagonal: bool = False) -> Array:
    flags = {"transpose_a": operation != "N", "conjugate_a": operation == "C"}
    return linalg.triangular_solve(a, b, left_side=True, lower=lower, unit_diagonal=unit_diagonal, **flags)


@replayed
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """Solve with one triangle of `a`, its transpose ("T" or 1) or its conjugate transpose ("C" or 2)."""
    a, b = as_floats("solve_triangular", a, b)
    operation = _operation("solve_triangular", trans)
    substitute = partial(_substitute, operation=operation, lower=lower, unit_diagonal=unit_diagonal)
    return _solved("solve_triangular", substitute, [a], b)


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve with the matrix whose Cholesky factor `cho_factor` gave."""
    return _solve_by_cholesky(*c_and_lower, b)


@replayed
def _solve_by_cholesky(factor: ArrayLike, lower: bool, b: ArrayLike) -> Array:
    factor, b = as_floats("cho_solve", factor, b)
    first, second = "NC" if lower else "CN"
    return _solved(
        "cho_solve", lambda c, b: _substitute(c, _substitute(c, b, first, lower), second, lower), [factor], b
    )


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve with the matrix that `lu_factor` factored, its transpose (1) or its conjugate transpose (2)."""
    return _solve_by_lu(*lu_and_piv, b, trans)


@replayed
def _solve_by_lu(factors: ArrayLike, pivots: ArrayLike, b: ArrayLike, trans: int) -> Array:
    factors, b = as_floats("lu_solve", factors, b)
    operation, pivots = _operation("lu_solve", trans), convert(as_operand("lu_solve", pivots), INT32)
    require_square("lu_solve", factors)
    order = linalg.lu_pivots_to_permutation(pivots, factors.shape[-1])
    shape = broadcast_shapes(order.shape, factors.shape[:-1])
    solve = partial(substituted, transpose=operation != "N", conjugate=operation == "C")
    return _solved(
        "lu_solve", solve, [broadcast_to(factors, shape + shape[-1:]), broadcast_to(order, shape)], b
    )


def _solve_definite(a: Array, b: Array, lower: bool) -> Array:
    factor = cholesky(stop_gradient_p.apply(a), lower)
    factor = factor if lower else adjoint(factor)
    # With D for its diagonal, L Lᴴ is (L D⁻¹)(D Lᴴ), which elimination without exchanges would have found.
    d = diagonal_of(factor)
    factors = select(
        heights(a.shape) < 0, factor / as_row(d, d.dtype), as_column(d, d.dtype) * adjoint(factor)
    )
    return lu_solve_p.apply(a, factors, iota(INT32, d.shape, d.ndim - 1), b, transpose=False)


@replayed
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solve `a @ x = b`. With `assume_a="pos"`, only the triangle that `lower` names is read."""
    require_choice("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    if assume_a != "pos":
        return jnp.linalg.solve(a, b)
    a, b = as_floats("solve", a, b)
    return _solved("solve", partial(_solve_definite, lower=lower), [a], b)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """Return the inverses."""
    return jnp.linalg.inv(a)
