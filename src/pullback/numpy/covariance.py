"""Covariances and correlations of several variables."""

from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import larger
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic, elementary, joining, moments, reductions, shapes
from pullback.numpy.conversion import cast
from pullback.numpy.diagonals import diagonal
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.primitives.arithmetic import complex_p

__all__ = ["corrcoef", "cov"]


def _variables(name: str, first: ArrayLike, second: ArrayLike | None, rowvar: bool, dtype: Any) -> Array:
    """Return the matrix with a row for each variable and a column for each observation."""
    arrays = promote_dtypes(name, *[x for x in (first, second) if x is not None], widen=dtypes.inexact_dtype)
    if any(x.ndim > 2 for x in arrays):
        raise ValueError(f"{name} takes vectors and matrices, got shapes {[x.shape for x in arrays]}.")
    if dtype is not None and dtypes.as_dtype(dtype) not in dtypes.INEXACT:
        raise ValueError(f"{name}: dtype must be floating or complex, got {dtypes.as_dtype(dtype)}.")
    return joining.vstack([x if rowvar else x.T for x in arrays], dtype)


def _weights(parameter: str, given: ArrayLike, x: Array) -> Array:
    weights = as_operand("cov", given)
    if weights.shape != x.shape[1:]:
        raise RuntimeError(
            f"cov: {parameter} needs {x.shape[1]} weights, one an observation; got {weights.aval}."
        )
    if parameter == "fweights" and weights.dtype not in dtypes.INTEGER:
        raise TypeError(
            f"cov: fweights must be integers, got {weights.aval}. Pass other weights as aweights."
        )
    return cast("cov", abs(weights), x.dtype)


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: Any = None,
) -> Array:
    """Return the covariance matrix of the rows of `m` and `y`, or of their columns unless `rowvar`."""
    x = _variables("cov", m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = deviations = x - moments.mean(x, 1, keepdims=True)
        freedom: Any = larger(x.shape[1] - ddof, 0)
    else:
        reliability = 1 if aweights is None else _weights("aweights", aweights, x)
        weights = arithmetic.multiply(
            1 if fweights is None else _weights("fweights", fweights, x), reliability
        )
        deviations, total = x - moments.average(x, 1, weights, keepdims=True), reductions.sum(weights)
        weighted = deviations * weights[None]
        freedom = total - ddof * reductions.sum(weights * reliability) / total
    return shapes.squeeze(weighted @ arithmetic.conjugate(deviations).T / freedom)


def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: Any = None) -> Array:
    """Return the matrix of Pearson's correlation coefficients. The arguments are those of `cov`."""
    covariance = cov(_variables("corrcoef", x, y, rowvar, dtype))
    if covariance.ndim == 0:
        return covariance / covariance
    spread = elementary.sqrt(diagonal(covariance))
    ratio = covariance / spread[:, None] / spread[None]
    # Rounding can carry a coefficient just past 1.
    real = ratio.real.clip(-1, 1)
    return complex_p.apply(real, ratio.imag.clip(-1, 1)) if ratio.dtype in dtypes.COMPLEX else real
