"""The error function and its relatives: the normal distribution's tails, and complex integrals."""

import math
from math import factorial, inf, nan, pi, sqrt

import numpy as np

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import Expanded, where
from pullback.numpy.promotion import as_inexact
from pullback.primitives.elementary import erf_inv_p, erf_p, erfc_p
from pullback.primitives.elementwise import convert
from pullback.primitives.special import (
    ASYMPTOTIC_SIZE,
    erfc_inv_p,
    erfcx_p,
    from_scipy,
    gaussian_series,
    log_ndtr_p,
    ndtr_p,
    polynomial,
)
from pullback.scipy.special.promotion import promote_real, promoted

__all__ = [
    "dawsn",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "fresnel",
    "log_ndtr",
    "ndtr",
    "ndtri",
    "ndtri_exp",
    "owens_t",
    "wofz",
]

# The trapezoidal rule with this step misses a Gaussian integral by exp(-(pi / step)**2), which is 7e-18.
_STEP = 0.5
# exp(-x**2 / 2) is below the rounding of a double from here on.
_GAUSSIAN_REACH = 8.7
_OWEN_NODES = 48


def _upper_faddeeva(z: Array) -> Array:
    """The trapezoidal rule with the pole's residue added (Al Azah and Chandler-Wilde), for Im(z) >= 0."""
    x, y = z.real, z.imag
    # Of the two grids, take the one whose nodes are farther from z.
    position = x / _STEP - lax.round(x / _STEP)
    midpoints = abs(position) < 0.25
    total = where(midpoints, 0, 0.5 / z)
    for k in range(1, 14):
        whole, half = k * _STEP, (k - 0.5) * _STEP
        node = where(midpoints, half, whole)
        weight = where(midpoints, math.exp(-(half**2)), math.exp(-(whole**2)))
        total = total + weight * z / ((z - node) * (z + node))
    turn = where(midpoints, 1, -1) * lax.exp(2 * pi * lax.complex(y / _STEP, -position))
    residue = where(y < pi / _STEP, 2 * lax.exp(-z * z) / (1 + turn), 0)
    far = where(jnp.isinf(z), 0, 1j / sqrt(pi) / z)
    return where(abs(z) > 1e8, far, 2j * _STEP / pi * total + residue)


def _wofz(z: Array) -> Array:
    below = z.imag < 0
    upper = _upper_faddeeva(where(below, -z, z))
    return where(
        below,
        2 * lax.exp(lax.complex((z.imag - z.real) * (z.imag + z.real), -2 * z.real * z.imag)) - upper,
        upper,
    )


def _wofz_slope(out: Array, z: Array) -> Array:
    # The differential equation's two terms cancel for large z.
    far = (abs(z) > ASYMPTOTIC_SIZE) & (z.imag >= 0)
    series = gaussian_series(0.5 / where(far, z, ASYMPTOTIC_SIZE) ** 2)
    return where(far, -2j / sqrt(pi) * series, 2j / sqrt(pi) - 2 * z * out)


def _dawsn_slope(out: Array, x: Array) -> Array:
    far = abs(x) > ASYMPTOTIC_SIZE
    return where(far, -gaussian_series(0.5 / where(far, x, ASYMPTOTIC_SIZE) ** 2), 1 - 2 * x * out)


def _fresnel_phase(x: Array) -> Array:
    """Return `pi x**2 / 2` less whole turns, which an exact square lets us remove."""
    high = x * x
    return pi / 2 * (lax.rem(high, jnp.full_like(x, 4)) + lax.rem(lax.fma(x, x, -high), jnp.full_like(x, 4)))


def _fresnel(name: str, odd: int) -> Expanded:
    """Return the integral of the sine if `odd` is 1, and that of the cosine if it is 0."""

    def formula(x: Array) -> Array:
        size, angle = abs(x), pi / 2 * x * x
        terms = [(-1) ** (k // 2) / (factorial(k) * (2 * k + 1)) for k in range(odd, 22, 2)]
        near = size * angle**odd * polynomial(angle * angle, terms)
        spiral = lax.exp(1j * _fresnel_phase(size)) * _upper_faddeeva((1 + 1j) * (sqrt(pi) / 2) * size)
        both = (0.5 + 0.5j) * (1 - spiral)
        return jnp.copysign(
            where(size < 1, near, where(size > 1e17, 0.5, both.imag if odd else both.real)), x
        )

    slope = lambda out, x: (lax.sin if odd else lax.cos)(pi / 2 * x * x)
    return Expanded(name, formula, lambda x: from_scipy("fresnel")(x)[1 - odd], slope)


def _owens_t(h: Array, a: Array) -> Array:
    # A slope above 1 trades places with its reciprocal.
    h, size = abs(h), abs(a)
    steep, product = size > 1, where(h == 0, 0, size * h)
    height, slope = where(steep, product, h), where(steep, 1 / size, size)
    end = lax.min(slope, _GAUSSIAN_REACH / height)
    # The integrand is even, so half of a symmetric Gauss-Legendre rule covers the interval from 0.
    nodes, weights = (each[_OWEN_NODES // 2 :] for each in np.polynomial.legendre.leggauss(_OWEN_NODES))
    x = end[..., None] * nodes
    integral = end * jnp.sum(weights * lax.exp(-0.5 * (height[..., None] * x) ** 2) / (1 + x * x), -1)
    direct = where(height == inf, 0, lax.exp(-0.5 * height * height) * integral / (2 * pi))
    first, second = ndtr_p.apply(-h), ndtr_p.apply(-product)
    return jnp.copysign(where(steep, (first + second) / 2 - first * second - direct, direct), a)


def _ndtri_exp(y: Array) -> Array:
    likely = y > -math.log(2)
    near = where(likely, sqrt(2), -sqrt(2)) * erfc_inv_p.apply(2 * where(likely, -lax.expm1(y), lax.exp(y)))
    # Where exp(y) underflows, x**2 / 2 = -y + log(erfcx(-x / sqrt(2)) / 2) contracts by a factor of 1400.
    size = lax.sqrt(-y)
    for _ in range(5):
        size = lax.sqrt(lax.log(erfcx_p.apply(size) / 2) - y)
    return where((y < -700) & (y > -inf), -sqrt(2) * size, where(y > 0, nan, near))


_wofz_p = Expanded("wofz", _wofz, from_scipy("wofz"), _wofz_slope, accepted=dtypes.COMPLEX)
_dawsn_p = Expanded(
    "dawsn",
    lambda x: where(abs(x) < 1e-9, x, sqrt(pi) / 2 * _upper_faddeeva(x + 0j).imag),
    from_scipy("dawsn"),
    _dawsn_slope,
)
_fresnel_sine_p, _fresnel_cosine_p = _fresnel("fresnel_sine", 1), _fresnel("fresnel_cosine", 0)
_owens_t_p = Expanded(
    "owens_t",
    _owens_t,
    from_scipy("owens_t"),
    lambda out, h, a: lax.exp(-0.5 * h * h) * lax.erf(a * h / sqrt(2)) / -sqrt(8 * pi),
    lambda out, h, a: lax.exp(-0.5 * h * h * (1 + a * a)) / (2 * pi * (1 + a * a)),
)
_ndtri_exp_p = Expanded(
    "ndtri_exp",
    _ndtri_exp,
    from_scipy("ndtri_exp"),
    lambda out, y: sqrt(pi / 2) * erfcx_p.apply(out / -sqrt(2)),
)


def erf(x: ArrayLike) -> Array:
    """Return the error function."""
    return promoted("erf", erf_p, x)


def erfc(x: ArrayLike) -> Array:
    """Return `1 - erf(x)`, accurate for large `x`."""
    return promoted("erfc", erfc_p, x)


def erfcx(x: ArrayLike) -> Array:
    """Return `exp(x**2) * erfc(x)` for real or complex `x`, without overflow on the way."""
    x = as_inexact("erfcx", x)
    return _wofz_p.apply(lax.complex(-x.imag, x.real)) if x.dtype in dtypes.COMPLEX else erfcx_p.apply(x)


def erfinv(x: ArrayLike) -> Array:
    """Return the inverse of `erf`."""
    return promoted("erfinv", erf_inv_p, x)


def erfcinv(y: ArrayLike) -> Array:
    """Return the inverse of `erfc`."""
    return promoted("erfcinv", erfc_inv_p, y)


def ndtr(x: ArrayLike) -> Array:
    """Return the probability that a standard normal variable lies below `x`."""
    return promoted("ndtr", ndtr_p, x)


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """Return the logarithm of `ndtr`. No series is cut short, so `series_order` has no effect."""
    if not isinstance(series_order, int):
        raise TypeError(f"log_ndtr: series_order must be a Python integer, got {series_order!r}.")
    if not 0 <= series_order <= 30:
        raise ValueError(f"log_ndtr: series_order must be from 0 to 30, got {series_order}. Leave it out.")
    return promoted("log_ndtr", log_ndtr_p, x)


def ndtri(p: ArrayLike) -> Array:
    """Return the inverse of `ndtr`."""
    [p] = promote_real("ndtri", p)
    return 0 - sqrt(2) * erfc_inv_p.apply(2 * p)


def ndtri_exp(y: ArrayLike) -> Array:
    """Return the inverse of `log_ndtr`."""
    return promoted("ndtri_exp", _ndtri_exp_p, y)


def wofz(z: ArrayLike) -> Array:
    """Return the Faddeeva function `exp(-z**2) * erfc(-1j * z)`."""
    z = as_inexact("wofz", z)
    return _wofz_p.apply(convert(z, dtypes.complex_dtype(z.dtype)))


def dawsn(x: ArrayLike) -> Array:
    """Return Dawson's integral: `exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    return promoted("dawsn", _dawsn_p, x)


def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """Return the integrals of the sine and of the cosine of `pi t**2 / 2` from 0 to `x`."""
    return promoted("fresnel", _fresnel_sine_p, x), promoted("fresnel", _fresnel_cosine_p, x)


def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Return the probability that X > h and 0 < Y < a X, for independent standard normal X and Y."""
    return promoted("owens_t", _owens_t_p, h, a)
