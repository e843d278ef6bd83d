"""Finding places in sorted arrays, and interpolating between them."""

from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.values import Array, ArrayLike
from pullback.numpy import joining
from pullback.numpy.index_arrays import clamped
from pullback.numpy.indexing_functions import take
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.numpy.replay import replayed
from pullback.numpy.selection import where
from pullback.primitives.elementwise import convert, select
from pullback.primitives.sorting import searchsorted_p, sort
from pullback.primitives.structure import full, rev

__all__ = ["digitize", "interp", "searchsorted"]

# These choose among JAX's algorithms, which all give the same answer.
_METHODS = ("scan", "scan_unrolled", "sort", "compare_all")


def _table(name: str, table: Any, values: Any, method: str) -> list[Array]:
    if method not in _METHODS:
        raise ValueError(f"{name}: invalid argument method={method!r}. Choose one of {_METHODS}.")
    table, values = promote_dtypes(name, table, values)
    if table.ndim != 1:
        raise ValueError(
            f"{name}: the sorted array should be 1-dimensional, got {table.aval}. For rows, use vmap."
        )
    return [table, values]


@replayed
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *, method: str = "scan"
) -> Array:
    """Return where `v` would go in a sorted vector: to the "left" or "right" of equal elements."""
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: invalid argument side={side!r}, expected 'left' or 'right'.")
    table, values = _table("searchsorted", a, v, method)
    if sorter is not None:
        table = take(table, as_operand("searchsorted", sorter, 3), mode="clip")
    return searchsorted_p.apply(table, values, side=side)


@replayed
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None) -> Array:
    """Return the number of each element's bin. The edges rise or fall; `right` closes bins above."""
    edges, values = _table("digitize", bins, x, method or "scan")
    side = "left" if right else "right"
    if at_most(edges.size, 1):
        return searchsorted_p.apply(edges, values, side=side)
    falling = edges[-1] < edges[0]
    counts = searchsorted_p.apply(select(falling, rev(edges, [0]), edges), values, side=side)
    return select(falling, edges.size - counts, counts)


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """Return the points that fall in the period from 0, with one more beyond each of its ends."""
    xp, fp = sort([xp % period, fp], 0)
    return joining.concatenate([xp[-1:] - period, xp, xp[:1] + period]), joining.concatenate(
        [fp[-1:], fp, fp[:1]]
    )


@replayed
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """Interpolate linearly between the points `(xp, fp)`, of which `xp` must rise unless there is a `period`.

    Beyond the ends, the result is `left` or `right`: a value, None for the end's own, or "extrapolate".
    """
    at, knots = promote_dtypes("interp", x, xp, widen=dtypes.inexact_dtype)
    [heights] = promote_dtypes("interp", fp, widen=dtypes.inexact_dtype)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size or at.dtype in dtypes.COMPLEX:
        raise ValueError(
            f"interp: xp and fp must be vectors of one length, at least 1, and x and xp must be real; got "
            f"{at.aval}, {knots.aval} and {heights.aval}."
        )
    if any(isinstance(end, str) and end != "extrapolate" for end in (left, right)):
        raise ValueError(
            f"interp: the only string for left and right is 'extrapolate', got {left!r} and {right!r}."
        )
    if period is not None:
        span = abs(convert(as_operand("interp", period, 5), at.dtype, at.weak_type))
        if span.ndim:
            raise ValueError(f"interp: period must be a scalar, got {span.aval}.")
        at, (knots, heights) = at % span, _one_period(knots, heights, span)
    if knots.size == 1:
        out = heights[0] + full(at.aval, 0)
    else:
        segments = clamped(searchsorted_p.apply(knots, at, side="right") - 1, 0, knots.size - 2)
        start, end, low, high = [
            take(table, segments + step, mode="clip") for table in (knots, heights) for step in (0, 1)
        ]
        is_step = start == end
        ahead = at - start
        if not at_most(2, knots.size):  # With one knot `x` does not matter, so its NaNs reach no gradient.
            ahead = select(full(segments.aval, knots.size) > 1, ahead, 0)
        out = where(is_step, high, low + ahead / select(is_step, 1, end - start) * (high - low))
    for beyond, value, end_value in (at < knots[0], left, heights[0]), (at > knots[-1], right, heights[-1]):
        if period is None and not isinstance(value, str):
            out = where(beyond, end_value if value is None else value, out)
    return out
