"""Repeating and rotating the elements of an array."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import Dimension, at_most, is_symbolic
from pullback.core.tracing import concrete_or_error, is_concrete
from pullback.core.types import array_type
from pullback.core.values import Array, ArrayLike, Value
from pullback.numpy import shapes
from pullback.numpy.arguments import Axes, as_axis, static_integer, static_integers
from pullback.numpy.conversion import asarray
from pullback.numpy.cumulative import cumsum
from pullback.numpy.promotion import as_operand
from pullback.numpy.replay import replayed
from pullback.primitives.base import inserted
from pullback.primitives.dynamic_slicing import ORIGIN, dynamic_slice
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import concatenate, slice_in_dim, span_of
from pullback.primitives.structure import broadcast_in_dim, broadcast_to, full, reshape

__all__ = ["repeat", "resize", "roll", "tile"]


@replayed
def tile(A: ArrayLike, reps: Any) -> Array:
    """Repeat the whole array a number of times along each of its last axes."""
    x, counts = as_operand("tile", A), static_integers("tile", "reps", reps)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape))
    copies = broadcast_in_dim(
        x, [size for pair in pairs for size in pair], range(2 * (rank - x.ndim) + 1, 2 * rank, 2)
    )
    return reshape(copies, [count * size for count, size in pairs])


def resize(a: ArrayLike, new_shape: Any) -> Array:
    """Fill a shape with the elements of `a`, starting again when they run out."""
    x, shape = shapes.ravel(as_operand("resize", a)), static_integers("resize", "new_shape", new_shape)
    if any(size < 0 for size in shape):
        raise ValueError(f"resize: the sizes of new_shape must not be negative, got {shape}.")
    if x.size == 0:
        return full(x.aval.update(shape), 0)
    return reshape(span_of(tile(x, -(-prod(shape) // x.size)), 0, prod(shape)), shape)


def _sources(counts: Array, total: int) -> Array:
    """Return, for each place in the result of `repeat`, the position that it is read from."""
    starts = full(array_type((total,), counts.dtype), 0).at[cumsum(counts)[:-1]].add(1, mode="drop")
    return cumsum(starts)


@replayed
def repeat(
    a: ArrayLike,
    repeats: Any,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: object = None,
) -> Array:
    """Repeat each element along an axis, or of the flattened array.

    Traced `repeats` need `total_repeat_length`, to which the result is cut, or filled with the last element.
    """
    x = as_operand("repeat", a)
    x, axis = (shapes.ravel(x), 0) if axis is None else (x, as_axis("repeat", axis, x.ndim))
    length = x.shape[axis]
    if type(repeats) not in (int, Dimension):
        given = repeats if isinstance(repeats, Value) else np.asarray(repeats)
        if (given.dtype in dtypes.INEXACT and given.size) or given.shape not in ((), (1,), (length,)):
            raise ValueError(
                f"repeat: repeats must be one integer or {length}, got {given.dtype}{list(given.shape)}."
            )
    if total_repeat_length is not None:
        total = static_integer("repeat", "total_repeat_length", total_repeat_length)
        if total == 0 or length == 0:
            return full(x.aval.update((*x.shape[:axis], total, *x.shape[axis + 1 :])), 0)
        sources: Any = _sources(broadcast_to(asarray(repeats, dtypes.default_int()), (length,)), total)
        return x[(slice(None),) * axis + (sources,)]
    if type(repeats) not in (int, Dimension):
        counts = concrete_or_error(np.asarray, repeats, "jnp.repeat without total_repeat_length").astype(int)
        if counts.size != 1:
            return x[(slice(None),) * axis + (np.repeat(np.arange(length), counts),)]
        repeats = counts.item()
    if repeats < 0:
        raise ValueError(f"repeat: repeats must not be negative, got {repeats}.")
    copies = broadcast_in_dim(
        x, inserted(x.shape, axis + 1, repeats), [at + (at > axis) for at in range(x.ndim)]
    )
    return reshape(copies, (*x.shape[:axis], length * repeats, *x.shape[axis + 1 :]))


def _rolled(x: Array, shift: Any, axis: int) -> Array:
    length = x.shape[axis]
    if length == 0:
        return x
    if is_concrete(shift) if isinstance(shift, Value) else True:
        shift = static_integer("roll", "shift", shift)
        if not is_symbolic(shift, length):
            shift %= length
        if at_most(abs(shift), length) and (at_most(0, shift) or at_most(shift, 0)):
            cut = length - shift if at_most(0, shift) else -shift
            parts = [slice_in_dim(x, cut, length, axis), slice_in_dim(x, 0, cut, axis)]
            return concatenate(parts, axis) if shift else x
        shift = asarray(shift)
    if shift.dtype not in dtypes.INTEGER:
        raise TypeError(f"roll: shift must be an integer, got {shift.aval}.")
    start = length - convert(
        (shift if shift.dtype.itemsize >= 4 else convert(shift, dtypes.INT32)) % length, dtypes.INT32
    )
    return dynamic_slice(
        concatenate([x, x], axis), [start if at == axis else ORIGIN for at in range(x.ndim)], x.shape
    )


@replayed
def roll(a: ArrayLike, shift: ArrayLike | Sequence[int], axis: Axes = None) -> Array:
    """Move elements along axes, or along the flattened array; what falls off enters at the other end."""
    x = as_operand("roll", a)
    if axis is None:
        return reshape(roll(shapes.ravel(x), shift, 0), x.shape)
    shifts: list[Any] = list(shift) if isinstance(shift, Sequence) or getattr(shift, "ndim", 0) else [shift]  # type: ignore[arg-type]
    axes = static_integers("roll", "axis", axis)
    [count] = shapes.broadcast_shapes(len(shifts), len(axes))
    for amount, along in zip((shifts * count)[:count], axes * count):
        x = _rolled(x, amount, as_axis("roll", along, x.ndim))
    return x
