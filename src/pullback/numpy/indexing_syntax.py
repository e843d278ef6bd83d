"""Reads what stands between square brackets, by NumPy's rules."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import (
    Dimension,
    Size,
    at_most,
    is_symbolic,
    larger,
    smaller,
)
from pullback.core.errors import InconclusiveDimensionOperation, NonConcreteBooleanIndexError
from pullback.core.tracing import is_concrete, known_value
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, Value, constant, is_array_like
from pullback.numpy.promotion import broadcast_shapes, promote_dtypes
from pullback.primitives.addressing import as_indices, index_dtype, wrap_negative
from pullback.primitives.checks import check_index
from pullback.primitives.slicing import concatenate
from pullback.primitives.structure import full, reshape

_BASIC = frozenset({int, slice, type(None), type(...)})
_NUMPY_TYPES = frozenset({np.ndarray, np.int32, np.int64})
# NumPy would take a huge uint64 for a negative index.
_NUMPY_DTYPES = (dtypes.INTEGER | dtypes.BOOLEAN) - {dtypes.UINT64}


class Span(NamedTuple):
    """Evenly spaced positions along an axis, all in bounds."""

    start: int
    length: int
    step: int = 1


class Selection(NamedTuple):
    """The elements that an index selects. Each axis of the array is in `spans`, `fixed` or `picked`."""

    spans: dict[int, Span]
    # Positions that are known and in bounds.
    fixed: dict[int, int]
    # Integer arrays, which broadcast to `points`. Negative ones are already counted from the end.
    picked: dict[int, Array]
    points: Shape
    # How many of the spans come before the points' axes in the result.
    spans_before: int
    # The shape of the result, which also has an axis for each None.
    shape: Shape


def is_basic(index: Any) -> bool:
    """Tell whether an index has only Python integers, slices, None and an ellipsis."""
    return type(index) in _BASIC or (type(index) is tuple and _BASIC.issuperset(map(type, index)))


def numpy_index(index: Any) -> tuple[Any, ...] | None:
    """Return an index of basic items and concrete arrays as NumPy takes it, and None for any other."""
    items = []
    for item in index if type(index) is tuple else (index,):
        plain = item._contents if type(item) is Array else item
        if type(plain) not in _BASIC and not (type(plain) in _NUMPY_TYPES and item.dtype in _NUMPY_DTYPES):
            return None
        items.append(plain)
    return tuple(items)


def select_elements(shape: Shape, index: Any, *, strict: bool, wrap: bool = True) -> Selection:
    """Return what `index` selects in an array of `shape`.

    If `strict`, a literal integer out of bounds is an error, and `checking` looks at the others.
    If `wrap`, negative ones count from the end.
    """
    if isinstance(index, Sequence) and not isinstance(index, tuple | str):
        raise TypeError(
            f"Using a non-tuple sequence for multidimensional indexing is not allowed, got {index!r}. Write "
            "x[jnp.array(seq)] to pick along the first axis, or x[tuple(seq)] for one index for each axis."
        )
    items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    ellipses, indexed = sum([item is ... for item in items]), sum(map(_axes_taken, items))
    if ellipses > 1:
        raise IndexError("An index can only have a single ellipsis ('...'). Write the others as colons.")
    if indexed > len(shape):
        raise IndexError(
            f"Too many indices: array is {len(shape)}-dimensional, but {indexed} were indexed. "
            f"Its shape is {shape}; a new axis is written as None."
        )

    spans: dict[int, Span] = {}
    fixed: dict[int, int] = {}
    picked: dict[int, Array] = {}
    point_shapes: list[Shape] = []
    lengths, axis = [], 0
    # The points' axes replace the advanced indices if those are neighbours, and otherwise come first.
    advanced: list[int] = []
    spans_before = axes_before = 0
    for number, item in enumerate(items if ellipses else [*items, ...]):
        if item is None:
            lengths.append(1)
        elif item is ... or type(item) is slice:
            for _ in range(len(shape) - indexed if item is ... else 1):
                spans[axis] = Span(0, shape[axis]) if item is ... else _as_span(item, shape[axis])
                lengths.append(spans[axis].length)
                axis += 1
        else:
            if not advanced:
                spans_before, axes_before = len(spans), len(lengths)
            advanced.append(number)
            if type(item) is np.ndarray and not item.ndim:
                point_shapes.append((int(item),))
            for positions in _mask_positions(item, shape, axis) if type(item) is np.ndarray else [item]:
                if strict and isinstance(positions, Array):
                    check_index(positions, shape, axis, wrap)
                position = _as_position(positions, axis, shape[axis], strict, wrap)
                if isinstance(position, Array):
                    picked[axis] = position
                    point_shapes.append(position.shape)
                else:
                    fixed[axis] = position
                axis += 1
    if advanced and advanced[-1] - advanced[0] >= len(advanced):
        spans_before = axes_before = 0
    points = point_shapes[0] if len(point_shapes) == 1 else broadcast_shapes(*point_shapes)
    result = (*lengths[:axes_before], *points, *lengths[axes_before:])
    return Selection(spans, fixed, picked, points, spans_before, result)


def _as_item(item: Any) -> Any:
    """Return a basic index unchanged, a mask as a NumPy array, and other integers as an array or tracer."""
    if type(item) in _BASIC or type(item) is Dimension:
        return item
    if isinstance(item, str):
        raise TypeError(f"JAX does not support string indexing; got {item!r}. Index with integers.")
    if isinstance(item, Sequence):
        item = from_sequence(item)
        item = item if item.size else np.zeros(item.shape, dtypes.INT32)
    elif not isinstance(item, Value | np.ndarray | bool | np.bool_) and hasattr(item, "__index__"):
        return operator.index(item)
    if not is_array_like(item):
        raise IndexError(
            f"Cannot index with {item!r}. Only integers, slices (`:`), ellipsis (`...`), newaxis (`None`) "
            "and integer or boolean arrays are valid indices."
        )
    indices = as_indices(item)
    if indices.dtype in dtypes.INTEGER:
        return indices
    if indices.dtype is not dtypes.BOOL:
        raise TypeError(
            f"Indexer must have integer or boolean type, got indexer with type {indices.dtype}. "
            "Convert it with .astype(int)."
        )
    if (mask := known_value(indices)) is None:
        raise NonConcreteBooleanIndexError(
            f"Array boolean indices must be concrete; got the traced {indices.aval}, so the result's size "
            "is unknown. Use jnp.where(mask, x, y), or jnp.nonzero with a fixed size."
        )
    return np.asarray(mask)


def from_sequence(items: Any) -> Any:
    """Return nested lists as a NumPy array, or as a tracer if they hold any."""
    if not isinstance(items, Sequence) or isinstance(items, str):
        return items
    parts = [from_sequence(item) for item in items]
    if all(type(part) is Array or not isinstance(part, Value | Dimension) for part in parts):
        return np.array(parts)
    return concatenate([reshape(part, (1, *part.shape)) for part in promote_dtypes("indexing", *parts)], 0)


def _axes_taken(item: Any) -> int:
    return item.ndim if type(item) is np.ndarray else int(item is not None and item is not ...)


def _mask_positions(mask: Any, shape: Shape, axis: int) -> list[Array]:
    covered = shape[axis : axis + mask.ndim]
    if any(size not in (0, wanted) for size, wanted in zip(mask.shape, covered, strict=True)):
        raise IndexError(
            f"boolean index did not match shape of indexed array from axis {axis} on: got {mask.shape}, "
            f"expected {covered}. A mask needs one element for each position."
        )
    found = np.nonzero(mask) if mask.ndim else ()
    return [constant(positions, index_dtype(size)) for positions, size in zip(found, covered, strict=True)]


def _as_position(item: Any, axis: int, size: int, strict: bool, wrap: bool) -> int | Array:
    """Return a known position in bounds as an integer, and any other as an array."""
    if isinstance(item, Array) and (item.shape or type(item) is not Array):
        return wrap_negative(item, size) if wrap else item
    given = int(item) if type(item) is Array else item
    if is_symbolic(given, size):
        return _symbolic_position(given, axis, size, strict and type(item) is not Array, wrap)
    position: int = given + size if wrap and given < 0 else given
    if 0 <= position < size:
        return position
    # An array must behave as it would if it were traced, so only a literal can be an error.
    if size == 0 or (strict and type(item) is not Array):
        raise IndexError(
            f"index {given} is out of bounds for axis {axis} with size {size}. Correct it, or say what "
            'should happen with x.at[...].get(mode="clip") or x.at[...].set(values, mode="drop").'
        )
    return constant(-1 if position < 0 else size, index_dtype(size))


def _symbolic_position(given: int, axis: int, size: int, strict: bool, wrap: bool) -> int | Array:
    position = given + size if wrap and at_most(given, -1) else given
    if at_most(0, position) and at_most(position + 1, size):
        return position
    if strict:
        is_outside = at_most(size, given) or at_most(given, -size - 1)
        raise (IndexError if is_outside else InconclusiveDimensionOperation)(
            f"index {given} {'is' if is_outside else 'may be'} out of bounds for axis {axis} with size "
            f"{size}. Say more in the shape specification (as 'n + 3' says that a size is at least 4), or "
            'say what should happen with x.at[...].get(mode="clip") or x.at[...].set(values, mode="drop").'
        )
    index = full(array_type((), index_dtype(size)), given)
    return wrap_negative(index, size) if wrap else index


def _as_span(item: slice, size: int) -> Span:
    parts = (item.start, item.stop, item.step)
    if not all(map(is_concrete, parts)):
        raise IndexError(
            "Array slice indices must have static start/stop/step to be used with NumPy indexing syntax, got "
            f"{item}. For a slice of fixed size at a traced place, use lax.dynamic_slice or "
            "lax.dynamic_update_slice."
        )
    if Dimension in map(type, (*parts, size)):
        return _symbolic_span(item, size)
    start, stop, step = item.indices(size)
    length = len(range(start, stop, step))
    return Span(start, length, step if length > 1 else 1) if length else Span(0, 0)


def _symbolic_span(item: slice, size: int) -> Span:
    parts: list[Size] = [
        x if x is None or type(x) is Dimension else operator.index(x)
        for x in (item.start, item.stop, item.step)
    ]
    start, stop, step = parts
    if step == 0:
        raise ValueError("slice step cannot be zero")
    step = 1 if step is None else step
    if step < 0:  # The same positions, counted from the other end.
        start, stop = (None if end is None else -1 - end for end in (start, stop))
        first, length, _ = _symbolic_span(slice(start, stop, -step), size)
        return Span(size - 1 - first, length, step)
    first = 0 if start is None else larger(start + size, 0) if start < 0 else start
    last = size if stop is None else stop + size if stop < 0 else smaller(stop, size)
    return Span(smaller(first, size), -(-larger(last - first, 0) // step), step)
