"""The exponential, sine and cosine integrals, and the dilogarithm."""

from collections.abc import Sequence
from math import factorial, inf, nan, pi
from typing import Any

import numpy as np
from numpy import euler_gamma
from numpy.typing import NDArray

from pullback import lax
from pullback import numpy as jnp
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import (
    Expanded,
    continued_fraction,
    iterate,
    no_slope,
    number,
    series,
    where,
)
from pullback.lax.special.gamma import bernoulli_number, is_whole
from pullback.primitives.special import from_scipy, polynomial
from pullback.scipy.special.promotion import promoted

__all__ = ["exp1", "expi", "expn", "sici", "spence"]

# From here on, the least term of the asymptotic series of expi is below the rounding of a double.
_ASYMPTOTIC_EXPI = 42


def _scaled_expn(n: Any, z: Array, needed: Array) -> Array:
    """Return `exp(z) expn(n, z)`, which takes under 100 steps if z is above 1 or n above 20."""
    return continued_fraction(z + n, lambda k: (-k * (n + k - 1), z + n + 2 * k), needed)


def _small_exp1(x: Array) -> Array:
    terms = [(-1) ** (k + 1) / (k * factorial(k)) for k in range(1, 19)]
    return x * polynomial(x, terms) - euler_gamma - lax.log(x)


def _expn(n: Array, x: Array) -> Array:
    valid = (n >= 0) & is_whole(n) & (x >= 0)
    decay, far = lax.exp(-x), (x > 1) | (n > 20)

    def raised(k: Array, value: Array) -> Sequence[Array]:
        return [(decay - x * value) / k]

    [near] = iterate(lambda k, value: ~far & (k < n), raised, _small_exp1(x))
    value = where(far, decay * _scaled_expn(n, x, far & valid & (x < inf)), near)
    value = where(x == 0, where(n > 1, 1 / (n - 1), inf), where(n == 0, decay / x, value))
    return where(valid, where(x == inf, 0, value), nan)


def _evaluate_expn(n: NDArray[Any], x: NDArray[Any]) -> Any:
    # SciPy would cut the fraction off an order.
    return np.where(n % 1 == 0, from_scipy("expn")(np.floor(n), x), nan)


def _expn_slope(out: Array, n: Array, x: Array) -> Array:
    return -_expn_p.apply(where(n == 0, n, n - 1), x) * (1 + 1 / where(n == 0, x, inf))


def _expi(x: Array) -> Array:
    far = x > _ASYMPTOTIC_EXPI
    ratio = lambda k: where(far, k, x * k) / where(far, x, (k + 1) * (k + 1))
    total = 1 + series(ratio, x > 0, where(far, _ASYMPTOTIC_EXPI, inf))[0]
    # The exponential overflows before the result does.
    root = lax.exp(x / 2)
    positive = where(far, root * total / x * root, euler_gamma + lax.log(x) + x * total)
    return where(x > 0, where(x == inf, inf, positive), -_expn(number(1), abs(x)))


def _sici(x: Array) -> tuple[Array, Array]:
    size, square = abs(x), x * x
    terms = [(-1) ** (k // 2) / (k * factorial(k)) for k in range(1, 27)]
    small_cosine = euler_gamma + lax.log(size) + square * polynomial(square, terms[1::2])
    # exp1(ix) = -Ci(x) + i (Si(x) - pi / 2)
    tail = where(size == inf, 0, lax.exp(-1j * size) * _scaled_expn(1, 1j * size, (size > 2) & (size < inf)))
    sine = where(size > 2, jnp.copysign(pi / 2 + tail.imag, x), x * polynomial(square, terms[::2]))
    return sine, where(x == -inf, nan, where(size > 2, -tail.real, small_cosine))


def _spence(x: Array) -> Array:
    # Inversion and reflection bring x within a factor of 2 of 1, where the series in -log(x) is quick.
    logarithm = lax.log(x)
    outside, reduced = abs(logarithm) > np.log(2), where(x > 1, 1 / x, x)
    u = -where(outside, lax.log1p(-reduced), logarithm)
    even = [float(bernoulli_number(k) / factorial(k + 1)) for k in range(0, 18, 2)]
    central = u * (polynomial(u * u, even) - u / 4)
    reflected = pi**2 / 6 - where(reduced == 0, 0, abs(logarithm) * u) - central
    return where(x < 0, nan, where(outside, where(x > 1, -reflected - logarithm**2 / 2, reflected), central))


def _spence_slope(out: Array, x: Array) -> Array:
    near = abs(x - 1) < 1e-3
    away = where(near, 2, x)
    return where(
        near, -polynomial(where(near, 1 - x, 0), [1 / k for k in range(1, 7)]), lax.log(away) / (1 - away)
    )


_expn_p: Expanded = Expanded("expn", _expn, _evaluate_expn, no_slope, _expn_slope, loops=True)
_expi_p = Expanded("expi", _expi, from_scipy("expi"), lambda out, x: lax.exp(x) / x, loops=True)
_sine_p = Expanded(
    "sine_integral",
    lambda x: _sici(x)[0],
    lambda x: from_scipy("sici")(x)[0],
    lambda out, x: jnp.sinc(x / pi),
    loops=True,
)
_cosine_p = Expanded(
    "cosine_integral",
    lambda x: _sici(x)[1],
    lambda x: from_scipy("sici")(x)[1],
    lambda out, x: lax.cos(x) / x,
    loops=True,
)
_spence_p = Expanded(
    "spence", _spence, lambda x: np.where(x == inf, -inf, from_scipy("spence")(x)), _spence_slope
)


def expn(n: ArrayLike, x: ArrayLike) -> Array:
    """Return the integral of `exp(-x t) / t**n` from 1 to infinity. It is NaN unless `n` is whole."""
    return promoted("expn", _expn_p, n, x)


def exp1(x: ArrayLike) -> Array:
    """Return the integral of `exp(-t) / t` from `x` to infinity."""
    return promoted("exp1", _expn_p, 1, x)


def expi(x: ArrayLike) -> Array:
    """Return the principal value of the integral of `exp(t) / t` up to `x`."""
    return promoted("expi", _expi_p, x)


def sici(x: ArrayLike) -> tuple[Array, Array]:
    """Return the sine integral and the cosine integral. For negative `x`, the latter is its real part."""
    return promoted("sici", _sine_p, x), promoted("sici", _cosine_p, x)


def spence(x: ArrayLike) -> Array:
    """Return the integral of `log(t) / (1 - t)` from 1 to `x`, which is the dilogarithm of `1 - x`."""
    return promoted("spence", _spence_p, x)
