"""Functions that read or replace elements at given positions."""

from typing import Any

from pullback.core import dtypes
from pullback.core.types import Shape, canonical_axis
from pullback.core.values import Array, ArrayLike, is_array_like
from pullback.numpy.indexing import static_fill_value
from pullback.numpy.indexing_syntax import as_indices
from pullback.numpy.promotion import as_operand, broadcast_shapes
from pullback.primitives.addressing import (
    CLIP,
    FILL_OR_DROP,
    ONE_HOT,
    GatherDimensionNumbers,
    GatherScatterMode,
    index_dtype,
    index_vectors,
    wrap_negative,
)
from pullback.primitives.base import inserted, without
from pullback.primitives.elementwise import convert
from pullback.primitives.gather import gather
from pullback.primitives.structure import full, reshape


def integer_operand(name: str, indices: Any, position: int, error: type[Exception] = TypeError) -> Array:
    """Return an argument of the function `name` as an array of indices."""
    array = as_indices(indices) if is_array_like(indices) else as_operand(name, indices, position)
    if array.dtype not in dtypes.INTEGER:
        raise error(f"{name}: indices must have an integer type, got {array.aval}. Convert them with astype.")
    return array


def along_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """Return an array and the axis counted from the front. None stands for the flattened array's."""
    return (reshape(x, (x.size,)), 0) if axis is None else (x, canonical_axis(axis, x.ndim))


def refuse_out(name: str, out: object) -> None:
    """Raise if the function `name` was given an array to write to."""
    if out is not None:
        raise NotImplementedError(
            f"The 'out' argument to jnp.{name} is not supported. Use the returned array."
        )


def modulo(indices: Array, size: int) -> Array:
    """Return the indices modulo `size`, which their own dtype may be too narrow to hold."""
    return (convert(indices, index_dtype(size)) if indices.dtype.itemsize < 4 else indices) % size


def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return the elements at `indices` along an axis. `mode` is "fill" (the default), "clip" or "wrap"."""
    refuse_out("take", out)
    x, axis = along_axis(as_operand("take", a), axis)
    positions, size = integer_operand("take", indices, 1, ValueError), x.shape[axis]
    if mode not in (None, "fill", "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f'take: the mode {mode!r} is not supported. Use "fill", "clip" or "wrap".')
    if size == 0:
        if positions.size:
            raise IndexError(f"Cannot do a non-empty jnp.take() from an empty axis of {x.aval}.")
        return full(x.aval.update(x.shape[:axis] + positions.shape + x.shape[axis + 1 :]), 0)
    if mode != "clip":
        positions = modulo(positions, size) if mode == "wrap" else wrap_negative(positions, size)
    window_dims = (*range(axis), *range(axis + positions.ndim, x.ndim + positions.ndim - 1))
    return gather(
        x,
        index_vectors([(positions, range(positions.ndim))], positions.shape),
        GatherDimensionNumbers(window_dims, (axis,), (axis,)),
        (*x.shape[:axis], 1, *x.shape[axis + 1 :]),
        FILL_OR_DROP if mode in (None, "fill") else CLIP,
        static_fill_value("take", fill_value, x.dtype),
        unique_indices=unique_indices,
        indices_are_sorted=indices_are_sorted,
    )


def _paired(name: str, arr: Any, indices: Any, axis: int | None) -> tuple[Array, Array, int, Shape]:
    """Return the array, the indices, the axis and the shape of the selection."""
    x, axis = along_axis(as_operand(name, arr), axis)
    positions = integer_operand(name, indices, 1)
    if positions.ndim != x.ndim:
        raise ValueError(
            f"{name}: indices and arr must have the same number of dimensions, or one with axis=None; got "
            f"{positions.aval} for {x.aval}. Add the missing axes with None, or reduce with keepdims=True."
        )
    return x, positions, axis, broadcast_shapes(positions.shape, inserted(without(x.shape, [axis]), axis, 1))


def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: str | GatherScatterMode | None = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool = True,
    out_sharding: object = None,
) -> Array:
    """Return the elements that each lane of `indices` picks from the same lane of `arr` along an axis."""
    x, positions, axis, shape = _paired("take_along_axis", arr, indices, axis)
    chosen = GatherScatterMode.from_any(mode)
    if x.size == 0:
        return full(x.aval.update(shape), 0)
    if chosen is ONE_HOT:
        chosen, fill_value = FILL_OR_DROP, 0
    if wrap_negative_indices:
        positions = wrap_negative(positions, x.shape[axis])
    # Where one index serves a whole axis, that axis is read as a window.
    others = without(range(x.ndim), [axis])
    window = tuple(at for at in others if positions.shape[at] == 1)
    repeated = [at for at in others if at not in window and x.shape[at] == 1]
    shared = without(range(x.ndim), [axis, *window, *repeated])
    kept = without(range(x.ndim), window)
    numbers = GatherDimensionNumbers(
        window, tuple(sorted([axis, *repeated])), (axis,), shared, tuple(map(kept.index, shared))
    )
    return gather(
        x,
        reshape(positions, (*without(positions.shape, window), 1)),
        numbers,
        tuple(size if at in window else 1 for at, size in enumerate(x.shape)),
        chosen,
        static_fill_value("take_along_axis", fill_value, x.dtype),
    )
