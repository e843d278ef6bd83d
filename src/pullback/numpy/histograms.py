"""Counting samples in bins."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import array_type
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy.arguments import static_integer
from pullback.numpy.conversion import asarray, cast
from pullback.numpy.indexing_updates import At
from pullback.numpy.promotion import as_inexact, as_operand, promote_dtypes
from pullback.numpy.ranges import linspace
from pullback.primitives.addressing import index_dtype
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import static_slice
from pullback.primitives.sorting import searchsorted_p
from pullback.primitives.structure import broadcast_in_dim, full, reshape

__all__ = ["histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

Range = Sequence[ArrayLike] | Array | None


def _edges(name: str, x: Array, bins: Any, limits: Range, dtype: DType) -> Array:
    if isinstance(bins, str):
        raise NotImplementedError(
            f"{name}: the string value {bins!r} for bins is not implemented. Give a number."
        )
    if isinstance(bins, Sequence) or np.ndim(bins):
        edges = asarray(bins, dtype)
        if edges.ndim != 1 or not edges.size:
            raise ValueError(f"{name}: bins must be a number or a vector of edges, got {edges.aval}.")
        return edges
    count = static_integer(name, "bins", bins)
    if count < 1:
        raise ValueError(f"{name}: the number of bins must be positive, got {count}.")
    if limits is None:
        limits = (x.min(), x.max()) if x.size else (0, 1)
    if len(limits) != 2:
        raise ValueError(f"{name}: range must be None or a pair of a lower and an upper limit, got {limits}.")
    low, high = (cast(name, limit, dtype) for limit in limits)
    margin = convert(low == high, dtype) / 2
    return linspace(low - margin, high + margin, count + 1, dtype=dtype)  # type: ignore[no-any-return]


def _weights(name: str, weights: Any, shape: tuple[int, ...]) -> Array | None:
    if weights is None:
        return None
    terms = as_operand(name, weights, 3)
    if terms.shape != shape:
        raise ValueError(
            f"{name}: weights should have the shape {shape}, one for each sample; got {terms.aval}."
        )
    return reshape(convert(terms, dtypes.INT32) if terms.dtype is dtypes.BOOL else terms, (terms.size,))


def _totals(columns: Sequence[Array], edges: Sequence[Array], weights: Array | None) -> Array:
    """Return the count or the total weight in each cell. The last bin of an axis holds its upper edge too."""
    # An extra cell at each end of an axis takes what is outside, so no update needs a test.
    shape = tuple(each.size + 1 for each in edges)
    cells = constant(0, index_dtype(prod(shape)))
    for column, each in zip(columns, edges):
        places = searchsorted_p.apply(each, column, side="right")
        cells = cells * (each.size + 1) + select(column == each[-1], each.size - 1, places)
    # Counting in integers goes on where float32 would stall, at 2**24.
    terms = constant(1, dtypes.default_int()) if weights is None else weights
    start = full(array_type((prod(shape),), terms.dtype), 0)
    totals = At(start)[cells].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)
    return static_slice(reshape(totals, shape), [1] * len(shape), [size - 1 for size in shape])


def _density(totals: Array, edges: Sequence[Array]) -> Array:
    totals = convert(totals, dtypes.join((totals.dtype, False), (edges[0].dtype, False))[0])
    density = totals / totals.sum()
    for axis, each in enumerate(edges):
        density = density / broadcast_in_dim(each[1:] - each[:-1], totals.shape, [axis])
    return density  # type: ignore[no-any-return]


def histogram_bin_edges(
    a: ArrayLike, bins: ArrayLike = 10, range: Range = None, weights: ArrayLike | None = None
) -> Array:
    """Return the edges that `histogram` would use. They do not depend on the weights."""
    x = as_inexact("histogram_bin_edges", a)
    return _edges("histogram_bin_edges", x, bins, range, x.dtype)


def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Range = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    out_sharding: object = None,
) -> tuple[Array, Array]:
    """Return the count, weight or density in each bin, and the edges. `bins` is a number or the edges."""
    x, *terms = promote_dtypes(
        "histogram", *([a] if weights is None else [a, weights]), widen=dtypes.inexact_dtype
    )
    edges = _edges("histogram", x, bins, range, x.dtype)
    totals = _totals(
        [reshape(x, (x.size,))], [edges], _weights("histogram", terms[0] if terms else None, x.shape)
    )
    return _density(totals, [edges]) if density else convert(totals, x.dtype), edges


def _joint(
    name: str, columns: Sequence[Array], bins: Any, limits: Sequence[Range] | None, weights: Any, density: Any
) -> tuple[Array, list[Array]]:
    is_shared = isinstance(bins, str) or not (isinstance(bins, Sequence) or np.ndim(bins))
    choices = [bins] * len(columns) if is_shared else bins
    ranges = [None] * len(columns) if limits is None else limits
    if not len(choices) == len(ranges) == len(columns):
        raise ValueError(
            f"{name}: bins and range must have an entry for each of the {len(columns)} dimensions."
        )
    edges = [_edges(name, x, choice, span, x.dtype) for x, choice, span in zip(columns, choices, ranges)]
    totals = _totals(columns, edges, _weights(name, weights, columns[0].shape))
    return _density(totals, edges) if density else totals, edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Sequence[Range] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """Return the histogram of pairs, and the edges along each axis. `bins` serves both axes or is a pair."""
    columns = promote_dtypes("histogram2d", x, y, widen=dtypes.inexact_dtype)
    if columns[0].ndim != 1 or columns[0].shape != columns[1].shape:
        raise ValueError(
            f"histogram2d: x and y must be vectors of one length, got {[c.shape for c in columns]}."
        )
    if (isinstance(bins, Sequence) or np.ndim(bins)) and len(bins) != 2:
        bins = [bins, bins]
    totals, edges = _joint("histogram2d", columns, bins, range, weights, density)
    return totals, edges[0], edges[1]


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Range] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """Return the histogram of the rows of a matrix, with an axis for each column, and its edges."""
    x = as_inexact("histogramdd", sample)
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(f"histogramdd: sample must be a matrix with a row for each point, got {x.aval}.")
    return _joint("histogramdd", list(x.T), bins, range, weights, density)
