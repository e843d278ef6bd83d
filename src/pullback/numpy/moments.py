"""Means and variances."""

from math import nan, prod
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic
from pullback.core.dtypes import DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic, reductions
from pullback.numpy.arguments import Axes, as_axes, reject_out
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.numpy.reductions import as_mask, kept_shape
from pullback.numpy.replay import replayed
from pullback.primitives.arithmetic import square_p
from pullback.primitives.elementary import sqrt_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import broadcast_in_dim, broadcast_to, reduce_sum, reshape

__all__ = ["average", "mean", "std", "var"]


def _working_dtype(dtype: DType) -> DType:
    return dtypes.FLOAT32 if dtype in dtypes.HALF else dtypes.inexact_dtype(dtype)


def _count(x: Array, axes: Shape, mask: Array | None) -> Any:
    """Return how many elements go into each result."""
    if mask is None:
        return prod([x.aval.shape[axis] for axis in axes])
    return convert(reduce_sum(convert(mask, dtypes.default_int()), axes), dtypes.real_dtype(x.dtype), True)


def _masked_sum(x: Array, axes: Shape, mask: Array | None) -> Array:
    return reduce_sum(x if mask is None else select(mask, x, 0), axes)


@replayed
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Return the arithmetic mean over some axes, or over all."""
    reject_out("mean", out)
    x = as_operand("mean", a)
    aval = x.aval
    dtype = dtypes.inexact_dtype(aval.dtype) if dtype is None else dtypes.requested_dtype(dtype, "mean")
    if aval.dtype is not (working := _working_dtype(dtype)) or aval.weak_type:
        x = cast("mean", x, working)
    axes = as_axes("mean", axis, aval.ndim)
    mask = None if where is None else as_mask("mean", where, aval.shape)
    result = convert(_masked_sum(x, axes, mask) / _count(x, axes, mask), dtype)
    return reshape(result, kept_shape(aval.shape, axes)) if keepdims else result


def spread(
    name: str,
    a: Any,
    axis: Axes,
    dtype: Any,
    ddof: Any,
    keepdims: bool,
    where: Any,
    center: Any,
    correction: Any,
) -> Array:
    """Return the variance, or its root if `name` ends in "std"."""
    if correction is not None and not (ddof is None or (type(ddof) is int and ddof == 0)):
        raise ValueError(f"{name}: ddof and correction can't be provided simultaneously. They mean the same.")
    ddof = correction if correction is not None else 0 if ddof is None else ddof
    x = as_operand(name, a)
    working = dtypes.inexact_dtype(x.aval.dtype)
    if dtype is None:
        dtype = dtypes.real_dtype(working)
    else:
        dtype = dtypes.requested_dtype(dtype, name)
        if working in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
            raise ValueError(
                f"{name}: a real dtype would drop the imaginary parts of {x.aval}. Leave dtype out."
            )
        if name.endswith("std") and dtype not in dtypes.INEXACT:
            raise ValueError(f"{name}: dtype must be floating or complex, got {dtype}.")
        working = dtypes.inexact_dtype(dtype)
    x = convert(x, _working_dtype(working))
    axes, mask = as_axes(name, axis, x.ndim), None if where is None else as_mask(name, where, x.shape)
    count = _count(x, axes, mask)
    if center is None:
        center = _masked_sum(x, axes, mask) / count
        center = reshape(center, kept_shape(x.shape, axes)) if center.ndim else center
    deviations = x - cast(name, center, x.dtype)
    # Masking before squaring keeps an excluded NaN out of the derivative too.
    squares = squared_magnitude(deviations if mask is None else select(mask, deviations, 0))
    total, freedom = reduce_sum(squares, axes), count - ddof
    if isinstance(freedom, Array) or (is_symbolic(freedom) and not at_most(1, freedom)):
        freedom = cast(name, freedom, total.dtype)
        result = total / select(freedom > 0, freedom, nan)
    else:
        result = total / (freedom if freedom > 0 else nan)
    result = convert(sqrt_p.apply(result) if name.endswith("std") else result, dtype)
    return reshape(result, kept_shape(x.shape, axes)) if keepdims else result


def squared_magnitude(x: Array) -> Array:
    """Return `abs(x) ** 2` without taking a root."""
    if x.aval.dtype in dtypes.COMPLEX:
        return square_p.apply(arithmetic.real(x)) + square_p.apply(arithmetic.imag(x))
    return square_p.apply(x)


@replayed
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: Any = None,
) -> Array:
    """Return the sum of squared deviations from the mean, over their number less `ddof`."""
    reject_out("var", out)
    return spread("var", a, axis, dtype, ddof, keepdims, where, mean, correction)


@replayed
def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: Any = None,
) -> Array:
    """Return the standard deviation, which is the root of `var`."""
    reject_out("std", out)
    return spread("std", a, axis, dtype, ddof, keepdims, where, mean, correction)


def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """Return the weighted mean, and the sum of the weights too if `returned`."""
    if weights is None:
        x = as_operand("average", a)
        result = mean(x, axis, keepdims=keepdims)
        total = cast("average", _count(x, as_axes("average", axis, x.ndim), None), result.dtype)
    else:
        x, weights = promote_dtypes("average", a, weights, widen=dtypes.inexact_dtype)
        if weights.shape != x.shape:
            axes = as_axes("average", axis, x.ndim)
            if axis is None or weights.shape != tuple(x.shape[at] for at in axes):
                raise ValueError(
                    f"average: weights of shape {weights.shape} do not fit {x.aval} with axis={axis}. "
                    "Give them the array's shape, or the sizes of the axes that `axis` names."
                )
            weights = broadcast_in_dim(weights, x.shape, axes)
        total = reductions.sum(weights, axis, keepdims=keepdims)
        result = reductions.sum(x * weights, axis, keepdims=keepdims) / total
    return (result, broadcast_to(total, result.shape)) if returned else result
