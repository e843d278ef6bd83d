"""Functions that take slices out of an array or put new ones in."""

import operator
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic, larger, smaller
from pullback.core.tracing import is_concrete
from pullback.core.types import array_type
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arguments import reject_out, static_integer
from pullback.numpy.index_arrays import contents, flat_mask, in_range, ranks, true_positions
from pullback.numpy.indexing import getitem
from pullback.numpy.indexing_functions import index_operand, integer_operand, take, with_axis
from pullback.numpy.indexing_updates import At
from pullback.numpy.promotion import as_operand, broadcast_shapes
from pullback.primitives.addressing import index_dtype, wrap_negative
from pullback.primitives.base import inserted, without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate, slice_in_dim
from pullback.primitives.sorting import sort
from pullback.primitives.structure import (
    broadcast_in_dim,
    broadcast_to,
    full,
    iota,
    moveaxis,
    reshape,
)

__all__ = ["compress", "delete", "extract", "insert"]


def _compress(name: str, mask: Array, x: Array, axis: int, size: int | None, fill_value: Any) -> Array:
    length = x.shape[axis]
    if mask.size > length:
        extra = slice_in_dim(mask, length, mask.size)
        if size is None and contents(extra, f"{name} without a static size=").any():
            raise ValueError(
                f"{name}: condition contains entries that are out of bounds for {length} elements."
            )
        mask = slice_in_dim(mask, 0, length)
    if size is not None and not 0 <= static_integer(name, "size", size) <= length:
        raise ValueError(f"{name}: size must lie between 0 and the length of the axis, {length}; got {size}.")
    positions = true_positions(name, mask, size)
    out = take(x, positions, axis, mode="clip")
    if size is None:
        return out
    fill = broadcast_to(convert(as_operand(name, fill_value), x.dtype, x.weak_type), out.shape)
    return select(broadcast_in_dim(positions >= 0, out.shape, [axis]), out, fill)


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """Return the slices along an axis at which a vector is true. Under `jit`, give the result's `size`."""
    reject_out("compress", out)
    mask = as_operand("compress", condition)
    if mask.ndim != 1:
        raise ValueError(f"compress: condition must be a 1D array, got {mask.aval}. For more, use extract.")
    return _compress(
        "compress", flat_mask(mask), *with_axis(as_operand("compress", a, 1), axis), size, fill_value
    )


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """Return the elements at which `condition` is true, as a vector. Under `jit`, give its `size`."""
    mask = flat_mask(as_operand("extract", condition))
    return _compress("extract", mask, *with_axis(as_operand("extract", arr, 1), None), size, fill_value)


def delete(
    arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """Return the array without some slices along an axis. Traced indices need `assume_unique_indices`."""
    x, axis = with_axis(as_operand("delete", arr), axis)
    length = x.shape[axis]
    if not isinstance(obj, slice):
        obj = index_operand("delete", obj, 1)
        if obj.dtype is dtypes.BOOL and not obj.ndim:
            obj = convert(obj, dtypes.INT32)
        if obj.dtype not in dtypes.INTEGER and (obj.dtype is not dtypes.BOOL or obj.shape != (length,)):
            raise ValueError(f"delete: obj must be a slice, integers or {length} booleans, got {obj.aval}.")
        if assume_unique_indices and obj.dtype in dtypes.INTEGER and not is_concrete(obj):
            kept = At(full(array_type((length,), dtypes.BOOL), True))[obj].set(False)
            return take(x, true_positions("delete", kept, length - obj.size), axis, mode="clip")
    gone = obj if isinstance(obj, slice) else contents(obj, "delete without assume_unique_indices=True")
    if isinstance(gone, np.ndarray) and not gone.ndim and not -length <= int(gone) < length:
        raise ValueError(f"delete: index {gone} is out of bounds for axis {axis} with size {length}.")
    if is_symbolic(length) and isinstance(gone, np.ndarray) and not gone.ndim:
        cut = int(gone) + length * (int(gone) < 0)
        return concatenate([slice_in_dim(x, 0, cut, axis), slice_in_dim(x, cut + 1, length, axis)], axis)
    keep = np.ones(operator.index(length), bool)
    keep[gone] = False
    # What is left of one or two runs is a view.
    runs = np.flatnonzero(np.diff(keep, prepend=False, append=False)).reshape(-1, 2)
    if 1 <= len(runs) <= 2:
        return concatenate([slice_in_dim(x, start, stop, axis) for start, stop in runs.tolist()], axis)
    return getitem(x, (*[slice(None)] * axis, keep))


def insert(arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None) -> Array:
    """Return the array with `values` put in before the indices `obj`, which are clipped, along an axis."""
    x, axis = with_axis(as_operand("insert", arr), axis)
    length, new = x.shape[axis], convert(as_operand("insert", values, 2), x.dtype, x.weak_type)
    if isinstance(obj, slice):
        obj = np.arange(*obj.indices(length))
    positions = integer_operand("insert", obj, 1, ValueError)
    if positions.ndim > 1:
        raise ValueError(f"insert: obj must be a slice, a vector or a scalar, got {positions.aval}.")
    new = reshape(new, (1,) * (x.ndim - new.ndim) + new.shape)
    if not positions.ndim:
        new = moveaxis(new, 0, axis)
    count = new.shape[axis] if positions.size == 1 else positions.size
    shape = inserted(without(x.shape, [axis]), axis, count)
    if broadcast_shapes(new.shape, shape) != shape:
        raise ValueError(f"insert: values of shape {new.shape} do not broadcast to the new part's {shape}.")
    new = broadcast_to(new, shape)
    if positions.size == 1 and is_concrete(positions):
        position = contents(positions, "insert").item()
        cut = smaller(larger(position + length if position < 0 else position, 0), length)
        return concatenate([slice_in_dim(x, 0, cut, axis), new, slice_in_dim(x, cut, length, axis)], axis)
    sources = _insertion_order(broadcast_to(reshape(positions, (positions.size,)), (count,)), length)
    return take(concatenate([x, new], axis), sources, axis, mode="clip", unique_indices=True)


def _insertion_order(positions: Array, length: int) -> Array:
    """Return where each element of the result stands among the old elements followed by the new ones."""
    dtype = index_dtype(length + positions.size)
    places = convert(in_range("insert", wrap_negative(positions, length), length + 1, "clip", "index"), dtype)
    count, serials = positions.size, iota(dtype, positions.shape, 0)
    places, order = sort([places, serials], 0)
    new = At(full(array_type((length + count,), dtype), -1))[places + serials].set(order + length)
    return select(new < 0, ranks(new < 0), new)
