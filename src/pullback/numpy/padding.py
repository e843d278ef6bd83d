"""Adding to the ends of axes, in each of NumPy's modes, and trimming them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger, smaller
from pullback.core.tracing import concrete_or_error
from pullback.core.values import Array, ArrayLike, Value
from pullback.numpy import moments, ranges, reductions, shapes
from pullback.numpy.arguments import Axes, as_axes, as_axis, static_integer
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand
from pullback.numpy.vectorization import apply_along_axis
from pullback.primitives import slicing
from pullback.primitives.arithmetic import round_p
from pullback.primitives.base import without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate, slice_in_dim, span_of
from pullback.primitives.structure import broadcast_to, rev

__all__ = ["pad", "trim_zeros"]

# For the start and the end of an axis.
_Pair = tuple[Any, Any]


def _pairs(parameter: str, given: Any, rank: int) -> list[_Pair]:
    """Spell out an argument that is one value, one pair, or either for each axis."""

    def unpacked(value: Any) -> Any:
        if isinstance(value, list | tuple) or (isinstance(value, Value | np.ndarray) and value.ndim):
            return [unpacked(item) for item in value]
        return value

    rows = unpacked(given)
    rows = rows if isinstance(rows, list) else [rows]
    rows = rows if all(isinstance(row, list) for row in rows) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) or list in map(type, row) for row in rows):
        raise ValueError(
            f"pad: {parameter}={given} does not fit {rank} axes. Give one value, one pair (before, after), "
            "or a pair for each axis."
        )
    return [(row[0], row[-1]) for row in (rows * rank)[:rank]]


def _widths(pad_width: Any, rank: int) -> list[_Pair]:
    if isinstance(pad_width, dict):
        by_axis = {
            as_axis("pad", axis, rank): _pairs("pad_width", pair, 1)[0] for axis, pair in pad_width.items()
        }
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(rank)]
    widths = [
        (static_integer("pad", "pad_width", before), static_integer("pad", "pad_width", after))
        for before, after in _pairs("pad_width", pad_width, rank)
    ]
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError(
            f"pad: pad_width can't contain negative values, got {pad_width}. Slice the array instead."
        )
    return widths


def _constant(x: Array, widths: list[_Pair], constant_values: Any = 0) -> Array:
    def fill(value: Any) -> Array:
        return cast("pad", value, x.dtype, x.weak_type)

    if not isinstance(constant_values, list | tuple) and not np.ndim(constant_values):
        return slicing.pad(x, fill(constant_values), [(before, after, 0) for before, after in widths])
    for axis, values in enumerate(_pairs("constant_values", constant_values, x.ndim)):
        for value, amounts in zip(values, [(widths[axis][0], 0, 0), (0, widths[axis][1], 0)]):
            x = slicing.pad(x, fill(value), [amounts if at == axis else (0, 0, 0) for at in range(x.ndim)])
    return x


def _first(x: Array, count: int, axis: int) -> Array:
    return slice_in_dim(x, 0, count, axis)


def _last(x: Array, count: int, axis: int) -> Array:
    return slice_in_dim(x, x.shape[axis] - count, x.shape[axis], axis)


def _spread(layer: Array, count: int, axis: int) -> Array:
    return broadcast_to(layer, (*layer.shape[:axis], count, *layer.shape[axis + 1 :]))


def _edge(x: Array, axis: int, before: int, after: int) -> list[Array]:
    return [_spread(_first(x, 1, axis), before, axis), x, _spread(_last(x, 1, axis), after, axis)]


def _folded(x: Array, axis: int, before: int, after: int, fold: Callable[[Array], Array]) -> list[Array]:
    """Gather the ends, where the number of times that they repeat the array is not known."""
    outside = ranges.arange(-before, 0), ranges.arange(after) + x.shape[axis]
    start, end = (x.take(fold(positions), axis, mode="clip") for positions in outside)
    return [start, x, end]


def _wrap(x: Array, axis: int, before: int, after: int) -> list[Array]:
    length = x.shape[axis]
    if at_most(before, length) and at_most(after, length):
        return [_last(x, before, axis), x, _first(x, after, axis)]
    if is_symbolic(length, before, after):
        return _folded(x, axis, before, after, lambda positions: positions % length)
    copies = before // length + 1 + after // length
    repeated = broadcast_to(shapes.expand_dims(x, axis), (*x.shape[:axis], copies, *x.shape[axis:]))
    whole = shapes.reshape(repeated, (*x.shape[:axis], copies * length, *x.shape[axis + 1 :]))
    return [_last(x, before % length, axis), whole, _first(x, after % length, axis)]


def _mirror(
    skip: int, x: Array, axis: int, before: int, after: int, reflect_type: str = "even"
) -> list[Array]:
    """Reflect about the edge. `skip` is 1 if the edge itself is not repeated."""
    if reflect_type not in ("even", "odd"):
        raise ValueError(f"pad: reflect_type must be 'even' or 'odd', got {reflect_type!r}.")
    period = x.shape[axis] - skip
    if period == 0:
        return _edge(x, axis, before, after)

    if (
        reflect_type == "even"
        and is_symbolic(period, before, after)
        and not at_most(larger(before, after), period)
    ):

        def fold(positions: Array) -> Array:
            phase = positions % (2 * period)
            return select(phase < period + skip, phase, 2 * period - 1 + skip - phase)

        return _folded(x, axis, before, after, fold)

    def image(part: Array, edge: Array) -> Array:
        return rev(part, [axis]) if reflect_type == "even" else 2 * edge - rev(part, [axis])

    while before != 0 or after != 0:
        # Only whole periods can be mirrored again, and their number triples each time.
        length = x.shape[axis]
        low, high = (min(width, length - skip) for width in (before, after))
        if low < before or high < after:
            low, high = (min(width, (length - skip) // period * period) for width in (before, after))
        start = image(slice_in_dim(x, skip, skip + low, axis), _first(x, 1, axis))
        end = image(slice_in_dim(x, length - skip - high, length - skip, axis), _last(x, 1, axis))
        x, before, after = concatenate([start, x, end], axis), before - low, after - high
    return [x]


def _ramp(x: Array, axis: int, before: int, after: int, end_values: _Pair = (0, 0)) -> list[Array]:
    def towards(edge: Array, outermost: Any, count: int) -> Array:
        ramp = ranges.linspace(outermost, shapes.squeeze(edge, axis), count, False, dtype=x.dtype, axis=axis)
        return convert(ramp, x.dtype, x.weak_type)

    end = towards(_last(x, 1, axis), end_values[1], after)
    return [towards(_first(x, 1, axis), end_values[0], before), x, rev(end, [axis])]


def _statistic(
    function: Callable[..., Array],
    x: Array,
    axis: int,
    before: int,
    after: int,
    stat_length: _Pair = (None, None),
) -> list[Array]:
    def summary(take: Callable[..., Array], count: Any, width: int) -> Array:
        count = (
            x.shape[axis]
            if count is None
            else smaller(static_integer("pad", "stat_length", count), x.shape[axis])
        )
        if count <= 0:
            raise ValueError(f"pad: a stat_length of {count} leaves no values to pad with. Give at least 1.")
        value = function(take(x, count, axis), axis, keepdims=True)
        if x.dtype not in dtypes.INEXACT and value.dtype in dtypes.FLOATING:
            value = round_p.apply(value, rounding_method=1)
        return _spread(convert(value, x.dtype, x.weak_type), width, axis)

    return [summary(_first, stat_length[0], before), x, summary(_last, stat_length[1], after)]


def _median(x: Array, axis: int, keepdims: bool) -> Array:
    length = x.shape[axis]
    middle = span_of(x.sort(axis), (length - 1) // 2, 2 - length % 2, axis)
    return select(
        reductions.any(x != x, axis, keepdims=keepdims), np.nan, moments.mean(middle, axis, keepdims=keepdims)
    )


# For each mode that reads the array: the parts along one axis, and the option that it takes.
_MODES: dict[str, tuple[Callable[..., list[Array]], str | None]] = {
    "edge": (_edge, None),
    "wrap": (_wrap, None),
    "reflect": (partial(_mirror, 1), "reflect_type"),
    "symmetric": (partial(_mirror, 0), "reflect_type"),
    "linear_ramp": (_ramp, "end_values"),
    "maximum": (partial(_statistic, reductions.max), "stat_length"),
    "minimum": (partial(_statistic, reductions.min), "stat_length"),
    "mean": (partial(_statistic, moments.mean), "stat_length"),
    "median": (partial(_statistic, _median), "stat_length"),
}
_OPTIONS = {"constant": "constant_values", "empty": None} | {mode: row[1] for mode, row in _MODES.items()}


def pad(
    array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any
) -> Array:
    """Extend an array at both ends of its axes, in any of NumPy's modes.

    A function as `mode` maps each zero-padded vector, its widths, the axis and `kwargs` to the result.
    """
    x = as_operand("pad", array)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        x = _constant(x, widths)
        for axis, pair in enumerate(widths):
            x = apply_along_axis(mode, axis, x, pair, axis, kwargs)
        return x
    if mode not in _OPTIONS:
        raise NotImplementedError(f"pad: there is no mode {mode!r}. Choose one of {list(_OPTIONS)}.")
    if unknown := kwargs.keys() - {_OPTIONS[mode]}:
        raise ValueError(f"pad: unsupported keyword arguments for mode {mode!r}: {unknown}. Leave them out.")
    if mode not in _MODES:
        return _constant(x, widths, **kwargs)
    for axis, (before, after) in enumerate(widths):
        if before == after == 0:
            continue
        if x.shape[axis] == 0:
            raise ValueError(f"pad: can't extend empty axis {axis} in mode {mode!r}. Use mode='constant'.")
        options = {
            option: value if option == "reflect_type" else _pairs(option, value, x.ndim)[axis]
            for option, value in kwargs.items()
        }
        x = concatenate(
            [part for part in _MODES[mode][0](x, axis, before, after, **options) if part.shape[axis]], axis
        )
    return x


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> Array:
    """Cut layers of zeros off the front ("f") and the back ("b") of axes. The array cannot be traced."""
    x, ends = as_operand("trim_zeros", filt), set(trim.lower())
    if not ends or not ends <= set("fb"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', got {trim!r}.")
    nonzero = concrete_or_error(np.asarray, x, "jnp.trim_zeros") != 0
    for at in as_axes("trim_zeros", axis, x.ndim):
        found = np.flatnonzero(nonzero.any(without(range(x.ndim), [at]))).tolist()
        start = found[0] if found and "f" in ends else 0
        x = slice_in_dim(x, start, 0 if not found else found[-1] + 1 if "b" in ends else x.shape[at], at)
    return x
