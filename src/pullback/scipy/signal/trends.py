"""Removing the mean or the straight line that fits a signal."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import pullback.numpy as jnp
from pullback.core.dimensions import is_symbolic
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arguments import as_axis, static_integers
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_inexact
from pullback.primitives.slicing import concatenate, slice_in_dim
from pullback.primitives.structure import broadcast_in_dim


def _without_line(x: Array, axis: int) -> Array:
    # A ramp about the middle is orthogonal to a constant, so the two are projected out one after the other.
    library: Any = jnp if is_symbolic(x.shape[axis]) else np
    ramp = library.arange(x.shape[axis]) - (x.shape[axis] - 1) / 2
    ramp = ramp / library.maximum(library.linalg.norm(ramp), 0.5)  # Only that of a single point is shorter.
    unit = broadcast_in_dim(cast("detrend", ramp, x.dtype), x.shape, [axis])
    centred = x - x.mean(axis, keepdims=True)
    return centred - unit * (unit * centred).sum(axis, keepdims=True)  # type: ignore[no-any-return]


def detrend(
    data: ArrayLike,
    axis: int = -1,
    type: str = "linear",
    bp: int | Sequence[int] = 0,
    overwrite_data: None = None,
) -> Array:
    """Subtract the mean ("constant"), or the line of each part between the breakpoints `bp` ("linear")."""
    if overwrite_data:
        raise NotImplementedError("detrend: overwrite_data is not supported, as arrays are immutable.")
    if type not in ("constant", "linear"):
        raise ValueError(f"detrend: the type must be 'linear' or 'constant', got {type!r}.")
    x = as_inexact("detrend", data)
    axis = as_axis("detrend", axis, x.ndim)
    if type == "constant" or not x.size:
        return x - x.mean(axis, keepdims=True)  # type: ignore[no-any-return]
    cuts = sorted({0, x.shape[axis], *static_integers("detrend", "bp", bp)})
    if cuts[0] < 0 or cuts[-1] > x.shape[axis]:
        raise ValueError(
            f"detrend: breakpoints must lie between 0 and the length, {x.shape[axis]}; got {bp}."
        )
    return concatenate([_without_line(slice_in_dim(x, *span, axis), axis) for span in pairwise(cuts)], axis)
