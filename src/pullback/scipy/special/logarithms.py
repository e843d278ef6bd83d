"""Combinations of logarithms and exponentials that need care at zero or at infinity."""

from math import inf, nan
from typing import Any

from pullback import lax, nn
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import where
from pullback.nn.normalizers import logsumexp as logsumexp
from pullback.numpy.promotion import as_inexact, promote_inexact
from pullback.numpy.replay import replayed
from pullback.primitives.special import polynomial
from pullback.scipy.special.promotion import promote_real

__all__ = [
    "boxcox",
    "boxcox1p",
    "cosm1",
    "entr",
    "expit",
    "kl_div",
    "log_softmax",
    "logit",
    "logsumexp",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]


def expit(x: ArrayLike) -> Array:
    """Return the logistic function `1 / (1 + exp(-x))`."""
    return lax.logistic(as_inexact("expit", x))


@replayed
def logit(x: ArrayLike) -> Array:
    """Return the inverse of `expit`."""
    x = as_inexact("logit", x)
    if x.dtype in dtypes.COMPLEX:
        return lax.log(x / (1 - x))
    # The odds less one keep their digits near one half. The smaller side is the denominator, so it is exact.
    low = x < 0.5
    smaller = where(low, x, 1 - x)
    tiny = smaller < 2.0**-13
    magnitude = lax.log1p(where(tiny, -smaller, (1 - 2 * smaller) / where(tiny, 1, smaller)))
    magnitude = magnitude - lax.log(where(tiny, smaller, 1))
    return where(low, -magnitude, magnitude)


@replayed
def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """Return `x * log(y)`, or 0 where `x` is 0 and `y` is not NaN."""
    x, y = promote_inexact("xlogy", x, y)
    # Only a logarithm that is not finite is replaced, so that the derivative by x is right at zero too.
    return x * lax.log(where((x == 0) & ((y.real <= 0) | (y == inf)), 1, y))


@replayed
def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """Return `x * log1p(y)`, or 0 where `x` is 0 and `y` is not NaN."""
    x, y = promote_inexact("xlog1py", x, y)
    return x * lax.log1p(where((x == 0) & ((y.real <= -1) | (y == inf)), 0, y))


@replayed
def entr(x: ArrayLike) -> Array:
    """Return `-x * log(x)`, which is 0 at 0 and -inf below."""
    [x] = promote_real("entr", x)
    return where(x < 0, -inf, 0 - xlogy(x, x))


@replayed
def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """Return `p * log(p / q)`, which is 0 where only `p` is 0, and infinite outside the domain."""
    p, q = promote_real("rel_entr", p, q)
    inside = (p > 0) & (q > 0)
    top, bottom = where(inside, p, 1), where(inside, q, 1)
    # Close operands need their exact difference, and distant ones may have no finite quotient.
    close = (top < 2 * bottom) & (bottom < 2 * top)
    near = lax.log1p(where(close, top - bottom, 0) / bottom)
    quotient = lax.stop_gradient(top / bottom)
    extreme = (quotient < jnp.finfo(p.dtype).tiny) | (quotient == inf)
    far = lax.log(top / where(extreme, 1, bottom)) - lax.log(where(extreme, bottom, 1))
    edge = where((p != p) | (q != q), nan, where((p == 0) & (q >= 0), jnp.zeros_like(p), inf))
    return where(inside, top * where(close, near, far), edge)


@replayed
def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """Return `rel_entr(p, q) - p + q`, which is never negative."""
    p, q = promote_real("kl_div", p, q)
    return rel_entr(p, q) + where((p < 0) | (q < 0), 0, q - p)


def _box_cox(logarithm: Array, exponent: Array) -> Array:
    # Near a zero exponent, the series gives the limit and its derivatives.
    finite = where((exponent == 0) & ~lax.is_finite(logarithm), 0, logarithm)
    product = exponent * finite
    near = abs(product) < 1e-3
    series = logarithm * polynomial(where(near, product, 0), [1, 1 / 2, 1 / 6, 1 / 24, 1 / 120])
    return where(near, series, lax.expm1(product) / where(near, 1, exponent))


@replayed
def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """Return `(x**lmbda - 1) / lmbda`, or `log(x)` where `lmbda` is 0."""
    x, exponent = promote_real("boxcox", x, lmbda)
    return _box_cox(lax.log(x), exponent)


@replayed
def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """Return `boxcox(1 + x, lmbda)`, accurate for small `x`."""
    x, exponent = promote_real("boxcox1p", x, lmbda)
    return _box_cox(lax.log1p(x), exponent)


def cosm1(x: ArrayLike) -> Array:
    """Return `cos(x) - 1`, accurate near zero."""
    [x] = promote_real("cosm1", x)
    return -2 * lax.square(lax.sin(x / 2))


def softmax(x: ArrayLike, /, *, axis: Any = None) -> Array:
    """Return `exp(x)`, scaled to sum to 1 over `axis`, which by default is every axis."""
    return nn.softmax(x, axis)


def log_softmax(x: ArrayLike, /, *, axis: Any = None) -> Array:
    """Return the logarithm of `softmax`."""
    return nn.log_softmax(x, axis)
