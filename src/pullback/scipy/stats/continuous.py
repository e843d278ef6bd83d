"""The continuous distributions of one variable, in their standard forms."""

import math
from math import inf, pi, sqrt
from typing import Any

from pullback import numpy as jnp
from pullback.core.values import Array
from pullback.lax import exp, expm1, lgamma, log, log1p, stop_gradient
from pullback.lax.special.expansion import where
from pullback.lax.special.incomplete_beta import betaincc_p
from pullback.scipy import special
from pullback.scipy.special import xlog1py, xlogy
from pullback.scipy.stats.families import continuous, log_complement
from pullback.scipy.stats.kernels import gamma_logpdf_p

__all__ = [
    "beta",
    "cauchy",
    "chi2",
    "expon",
    "gamma",
    "gennorm",
    "gumbel_l",
    "gumbel_r",
    "laplace",
    "logistic",
    "norm",
    "pareto",
    "t",
    "truncnorm",
    "uniform",
    "vonmises",
    "wrapcauchy",
]

_LINE, _HALF_LINE, _UNIT = (-inf, inf, 0), (0, inf, 1), (0, 1, 0.5)
_LOG_2, _LOG_TWO_PI = math.log(2), math.log(2 * pi)


def _normal_logpdf(x: Array) -> Array:
    return -0.5 * (x * x + _LOG_TWO_PI)


def _log1p_square(x: Array) -> Array:
    """Return `log(1 + x**2)`, also where the square overflows."""
    huge = abs(x) > sqrt(float(jnp.finfo(x.dtype).max)) / 2
    return where(huge, 2, 1) * log1p(where(huge, abs(x), x * x))


def _t_logpdf(x: Array, df: Array) -> Array:
    # With this many degrees of freedom the distribution is the normal one to the last digit.
    df = jnp.minimum(df, min(1e25, float(jnp.finfo(df.dtype).max)))
    return -(df + 1) / 2 * _log1p_square(x / jnp.sqrt(df)) - 0.5 * log(df) - special.betaln(df / 2, 0.5)  # type: ignore[no-any-return]


def _cauchy_ppf(q: Array) -> Array:
    # The angle is measured from the middle or from the nearer end, whichever keeps its digits.
    central = abs(q - 0.5) < 0.25
    tangent = jnp.tan(pi * where(central, q - 0.5, q - where(q < 0.5, 0, jnp.ones_like(q))))
    return where(central, tangent, where(q == 1, inf, -1 / where(central, 1, tangent)))


def _gennorm_cdf(x: Array, beta: Array) -> Array:
    # At zero the chain rule gives 0 * inf, so the tangent there stands in.
    tail = 0.5 * special.gammaincc(1 / beta, abs(where(x == 0, 1, x)) ** beta)
    tangent = 0.5 + where(x == 0, x, 0) * beta / 2 * exp(-lgamma(1 / beta))
    return where(x == 0, tangent, where(x < 0, tail, 1 - tail))


def _log_gumbel_tail(x: Array) -> Array:
    """Return `log(1 - exp(-exp(x)))`, also where the inner exponential underflows."""
    return where(x < -40, x, log_complement(-exp(jnp.maximum(x, -41))))


def _bounded(x: Array) -> Array:
    """An infinite bound would make derivatives NaN."""
    limit = sqrt(float(jnp.finfo(x.dtype).max)) / 2
    return jnp.clip(x, -limit, limit)


def _log_normal_mass(low: Array, high: Array) -> Array:
    """Return the logarithm of a standard normal variable's probability between two points."""
    low, high = _bounded(low), _bounded(high)
    low, high = where(low > -high, -high, low), where(low > -high, -low, high)
    far = high < -0.5
    upper = special.log_ndtr(high)
    in_tail = upper + log_complement(where(far, special.log_ndtr(low) - upper, -1))
    central = (special.erf(high / sqrt(2)) - special.erf(low / sqrt(2))) / 2
    return where(far, in_tail, log(where(far, 1, central)))


def _truncnorm_logcdf(x: Array, a: Array, b: Array) -> Array:
    whole = _log_normal_mass(a, b)
    below, above = _log_normal_mass(a, x) - whole, _log_normal_mass(x, b) - whole
    return where(below < above, below, log_complement(where(below < above, -1, above)))


def _truncnorm_ppf(q: Array, a: Array, b: Array) -> Array:
    # Work in the tail of the normal distribution in which the quantile lies.
    mass = _log_normal_mass(a, b)
    left = jnp.logaddexp(special.log_ndtr(_bounded(a)), log(q) + mass)
    right = jnp.logaddexp(special.log_ndtr(-_bounded(b)), log1p(-q) + mass)
    size = special.ndtri_exp(jnp.minimum(left, right))
    return where(q == 0, a, where(q == 1, b, jnp.clip(where(left < right, size, -size), a, b)))


def _truncnorm_support(a: Array, b: Array) -> tuple[Any, ...]:
    margin = jnp.minimum((b - a) / 2, 1)
    return a, b, stop_gradient(jnp.clip(0, a + margin, b - margin))


norm = continuous(
    "norm",
    "normal",
    symmetric=True,
    signed_scale=True,
    logpdf=_normal_logpdf,
    cdf=special.ndtr,
    logcdf=special.log_ndtr,
    ppf=special.ndtri,
)
truncnorm = continuous(
    "truncnorm",
    "truncated normal",
    "a b",
    support=_truncnorm_support,
    valid=lambda a, b: a < b,
    logpdf=lambda x, a, b: _normal_logpdf(x) - _log_normal_mass(a, b),
    logcdf=_truncnorm_logcdf,
    logsf=lambda x, a, b: _truncnorm_logcdf(-x, -b, -a),
    ppf=_truncnorm_ppf,
    isf=lambda q, a, b: -_truncnorm_ppf(q, -b, -a),
)
gennorm = continuous(
    "gennorm",
    "generalised normal",
    "beta",
    symmetric=True,
    located=False,
    logpdf=lambda x, beta: log(beta / 2) - lgamma(1 / beta) - abs(x) ** beta,
    cdf=_gennorm_cdf,
)
t = continuous("t", "Student's t", "df", logpdf=_t_logpdf)
cauchy = continuous(
    "cauchy",
    "Cauchy",
    symmetric=True,
    logpdf=lambda x: -math.log(pi) - _log1p_square(x),
    cdf=lambda x: jnp.arctan2(1, -x) / pi,
    ppf=_cauchy_ppf,
)
laplace = continuous(
    "laplace",
    "Laplace",
    symmetric=True,
    logpdf=lambda x: -abs(x) - _LOG_2,
    cdf=lambda x: where(x < 0, 0.5 * exp(-abs(x)), 1 - 0.5 * exp(-abs(x))),
)
logistic = continuous(
    "logistic",
    "logistic",
    symmetric=True,
    probability="x",
    logpdf=lambda x: -2 * jnp.logaddexp(x / 2, -x / 2),
    cdf=special.expit,
    logcdf=lambda x: -jnp.logaddexp(-x, 0),
    ppf=special.logit,
)
uniform = continuous(
    "uniform",
    "uniform",
    support=_UNIT,
    logpdf=lambda x: 0 * x,
    cdf=lambda x: x,
    sf=lambda x: 1 - x,
    ppf=lambda q: q,
)
expon = continuous(
    "expon",
    "exponential",
    support=_HALF_LINE,
    logpdf=lambda x: -x,
    logsf=lambda x: -x,
    ppf=lambda q: -log1p(-q),
)
pareto = continuous(
    "pareto",
    "Pareto",
    "b",
    support=(1, inf, 2),
    logpdf=lambda x, b: log(b) - (b + 1) * log(x),
    logsf=lambda x, b: -b * log(x),
    ppf=lambda q, b: exp(-log1p(-q) / b),
)
gumbel_r = continuous(
    "gumbel_r",
    "right-skewed Gumbel",
    support=_LINE,
    probability="p",
    logpdf=lambda x: -x - exp(-x),
    logcdf=lambda x: -exp(-x),
    logsf=lambda x: _log_gumbel_tail(-x),
    sf=lambda x: -expm1(-exp(-x)),
    ppf=lambda q: -log(-log(q)),
)
gumbel_l = continuous(
    "gumbel_l",
    "left-skewed Gumbel",
    support=_LINE,
    probability="p",
    logpdf=lambda x: x - exp(x),
    logsf=lambda x: -exp(x),
    logcdf=_log_gumbel_tail,
    cdf=lambda x: -expm1(-exp(x)),
    ppf=lambda q: log(-log1p(-q)),
)
gamma = continuous(
    "gamma",
    "gamma",
    "a",
    support=_HALF_LINE,
    logpdf=gamma_logpdf_p.apply,
    cdf=lambda x, a: special.gammainc(a, x),
    sf=lambda x, a: special.gammaincc(a, x),
)
chi2 = continuous(
    "chi2",
    "chi-squared",
    "df",
    support=_HALF_LINE,
    logpdf=lambda x, df: gamma_logpdf_p.apply(x / 2, df / 2) - _LOG_2,
    cdf=lambda x, df: special.gammainc(df / 2, x / 2),
    sf=lambda x, df: special.gammaincc(df / 2, x / 2),
)
beta = continuous(
    "beta",
    "beta",
    "a b",
    support=_UNIT,
    logpdf=lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - special.betaln(a, b),
    cdf=lambda x, a, b: special.betainc(a, b, x),
    sf=lambda x, a, b: betaincc_p.apply(a, b, x),
)
vonmises = continuous(
    "vonmises",
    "von Mises",
    "kappa",
    valid=lambda kappa: kappa >= 0,
    located=False,
    logpdf=lambda x, kappa: kappa * special.cosm1(x) - log(special.i0e(kappa)) - _LOG_TWO_PI,
)
wrapcauchy = continuous(
    "wrapcauchy",
    "wrapped Cauchy",
    "c",
    support=(0, 2 * pi, pi),
    valid=lambda c: (c > 0) & (c < 1),
    located=False,
    logpdf=lambda x, c: log((1 - c) * (1 + c) / ((1 - c) ** 2 - 2 * c * special.cosm1(x))) - _LOG_TWO_PI,
)
