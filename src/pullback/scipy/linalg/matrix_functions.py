"""The matrix exponential and the polar decomposition, which need only products and solves."""

from collections.abc import Iterator
from itertools import islice
from math import comb, nan, perm, sqrt
from typing import Any

import numpy as np

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.tracing import Tracer
from pullback.core.values import Array, ArrayLike
from pullback.lax import linalg
from pullback.lax.conversions import stop_gradient
from pullback.lax.linalg.matrices import adjoint, identity, rows, symmetrized
from pullback.numpy.linalg.arguments import as_floats, as_square, require_choice
from pullback.numpy.promotion import as_inexact
from pullback.numpy.replay import replayed
from pullback.numpy.shapes import at_least_matrix
from pullback.primitives.elementwise import convert, select
from pullback.transforms.control_flow import cond, fori_loop
from pullback.transforms.derivatives import jvp

__all__ = ["expm", "expm_frechet", "polar"]

# The degree of the Padé approximant, and the norm up to which it is exact to rounding (Higham 2005).
_APPROXIMANTS = {dtypes.FLOAT32: (7, 3.925724783138660), dtypes.FLOAT64: (13, 5.371920351148152)}
# Above this weight, the Cholesky form of a Halley step loses accuracy (Nakatsukasa and Higham 2013).
_HEAVIEST_CHOLESKY_STEP = 100


def _pade(x: Array, degree: int, upper_triangular: bool) -> Array:
    weights = [comb(degree, power) / perm(2 * degree, power) for power in range(degree + 1)]
    square = x @ x
    fourth = square @ square
    powers = [identity(x.shape, x.dtype), square, fourth, fourth @ square]

    def in_squares(coefficients: list[float]) -> Array:
        def combined(coefficients: list[float], powers: list[Array]) -> Array:
            terms = [weight * power for weight, power in zip(coefficients, powers, strict=True)]
            return sum(terms[1:], terms[0])

        total = combined(coefficients[:4], powers)
        return total + powers[3] @ combined(coefficients[4:], powers[1:]) if coefficients[4:] else total

    even, odd = in_squares(weights[::2]), x @ in_squares(weights[1::2])
    if upper_triangular:
        return linalg.triangular_solve(even - odd, even + odd, left_side=True)
    return jnp.linalg.solve(even - odd, even + odd)


@replayed
def _scaled_exponential(x: Array, upper_triangular: bool, max_squarings: int) -> tuple[Array, Array, Array]:
    """Return the exponentials of the halved matrices, the number of halvings of each, and the greatest."""
    degree, reach = _APPROXIMANTS[dtypes.real_dtype(x.dtype)]
    excess = jnp.log2(abs(stop_gradient(x)).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0) / reach)
    is_feasible = excess < max_squarings + 1
    squarings = select(is_feasible, jnp.ceil(excess).clip(0, max_squarings), 0).astype("int32")
    scale = convert(jnp.ldexp(jnp.ones_like(excess), -squarings), x.dtype)
    power = select(is_feasible, _pade(x * scale, degree, upper_triangular), nan)
    return power, squarings, squarings.max(initial=0)


@replayed
def _square(step: Any, power: Array, squarings: Array) -> Array:
    # A finished member is not squared, since its overflow would reach the gradient.
    factor = select(step < squarings, power, 0)
    return select(step < squarings, factor @ factor, power)


def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """Return the matrix exponentials, by scaling and squaring. A norm that needs more squarings gives NaN."""
    x = as_square("expm", A)
    if dtypes.real_dtype(x.dtype) not in _APPROXIMANTS:
        raise TypeError(f"expm does not accept dtype {x.dtype}. Convert the matrix to float32.")
    power, squarings, most = _scaled_exponential(x, upper_triangular, max_squarings)

    def step(number: Array, power: Array) -> Any:
        return cond(number < most, lambda: _square(number, power, squarings), lambda: power)

    if isinstance(most, Tracer):
        return fori_loop(0, max_squarings, step, power)
    for number in range(int(most)):
        power = _square(number, power, squarings)
    return power


def expm_frechet(A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True) -> Any:
    """Return `expm(A)`, if `compute_expm`, and its derivative in the direction `E`. The methods all agree."""
    require_choice("expm_frechet", "method", method, (None, "SPS", "blockEnlarge"))
    a, direction = as_floats("expm_frechet", as_square("expm_frechet", A), E)
    if a.shape != direction.shape:
        raise ValueError(
            f"expm_frechet: A and E must have the same shape, got {a.shape} and {direction.shape}."
        )
    results = jvp(expm, (a,), (direction,))
    return results if compute_expm else results[1]


def _halley_weights(epsilon: float) -> Iterator[tuple[float, float, float]]:
    """Yield the weights that take singular values from `epsilon` to 1 (Nakatsukasa, Bai and Gygi 2010)."""
    least = epsilon
    while 1 - least > 5 * epsilon:
        d = (4 * (1 - least**2) / least**4) ** (1 / 3)
        a = sqrt(1 + d) + sqrt(8 - 4 * d + 8 * (2 - least**2) / (least**2 * sqrt(1 + d))) / 2
        b = (a - 1) ** 2 / 4
        yield a, b, (c := a + b - 1)
        least *= (a + b * least**2) / (1 + c * least**2)


def _orthonormalized(a: Array, epsilon: float, max_iterations: int | None) -> Array:
    """Return the unitary polar factor of matrices that are not wide."""
    height, width = a.shape[-2:]
    sums = [
        abs(stop_gradient(a)).sum(axis, keepdims=True).max((-2, -1), keepdims=True, initial=0)
        for axis in (-2, -1)
    ]
    bound = jnp.sqrt(sums[0]) * jnp.sqrt(sums[1])
    x = a / convert(select(bound == 0, 1, bound), a.dtype)
    unit = identity((*a.shape[:-2], width, width), a.dtype)
    for first, b, c in islice(_halley_weights(epsilon), max_iterations):
        if c > _HEAVIEST_CHOLESKY_STEP:
            q = linalg.qr(jnp.concatenate([sqrt(c) * x, unit], -2), full_matrices=False)[0]
            damped = rows(q, 0, height) @ adjoint(rows(q, height, height + width)) / sqrt(c)
        else:
            factor = linalg.cholesky(unit + c * (adjoint(x) @ x), symmetrize_input=False)
            damped = linalg.triangular_solve(factor, linalg.triangular_solve(adjoint(factor), x), lower=True)
        x = b / c * x + (first - b / c) * damped
    return x


def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """Return an isometry `u` and a semidefinite `p`, for which `a` is `u @ p`, or `p @ u` if "left".

    The method "qdwh" iterates to the precision `eps`, or `max_iterations` times; "svd" is direct.
    """
    require_choice("polar", "side", side, ("right", "left"))
    require_choice("polar", "method", method, ("qdwh", "svd"))
    x = at_least_matrix("polar", as_inexact("polar", a))
    if method == "svd":
        left, _, right = linalg.svd(x, full_matrices=False)
        unitary = left @ right
    else:
        epsilon = float(np.finfo(x.dtype).eps if eps is None else eps)
        if not 1e-60 < epsilon < 0.1:
            raise ValueError(f"polar: eps={eps} is no precision. Pass a small positive number, such as 1e-7.")
        is_wide = not at_most(x.shape[-1], x.shape[-2]) and x.shape[-2] <= x.shape[-1]
        unitary = _orthonormalized(adjoint(x) if is_wide else x, epsilon, max_iterations)
        unitary = adjoint(unitary) if is_wide else unitary
    return unitary, symmetrized(adjoint(unitary) @ x if side == "right" else x @ adjoint(unitary))
