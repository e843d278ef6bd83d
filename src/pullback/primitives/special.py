"""Special functions that are straight-line code. Like the elementary ones, they are lowered by name."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from math import pi, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core import dtypes
from pullback.core.dtypes import FLOATING
from pullback.core.values import Array
from pullback.primitives.arithmetic import sign_p
from pullback.primitives.elementary import exp_p
from pullback.primitives.elementwise import Function, select

# From here on, the twelve terms of `gaussian_series` are exact to 14 digits.
ASYMPTOTIC_SIZE = 10


@cache
def _ufunc(name: str) -> Any:
    return getattr(importlib.import_module("scipy.special"), name)


def from_scipy(name: str) -> Callable[..., Any]:
    """Return the function `name` of `scipy.special`, in double precision. SciPy loads at the first call."""

    def evaluate(*xs: NDArray[Any]) -> Any:
        return _ufunc(name)(
            *[x.astype(dtypes.COMPLEX128 if x.dtype.kind == "c" else dtypes.FLOAT64) for x in xs]
        )

    return evaluate


def polynomial(x: Array, coefficients: Sequence[Any]) -> Array:
    """Return the polynomial with these coefficients, lowest degree first. There are at least two."""
    total: Array = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def gaussian_series(u: Array) -> Array:
    """Return u + 3 u**2 + 15 u**3 + ..., the asymptotic series of the derivatives of erfcx and dawsn."""
    # Nested factors, since the coefficients themselves would overflow in half precision.
    total = u
    for k in range(11, 0, -1):
        total = u * (1 + (2 * k + 1) * total)
    return total


def _erfcx_slope(out: Array, x: Array) -> Array:
    # The differential equation's two terms cancel for large x.
    far = x > ASYMPTOTIC_SIZE
    series = gaussian_series(-0.5 * (1 / select(far, x, ASYMPTOTIC_SIZE)) ** 2)
    return select(far, 2 / sqrt(pi) * series, 2 * x * out - 2 / sqrt(pi))


def _log_ndtr_slope(x: Array) -> Array:
    # The density over the probability. Each side has a form that neither overflows nor vanishes.
    left = sqrt(2 / pi) / erfcx_p.apply(select(x < 0, x, 0) * -sqrt(0.5))
    return select(x < 0, left, _density(x) / ndtr_p.apply(select(x < 0, 0, x)))


def _density(x: Array) -> Array:
    return exp_p.apply(-0.5 * x * x) * (1 / sqrt(2 * pi))


def _i1e_slope(out: Array, x: Array) -> Array:
    # Near zero, i1e(x) / x is a series, which keeps the higher derivatives finite too.
    near = abs(x) < 1e-3
    small = select(near, x, 0)
    series = exp_p.apply(-sign_p.apply(small) * small) * polynomial(small * small, [1 / 2, 1 / 16, 1 / 384])
    return bessel_i0e_p.apply(x) - sign_p.apply(x) * out - select(near, series, out / select(near, 1, x))


def _inverse_erfc(y: NDArray[Any]) -> Any:
    # SciPy halves its argument first, which rounds a subnormal one.
    x, y = from_scipy("erfcinv")(y), y.astype(float)
    if (tiny := (y > 0) & (y < 1e-307)).any():
        x = np.where(tiny, from_scipy("ndtri_exp")(np.log(y) - np.log(2)) * -sqrt(0.5), x)
    return x


def _function(name: str, in_scipy: str, slope: Callable[[Array, Array], Array]) -> Function:
    return Function(name, FLOATING, from_scipy(in_scipy), lambda dx, out, x: dx * slope(out, x))


erfcx_p: Function = _function("erfcx", "erfcx", _erfcx_slope)
erfc_inv_p = Function(
    "erfc_inv", FLOATING, _inverse_erfc, lambda dy, out, y: dy * (-sqrt(pi) / 2 * erfcx_p.apply(out) / y)
)
ndtr_p: Function = _function("ndtr", "ndtr", lambda out, x: _density(x))
log_ndtr_p = _function("log_ndtr", "log_ndtr", lambda out, x: _log_ndtr_slope(x))
bessel_i1e_p: Function = _function("bessel_i1e", "i1e", _i1e_slope)
bessel_i0e_p: Function = _function(
    "bessel_i0e", "i0e", lambda out, x: bessel_i1e_p.apply(x) - sign_p.apply(x) * out
)
