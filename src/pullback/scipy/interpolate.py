"""Interpolation on a rectilinear grid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import nan
from operator import add, mul, or_
from typing import Any

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import is_equal
from pullback.core.tree_registry import register_pytree_node
from pullback.core.values import Array, ArrayLike
from pullback.numpy.promotion import as_inexact, as_operand, promote_dtypes
from pullback.primitives.structure import reshape

__all__ = ["RegularGridInterpolator"]

_NAME = "RegularGridInterpolator"


def _checked(method: str) -> str:
    if method not in ("linear", "nearest"):
        raise ValueError(f"{_NAME}: the method {method!r} is not defined. Use 'linear' or 'nearest'.")
    return method


def _neighbours(knots: Array, x: Array, method: str) -> list[tuple[Array, Array]]:
    """Return the position and the weight of each knot that a coordinate draws on."""
    if is_equal(knots.size, 1):
        return [(jnp.zeros(x.shape, dtypes.INT32), jnp.ones_like(x))]
    below = jnp.clip(jnp.digitize(x, knots, right=True) - 1, 0, knots.size - 2)
    share = (x - knots[below]) / (knots[below + 1] - knots[below])
    if method == "nearest":
        return [(jnp.where(share <= 0.5, below, below + 1), jnp.ones_like(x))]
    return [(below, 1 - share), (below + 1, share)]


class RegularGridInterpolator:
    """The function that has `values` on the grid whose axes are `points`, each of which rises or falls.

    Outside the grid it gives `fill_value`, or extrapolates if that is None. It is a pytree.
    """

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = nan,
    ) -> None:
        if bounds_error:
            raise NotImplementedError(
                f"{_NAME}: bounds_error cannot work under jit. Look for the fill_value instead."
            )
        self.method, self.bounds_error = _checked(method), bounds_error
        self.grid, self.values = tuple(as_operand(_NAME, axis) for axis in points), as_inexact(_NAME, values)
        self.fill_value = None if fill_value is None else as_operand(_NAME, fill_value, 4)
        shapes = [axis.shape for axis in self.grid]
        if not shapes or (0,) in shapes or shapes != [(size,) for size in self.values.shape[: len(shapes)]]:
            raise ValueError(
                f"{_NAME}: points must be vectors, not empty, that match the leading axes of the values; got "
                f"the shapes {shapes} for {self.values.aval}."
            )

    def __call__(self, xi: ArrayLike | tuple[ArrayLike, ...], method: str | None = None) -> Array:
        """Return the values at points, given along the last axis or as a tuple of coordinates."""
        method = _checked(method or self.method)
        choices, outside, terms = [], [], []
        for axis, coordinate in zip(self.grid, self._coordinates(xi)):
            knots, x = promote_dtypes(_NAME, axis, coordinate, widen=dtypes.inexact_dtype)
            choices.append(_neighbours(knots, x, method))
            outside.append((x < jnp.minimum(knots[0], knots[-1])) | (x > jnp.maximum(knots[0], knots[-1])))
        for corner in product(*choices):
            positions, weights = zip(*corner)
            terms.append(self.values[positions] * self._per_value(reduce(mul, weights)))
        out: Array = reduce(add, terms)
        if self.fill_value is None:
            return out
        return jnp.where(self._per_value(reduce(or_, outside)), self.fill_value, out)  # type: ignore[no-any-return]

    def _per_value(self, x: Array) -> Array:
        return reshape(x, (*x.shape, *[1] * (self.values.ndim - len(self.grid))))

    def _coordinates(self, xi: Any) -> Sequence[Array]:
        rank = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = jnp.stack(jnp.broadcast_arrays(*xi), -1)
        else:
            xi = jnp.asarray(xi[0] if isinstance(xi, tuple) else xi)
            xi = xi.reshape(-1, rank) if xi.ndim <= 1 and xi.size % rank == 0 else xi
        if xi.shape[-1:] != (rank,):
            raise ValueError(
                f"{_NAME}: the grid has {rank} dimensions, but the points have the shape {xi.shape}."
            )
        return jnp.unstack(xi, axis=-1)


def _rebuilt(method: str, children: Any) -> RegularGridInterpolator:
    # Transformations put placeholders in the leaves, which the constructor would refuse.
    interpolator = object.__new__(RegularGridInterpolator)
    interpolator.method, interpolator.bounds_error = method, False
    interpolator.grid, interpolator.values, interpolator.fill_value = children
    return interpolator


register_pytree_node(
    RegularGridInterpolator, lambda f: ((f.grid, f.values, f.fill_value), f.method), _rebuilt
)
