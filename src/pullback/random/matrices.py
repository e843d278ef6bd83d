"""Samplers that factorise a matrix."""

from functools import partial
from typing import Any

from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import larger, smaller
from pullback.core.dtypes import DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike
from pullback.numpy.promotion import promote_dtypes
from pullback.random.arguments import by_method, compiled, fitted, sample_dtype, sample_shape, single_key
from pullback.random.normals import normal_draw


def _by_svd(cov: Array) -> Array:
    vectors, values, _ = jnp.linalg.svd(cov)
    return vectors * jnp.sqrt(values[..., None, :])  # type: ignore[no-any-return]


def _by_eigh(cov: Array) -> Array:
    values, vectors = jnp.linalg.eigh(cov)
    # Rounding can leave an eigenvalue of a singular covariance just below zero.
    noise = values[..., -1:] * (cov.shape[-1] * dtypes.epsilon(cov.dtype))
    return vectors * jnp.sqrt(jnp.where((values < 0) & (values >= -noise), 0, values))[..., None, :]


def _correlated(factorise: Any, key: Array, shape: Shape, dtype: DType, mean: Array, cov: Array) -> Array:
    mixed = jnp.einsum("...ij,...j->...i", factorise(cov), normal_draw(key, shape, dtype))
    return fitted(mean, mixed.dtype, len(shape)) + mixed


_METHODS = {
    method: compiled(partial(_correlated, factorise))
    for method, factorise in {"cholesky": jnp.linalg.cholesky, "eigh": _by_eigh, "svd": _by_svd}.items()
}


@compiled
def _orthogonal(key: Array, shape: Shape, dtype: DType) -> Array:
    *batch, rows, columns = shape
    q, r = jnp.linalg.qr(normal_draw(key, (*batch, larger(rows, columns), smaller(rows, columns)), dtype))
    # Only the factorization with a positive diagonal is uniform (Mezzadri, 2007).
    q = q * jnp.sign(jnp.diagonal(r, axis1=-2, axis2=-1))[..., None, :]
    return jnp.swapaxes(q, -1, -2) if q.shape[-2] != rows and rows <= columns else q


def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    method: str = "cholesky",
    *,
    out_sharding: object = None,
) -> Array:
    """Return normal vectors along the last axis; `shape` is that of the other axes.

    A singular `cov` needs the method "svd" or "eigh".
    """
    name = "multivariate_normal"
    draw, dtype = by_method(name, method, _METHODS), sample_dtype(name, dtype)
    mean, cov = promote_dtypes(name, mean, cov, widen=dtypes.inexact_dtype)
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"{name}: mean has the shape {mean.shape} and cov the shape {cov.shape}. "
            "Pass shapes (..., n) and (..., n, n)."
        )
    shape = sample_shape(name, shape, mean.shape[:-1], cov.shape[:-2]) + mean.shape[-1:]
    return draw(single_key(name, key), shape, dtype, mean, cov)


def orthogonal(
    key: ArrayLike,
    n: int,
    shape: Any = (),
    dtype: Any = None,
    m: int | None = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return uniformly random `n` by `m` matrices with orthonormal rows, or columns if those are fewer."""
    name = "orthogonal"
    shape = sample_shape(name, shape) + sample_shape(name, (n, n if m is None else m))
    return _orthogonal(single_key(name, key), shape, sample_dtype(name, dtype, dtypes.INEXACT))
