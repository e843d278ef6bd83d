"""Reading by index. Only arrays of indices cost a gather; everything else is a view."""

from typing import Any

import numpy as np

from pullback.core.tracebacks import hide_frames
from pullback.core.tracing import ambient
from pullback.core.types import array_type
from pullback.core.values import Array
from pullback.numpy.indexing_syntax import Selection, is_basic, numpy_index, select_elements
from pullback.primitives.addressing import (
    FILL_OR_DROP,
    PROMISE_IN_BOUNDS,
    GatherDimensionNumbers,
    GatherScatterMode,
    index_vectors,
)
from pullback.primitives.dynamic_slicing import ORIGIN, dynamic_slice
from pullback.primitives.gather import gather
from pullback.primitives.slicing import slice_in_dim, strided_box
from pullback.primitives.structure import full, reshape, rev, squeeze


def getitem(x: Array, index: Any) -> Array:
    """Return `x[index]`. Arrays of indices are clamped to the bounds; a literal outside them is an error."""
    try:
        out = eager_read(x, index)
        if out is not None:
            return out
        # The commonest index of a traced array, as in an unrolled loop or an unpacking, needs no analysis.
        if type(index) is int and x.ndim and type(size := x.shape[0]) is int and -size <= index < size:
            return squeeze(slice_in_dim(x, index % size, index % size + 1), (0,))
        return read(x, select_elements(x.shape, index, strict=True))
    except Exception as error:
        hide_frames(error)
        raise


def eager_read(x: Array, index: Any) -> Array | None:
    """Return `x[index]` straight from NumPy, if nothing is being traced and the index is known and valid."""
    if type(x) is not Array or ambient.trace is not ambient.eager:
        return None
    if not is_basic(index) and (index := numpy_index(index)) is None:
        return None
    try:
        out = np.asarray(x._contents[index])
    except (IndexError, TypeError, OverflowError):
        return None  # The general path explains the error, or applies the mode that forgives it.
    aval = x.aval
    return Array(array_type(out.shape, aval.dtype, aval.weak_type, aval.varying), out)


def read(
    x: Array,
    selection: Selection,
    mode: GatherScatterMode = PROMISE_IN_BOUNDS,
    fill_value: Any = None,
    **promises: bool,
) -> Array:
    """Return the selected elements. `fill_value` and `promises` are as `gather` takes them."""
    spans, _, picked, points, spans_before, shape = selection
    if 0 in shape:
        return full(x.aval.update(shape), 0)
    if x.size == 0:
        raise IndexError(f"Cannot pick elements of {x.aval}, which has none. Check for this case first.")
    x = _static_part(x, selection)
    dropped = tuple(axis for axis in range(x.ndim) if axis not in spans)
    if picked:
        sizes = tuple(1 if axis in picked else size for axis, size in enumerate(x.shape))
        if points or mode is FILL_OR_DROP:
            window_dims = tuple(at + len(points) * (at >= spans_before) for at in range(len(spans)))
            numbers = GatherDimensionNumbers(window_dims, dropped, tuple(picked))
            components = [(part, range(len(points) - part.ndim, len(points))) for part in picked.values()]
            out = gather(x, index_vectors(components, points), numbers, sizes, mode, fill_value, **promises)
            return reshape(out, shape)
        x = dynamic_slice(x, [picked.get(axis, ORIGIN) for axis in range(x.ndim)], sizes)
    return squeeze(x, dropped) if len(shape) == len(spans) else reshape(x, shape)


def _static_part(x: Array, selection: Selection) -> Array:
    """Apply the slices and the known integers, keeping every axis."""
    starts, lengths, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    for axis, position in selection.fixed.items():
        starts[axis], lengths[axis] = position, 1
    for axis, (start, length, step) in selection.spans.items():
        starts[axis] = start if step > 0 else start + (length - 1) * step
        lengths[axis], steps[axis] = length, abs(step)
    backwards = [axis for axis, span in selection.spans.items() if span.step < 0]
    return rev(strided_box(x, starts, lengths, steps), backwards)
