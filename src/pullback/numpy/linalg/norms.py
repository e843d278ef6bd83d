"""Norms of vectors and matrices."""

from math import inf
from typing import Any

from pullback.core import dtypes
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike
from pullback.numpy import elementary, reductions, shapes
from pullback.numpy.arguments import Axes, as_axes
from pullback.numpy.linalg.decompositions import svdvals
from pullback.numpy.moments import squared_magnitude
from pullback.numpy.promotion import as_inexact
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import reshape

__all__ = ["matrix_norm", "norm", "vector_norm"]


def _euclidean(x: Array, axes: Shape) -> Array:
    if x.dtype in dtypes.HALF:  # Their squares overflow early.
        return convert(_euclidean(convert(x, dtypes.FLOAT32), axes), x.dtype)
    return elementary.sqrt(reductions.sum(squared_magnitude(x), axes))


def _of_vectors(name: str, x: Array, order: Any, axes: Shape) -> Array:
    if isinstance(order, str):
        raise ValueError(f"{name}: Invalid order {order!r} for vector norm. Pass a number, or jnp.inf.")
    if order is None or order == 2:
        return _euclidean(x, axes)
    if order == inf:
        return reductions.max(abs(x), axes, initial=0)
    if order == -inf:
        return reductions.min(abs(x), axes)
    if order == 0:
        return reductions.sum(x != 0, axes, dtypes.real_dtype(x.dtype))
    if order == 1:
        return reductions.sum(abs(x), axes)
    return reductions.sum(abs(x) ** float(order), axes) ** (1 / float(order))


def _of_matrices(name: str, x: Array, order: Any, axes: Shape) -> Array:
    if order in (None, "f", "fro"):
        return _euclidean(x, axes)
    if order not in ("nuc", 1, -1, 2, -2, inf, -inf):
        raise ValueError(
            f"{name}: Invalid order {order!r} for matrix norm. Pass 'fro', 'nuc', ±1, ±2 or ±inf."
        )
    matrices = shapes.moveaxis(x, axes, (-2, -1))
    if order in ("nuc", 2, -2):
        candidates = svdvals(matrices)
    else:
        candidates = reductions.sum(abs(matrices), -2 if order in (1, -1) else -1)
    if order == "nuc":
        return reductions.sum(candidates, -1)
    return reductions.max(candidates, -1, initial=0) if order > 0 else reductions.min(candidates, -1)


def _kept(result: Array, x: Array, axes: Shape, keepdims: bool) -> Array:
    return reshape(result, reductions.kept_shape(x.shape, axes)) if keepdims else result


@replayed
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the norm of vectors along one axis, or of matrices along two. The default is Euclidean."""
    x = as_inexact("norm", x)
    axes = as_axes("norm", axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _kept(_of_vectors("norm", x, ord, axes), x, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(
            f"norm: Improper number of axes for norm: {axes}. Name one or two, or use vector_norm."
        )
    return _kept(_of_matrices("norm", x, ord, axes), x, axes, keepdims)


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """Return the norm of the elements along any number of axes, taken as one vector."""
    x = as_inexact("vector_norm", x)
    axes = as_axes("vector_norm", axis, x.ndim)
    return _kept(_of_vectors("vector_norm", x, ord, axes), x, axes, keepdims)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """Return the norm of the matrices in the last two axes."""
    x = shapes.at_least_matrix("matrix_norm", as_inexact("matrix_norm", x))
    axes = (x.ndim - 2, x.ndim - 1)
    return _kept(_of_matrices("matrix_norm", x, ord, axes), x, axes, keepdims)
