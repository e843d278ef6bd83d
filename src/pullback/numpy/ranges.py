"""Evenly spaced numbers."""

from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import Dimension, at_most, is_symbolic, larger
from pullback.core.dtypes import DType
from pullback.core.errors import InconclusiveDimensionOperation
from pullback.core.tracing import concrete_or_error
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy import arithmetic, elementary
from pullback.numpy.arguments import as_axis, static_integer
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import broadcast_shapes, common_type
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import broadcast_to, full, iota, moveaxis, reshape

__all__ = ["arange", "geomspace", "linspace", "logspace"]


def _bound(parameter: str, value: Any) -> Any:
    if type(value) in (int, float, Dimension):
        return value
    known = np.asarray(concrete_or_error(None, value, f"the argument {parameter} of jnp.arange"))
    if known.shape:
        raise ValueError(f"arange: {parameter} must be a scalar, got an array of shape {known.shape}.")
    return known.item()


def _whole(bound: Any) -> Any:
    if type(bound) is not Dimension and bound % 1:
        raise InconclusiveDimensionOperation(
            f"arange: beside a symbolic size, the other arguments must be whole numbers, got {bound}. "
            "Scale an arange of integers, or use linspace."
        )
    return bound if type(bound) is Dimension else int(bound)


@replayed
def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: object = None,
    out_sharding: object = None,
) -> Array:
    """Return the numbers from `start` up to `stop`, or from 0 up to `start`. The bounds cannot be traced."""
    if dtype is None:
        given = [0 if type(x) is Dimension else x for x in (start, stop, step) if x is not None]
        dtype = common_type("arange", *given)[0]
    else:
        dtype = dtypes.requested_dtype(dtype, "arange")
    first, last = (
        (0, _bound("stop", start)) if stop is None else (_bound("start", start), _bound("stop", stop))
    )
    stride = 1 if step is None else _bound("step", step)
    if stride == 0:
        raise ZeroDivisionError("arange: step must not be zero.")
    if is_symbolic(first, last, stride):
        first, last, stride = map(_whole, (first, last, stride))
    elif (
        not type(first) is type(last) is type(stride) is int
        or not (dtype in dtypes.INTEGER or (first, stride) == (0, 1))
        or dtype is dtypes.BOOL
    ):
        return constant(np.arange(first, last, stride, dtype=dtype), dtype)
    counts = iota(dtype, (larger(last - first if stride == 1 else -((first - last) // stride), 0),), 0)
    counts = counts if stride == 1 else counts * cast("arange", stride, dtype)
    return counts if first == 0 else counts + cast("arange", first, dtype)


def _dtypes(name: str, dtype: Any, *bounds: Any) -> tuple[DType, DType]:
    """Return the dtype of the result and the one to compute in."""
    if dtype is None:
        dtype = dtypes.narrow(dtypes.inexact_dtype(common_type(name, *bounds)[0]))
    else:
        dtype = dtypes.requested_dtype(dtype, name)
    return dtype, dtypes.FLOAT32 if dtype in dtypes.HALF else dtypes.inexact_dtype(dtype)


def _interpolated(name: str, start: Array, stop: Array, num: int, endpoint: bool) -> Array:
    """Return `num` points from `start` towards `stop`, along a new first axis."""
    if (num := static_integer(name, "num", num)) < 0:
        raise ValueError(f"{name}: the number of samples must not be negative, got {num}.")
    shape = (1, *broadcast_shapes(start.shape, stop.shape))
    start, stop = (broadcast_to(x, shape) if len(shape) > 1 else x for x in (start, stop))
    if at_most(num, 1):
        return broadcast_to(start, (num, *shape[1:]))
    counts = iota(dtypes.real_dtype(start.dtype), (num,) + (1,) * (len(shape) - 1), 0)
    fraction = convert(counts / larger(num - endpoint, 1), start.dtype)
    # Weighting the two ends cannot overflow, as their difference can.
    points = start * (1 - fraction) + stop * fraction
    return select(counts == larger(num - 1, 1), stop, points) if endpoint else points


def _placed(name: str, points: Array, axis: int, dtype: DType) -> Array:
    return cast(name, moveaxis(points, 0, as_axis(name, axis, points.ndim)), dtype)


@replayed
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: object = None,
) -> Any:
    """Return `num` evenly spaced numbers from `start` to `stop`, and their spacing too if `retstep`."""
    dtype, working = _dtypes("linspace", dtype, start, stop)
    first, last = cast("linspace", start, working), cast("linspace", stop, working)
    points = _interpolated("linspace", first, last, num, bool(endpoint))
    intervals = points.shape[0] - bool(endpoint)
    if dtype in dtypes.INTEGER:
        # Multiplying before dividing keeps the whole numbers exact, so that flooring does not lose one.
        counts = iota(working, points.shape, 0)
        span = broadcast_to(last - first, points.shape)
        points = arithmetic.floor(broadcast_to(first, points.shape) + counts * span / larger(intervals, 1))
    points = _placed("linspace", points, axis, dtype)
    if not retstep:
        return points
    if is_symbolic(intervals):
        step = select(cast("linspace", intervals, dtypes.INT32) > 0, (last - first) / intervals, np.nan)
    else:
        step = (last - first) / intervals if intervals > 0 else full(first.aval.update(()), np.nan)
    return points, convert(step, dtypes.inexact_dtype(dtype))


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: object = None,
) -> Array:
    """Return the powers of `base` whose exponents are evenly spaced from `start` to `stop`."""
    dtype, working = _dtypes("logspace", dtype, start, stop)
    first, last, factor = (cast("logspace", x, working) for x in (start, stop, base))
    first = broadcast_to(first, broadcast_shapes(first.shape, factor.shape))
    exponents = _interpolated("logspace", first, last, num, bool(endpoint))
    return _placed("logspace", broadcast_to(factor, exponents.shape) ** exponents, axis, dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: object = None,
) -> Array:
    """Return `num` numbers from `start` to `stop` with a constant ratio. The ends are exact."""
    dtype, working = _dtypes("geomspace", dtype, start, stop)
    first, last = cast("geomspace", start, working), cast("geomspace", stop, working)
    shape = broadcast_shapes(first.shape, last.shape)
    first, last = (reshape(broadcast_to(x, shape), (1, *shape)) for x in (first, last))
    direction = arithmetic.sign(first)
    ends = [reshape(elementary.log10(x / direction), shape) for x in (first, last)]
    points = direction * 10 ** _interpolated("geomspace", ends[0], ends[1], num, bool(endpoint))
    counts = iota(dtypes.INT32, points.shape, 0)
    points = select(counts == points.shape[0] - 1, last, points) if endpoint else points
    return _placed("geomspace", select(counts == 0, first, points), axis, dtype)
