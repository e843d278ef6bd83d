"""Density estimation with Gaussian kernels."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from pullback import lax, random
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.tree_registry import register_pytree_node
from pullback.core.values import Array, ArrayLike, is_array_like
from pullback.numpy.promotion import promote_dtypes
from pullback.scipy.special import logsumexp, ndtr
from pullback.scipy.special.promotion import promote_real
from pullback.scipy.stats import multivariate_normal

__all__ = ["gaussian_kde"]


def _log_mixture(points: Array, centres: Array, weights: Array, covariance: Array) -> Array:
    """Return the log density of a mixture of normals with one covariance. Points and centres are columns."""
    factor = lax.linalg.cholesky(covariance)
    points, centres = (
        lax.linalg.triangular_solve(factor, x, left_side=True, lower=True) for x in (points, centres)
    )
    squares = jnp.sum((points[:, :, None] - centres[:, None, :]) ** 2, 0)
    origin = jnp.zeros_like(covariance[0])
    return logsumexp(-0.5 * squares, 1, weights[None]) + multivariate_normal.logpdf(  # type: ignore[no-any-return]
        origin, origin, covariance
    )


@dataclass(init=False, eq=False)
class gaussian_kde:
    """An estimate of the density of the points that are the columns of `dataset`.

    `bw_method` sets the kernel's width relative to the data's: "scott" (the default), "silverman", a number,
    or a function of the estimator.
    """

    neff: Array
    dataset: Array
    weights: Array
    covariance: Array
    inv_cov: Array

    def __init__(self, dataset: ArrayLike, bw_method: Any = None, weights: ArrayLike | None = None) -> None:
        self.dataset = jnp.atleast_2d(*promote_real("gaussian_kde", dataset))
        if self.dataset.ndim != 2 or self.dataset.size <= 1:
            raise ValueError(
                f"gaussian_kde: the dataset has shape {self.dataset.shape}. Pass several points as columns."
            )
        self.dataset, weights = promote_dtypes(
            "gaussian_kde", self.dataset, jnp.ones_like(self.dataset[0]) if weights is None else weights
        )
        if weights.shape != (self.n,):
            raise ValueError(
                f"gaussian_kde: the weights have shape {weights.shape}. Pass one for each of {self.n} points."
            )
        self.weights = weights / jnp.sum(weights)
        self.neff = 1 / jnp.sum(self.weights**2)
        centred = self.dataset - (self.dataset @ self.weights)[:, None]
        spread = (centred * self.weights[None]) @ centred.T / (1 - 1 / self.neff)
        self.covariance = spread * self._bandwidth(bw_method) ** 2
        self.inv_cov = jnp.linalg.inv(self.covariance)

    def _bandwidth(self, method: Any) -> Any:
        if callable(method):
            return method(self)
        if is_array_like(method) and not jnp.ndim(method):
            return method
        if not (method is None or isinstance(method, str) and method in ("scott", "silverman")):
            raise ValueError(
                f"gaussian_kde: bw_method is {method!r}. Pass 'scott', 'silverman', a scalar or a function."
            )
        return (self.neff * ((self.d + 2) / 4 if method == "silverman" else 1)) ** (-1 / (self.d + 4))

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        """Return the arrays, as a pytree node does."""
        return tuple(getattr(self, field.name) for field in fields(self)), None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Any) -> gaussian_kde:
        """Return the estimator that holds these arrays."""
        estimator = cls.__new__(cls)
        vars(estimator).update(zip([field.name for field in fields(cls)], children, strict=True))
        return estimator

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of points."""
        return self.dataset.shape[1]

    def _log_density(self, points: Any, widening: Any = 0) -> Array:
        operands = points, self.dataset, self.weights, self.covariance + widening
        points, *rest = promote_dtypes("gaussian_kde", *operands, widen=dtypes.inexact_dtype)
        points = jnp.atleast_2d(*promote_real("gaussian_kde", points))
        if points.shape == (1, self.d):
            points = points.T
        if points.ndim != 2 or points.shape[0] != self.d:
            raise ValueError(
                f"gaussian_kde: the points have the shape {points.shape}, but the dimension is {self.d}. "
                "Pass the points as columns."
            )
        return _log_mixture(points, *rest)

    def logpdf(self, x: ArrayLike) -> Array:
        """Return the logarithm of the density at each column of `x`."""
        return self._log_density(x)

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density at each column of `x`."""
        return lax.exp(self._log_density(x))

    def evaluate(self, points: ArrayLike) -> Array:
        """Return the density at each column of `points`."""
        return self.pdf(points)

    __call__ = evaluate

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """Return the integral of the density times that of a normal distribution."""
        mean, cov = jnp.atleast_1d(jnp.squeeze(mean)), jnp.atleast_2d(cov)
        if (mean.shape, cov.shape) != ((self.d,), (self.d, self.d)):
            raise ValueError(
                f"integrate_gaussian: mean and cov have the shapes {mean.shape} and {cov.shape}. "
                f"Give them the dimension of the data, which is {self.d}."
            )
        return lax.exp(self._log_density(mean[:, None], cov)[0])

    def integrate_kde(self, other: gaussian_kde) -> Array:
        """Return the integral of the product of two estimates."""
        if other.d != self.d:
            raise ValueError(f"integrate_kde: the dimensions are {self.d} and {other.d}. They must be equal.")
        return lax.exp(self._log_density(other.dataset, other.covariance)) @ other.weights

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """Return the probability between two points, for data of one dimension."""
        if self.d != 1 or jnp.ndim(low) or jnp.ndim(high):
            raise ValueError("integrate_box_1d: it needs data of one dimension and two scalar limits.")
        left, right = ((limit - self.dataset[0]) / lax.sqrt(self.covariance[0, 0]) for limit in (low, high))
        # Above a centre, the upper tails have the digits.
        sign = jnp.where(left > 0, -1, 1)
        return jnp.sum(self.weights * sign * (ndtr(sign * right) - ndtr(sign * left)))

    def integrate_box(self, low_bounds: Any, high_bounds: Any, maxpts: Any = None) -> Array:
        """Not supported."""
        raise NotImplementedError("integrate_box is not supported. In one dimension, use integrate_box_1d.")

    def set_bandwidth(self, bw_method: Any = None) -> None:
        """Not supported."""
        raise NotImplementedError(
            "set_bandwidth is not supported. Make a new gaussian_kde with that bw_method."
        )

    def resample(self, key: ArrayLike, shape: Any = ()) -> Array:
        """Return points drawn from the estimate, as an array of the shape `(d, *shape)`."""
        choice_key, noise_key = random.split(key)
        chosen = random.choice(choice_key, self.n, shape, p=self.weights)
        origin = jnp.zeros_like(self.covariance[0])
        noise = random.multivariate_normal(noise_key, origin, self.covariance, shape, origin.dtype)
        return self.dataset[:, chosen] + jnp.moveaxis(noise, -1, 0)


register_pytree_node(gaussian_kde, gaussian_kde.tree_flatten, gaussian_kde.tree_unflatten)
