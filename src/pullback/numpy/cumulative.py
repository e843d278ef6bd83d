"""Running sums and products."""

from typing import Any

from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arguments import as_axis, reject_out
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand
from pullback.numpy.reductions import total_dtype
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import convert
from pullback.primitives.reductions import Cumulative, cummax_p, cummin_p, cumprod_p, cumsum_p
from pullback.primitives.slicing import pad
from pullback.primitives.structure import reshape

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


def running(name: str, primitive: Cumulative, a: Any, axis: int | None, dtype: Any) -> Array:
    """Apply a cumulative primitive along an axis, or to the flattened array."""
    x = as_operand(name, a)
    if axis is None or x.ndim == 0:
        x, axis = reshape(x, (x.size,)), axis or 0
    if dtype is not None:
        x = cast(name, x, dtypes.requested_dtype(dtype, name))
    elif x.dtype is dtypes.BOOL:
        x = convert(x, dtypes.default_int())
    if x.dtype is dtypes.BOOL:
        primitive = {cumsum_p: cummax_p, cumprod_p: cummin_p}.get(primitive, primitive)
    return primitive.apply(convert(x, x.dtype), axis=as_axis(name, axis, x.ndim), reverse=False)


@replayed
def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """Return the running sum along an axis, or of the flattened array."""
    reject_out("cumsum", out)
    return running("cumsum", cumsum_p, a, axis, dtype)


@replayed
def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """Return the running product along an axis, or of the flattened array."""
    reject_out("cumprod", out)
    return running("cumprod", cumprod_p, a, axis, dtype)


def _standard(
    name: str, primitive: Cumulative, x: Array, axis: int | None, dtype: Any, initial: bool
) -> Array:
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        raise ValueError(f"{name} needs a vector, or an array with more axes and `axis`; got {x.aval}.")
    axis = as_axis(name, axis or 0, x.ndim)
    totals = running(name, primitive, x, axis, dtype)
    return pad(
        totals, int(primitive is cumprod_p), [(int(initial and at == axis), 0, 0) for at in range(x.ndim)]
    )


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Return the running sum, after a zero if `include_initial`. Narrow integers are widened."""
    x = as_operand("cumulative_sum", x)
    dtype = total_dtype(x.dtype) if dtype is None else dtype
    return _standard("cumulative_sum", cumsum_p, x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Return the running product, after a one if `include_initial`."""
    return _standard(
        "cumulative_prod", cumprod_p, as_operand("cumulative_prod", x), axis, dtype, include_initial
    )
