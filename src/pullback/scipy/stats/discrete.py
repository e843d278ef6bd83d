"""The distributions on the whole numbers."""

from math import e, inf, nan, pi

from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array
from pullback.lax import exp, floor, log, log1p
from pullback.lax.special.expansion import where
from pullback.primitives.special import polynomial
from pullback.scipy.special import betaln, gammaincc, xlog1py, xlogy
from pullback.scipy.stats.families import discrete, publish
from pullback.scipy.stats.kernels import binomial_logpmf_p, gamma_logpdf_p

__all__ = ["bernoulli", "betabinom", "binom", "geom", "nbinom", "poisson"]

_ENTROPY_SERIES = (0, -1 / 12, -1 / 24, -19 / 360, -9 / 80, -863 / 2520)


def _is_chance(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _log_choose(n: Array, k: Array) -> Array:
    return where((k == 0) | (k == n), 0, -log1p(n) - betaln(n - k + 1, k + 1))


def _poisson_logpmf(k: Array, mu: Array) -> Array:
    return gamma_logpdf_p.apply(mu, k + 1)


def _poisson_cdf(k: Array, mu: Array, loc: Array) -> Array:
    count = floor(k - loc)
    return where(mu >= 0, where(count < 0, 0, gammaincc(where(count < 0, 1, count + 1), mu)), nan)


def _poisson_entropy(mu: Array, loc: Array) -> Array:
    # The asymptotic series is precise enough from this mean on, and the terms cover a smaller one.
    threshold, terms = (100, 220) if mu.dtype is dtypes.FLOAT64 else (12, 48)
    small = mu < threshold
    counts = jnp.arange(terms, dtype=mu.dtype).reshape((1,) * mu.ndim + (terms,))
    logarithms = _poisson_logpmf(counts, where(small & (mu > 0), mu, 1)[..., None])
    large = where(small, threshold, mu)
    asymptotic = 0.5 * log(2 * pi * e * large) + polynomial(1 / large, _ENTROPY_SERIES)
    value = where(small, -jnp.sum(exp(logarithms) * logarithms, -1), asymptotic)
    return where(mu > 0, value, where(mu == 0, mu, nan)) + jnp.zeros_like(loc)


def _bernoulli_cdf(k: Array, p: Array) -> Array:
    return where(_is_chance(p) & (k == k), where(k < 0, 0, where(k < 1, 1 - p, 1)), nan)


def _bernoulli_ppf(q: Array, p: Array) -> Array:
    return where(_is_chance(p) & _is_chance(q), where(q <= 1 - p, 0, jnp.ones_like(p)), nan)


bernoulli = discrete(
    "bernoulli", "Bernoulli", "p", lambda p: (0, 1), _is_chance, lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p)
)
binom = discrete(
    "binom",
    "binomial",
    "n p",
    lambda n, p: (0, n),
    lambda n, p: (n >= 0) & _is_chance(p),
    lambda k, n, p: binomial_logpmf_p.apply(k, n - k, p),
)
betabinom = discrete(
    "betabinom",
    "beta-binomial",
    "n a b",
    lambda n, a, b: (0, n),
    lambda n, a, b: (n >= 0) & (a > 0) & (b > 0),
    lambda k, n, a, b: _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
)
geom = discrete(
    "geom", "geometric", "p", lambda p: (1, inf), _is_chance, lambda k, p: xlog1py(k - 1, -p) + log(p)
)
nbinom = discrete(
    "nbinom",
    "negative binomial",
    "n p",
    lambda n, p: (0, inf),
    lambda n, p: (n > 0) & _is_chance(p),
    lambda k, n, p: binomial_logpmf_p.apply(n, k, p) - log1p(k / n),
)
poisson = discrete("poisson", "Poisson", "mu", lambda mu: (0, inf), lambda mu: mu >= 0, _poisson_logpmf)

publish(bernoulli, "cdf", ["k", "p"], _bernoulli_cdf)
publish(bernoulli, "ppf", ["q", "p"], _bernoulli_ppf)
publish(poisson, "cdf", ["k", "mu", "loc"], _poisson_cdf)
publish(poisson, "entropy", ["mu", "loc"], _poisson_entropy)
