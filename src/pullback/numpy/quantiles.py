"""Quantiles, percentiles and medians."""

from collections.abc import Callable
from math import prod
from typing import Any

from pullback.core import dtypes
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic
from pullback.numpy.arguments import Axes, as_axes
from pullback.numpy.lifting import named
from pullback.numpy.promotion import as_inexact
from pullback.numpy.reductions import kept_shape
from pullback.numpy.replay import replayed
from pullback.primitives.addressing import index_dtype
from pullback.primitives.base import without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import span_of
from pullback.primitives.sorting import searchsorted_p, sort, take_along
from pullback.primitives.structure import broadcast_to, full, moveaxis, reshape, transpose

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


class _Samples:
    """The sorted samples, in rows that join the reduced axes. `last` is each row's last valid place."""

    def __init__(
        self, name: str, a: Any, axis: Axes, skips_nan: bool, in_place: bool, weights: Any = None
    ) -> None:
        if in_place:
            raise ValueError(
                f"{name} does not support overwrite_input=True or out=, as arrays are immutable."
            )
        x = as_inexact(name, a)
        self.axes, self.given_shape, self.skips_nan = as_axes(name, axis, x.ndim), x.shape, skips_nan
        self.length = prod(x.shape[at] for at in self.axes)
        if x.dtype in dtypes.COMPLEX:
            raise ValueError(f"{name} does not support complex input, which has no order. Take a real part.")
        if self.length == 0:
            raise ValueError(
                f"{name}: the reduction axis must be non-empty, got axes {self.axes} of {x.aval}."
            )
        operands = [self._rows(x)] if weights is None else [self._rows(x), self._weights(name, weights)]
        self.values, *self.weights = sort(operands, operands[0].ndim - 1)
        self.last = full(array_type((), index_dtype(self.length)), self.length - 1)
        if skips_nan:
            self.last = self.last - (self.values != self.values).sum(-1, self.last.dtype, keepdims=True)

    def _rows(self, x: Array) -> Array:
        kept = without(range(x.ndim), self.axes)
        return reshape(transpose(x, (*kept, *self.axes)), (*without(x.shape, self.axes), self.length))

    def _weights(self, name: str, weights: Any) -> Array:
        terms, own = as_inexact(name, weights), tuple(self.given_shape[at] for at in self.axes)
        if terms.shape == self.given_shape:
            return self._rows(terms)
        if terms.shape != own:
            raise ValueError(
                f"{name}: weights must have the shape {self.given_shape} or {own}, got {terms.aval}."
            )
        return broadcast_to(
            reshape(terms, (self.length,)), (*without(self.given_shape, self.axes), self.length)
        )

    def at(self, places: Array) -> Array:
        """Return the samples at places that are the same for all rows or given for each."""
        places = arithmetic.maximum(arithmetic.minimum(convert(places, self.last.dtype), self.last), 0)
        places = broadcast_to(places, (*self.values.shape[:-1], *(places.shape[-1:] or (1,))))
        return take_along(self.values, places, places.ndim - 1)

    def column(self, place: int) -> Array:
        """Like `at`, for one known place."""
        return span_of(self.values, place, 1, self.values.ndim - 1)

    def finish(self, results: Array, front: Shape, keepdims: bool) -> Array:
        """Return results with their last axis in front, and NaN for rows that may not skip theirs."""
        if not self.skips_nan:
            greatest = self.column(self.length - 1)
            results = select(greatest != greatest, greatest, results)
        shape = (kept_shape if keepdims else without)(self.given_shape, self.axes)
        return convert(reshape(moveaxis(results, results.ndim - 1, 0), (*front, *shape)), self.values.dtype)


def _between(low: Array, high: Array, share: Any) -> Array:
    # The weighted sum cannot overflow, but could round away from two equal samples.
    mixed = low * (1 - share) + high * share
    return select(low == high, low + _difference_of_equals(low, high) * share, mixed)


def _difference_of_equals(low: Array, high: Array) -> Array:
    """Return zero, with the derivative of `high - low`."""
    is_finite = abs(low) < float("inf")
    return select(is_finite, high, 0) - select(is_finite, low, 0)


def _quantiles(samples: _Samples, q: Array, method: str) -> Array:
    """`q` has the rank of the samples, and lies along their last axis."""
    if samples.weights:
        totals = convert(select(samples.values == samples.values, samples.weights[0], 0), q.dtype).cumsum(-1)
        goals = broadcast_to(q.clip(0, 1) * totals[..., -1:], (*totals.shape[:-1], q.size))
        first_weighted = (totals <= 0).sum(-1, samples.last.dtype, keepdims=True)
        return samples.at(
            arithmetic.maximum(searchsorted_p.apply(totals, goals, side="left"), first_weighted)
        )
    last = convert(samples.last, q.dtype)
    if method == "inverted_cdf":
        return samples.at(arithmetic.ceil(q * (last + 1)) - 1)
    place = q.clip(0, 1) * last
    below, above = arithmetic.floor(place), arithmetic.ceil(place)
    if method in ("lower", "higher"):
        return samples.at(below if method == "lower" else above)
    if method == "nearest":
        return samples.at(select(place - below <= 0.5, below, above))
    low, high = (convert(samples.at(each), q.dtype) for each in (below, above))
    return convert(_between(low, high, place - below if method == "linear" else 0.5), samples.values.dtype)


def _quantile_function(name: str, whole: int, doc: str) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
        out_sharding: object = None,
    ) -> Array:
        if method not in _METHODS:
            raise ValueError(f"{name}: there is no method {method!r}. Choose one of {_METHODS}.")
        if weights is not None and method != "inverted_cdf":
            raise NotImplementedError(
                f"{name}: {method!r} does not support weights. Use method='inverted_cdf'."
            )
        levels = as_inexact(name, q)
        if levels.ndim > 1:
            raise ValueError(f"{name}: q must have rank <= 1, got {levels.aval}. Flatten it.")
        samples = _Samples(name, a, axis, name.startswith("nan"), overwrite_input or out is not None, weights)
        values = samples.values
        # Floats of 16 bits could not tell the places apart.
        working = dtypes.FLOAT64 if values.dtype is dtypes.FLOAT64 else dtypes.FLOAT32
        shares = reshape(convert(levels, working) / whole, (*[1] * (values.ndim - 1), levels.size))
        results = select(shares != shares, convert(shares, values.dtype), _quantiles(samples, shares, method))
        return samples.finish(results, levels.shape, keepdims)

    return replayed(named(function, name, doc))  # type: ignore[no-any-return]


def _median_function(name: str, doc: str) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Array:
        samples = _Samples(name, a, axis, name.startswith("nan"), overwrite_input or out is not None)
        if samples.skips_nan:
            low, high = samples.at(samples.last // 2), samples.at((samples.last + 1) // 2)
        else:
            low, high = samples.column((samples.length - 1) // 2), samples.column(samples.length // 2)
        return samples.finish(_between(low, high, 0.5), (), keepdims)

    return replayed(named(function, name, doc))  # type: ignore[no-any-return]


quantile = _quantile_function(
    "quantile", 1, "Return the values below which the shares `q` of the samples lie."
)
percentile = _quantile_function("percentile", 100, "Like `quantile`, with `q` in percent.")
nanquantile = _quantile_function("nanquantile", 1, "Like `quantile`, but NaN is left out.")
nanpercentile = _quantile_function("nanpercentile", 100, "Like `percentile`, but NaN is left out.")
median = _median_function("median", "Return the middle sample, or the mean of the middle two.")
nanmedian = _median_function("nanmedian", "Like `median`, but NaN is left out.")
