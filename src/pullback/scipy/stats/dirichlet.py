"""The Dirichlet distribution."""

from math import inf, nan

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import where
from pullback.numpy.promotion import promote_dtypes
from pullback.scipy.special import xlogy


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """Return the log density. Components lie along the first axis, and the last may be left out."""
    x, alpha = promote_dtypes("dirichlet.logpdf", x, alpha, widen=dtypes.inexact_dtype)
    if alpha.ndim != 1 or not x.ndim or alpha.size - x.shape[0] not in (0, 1):
        raise ValueError(
            f"dirichlet: x has shape {x.shape} and alpha {alpha.shape}. Pass a vector as alpha, "
            "and as many components along the first axis of x, or one fewer."
        )
    tolerance = max(1e-6, 4 * dtypes.epsilon(x.dtype))
    if x.shape[0] < alpha.size:
        rest = 1 - jnp.sum(x, 0, keepdims=True)
        x = jnp.concatenate([x, where((rest < 0) & (rest > -tolerance), 0, rest)])
    outside = jnp.any(x < 0, 0) | (abs(jnp.sum(x, 0) - 1) > tolerance)
    powers = xlogy(jnp.expand_dims(alpha - 1, tuple(range(1, x.ndim))), where(outside[None], 1, x))
    value = where(outside, -inf, jnp.sum(powers, 0)) + lax.lgamma(jnp.sum(alpha)) - jnp.sum(lax.lgamma(alpha))
    return where(jnp.all(alpha > 0), value, nan)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """Return the exponential of `logpdf`."""
    return lax.exp(logpdf(x, alpha))
