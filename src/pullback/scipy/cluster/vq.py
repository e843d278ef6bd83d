"""Vector quantisation."""

from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.numpy.promotion import promote_dtypes


def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """Return the index of the code nearest to each observation, and the distance to it.

    Values cannot be checked while tracing, so `check_finite` has no effect: NaN gives a NaN distance.
    """
    points, codes = promote_dtypes("vq", obs, code_book, widen=dtypes.inexact_dtype)
    if points.ndim not in (1, 2) or codes.ndim != points.ndim or points.shape[1:] != codes.shape[1:]:
        raise ValueError(
            f"vq: obs has the shape {points.shape} and code_book the shape {codes.shape}. "
            "Pass two vectors, or two matrices with the same number of columns."
        )
    if points.ndim == 1:
        points, codes = points[:, None], codes[:, None]
    squares = jnp.sum(abs(points[:, None] - codes[None]) ** 2, -1)
    return jnp.argmin(squares, 1), jnp.sqrt(jnp.min(squares, 1))
