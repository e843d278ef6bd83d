"""The gamma and beta functions and their relatives."""

import math
import operator
from math import inf, nan, pi
from typing import Any

import numpy as np

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.tracing import concrete_or_error
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import Expanded, where
from pullback.lax.special.gamma import (
    HALF_LOG_TWO_PI,
    STIRLING_SIZE,
    bernoulli_number,
    digamma_p,
    is_whole,
    lgamma_p,
    log_rising,
    parity,
    polygamma_p,
    stirling_series,
    zeta_p,
)
from pullback.lax.special.incomplete_beta import betainc_p, betaincinv_p
from pullback.lax.special.incomplete_gamma import gammainccinv_p, gammaincinv_p, igamma_p, igammac_p
from pullback.numpy.promotion import as_inexact, as_operand
from pullback.primitives.special import from_scipy
from pullback.scipy.special.promotion import promote_real, promoted

__all__ = [
    "bernoulli",
    "beta",
    "betainc",
    "betaincinv",
    "betaln",
    "comb",
    "digamma",
    "factorial",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammainccinv",
    "gammaincinv",
    "gammaln",
    "gammasgn",
    "loggamma",
    "multigammaln",
    "poch",
    "polygamma",
    "zeta",
]

# Beyond this index every Bernoulli number that is not zero overflows.
_LAST_FINITE_BERNOULLI = 258


def is_pole(x: Array) -> Array:
    """Tell where `x` is zero or a negative whole number."""
    return (x <= 0) & is_whole(x)


def sign_of_gamma(x: Array) -> Array:
    """Return the sign of the gamma function away from its poles."""
    return where(x < 0, parity(lax.floor(x)), 1)


def _gamma(x: Array) -> Array:
    # The exponential of lgamma would lose digits at large x. The power overflows before the result does.
    size = lax.min(abs(x), 200.0)
    root = size ** (0.5 * size - 0.25)
    rest = root * lax.exp(-size) * lax.exp(stirling_series(size) + HALF_LOG_TWO_PI)
    sine = lax.sin(pi * abs(x - lax.round(x)))
    large = where(x > 0, rest * root, pi / (sine * size * rest) / root)
    small = where(abs(x) < 1, lax.exp(lax.lgamma(x + 1)) / abs(x), lax.exp(lax.lgamma(x)))
    magnitude = where(size < STIRLING_SIZE, small, large)
    value = where(is_whole(x) & (x < 18), lax.round(magnitude), magnitude) * sign_of_gamma(x)
    return where(x == 0, 1 / x, where(is_pole(x), nan, value))


def _loggamma(z: Array) -> Array:
    """Stirling's series after a shift, and reflection for the left of the upper half plane."""
    below = jnp.signbit(z.imag)
    z = where(below, lax.conj(z), z)
    left = z.real < 0
    right = where(left, 1 - z, z)
    shifted = right + STIRLING_SIZE
    value = (shifted - 0.5) * lax.log(shifted) - shifted + HALF_LOG_TWO_PI + stirling_series(shifted)
    for k in range(STIRLING_SIZE):
        value = value - lax.log(right + k)
    # This form of log(sin(pi z)) is continuous and cannot overflow.
    periodic = lax.log(-lax.expm1(2j * pi * (z - lax.round(z.real))))
    value = where(left, 2 * HALF_LOG_TWO_PI + 1j * pi * (z - 0.5) - periodic - value, value)
    return where((z.imag == 0) & is_pole(z.real), complex(nan, nan), where(below, lax.conj(value), value))


def _betaln(a: Array, b: Array) -> Array:
    small, large = lax.min(a, b), lax.max(a, b)
    total = a + b
    remainders = stirling_series(a) + stirling_series(b) - stirling_series(total)
    leading = (small - 0.5) * lax.log(small / total) - large * lax.log1p(small / large) - 0.5 * lax.log(large)
    both_large = leading + HALF_LOG_TWO_PI + remainders
    value = where(small < STIRLING_SIZE, lax.lgamma(small) - log_rising(large, small), both_large)
    # Where a pole of the sum cancels one of the operands', beta(a, b) = +-beta(1 - a - b, b).
    cancelled = is_pole(small) & is_pole(total) & (large > 0)
    limit = lax.lgamma(1 - total) + lax.lgamma(large) - lax.lgamma(1 - small)
    return where(
        cancelled,
        limit,
        where(is_pole(a) | is_pole(b), inf, where((large == inf) & (small > 0), -inf, value)),
    )


def _beta(a: Array, b: Array) -> Array:
    sign = sign_of_gamma(a) * sign_of_gamma(b) * sign_of_gamma(a + b)
    logarithm = _betaln(a, b)
    return where(logarithm == inf, 1, sign) * lax.exp(logarithm)


def _poch(z: Array, m: Array) -> Array:
    # Between two poles the ratio is that of the reflected arguments.
    poles = is_pole(z) & is_pole(z + m)
    magnitude = lax.exp(log_rising(where(poles, 1 - z - m, z), m))
    exact = is_whole(z) & is_whole(m) & (m >= 0)
    value = sign_of_gamma(z) * sign_of_gamma(z + m) * where(exact, lax.round(magnitude), magnitude)
    return where(m == 0, 1, where(is_pole(z + m) & ~poles, inf, value))


def _poch_by_start(out: Array, z: Array, m: Array) -> Array:
    # At a pole of z the product is zero or the digammas are infinite, but the derivative is finite.
    first, both = is_pole(z), is_pole(z) & is_pole(z + m)
    low, high = where(both, 1 - z, where(first, 1, z)), where(both, 1 - z - m, z + m)
    at_zero = (
        parity(z) * _gamma_p.apply(where(first, 1 - z, 1)) * _gamma_p.apply(where(first & ~both, z + m, 1))
    )
    return where(first & ~both, at_zero, out * (lax.digamma(high) - lax.digamma(low)))


def _comb(n: Array, k: Array) -> Array:
    value = lax.exp(-_betaln(n - k + 1, k + 1)) / (n + 1)
    return where(is_whole(n) & is_whole(k), lax.round(value), value)


_gamma_p = Expanded("gamma", _gamma, from_scipy("gamma"), lambda out, x: out * lax.digamma(x))
_loggamma_p = Expanded("loggamma", _loggamma, from_scipy("loggamma"), accepted=dtypes.COMPLEX)
_betaln_p = Expanded(
    "betaln",
    _betaln,
    from_scipy("betaln"),
    lambda out, a, b: lax.digamma(a) - lax.digamma(a + b),
    lambda out, a, b: lax.digamma(b) - lax.digamma(a + b),
)
_beta_p = Expanded(
    "beta",
    _beta,
    from_scipy("beta"),
    lambda out, a, b: out * (lax.digamma(a) - lax.digamma(a + b)),
    lambda out, a, b: out * (lax.digamma(b) - lax.digamma(a + b)),
)
_poch_p = Expanded(
    "poch", _poch, from_scipy("poch"), _poch_by_start, lambda out, z, m: out * lax.digamma(z + m)
)
_comb_p = Expanded(
    "comb",
    _comb,
    from_scipy("binom"),
    lambda out, n, k: out * (lax.digamma(n + 1) - lax.digamma(n - k + 1)),
    lambda out, n, k: out * (lax.digamma(n - k + 1) - lax.digamma(k + 1)),
)


def gammaln(x: ArrayLike) -> Array:
    """Return the logarithm of the gamma function's magnitude."""
    return promoted("gammaln", lgamma_p, x)


def gammasgn(x: ArrayLike) -> Array:
    """Return the sign of the gamma function, or NaN at its negative poles."""
    [x] = promote_real("gammasgn", x)
    return where(x == 0, lax.sign(1 / x), where(is_pole(x) | (x != x), nan, sign_of_gamma(x)))


def gamma(x: ArrayLike) -> Array:
    """Return the gamma function of real or complex numbers."""
    x = as_inexact("gamma", x)
    return lax.exp(_loggamma_p.apply(x)) if x.dtype in dtypes.COMPLEX else _gamma_p.apply(x)


def loggamma(x: ArrayLike) -> Array:
    """Return the principal branch of the gamma function's logarithm. It is NaN for negative real numbers."""
    x = as_inexact("loggamma", x)
    return _loggamma_p.apply(x) if x.dtype in dtypes.COMPLEX else where(x < 0, nan, lax.lgamma(x))


def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """Return `gamma(n + 1)`, or 0 for negative `n`."""
    if exact:
        raise NotImplementedError("factorial: exact=True needs unbounded integers. Use math.factorial.")
    [n] = promote_real("factorial", n)
    return where(n < 0, 0, _gamma_p.apply(where(n < 0, 1, n + 1)))


def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """Return the number of ways to choose `k` of `N` things, as a float."""
    n, k = promote_real("comb", N, k)
    if repetition:
        n = where((k == 0) & (n >= 0), n, n + k - 1)
    none = (k > n) | (k < 0)
    return where(none, 0, _comb_p.apply(where(none, 0, n), where(none, 0, k)))


def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """Return the rising factorial `gamma(z + m) / gamma(z)`."""
    return promoted("poch", _poch_p, z, m)


def multigammaln(a: ArrayLike, d: ArrayLike) -> Array:
    """Return the logarithm of the multivariate gamma function in `d` dimensions, where `d` is static."""
    count = concrete_or_error(int, d, "multigammaln")
    [a] = promote_real("multigammaln", a)
    halves = jnp.expand_dims(jnp.arange(count, dtype=a.dtype) / 2, tuple(range(a.ndim)))
    return jnp.sum(lax.lgamma(a[..., None] - halves), -1) + count * (count - 1) / 4 * math.log(pi)  # type: ignore[no-any-return]


def digamma(x: ArrayLike) -> Array:
    """Return the derivative of `gammaln`."""
    return promoted("digamma", digamma_p, x)


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """Return the derivative of integer order `n` of `digamma`."""
    if (dtype := as_operand("polygamma", n).dtype) not in dtypes.INTEGER:
        raise ValueError(f"polygamma: the order `n` must be of integer type, got {dtype}. Convert it first.")
    return promoted("polygamma", polygamma_p, n, x)


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """Return Hurwitz's zeta function, the sum of `(q + k) ** -x` over k = 0, 1, ..."""
    if q is None:
        raise NotImplementedError("zeta: Riemann's function is not implemented. For x > 1, pass q=1.")
    return promoted("zeta", zeta_p, x, q)


def bernoulli(n: int) -> Array:
    """Return the Bernoulli numbers with the indices 0 to `n`, where `n` is static."""
    n = concrete_or_error(operator.index, n, "bernoulli")
    if n < 0:
        raise ValueError(f"bernoulli: n must be a non-negative integer, got {n}.")

    def rounded(k: int) -> Any:
        if k > _LAST_FINITE_BERNOULLI:
            return (-inf, 0, inf, 0)[k % 4]
        return float(bernoulli_number(k))

    with np.errstate(over="ignore"):
        return jnp.asarray(np.array([rounded(k) for k in range(n + 1)]).astype(dtypes.default_float()))


def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """Return `gamma(a) * gamma(b) / gamma(a + b)`."""
    return promoted("beta", _beta_p, a, b)


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the logarithm of the beta function's magnitude."""
    return promoted("betaln", _betaln_p, a, b)


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """Return the regularised lower incomplete gamma function."""
    return promoted("gammainc", igamma_p, a, x)


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """Return the regularised upper incomplete gamma function."""
    return promoted("gammaincc", igammac_p, a, x)


def gammaincinv(a: ArrayLike, y: ArrayLike) -> Array:
    """Return the `x` with `gammainc(a, x) == y`."""
    return promoted("gammaincinv", gammaincinv_p, a, y)


def gammainccinv(a: ArrayLike, y: ArrayLike) -> Array:
    """Return the `x` with `gammaincc(a, x) == y`."""
    return promoted("gammainccinv", gammainccinv_p, a, y)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Return the regularised incomplete beta function."""
    return promoted("betainc", betainc_p, a, b, x)


def betaincinv(a: ArrayLike, b: ArrayLike, y: ArrayLike) -> Array:
    """Return the `x` with `betainc(a, b, x) == y`."""
    return promoted("betaincinv", betaincinv_p, a, b, y)
