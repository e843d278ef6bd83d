"""The normal distribution of vectors."""

from math import log, pi

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.numpy.promotion import broadcast_shapes, promote_dtypes


def _whitened(factor: Array, offset: Array) -> Array:
    if factor.ndim == 2:
        # One solve serves all the points.
        rows = offset.reshape(-1, factor.shape[0])
        return lax.linalg.triangular_solve(factor, rows, lower=True, transpose_a=True).reshape(offset.shape)  # type: ignore[no-any-return]
    shape = broadcast_shapes(factor.shape[:-1], offset.shape)
    factor, offset = jnp.broadcast_to(factor, (*shape, shape[-1])), jnp.broadcast_to(offset, shape)
    return lax.linalg.triangular_solve(factor, offset[..., None], left_side=True, lower=True)[..., 0]


def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None) -> Array:
    """Return the log density. A scalar `cov` is a variance, and a scalar `mean` means one variable."""
    name = "multivariate_normal.logpdf"
    if allow_singular:
        raise NotImplementedError(
            f"{name}: allow_singular is not supported. Add a little to the diagonal of cov."
        )
    x, mean, cov = promote_dtypes(name, x, mean, cov, widen=dtypes.inexact_dtype)
    offset = x - mean
    if not mean.ndim:
        return -0.5 * (offset * offset / cov + lax.log(2 * pi * cov))
    size = mean.shape[-1]
    if not cov.ndim:
        return -0.5 * (jnp.sum(offset * offset, -1) / cov + size * lax.log(2 * pi * cov))
    if cov.shape[-2:] != (size, size) or offset.shape[-1] != size:
        raise ValueError(
            f"{name}: x, mean and cov have the incompatible shapes {x.shape}, {mean.shape} and {cov.shape}. "
            "Pass shapes (..., n), (..., n) and (..., n, n)."
        )
    factor = lax.linalg.cholesky(cov)
    log_volume = jnp.sum(lax.log(jnp.diagonal(factor, axis1=-2, axis2=-1)), -1)
    return -0.5 * jnp.sum(_whitened(factor, offset) ** 2, -1) - log_volume - size / 2 * log(2 * pi)


def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """Return the exponential of `logpdf`."""
    return lax.exp(logpdf(x, mean, cov))
