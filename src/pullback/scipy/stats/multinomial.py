"""The multinomial distribution."""

from math import inf

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import where
from pullback.numpy.promotion import as_inexact, as_operand
from pullback.scipy.special import xlogy


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """Return the logarithm of the probability of the counts along the last axis of `x`, in `n` trials."""
    name = "multinomial.logpmf"
    x, n, p = as_operand(name, x), as_operand(name, n, 1), as_inexact(name, p)
    if not {x.dtype, n.dtype} <= dtypes.INTEGER:
        raise ValueError(
            f"{name}: x and n must be of integer type, got {x.dtype} and {n.dtype}. Convert them."
        )
    counts = x.astype(p.dtype)
    value = lax.lgamma(n.astype(p.dtype) + 1) + jnp.sum(xlogy(counts, p) - lax.lgamma(counts + 1), -1)
    return where((jnp.sum(x, -1) == n) & jnp.all(x >= 0, -1), value, -inf)


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """Return the exponential of `logpmf`."""
    return lax.exp(logpmf(x, n, p))
