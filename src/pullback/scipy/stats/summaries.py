"""Statistics of a sample."""

from math import nan
from typing import NamedTuple

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import where
from pullback.numpy.promotion import as_inexact, as_operand

__all__ = ["mode", "rankdata", "sem"]

_RANKINGS = ("average", "min", "max", "dense", "ordinal")


class ModeResult(NamedTuple):
    """The most common value, and how often it occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


class _RaisePolicyError(NotImplementedError, ValueError):
    """JAX raises the one class from `sem` and the other from the rest."""


def _omits_nan(name: str, nan_policy: str) -> bool:
    if nan_policy == "raise":
        raise _RaisePolicyError(
            f"{name}: nan_policy='raise' is not supported. Test with jnp.isnan beforehand."
        )
    if nan_policy not in ("propagate", "omit"):
        raise ValueError(f"{name}: there is no nan_policy {nan_policy!r}. Choose 'propagate' or 'omit'.")
    return nan_policy == "omit"


def _runs(ordered: Array) -> tuple[Array, Array, Array]:
    """Return where runs of equal values start along the last axis, and each element's run's two ends."""
    axis, left, right = ordered.ndim - 1, ordered[..., :-1], ordered[..., 1:]
    breaks = (left != right) & (left == left)  # NaN sorts last, and makes one run.
    edge = jnp.ones_like(ordered[..., :1], dtypes.BOOL)
    starts, ends = jnp.concatenate([edge, breaks], -1), jnp.concatenate([breaks, edge], -1)
    position = lax.broadcasted_iota(dtypes.default_int(), ordered.shape, axis)
    first = lax.cummax(where(starts, position, 0), axis)
    return starts, first, lax.cummin(where(ends, position, ordered.shape[-1]), axis, reverse=True)


def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """Return the most common value along `axis`, or the least of them, and its count."""
    omit, x = _omits_nan("mode", nan_policy), jnp.atleast_1d(as_operand("mode", a))
    ordered = jnp.sort(x.ravel() if axis is None else jnp.moveaxis(x, axis, -1))
    if ordered.shape[-1]:
        _, first, last = _runs(ordered)
        counts = where(ordered == ordered, last - first + 1, 0) if omit else last - first + 1
        best = jnp.argmax(counts, -1, keepdims=True)
        results = jnp.take_along_axis(ordered, best, -1)[..., 0], jnp.max(counts, -1)
    else:
        results = jnp.full(ordered.shape[:-1], nan, float), jnp.zeros(ordered.shape[:-1])
    kept = () if not keepdims else tuple(range(x.ndim)) if axis is None else axis
    return ModeResult(*[jnp.expand_dims(result, kept) for result in results])


def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """Return the rank of each value along `axis`, from 1, as floats. `method` says how ties are ranked."""
    omit, x = _omits_nan("rankdata", nan_policy), as_operand("rankdata", a)
    if method not in _RANKINGS:
        raise ValueError(
            f"rankdata: unknown method {method!r}. Choose one of {', '.join(map(repr, _RANKINGS))}."
        )
    x = x.ravel() if axis is None else jnp.moveaxis(x, axis, -1)
    order = jnp.argsort(x)
    if method == "ordinal" or not x.size:
        ranks = jnp.argsort(order).astype(float)
    else:
        starts, first, last = _runs(jnp.take_along_axis(x, order, -1))
        low, high = first.astype(float), last.astype(float)
        by_method = {
            "average": (low + high) / 2,
            "min": low,
            "max": high,
            "dense": jnp.cumsum(starts, -1) - 1,
        }
        ranks = jnp.put_along_axis(low, order, by_method[method].astype(float), -1, inplace=False)
    ranks = where(x != x if omit else jnp.any(x != x, -1, keepdims=True), nan, ranks + 1)
    return ranks if axis is None else jnp.moveaxis(ranks, -1, axis)


def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """Return the standard error of the mean along `axis`."""
    x = as_inexact("sem", a)
    if _omits_nan("sem", nan_policy):
        variance = jnp.nanvar(x, axis, ddof=ddof, keepdims=keepdims)
        return lax.sqrt(variance / jnp.sum(x == x, axis, keepdims=keepdims).astype(variance.dtype))
    return lax.sqrt(
        jnp.var(x, axis, ddof=ddof, keepdims=keepdims) / (x.size if axis is None else x.shape[axis])
    )
