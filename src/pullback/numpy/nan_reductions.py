"""Reductions that skip NaN."""

from math import inf, nan
from typing import Any

from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.numpy import cumulative, moments, reductions
from pullback.numpy.arguments import Axes, reject_out
from pullback.numpy.lifting import named
from pullback.numpy.promotion import as_operand
from pullback.numpy.reductions import as_mask
from pullback.primitives.elementwise import select

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd",
    "nansum", "nanvar",
]  # fmt: skip


def _replaced(name: str, a: Any, out: None, value: float) -> Array:
    reject_out(name, out)
    x = as_operand(name, a)
    return select(x != x, value, x) if x.dtype in dtypes.INEXACT else x


def _counted(name: str, x: Array, where: Any) -> Any:
    """Return the mask of the elements that count."""
    if x.dtype not in dtypes.INEXACT:
        return where
    return x == x if where is None else (x == x) & as_mask(name, where, x.shape)


def _total(reduction: Any, identity: int) -> Any:
    name = f"nan{reduction.__name__}"

    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Any:
        return reduction(_replaced(name, a, out, identity), axis, dtype, None, keepdims, initial, where)

    return named(function, name, f"Like `{reduction.__name__}`, with NaN counted as {identity}.")


def _running(reduction: Any, identity: int) -> Any:
    name = f"nan{reduction.__name__}"

    def function(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        return reduction(_replaced(name, a, out, identity), axis, dtype)

    return named(function, name, f"Like `{reduction.__name__}`, with NaN counted as {identity}.")


def _extreme(reduction: Any, identity: float) -> Any:
    name = f"nan{reduction.__name__}"

    def function(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Any:
        x = as_operand(name, a)
        result = reduction(_replaced(name, x, out, identity), axis, None, keepdims, initial, where)
        if initial is not None or x.dtype not in dtypes.INEXACT:
            return result
        return select(reductions.any(x == x, axis, keepdims=keepdims), result, nan)

    return named(function, name, f"Like `{reduction.__name__}`, but NaN only where there is nothing else.")


def _position(extreme: Any, name: str) -> Any:
    def function(
        a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
    ) -> Array:
        reject_out(name, out)
        x = as_operand(name, a)
        # Searching for the value, rather than with NaN replaced, cannot mistake a NaN for an infinity.
        found = x == extreme(x, axis, keepdims=True)
        position = reductions.argmax(found, axis, keepdims=keepdims)
        return select(reductions.any(found, axis, keepdims=bool(keepdims)), position, -1)

    return named(function, name, f"Like `{name[3:]}`, but NaN is skipped; -1 where there is nothing else.")


def _spread(name: str) -> Any:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: Any = None,
        keepdims: bool = False,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        *,
        correction: Any = None,
    ) -> Array:
        reject_out(name, out)
        x = as_operand(name, a)
        return moments.spread(
            name, x, axis, dtype, ddof, keepdims, _counted(name, x, where), mean, correction
        )

    return named(function, name, f"Like `{name[3:]}`, of the elements that are not NaN.")


def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """Like `mean`, of the elements that are not NaN."""
    reject_out("nanmean", out)
    x = as_operand("nanmean", a)
    return moments.mean(x, axis, dtype, None, keepdims, where=_counted("nanmean", x, where))


nansum, nanprod = _total(reductions.sum, 0), _total(reductions.prod, 1)
nancumsum, nancumprod = _running(cumulative.cumsum, 0), _running(cumulative.cumprod, 1)
nanmax, nanmin = _extreme(reductions.max, -inf), _extreme(reductions.min, inf)
nanargmax, nanargmin = _position(nanmax, "nanargmax"), _position(nanmin, "nanargmin")
nanvar, nanstd = _spread("nanvar"), _spread("nanstd")
