"""Functions that read, replace or count elements at given positions."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import smaller
from pullback.core.types import Shape, array_type, canonical_axis
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy.arguments import is_eager, reject_out, static_integer
from pullback.numpy.index_arrays import contents, flat_mask, in_range, ranks, static_size
from pullback.numpy.indexing import eager_read
from pullback.numpy.indexing_updates import At
from pullback.numpy.promotion import as_operand, broadcast_shapes, promote_dtypes
from pullback.numpy.replay import replayed
from pullback.primitives.addressing import (
    CLIP,
    FILL_OR_DROP,
    ONE_HOT,
    GatherDimensionNumbers,
    GatherScatterMode,
    Mode,
    as_indices,
    index_dtype,
    index_vectors,
    modulo,
    wrap_negative,
)
from pullback.primitives.base import inserted, without
from pullback.primitives.checks import check_index
from pullback.primitives.elementwise import convert, select, select_n_p
from pullback.primitives.gather import gather, static_fill_value
from pullback.primitives.slicing import span_of
from pullback.primitives.structure import broadcast_to, full, iota, reshape

__all__ = ["bincount", "choose", "fill_diagonal", "place", "put", "put_along_axis", "take", "take_along_axis"]

# Past this size the gather's set-up no longer shows, and index vectors would be too large to cache.
_LARGEST_WITH_LANES = 16384


def index_operand(name: str, indices: Any, position: int) -> Array:
    """Like `as_operand`, but NumPy integers too large for the narrowed dtype stay out of bounds."""
    return (
        as_indices(indices)
        if isinstance(indices, np.ndarray | np.generic)
        else as_operand(name, indices, position)
    )


def integer_operand(name: str, indices: Any, position: int, error: type[Exception] = TypeError) -> Array:
    """Return an argument of the function `name` as an array of indices."""
    array = index_operand(name, indices, position)
    if array.dtype not in dtypes.INTEGER:
        raise error(f"{name}: indices must have an integer type, got {array.aval}. Convert them with astype.")
    return array


def with_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """Return an array and the axis counted from the front. None stands for the flattened array's."""
    return (reshape(x, (x.size,)), 0) if axis is None else (x, canonical_axis(axis, x.ndim))


@replayed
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
    reject_out("take", out)
    x, axis = with_axis(as_operand("take", a), axis)
    positions, size = integer_operand("take", indices, 1, ValueError), x.shape[axis]
    if mode not in (None, "fill", "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f'take: the mode {mode!r} is not supported. Use "fill", "clip" or "wrap".')
    if size == 0:
        if positions.size:
            raise IndexError(f"Cannot do a non-empty jnp.take() from an empty axis of {x.aval}.")
        return full(x.aval.update(x.shape[:axis] + positions.shape + x.shape[axis + 1 :]), 0)
    fill = static_fill_value("take", fill_value, x.dtype)
    if mode is None and fill_value is None:
        check_index(positions, x.shape, axis)
    if mode != "clip":
        if (taken := eager_read(x, (slice(None),) * axis + (positions,))) is not None:
            return taken
        positions = modulo(positions, size) if mode == "wrap" else wrap_negative(positions, size)
    window_dims = (*range(axis), *range(axis + positions.ndim, x.ndim + positions.ndim - 1))
    return gather(
        x,
        index_vectors([(positions, range(positions.ndim))], positions.shape),
        GatherDimensionNumbers(window_dims, (axis,), (axis,)),
        (*x.shape[:axis], 1, *x.shape[axis + 1 :]),
        FILL_OR_DROP if mode in (None, "fill") else CLIP,
        fill,
        unique_indices=unique_indices,
        indices_are_sorted=indices_are_sorted,
    )


def _paired(name: str, arr: Any, indices: Any, axis: int | None) -> tuple[Array, Array, int, Shape]:
    """Return the array, the indices, the axis and the shape of the selection."""
    x, axis = with_axis(as_operand(name, arr), axis)
    positions = integer_operand(name, indices, 1)
    if positions.ndim != x.ndim:
        raise ValueError(
            f"{name}: indices and arr must have the same number of dimensions, or one with axis=None; got "
            f"{positions.aval} for {x.aval}. Add the missing axes with None, or reduce with keepdims=True."
        )
    return x, positions, axis, _selection_shape(x.shape, positions.shape, axis)


@lru_cache(maxsize=256)
def _selection_shape(shape: Shape, indices: Shape, axis: int) -> Shape:
    return broadcast_shapes(indices, (*shape[:axis], 1, *shape[axis + 1 :]))


@lru_cache(maxsize=64)
def _lanes(shape: Shape) -> tuple[np.ndarray[Any, Any], ...]:
    return np.indices(shape, sparse=True)


@replayed
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Mode = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool = True,
    out_sharding: object = None,
) -> Array:
    """Return the elements that each lane of `indices` picks from the same lane of `arr` along an axis."""
    x, positions, axis, shape = _paired("take_along_axis", arr, indices, axis)
    chosen, fill = GatherScatterMode.from_any(mode), static_fill_value("take_along_axis", fill_value, x.dtype)
    if x.size == 0:
        return full(x.aval.update(shape), 0)
    if mode is None and fill_value is None:
        check_index(positions, x.shape, axis, wrap_negative_indices)
    if chosen is ONE_HOT:
        chosen, fill = FILL_OR_DROP, 0
    if wrap_negative_indices:
        if is_eager() and x.size <= _LARGEST_WITH_LANES:
            lanes = _lanes(x.shape)
            if (taken := eager_read(x, (*lanes[:axis], positions, *lanes[axis + 1 :]))) is not None:
                return taken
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
        fill,
    )


def _refuse_inplace(name: str, inplace: bool, error: type[Exception] = ValueError) -> None:
    if inplace:
        raise error(f"jnp.{name} cannot modify arrays in-place, as they are immutable. Pass inplace=False.")


def _set(x: Array, index: Any, values: Array, **options: Any) -> Array:
    return At(x)[index].set(values, **options)  # type: ignore[no-any-return]


def _cycled(values: Array, count: int) -> Array:
    """Return a vector of `count` elements that goes through `values` as often as it takes."""
    repeats = -(-count // values.size)
    return span_of(
        reshape(broadcast_to(values, (repeats, *values.shape)), (repeats * values.size,)), 0, count
    )


def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: Mode = None,
) -> Array:
    """Return a copy with `values` where `take_along_axis` would read. `inplace` must be false."""
    _refuse_inplace("put_along_axis", inplace)
    original = as_operand("put_along_axis", arr)
    x, positions, axis, _ = _paired("put_along_axis", original, indices, axis)
    lanes = [
        iota(index_dtype(size), inserted([1] * (x.ndim - 1), at, size), at) if at != axis else positions
        for at, size in enumerate(x.shape)
    ]
    return reshape(_set(x, tuple(lanes), as_operand("put_along_axis", values, 2), mode=mode), original.shape)


def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    """Return a copy with `v`, repeated as needed, at positions in the flattened array.

    Those out of bounds are dropped, unless `mode` is "clip" or "wrap". `inplace` must be false.
    """
    _refuse_inplace("put", inplace)
    x, positions, values = as_operand("put", a), integer_operand("put", ind, 1), as_operand("put", v, 2)
    if mode not in (None, "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f'put: the mode {mode!r} is not supported. Use None, "clip" or "wrap".')
    if not (x.size and positions.size and values.size):
        return x
    if mode is not None:
        positions = in_range("put", positions, x.size, mode, "index")
    values = reshape(_cycled(values, positions.size), positions.shape)
    return reshape(_set(reshape(x, (x.size,)), positions, values, mode="drop"), x.shape)


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """Return a copy with `vals`, in turn and repeated, where `mask` is true. `inplace` must be false."""
    _refuse_inplace("place", inplace)
    x, chosen, values = (as_operand("place", arg, at) for at, arg in enumerate((arr, mask, vals)))
    if chosen.size != x.size or not values.size:
        raise ValueError(
            f"place: got the mask {chosen.aval} and the values {values.aval} for {x.aval}. The mask must "
            "have the size of the array, and the values must not be empty."
        )
    chosen = flat_mask(chosen)
    in_turn = reshape(take(values, ranks(chosen), mode="wrap"), x.shape)
    return select(reshape(chosen, x.shape), _set(x, ..., in_turn), x)


def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True) -> Array:
    """Return a copy with `val`, repeated as needed, on the main diagonal. `inplace` must be false.

    With `wrap`, the diagonal of a tall matrix starts again below each square block, after a gap of a row.
    """
    _refuse_inplace("fill_diagonal", inplace, NotImplementedError)
    x, values = as_operand("fill_diagonal", a), as_operand("fill_diagonal", val, 1)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(
            f"fill_diagonal: the array must be 2-d or have more axes of equal length, got {x.aval}."
        )
    if not (x.size and values.size):
        return x
    if wrap and x.shape[0] > x.shape[1]:
        step = x.shape[1] + 1
        flat = _set(reshape(x, (x.size,)), slice(None, None, step), _cycled(values, -(-x.size // step)))
        return reshape(flat, x.shape)
    steps = iota(index_dtype(x.shape[0]), (smaller(*x.shape),), 0)
    return _set(x, (steps,) * x.ndim, _cycled(values, steps.size), unique_indices=True)


def choose(
    a: ArrayLike, choices: ArrayLike | Sequence[ArrayLike], out: None = None, mode: str = "raise"
) -> Array:
    """Return each element from the choice that `a` numbers. `mode` is "raise", "clip" or "wrap"."""
    reject_out("choose", out)
    numbers = integer_operand("choose", a, 0, ValueError)
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f'choose: the mode {mode!r} is not understood. Use "raise", "clip" or "wrap".')
    if not isinstance(choices, Sequence):
        choices = as_operand("choose", choices, 1)
    if not len(choices):
        raise ValueError("choose: there are no choices. Give at least one array.")
    numbers = in_range("choose", numbers, len(choices), mode, "choice")
    if isinstance(choices, Array):
        shape = broadcast_shapes(numbers.shape, choices.shape[1:])
        stack = reshape(choices, (len(choices), *[1] * (len(shape) + 1 - choices.ndim), *choices.shape[1:]))
        return reshape(take_along_axis(stack, broadcast_to(numbers, (1, *shape)), 0, CLIP), shape)
    cases = promote_dtypes("choose", *choices)
    shape = broadcast_shapes(numbers.shape, *[case.shape for case in cases])
    wide = convert(numbers, dtypes.INT32)
    return convert(select_n_p.apply(*[broadcast_to(x, shape) for x in (wide, *cases)]), cases[0].dtype)


def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: object = None,
) -> Array:
    """Return how often each integer occurs, or the sum of its weights. Negative ones count as 0.

    Under `jit`, give the result's `length`; greater integers are dropped.
    """
    bins = index_operand("bincount", x, 0)
    bins = integer_operand("bincount", convert(bins, dtypes.INT32) if bins.dtype is dtypes.BOOL else bins, 0)
    terms = constant(1, dtypes.default_int()) if weights is None else as_operand("bincount", weights, 1)
    if bins.ndim != 1 or (weights is not None and terms.shape != bins.shape):
        raise ValueError(
            f"bincount: x must be 1-dimensional, and weights must have its shape; got {bins.aval} and "
            f"{None if weights is None else terms.aval}. Flatten both."
        )
    if length is None:
        known = contents(bins, "bincount without a static length=")
        needed = int(known.max(initial=0)) + 1 if known.size else 0
        length = max(needed, static_integer("bincount", "minlength", minlength))
    totals = full(array_type((static_size("bincount", "length", length),), terms.dtype), 0)
    return At(totals)[select(bins < 0, 0, bins)].add(terms, mode="drop", wrap_negative_indices=False)  # type: ignore[no-any-return]
