"""Stable orders along the last axis of NumPy arrays, built on NumPy's unstable, vectorised sort."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core import dtypes

# From about here on, packing pays: 65536 floats take 0.35 ms packed, and 4.3 ms by NumPy's stable sort.
_SMALLEST_PACKED = 1024
# The greatest elements are sifted from rows with at least this many times as many, in groups of this size.
_FEWEST_PER_CHOSEN = 16
_LARGEST_GROUP = 32
# Up to this many greatest elements, in rows up to this long, are found sooner one by one.
_MOST_STRUCK, _LONGEST_STRUCK = 5, 1024
_SIGN = np.int32(-(2**31))


def _native(x: NDArray[Any]) -> NDArray[Any]:
    """Return the same values in a dtype for which NumPy has fast loops."""
    return x.astype(np.float32) if x.dtype in dtypes.HALF else x


def _ordered_bits(x: NDArray[Any]) -> NDArray[Any]:
    """Return integers in IEEE 754's total order of `x`, which tells zeros and NaNs apart by their signs."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(dtypes.signed_dtype(x.dtype))
    flips: NDArray[Any] = bits >> (8 * x.itemsize - 1)
    flips &= np.iinfo(bits.dtype).max
    flips ^= bits
    return flips


def _digits(key: NDArray[Any]) -> list[NDArray[Any]]:
    """Return arrays of int32, the least significant first, that order the elements as `key` does."""
    if key.dtype.kind == "f":
        key = key + 0  # Both zeros become positive.
        key[key != key] = np.nan
        key = _ordered_bits(key)
    if key.itemsize == 8:
        return [key.astype(np.int32) ^ _SIGN, *_digits((key >> 32).astype(f"{key.dtype.kind}4"))]
    return [key.view(np.int32) ^ _SIGN if key.dtype == np.uint32 else key]


def _packed_order(digit: NDArray[Any]) -> NDArray[Any]:
    """Sort words that hold a digit above its position: no two are equal, so stability comes free."""
    words = np.left_shift(digit, 32, dtype=np.int64, order="C")
    words |= np.arange(digit.shape[-1])
    words.sort()
    words &= 2**32 - 1
    return words  # type: ignore[no-any-return]


def picked(x: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    """Return the elements at `positions` along the last axis."""
    if x.ndim == 1:
        return x.take(positions)
    starts = np.arange(0, x.size, x.shape[-1] or 1).reshape(*x.shape[:-1], 1) if x.size else 0
    return x.take(positions + starts)  # type: ignore[no-any-return]


def stable_order(keys: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Return the positions that sort by the first key, then by the second, and so on. NaN comes last."""
    parts = [part for x in keys for part in ((x.real, x.imag) if x.dtype.kind == "c" else (_native(x),))]
    if parts[0].size < _SMALLEST_PACKED or parts[0].shape[-1] > 2**32:
        return parts[0].argsort(kind="stable") if len(parts) == 1 else np.lexsort(parts[::-1])
    first, *later = [digit for part in reversed(parts) for digit in _digits(part)]
    order = _packed_order(first)
    for digit in later:
        order = picked(order, _packed_order(picked(digit, order)))
    return order


def sorted_values(x: NDArray[Any]) -> NDArray[Any]:
    """Return real numbers or booleans in rising order. Zeros and NaNs keep their order and their bits."""
    x = _native(x)
    out = x.copy()
    if x.size < _SMALLEST_PACKED:
        out.sort(kind="stable")
        return out
    out.sort()
    if x.dtype.kind == "f":
        if (zeros := x == 0).any():
            out[out == 0] = x[zeros]
        if np.isnan(out[..., -1]).any():
            out[out != out] = x[x != x]
    return out


def _struck_out(x: NDArray[Any], count: int) -> NDArray[Any] | None:
    """Find the greatest elements one by one, or give None if some cannot be told from those struck out."""
    bits = _ordered_bits(x)
    rows = np.array(bits, order="C", copy=bits is x or None).reshape(-1, x.shape[-1])
    flat, starts, least = rows.reshape(-1), np.arange(0, x.size, x.shape[-1]), dtypes.extremes(rows.dtype)[0]
    positions = np.empty((len(rows), count), np.intp)
    for column in positions.T:
        column[:] = rows.argmax(1)
        if (flat[places := starts + column] == least).any():
            return None
        flat[places] = least
    return positions.reshape(*x.shape[:-1], count)


def greatest_positions(x: NDArray[Any], count: int) -> NDArray[Any]:
    """Return where the `count` greatest elements are, in IEEE 754's total order; of equals, the first."""
    x, length = _native(x), x.shape[-1]
    if x.size < _SMALLEST_PACKED or not 0 < count * _FEWEST_PER_CHOSEN <= length:
        return stable_order([~_ordered_bits(x)])[..., :count]
    are_few = count <= _MOST_STRUCK and length <= _LONGEST_STRUCK
    if are_few and (positions := _struck_out(x, count)) is not None:
        return positions
    # At least `count` elements reach the `count`th greatest of the groups' maxima, and seldom many more do.
    rows, depth = x.reshape(-1, length), min(_LARGEST_GROUP, length // (4 * count))
    grouped = length - length % depth
    maxima = rows[:, :grouped].reshape(len(rows), depth, -1).max(1)
    if x.dtype.kind == "f" and (np.isnan(maxima).any() or np.isnan(rows[:, grouped:]).any()):
        return greatest_positions(_ordered_bits(x), count)
    maxima.partition(-count)
    candidates = np.flatnonzero(rows >= maxima[:, -count, None])
    owners = (candidates // length).astype(np.min_scalar_type(len(rows)))
    ranked = candidates[stable_order([owners, ~_ordered_bits(rows.take(candidates))])]
    starts = owners.searchsorted(np.arange(len(rows), dtype=owners.dtype))
    return (ranked[starts[:, None] + np.arange(count)] % length).reshape(*x.shape[:-1], count)  # type: ignore[no-any-return]
