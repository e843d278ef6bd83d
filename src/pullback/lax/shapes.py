"""Operations that rearrange, repeat, pad, join and split arrays."""

import operator
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

from pullback.core.types import Shape, as_shape, broadcast_shapes, canonical_axis
from pullback.core.values import Array, ArrayLike, as_array, typeof
from pullback.primitives import slicing, structure
from pullback.primitives.base import inserted, without


def as_axes(axes: Iterable[int]) -> Shape:
    """Return axis numbers as a tuple of Python integers."""
    return tuple(map(operator.index, axes))


def broadcast_in_dim(
    operand: ArrayLike, shape: Any, broadcast_dimensions: Sequence[int], *, out_sharding: object = None
) -> Array:
    """Return `operand` repeated to `shape`, with its own axes at `broadcast_dimensions`."""
    return structure.broadcast_in_dim(as_array(operand), as_shape(shape), as_axes(broadcast_dimensions))


def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: object = None) -> Array:
    """Return `operand` repeated along new leading axes of `sizes`."""
    x = as_array(operand)
    return structure.broadcast_to(x, as_shape(sizes) + x.shape)


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Return `arr` repeated to the shape of `like_arr`."""
    x, shape = as_array(arr), typeof(like_arr).shape
    if broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"broadcast_like: {x.aval} is larger than the shape {shape}. Swap the arguments.")
    return structure.broadcast_to(x, shape)


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Return `x` with leading axes of size 1 added until it has `rank` axes."""
    return broadcast(x, (1,) * (rank - typeof(x).ndim))


def reshape(
    operand: ArrayLike,
    new_sizes: Any,
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return the elements of `operand` under another shape, after transposing by `dimensions` if given."""
    x = as_array(operand) if dimensions is None else transpose(operand, dimensions)
    return structure.reshape(x, as_shape(new_sizes))


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Return `operand` with a range of axes merged into one."""
    x = as_array(operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(
            f"collapse: axes {start_dimension} to {stop_dimension} of {x.aval} run backwards. Swap the two."
        )
    return structure.reshape(x, (*x.shape[:start], prod(x.shape[start:stop]), *x.shape[stop:]))


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Return `array` with new axes of size 1, which `dimensions` numbers in the result."""
    x = as_array(array)
    rank = x.ndim + len(dimensions)
    new = {canonical_axis(axis, rank) for axis in dimensions}
    if len(new) != len(dimensions):
        raise ValueError(f"expand_dims: repeated axis in {tuple(dimensions)}. Name each new axis once.")
    sizes = iter(x.shape)
    shape = [1 if axis in new else next(sizes) for axis in range(rank)]
    return structure.broadcast_in_dim(x, shape, without(range(rank), new))


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Return `array` without some axes of size 1."""
    x = as_array(array)
    return structure.squeeze(x, sorted(canonical_axis(axis, x.ndim) for axis in dimensions))


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Return `operand` with its axes in the order `permutation`."""
    return structure.transpose(as_array(operand), as_axes(permutation))


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Return `operand` reversed along some axes."""
    x, axes = as_array(operand), as_axes(dimensions)
    if len(set(axes) & set(range(x.ndim))) != len(axes):
        raise TypeError(f"rev: {axes} are not distinct axes of {x.aval}. Count from 0 to {x.ndim - 1}.")
    return structure.rev(x, axes)


def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Return `operand` repeated end to end, `reps[i]` times along axis `i`."""
    x, counts = as_array(operand), as_shape(reps)
    if len(counts) != x.ndim:
        raise TypeError(
            f"tile: reps is {counts} for {x.aval}. Give one count for each axis, or use jnp.tile."
        )
    pairs = list(zip(counts, x.shape, strict=True))
    copies = structure.broadcast_in_dim(x, [size for pair in pairs for size in pair], range(1, 2 * x.ndim, 2))
    return structure.reshape(copies, list(map(prod, pairs)))


def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[Sequence[int]]) -> Array:
    """Return `operand` with a scalar put before, after and between its elements. Negative edges trim it."""
    config = tuple(map(as_shape, padding_config))
    return slicing.pad_p.apply(as_array(operand), as_array(padding_value), padding_config=config)


def _some_arrays(name: str, operands: Iterable[ArrayLike]) -> list[Array]:
    arrays = [as_array(operand) for operand in operands]
    if not arrays:
        raise ValueError(f"{name} requires a non-empty sequence of arrays. Pass at least one.")
    return arrays


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Return the arrays joined along an axis that they have."""
    arrays = _some_arrays("concatenate", operands)
    if not 0 <= dimension < arrays[0].ndim:
        raise TypeError(f"concatenate: {arrays[0].aval} has no axis {dimension}. Count from 0.")
    return slicing.concatenate(arrays, operator.index(dimension))


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Return arrays of one shape joined along a new axis."""
    arrays = _some_arrays("stack", operands)
    if len({x.shape for x in arrays}) > 1:
        raise ValueError(f"stack: the shapes {[x.shape for x in arrays]} differ. Pass arrays of one shape.")
    axis = canonical_axis(axis, arrays[0].ndim + 1)
    return slicing.concatenate([structure.reshape(x, inserted(x.shape, axis, 1)) for x in arrays], axis)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Return consecutive parts of `operand` that have `sizes` along an axis."""
    x, sizes = as_array(operand), as_shape(sizes)
    axis = canonical_axis(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or any(size < 0 for size in sizes):
        raise ValueError(
            f"split: cannot cut axis {axis} of {x.aval} into {sizes}. The sizes must add up to "
            f"{x.shape[axis]}, and none may be negative."
        )
    return [slicing.slice_in_dim(x, end - size, end, axis) for size, end in zip(sizes, accumulate(sizes))]


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """Return the slices of `x` along an axis, each without that axis."""
    array = as_array(x)
    axis = canonical_axis(axis, array.ndim)
    return tuple(structure.squeeze(part, [axis]) for part in split(array, (1,) * array.shape[axis], axis))
