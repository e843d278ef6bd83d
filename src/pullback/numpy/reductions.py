"""Sums, products, extremes and tests of truth over axes."""

from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.dtypes import DType
from pullback.core.errors import InconclusiveDimensionOperation
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic
from pullback.numpy.arguments import Axes, as_axes, as_axis, reject_out
from pullback.numpy.bitwise import as_truth
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand
from pullback.numpy.replay import replayed
from pullback.numpy.shapes import stretched
from pullback.primitives import reductions as primitives
from pullback.primitives.base import without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import Reduction, full, reduce_sum_p, reshape

__all__ = ["all", "any", "argmax", "argmin", "count_nonzero", "max", "min", "minmax", "prod", "ptp", "sum"]

# The dtypes that a sum never widens.
_KEPT_IN_SUMS = dtypes.INEXACT | {dtypes.INT64, dtypes.UINT64}


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """Return the shape of a reduction that keeps its axes."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def as_mask(name: str, where: Any, shape: Shape) -> Array:
    """Return the `where` argument of a reduction, broadcast to the operand's shape."""
    mask = as_operand(name, where)
    if mask.dtype is not dtypes.BOOL:
        raise ValueError(f"jnp.{name}: where must be a boolean array, got {mask.aval}. Compare it with 0.")
    return stretched(name, mask, shape)


def reduce_axes(
    name: str,
    primitive: Reduction,
    x: Array,
    axis: Axes,
    keepdims: bool = False,
    where: Any = None,
    identity: Any = None,
) -> Array:
    """Apply a reduction to the elements that `where` selects. `identity` stands in for the others."""
    aval = x.aval
    axes = as_axes(name, axis, aval.ndim)
    if where is not None:
        x = select(as_mask(name, where, aval.shape), x, identity)
    if identity is not None and aval.size == 0:
        x = full(aval.update(without(aval.shape, axes)), identity)
    elif axes:
        x = primitive.apply(x, axes=axes)
    return reshape(x, kept_shape(aval.shape, axes)) if keepdims else x


def _initial(name: str, initial: Any, dtype: DType) -> Array:
    start = cast(name, initial, dtype)
    if start.shape:
        raise ValueError(f"{name}: the initial value must be a scalar, got {start.aval}.")
    return start


def total_dtype(dtype: DType) -> DType:
    """Return the dtype of a sum of many values: integers are at least as wide as the default one."""
    if dtype in _KEPT_IN_SUMS:
        return dtype
    return dtypes.narrow(dtypes.UINT64 if dtype in dtypes.UNSIGNED else dtypes.INT64)


def _total(
    name: str,
    a: Any,
    axis: Axes,
    dtype: Any,
    keepdims: bool,
    initial: Any,
    where: Any,
    promote_integers: bool,
) -> Array:
    x, is_sum = as_operand(name, a), name == "sum"
    if dtype is not None:
        dtype = dtypes.requested_dtype(dtype, name)
    elif x.aval.dtype is dtypes.KEY:
        raise TypeError(f"{name} does not accept random keys. Use jax.random.key_data for their bits.")
    else:
        dtype = total_dtype(x.aval.dtype) if promote_integers or x.dtype is dtypes.BOOL else x.dtype
    if x.aval.dtype is not dtype or x.aval.weak_type:
        x = cast(name, x, dtype if dtype not in dtypes.HALF else dtypes.FLOAT32)
    if dtype is dtypes.BOOL:
        primitive = primitives.reduce_or_p if is_sum else primitives.reduce_and_p
    else:
        primitive = reduce_sum_p if is_sum else primitives.reduce_prod_p
        x = convert(x, dtypes.FLOAT32) if dtype in dtypes.HALF else x
    result = reduce_axes(name, primitive, x, axis, keepdims, where, int(not is_sum))
    if initial is not None:
        result = (arithmetic.add if is_sum else arithmetic.multiply)(_initial(name, initial, x.dtype), result)
    return convert(result, dtype)


@replayed
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
    *,
    out_sharding: object = None,
) -> Array:
    """Add the elements over some axes, or over all. Narrow integers are widened first."""
    reject_out("sum", out)
    return _total("sum", a, axis, dtype, keepdims, initial, where, promote_integers)


@replayed
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Multiply the elements over some axes, or over all. Narrow integers are widened first."""
    reject_out("prod", out)
    return _total("prod", a, axis, dtype, keepdims, initial, where, promote_integers)


def _require_elements(name: str, x: Array, axes: Shape) -> None:
    for axis in axes:
        if x.shape[axis] == 0:
            raise ValueError(f"zero-size array to reduction operation {name} which has no identity: {x.aval}")
        if not at_most(1, x.shape[axis]):
            raise InconclusiveDimensionOperation(
                f"{name} needs an element, but axis {axis} of {x.aval} may be empty. Say more in the shape "
                "specification, as 'n + 1' says that a size is at least 2."
            )


def _extreme(name: str, a: Any, axis: Axes, keepdims: bool, initial: Any, where: Any) -> Array:
    x, is_max = as_operand(name, a), name == "max"
    x, primitive = convert(x, x.aval.dtype), primitives.reduce_max_p if is_max else primitives.reduce_min_p
    if initial is None:
        if where is not None:
            raise ValueError(
                f"{name}: reduction operation has no identity, so to use a where mask, give `initial`."
            )
        _require_elements(name, x, as_axes(name, axis, x.ndim))
        return reduce_axes(name, primitive, x, axis, keepdims)
    result = reduce_axes(name, primitive, x, axis, keepdims, where, dtypes.extremes(x.dtype)[not is_max])
    return (arithmetic.maximum if is_max else arithmetic.minimum)(_initial(name, initial, x.dtype), result)


@replayed
def max(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return the greatest elements over some axes, or over all. NaN wins."""
    reject_out("max", out)
    return _extreme("max", a, axis, keepdims, initial, where)


@replayed
def min(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """Return the least elements over some axes, or over all. NaN wins."""
    reject_out("min", out)
    return _extreme("min", a, axis, keepdims, initial, where)


def minmax(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Return the least and the greatest elements. `initial` is one value for both, or a pair."""
    reject_out("minmax", out)
    low, high = initial if isinstance(initial, tuple | list) else (initial, initial)
    return _extreme("min", a, axis, keepdims, low, where), _extreme("max", a, axis, keepdims, high, where)


def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    """Return the greatest elements less the least."""
    reject_out("ptp", out)
    least, greatest = minmax(as_operand("ptp", a), axis, keepdims=keepdims)
    return greatest - least


@replayed
def all(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Tell whether all elements are true, over some axes or over all."""
    reject_out("all", out)
    return reduce_axes("all", primitives.reduce_and_p, as_truth("all", a), axis, keepdims, where, True)


@replayed
def any(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Tell whether any element is true, over some axes or over all."""
    reject_out("any", out)
    return reduce_axes("any", primitives.reduce_or_p, as_truth("any", a), axis, keepdims, where, False)


def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    """Count the elements that are not zero."""
    return sum(as_truth("count_nonzero", a), axis, keepdims=keepdims)


def _position(primitive: primitives.ArgExtreme, a: Any, axis: int | None, keepdims: bool | None) -> Array:
    x = as_operand(primitive.name, a)
    searched = reshape(x, (x.size,)) if axis is None else x
    axes = (0 if axis is None else as_axis(primitive.name, axis, x.ndim),)
    found = primitive.apply(searched, axes=axes, index_dtype=dtypes.default_int())
    _require_elements(primitive.name, searched, axes)
    if not keepdims:
        return found
    return reshape(found, (1,) * x.ndim if axis is None else kept_shape(x.shape, axes))


@replayed
def argmax(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """Return the first position of the greatest element, along an axis or in the flattened array."""
    reject_out("argmax", out)
    return _position(primitives.argmax_p, a, axis, keepdims)


@replayed
def argmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """Return the first position of the least element, along an axis or in the flattened array."""
    reject_out("argmin", out)
    return _position(primitives.argmin_p, a, axis, keepdims)
