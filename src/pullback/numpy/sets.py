"""Distinct elements, and arrays as sets. Under `jit`, results need a static `size`."""

from math import prod
from typing import Any, NamedTuple

from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.types import array_type
from pullback.core.values import Array, ArrayLike, zeros
from pullback.numpy.arguments import as_axis
from pullback.numpy.conversion import cast
from pullback.numpy.index_arrays import ranks, static_size, true_positions
from pullback.numpy.indexing_functions import take
from pullback.numpy.indexing_updates import At
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate, pad
from pullback.primitives.sorting import searchsorted_p, sort, sorting_positions
from pullback.primitives.structure import broadcast_in_dim, broadcast_to, full, iota, moveaxis, reshape

__all__ = [
    "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip

# Comparing every pair costs less than sorting and searching, up to this many elements to look among.
_MOST_COMPARED = 16


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: Array
    inverse_indices: Array


def _flat(x: Array) -> Array:
    return reshape(x, (x.size,))


def _run_starts(ordered: Array, equal_nan: bool = True) -> Array:
    """Tell which slices along the first axis differ from the one before."""
    if not ordered.shape[0]:
        return zeros(array_type((0,), dtypes.BOOL))
    earlier, later = ordered[:-1], ordered[1:]
    differs = earlier != later
    if equal_nan and ordered.dtype in dtypes.INEXACT:
        differs &= (earlier == earlier) | (later == later)
    return pad(differs.any(tuple(range(1, ordered.ndim))), True, [(1, 0, 0)])


def _chosen(name: str, x: Array, positions: Array, size: int | None, fill_value: Any) -> Array:
    """Return the slices of `x` at `positions`, and for each -1 the fill, or else the first slice chosen."""
    shape = (positions.size, *x.shape[1:])
    out = take(x, select(positions < 0, positions[:1], positions), 0, mode="clip") if x.shape[0] else None
    if out is not None and (size is None or fill_value is None):
        return out
    fill = broadcast_to(cast(name, 0 if fill_value is None else fill_value, x.dtype), shape)
    return fill if out is None else select(broadcast_in_dim(positions < 0, shape, [0]), fill, out)


def _where(name: str, x: Array, mask: Array, size: int | None, fill_value: Any) -> Array:
    return _chosen(name, x, true_positions(name, mask, size), size, fill_value)


def _unique(
    name: str,
    ar: Any,
    extras: tuple[bool, bool, bool],
    axis: int | None,
    equal_nan: bool,
    size: int | None,
    fill_value: Any,
) -> list[Array]:
    """Return the distinct values, and those that `extras` ask for of first positions, inverse and counts."""
    given, counting = as_operand(name, ar), dtypes.default_int()
    axis = None if axis is None else as_axis(name, axis, given.ndim)
    x = _flat(given) if axis is None else moveaxis(given, axis, 0)
    length = x.shape[0]
    if not length and size is not None and static_size(name, "size", size) and fill_value is None:
        raise ValueError(
            f"{name}: for zero-sized input with nonzero size argument, fill_value must be specified."
        )
    if x.ndim == 1 and not (extras[0] or extras[1]):
        [ordered] = sort([x], 0)
    else:
        columns = list(reshape(x, (length, prod(x.shape[1:]))).T)
        order = sorting_positions(columns, 0, counting) if columns else iota(counting, (length,), 0)
        ordered = take(x, order, 0, mode="clip")
    is_start = _run_starts(ordered, equal_nan)
    starts = true_positions(name, is_start, size)
    results = [moveaxis(_chosen(name, ordered, starts, size, fill_value), 0, axis or 0)]
    if extras[0]:
        results.append(_chosen(name, order, starts, size, None))
    if extras[1]:
        inverse = At(order)[order].set(convert(ranks(is_start), counting), unique_indices=True)
        results.append(reshape(inverse, given.shape) if axis is None else inverse)
    if extras[2]:
        results.append(At(full(starts.aval, 0))[ranks(is_start)].add(1, mode="drop"))
    return results


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or slices along an axis, always sorted.

    With `size`, the result is cut off there, or padded with `fill_value` (the least value by default).
    """
    extras = return_index, return_inverse, return_counts
    results = _unique("unique", ar, extras, axis, equal_nan, size, fill_value)
    return tuple(results) if any(extras) else results[0]


def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """Return the distinct elements with first positions, inverse and counts. NaNs all differ."""
    return UniqueAllResult(*_unique("unique_all", x, (True, True, True), None, False, size, fill_value))


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """Return the distinct elements, and how often each occurs. NaNs all differ."""
    return UniqueCountsResult(
        *_unique("unique_counts", x, (False, False, True), None, False, size, fill_value)
    )


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """Return the distinct elements, and the place of each element of `x` among them. NaNs all differ."""
    return UniqueInverseResult(
        *_unique("unique_inverse", x, (False, True, False), None, False, size, fill_value)
    )


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None) -> Array:
    """Return the distinct elements. NaNs all differ."""
    return _unique("unique_values", x, (False, False, False), None, False, size, fill_value)[0]


def _found(values: Array, ordered: Array) -> tuple[Array, Array]:
    """Tell which values a sorted vector holds, and return the first place of each that it does."""
    places = searchsorted_p.apply(ordered, values, side="left")
    if not ordered.size:
        return full(array_type(values.shape, dtypes.BOOL), False), places
    if not at_most(1, ordered.size):  # A symbolic size may turn out to be 0, which leaves nothing to take.
        padded = concatenate([ordered, full(array_type((1,), ordered.dtype), 0)], 0)
        return (places < ordered.size) & (take(padded, places, mode="clip") == values), places
    return take(ordered, places, mode="clip") == values, places


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Tell which elements are among `test_elements`. `assume_unique` and `method` are mere hints."""
    if method not in ("auto", "compare_all", "binary_search", "sort"):
        raise ValueError(
            f"isin: there is no method {method!r}. Use 'auto', 'compare_all', 'binary_search' or 'sort'."
        )
    x, members = promote_dtypes("isin", element, test_elements)
    if at_most(members.size, _MOST_COMPARED):
        found = (reshape(members, (members.size, *[1] * x.ndim)) == x[None]).any(0)
    else:
        found = _found(x, sort([_flat(members)], 0)[0])[0]
    return ~found if invert else found  # type: ignore[no-any-return]


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """Return the sorted distinct elements of either array. Padding to `size` is as in `unique`."""
    joined = concatenate([_flat(x) for x in promote_dtypes("union1d", ar1, ar2)], 0)
    return _unique("union1d", joined, (False, False, False), None, True, size, fill_value)[0]


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """Return the sorted distinct elements of both arrays, and if asked their first positions in each.

    Values are padded to `size` as in `unique`, and positions with the size of their array.
    """
    name, counting = "intersect1d", dtypes.default_int()
    (first, first_order), (second, second_order) = (
        sort([_flat(x), iota(counting, (x.size,), 0)], 0) for x in promote_dtypes(name, ar1, ar2)
    )
    is_shared, places = _found(first, second)
    kept = true_positions(name, is_shared & _run_starts(first), size)
    values = _chosen(name, first, kept, size, fill_value)
    if not return_indices:
        return values
    partners = _chosen(name, places, kept, size, -1)
    positions = _chosen(name, first_order, kept, size, first.size)
    return values, positions, _chosen(name, second_order, partners, size, second.size)


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """Return the elements of `ar1` that are not in `ar2`: sorted and distinct, unless `assume_unique`.

    With `size`, the result is cut off there, or padded with `fill_value` (0 by default).
    """
    x, removed = _flat(as_operand("setdiff1d", ar1)), as_operand("setdiff1d", ar2, 1)
    x = x if assume_unique else sort([x], 0)[0]
    kept = isin(x, removed, invert=True)
    return _where(
        "setdiff1d",
        x,
        kept if assume_unique else kept & _run_starts(x),
        size,
        0 if fill_value is None else fill_value,
    )


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """Return the sorted distinct elements that only one array has. Padding to `size` is as in `unique`."""
    first, second = (sort([_flat(x)], 0)[0] for x in promote_dtypes("setxor1d", ar1, ar2))
    alone = [_run_starts(x) & ~_found(x, other)[0] for x, other in ((first, second), (second, first))]
    values, kept = sort([concatenate([first, second], 0), concatenate(alone, 0)], 0)
    return _where("setxor1d", values, kept, size, fill_value)
