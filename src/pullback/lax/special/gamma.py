"""The logarithm of the gamma function, its derivatives, and the pieces of Stirling's formula."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from math import comb, factorial, inf, nan, pi
from math import log as number_log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.dtypes import FLOATING
from pullback.core.primitive import builtin
from pullback.core.values import Array
from pullback.lax.elementwise import exp, floor, log, log1p, rem, sin
from pullback.lax.elementwise import round as nearest
from pullback.lax.special.expansion import Expanded, iterate, no_slope, number, where
from pullback.primitives.elementwise import Function
from pullback.primitives.special import from_scipy, polynomial
from pullback.primitives.structure import full

# From here on, ten terms of Stirling's and of Euler and Maclaurin's series give double precision.
STIRLING_SIZE = 10
HALF_LOG_TWO_PI = number_log(2 * pi) / 2


@cache
def bernoulli_number(n: int) -> Fraction:
    """Return the Bernoulli number with this index. That of 1 is -1/2."""
    return (
        -sum(comb(n + 1, k) * bernoulli_number(k) for k in range(n)) / Fraction(n + 1) if n else Fraction(1)
    )


def is_whole(x: Array) -> Array:
    """Tell where `x` has no fraction."""
    return floor(x) == x


def parity(n: Array) -> Array:
    """Return `(-1) ** n` for whole numbers."""
    return 1 - 2 * abs(rem(n, 2.0))


def stirling_series(x: Array) -> Array:
    """Return `lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2` for `abs(x)` of at least `STIRLING_SIZE`."""
    inverse = 1 / x
    terms = [float(bernoulli_number(k) / (k * (k - 1))) for k in range(2, 18, 2)]
    return inverse * polynomial(inverse * inverse, terms)


def stirling_remainder(x: Array) -> Array:
    """Like `stirling_series`, for every positive `x`."""
    direct = lgamma_p.apply(x) - (x - 0.5) * log(x) + x - HALF_LOG_TWO_PI
    return where(x < STIRLING_SIZE, direct, stirling_series(x))


def deviance(a: Array, x: Array, log_x: Array) -> Array:
    """Return `a log(a / x) + x - a` without cancellation (Loader). `log_x` serves if `x` underflows."""
    ratio = (a - x) / (a + x)
    square = ratio * ratio
    near = ratio * (a - x + 2 * a * square * polynomial(square, [1 / k for k in range(3, 35, 2)]))
    quotient = x / a
    logarithm = where((x > 1e-300) & (quotient > 1e-300) & (quotient < inf), log(quotient), log_x - log(a))
    return where(abs(ratio) < 1 / 3, near, x - a - a * logarithm)


def log_rising(x: Array, m: Array) -> Array:
    """Return `lgamma(x + m) - lgamma(x)`, with all its digits even if `x` is huge."""
    end = x + m
    large = (x - 0.5) * log1p(m / x) + m * (log(end) - 1) + (stirling_series(end) - stirling_series(x))
    both_large = (x >= STIRLING_SIZE) & (end >= STIRLING_SIZE) & (end < inf)
    return where(both_large, large, lgamma_p.apply(end) - lgamma_p.apply(x))


def _zeta_tail(x: Array, q: Array) -> Array:
    """Euler and Maclaurin's formula for the sum of `(q + k) ** -x`."""
    total, inverse = number(0), 1 / q
    for k in range(20, 0, -2):
        total = total * ((x + k - 1) * inverse) * ((x + k) * inverse) + float(
            bernoulli_number(k) / factorial(k)
        )
    power = q ** (1 - x)
    return where(power == 0, 0, power * (1 / (x - 1) + inverse * (0.5 + total * x * inverse)))


def _zeta(x: Array, q: Array) -> Array:
    # The terms far left of zero mirror a difference of two tails.
    start = where(q < -3 * STIRLING_SIZE, q - floor(q) - 3 * STIRLING_SIZE, q)
    mirrored = where(start > q, parity(x) * (_zeta_tail(x, 1 - start) - _zeta_tail(x, 1 - q)), 0)

    def step(k: Array, base: Array, total: Array) -> Sequence[Array]:
        return start + k, total + base**-x

    running = lambda k, base, total: (k <= STIRLING_SIZE) | (base < STIRLING_SIZE)
    end, total = iterate(running, step, start, mirrored)
    value = where((q <= 0) & ~is_whole(x), nan, total + _zeta_tail(x, end))
    return where((x >= 1) & (q == q), where((x == 1) | (q <= 0) & is_whole(q), inf, value), nan)


def _evaluate_zeta(x: NDArray[Any], q: NDArray[Any]) -> Any:
    # SciPy has no value where every term underflows.
    vanishing = (x > 1) & (q > 1) & (q.astype(float) ** (1 - x.astype(float)) == 0)
    return np.where(np.isnan(x) | np.isnan(q), nan, np.where(vanishing, 0, from_scipy("zeta")(x, q)))


def _polygamma(m: Array, x: Array) -> Array:
    higher = -parity(m) * exp(lgamma_p.apply(m + 1)) * _zeta(m + 1, x)
    return where(is_whole(m) & (m >= 0) & (m < inf), where(m == 0, digamma_p.apply(x), higher), nan)


def _trigamma(x: Array) -> Array:
    size = where(x < 0, 1 - x, x)
    inverse = 1 / (size + STIRLING_SIZE)
    terms = [float(bernoulli_number(k)) for k in range(0, 18, 2)]
    total = inverse * (inverse / 2 + polynomial(inverse * inverse, terms))
    for k in reversed(range(STIRLING_SIZE)):
        total = total + (size + k) ** -2
    reflected = (pi / sin(pi * (x - nearest(x)))) ** 2 - total
    return where(x < 0, where(x == -inf, inf, reflected), total)


def _evaluate_polygamma(m: NDArray[Any], x: NDArray[Any]) -> Any:
    m = m.astype(float)
    higher = (2 * (m % 2) - 1) * from_scipy("gamma")(m + 1) * _evaluate_zeta(m + 1, x)
    return np.where((m % 1 == 0) & (m >= 0), np.where(m == 0, from_scipy("psi")(x), higher), nan)


def _evaluate_lgamma(x: NDArray[Any]) -> Any:
    # SciPy gives -inf at -inf, and overflows at subnormal numbers.
    size = abs(x).astype(float)
    return np.where(size < 1e-300, -np.log(size), from_scipy("gammaln")(np.where(size == inf, size, x)))


zeta_p: Expanded = builtin(
    Expanded("zeta", _zeta, _evaluate_zeta, None, lambda out, x, q: -x * zeta_p.apply(x + 1, q), loops=True)
)
polygamma_p: Expanded = builtin(
    Expanded(
        "polygamma",
        _polygamma,
        _evaluate_polygamma,
        no_slope,
        lambda out, m, x: polygamma_p.apply(m + 1, x),
        loops=True,
    )
)
# Every gradient of digamma needs this one, so it has a formula without loops or powers.
_trigamma_p = Expanded(
    "trigamma",
    _trigamma,
    lambda x: _evaluate_zeta(np.array(2.0), x),
    lambda out, x: polygamma_p.apply(full(x.aval.update(()), 2), x),
)
digamma_p = Function("digamma", FLOATING, from_scipy("psi"), lambda dx, out, x: dx * _trigamma_p.apply(x))
lgamma_p = Function("lgamma", FLOATING, _evaluate_lgamma, lambda dx, out, x: dx * digamma_p.apply(x))
