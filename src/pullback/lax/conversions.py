"""Changes of dtype, arrays made from nothing, and identities that transformations treat specially."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.pytree import tree_map
from pullback.core.source import warn
from pullback.core.types import ShapedArray, as_shape
from pullback.core.values import Array, ArrayLike, as_array, constant, typeof
from pullback.primitives import structure
from pullback.primitives.elementwise import bitcast, convert, copy_p, stop_gradient_p
from pullback.primitives.varying import vary

TreeT = TypeVar("TreeT")

# By NumPy's kind of dtype, the dtypes to which NumPy converts as we do.
_REACHABLE = {"i": dtypes.ANY, "u": dtypes.ANY, "f": dtypes.INEXACT, "c": dtypes.COMPLEX}


def dtype(x: Any) -> DType:
    """Return the dtype that `x` has as an array, or that arrays of the scalar type `x` have."""
    return dtypes.canonicalize_dtype(x) if isinstance(x, type | np.dtype) else typeof(x).dtype


def _as_dtype(x: Any, new_dtype: DType, weak_type: bool = False) -> Array:
    if isinstance(x, int | float | np.ndarray | np.generic):
        # Going straight to the new dtype keeps the digits that narrowing to 32 bits first would drop.
        source = np.asarray(float(x) if type(x) is int and new_dtype in dtypes.INEXACT else x)
        if new_dtype in _REACHABLE.get(source.dtype.kind, ()):
            with np.errstate(over="ignore"):
                return constant(source.astype(new_dtype), new_dtype, weak_type)
    x = as_array(x)
    if x.dtype in dtypes.COMPLEX and new_dtype in dtypes.REAL:
        message = "Casting complex values to real discards the imaginary part. Take .real first."
        warn(message, np.exceptions.ComplexWarning)
    return convert(x, new_dtype, weak_type)


def convert_element_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """Return `operand` with another dtype, strongly typed."""
    if new_dtype is None:
        raise ValueError("convert_element_type: dtype must be specified.")
    return _as_dtype(operand, dtypes.requested_dtype(new_dtype, "convert_element_type"))


def bitcast_convert_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """Return the bits of `operand` as another dtype. A narrower one adds a last axis; a wider takes it."""
    x, dtype = as_array(operand), dtypes.requested_dtype(new_dtype, "bitcast_convert_type")
    return convert(x, dtype) if x.dtype is dtype else bitcast(x, dtype)


def _filled(name: str, shape: Any, fill_value: ArrayLike, dtype: DType, weak_type: bool) -> Array:
    if dtype is dtypes.float0:
        return structure.full(ShapedArray(shape, dtype), 0)
    value = _as_dtype(fill_value, dtype, weak_type)
    if value.shape:
        raise TypeError(
            f"{name} must be called with scalar fill_value, got {value.aval}. Use jnp.full, which broadcasts."
        )
    return structure.broadcast_in_dim(value, as_shape(shape), ())


def full(shape: Any, fill_value: ArrayLike, dtype: Any = None, *, sharding: object = None) -> Array:
    """Return an array that holds a scalar everywhere."""
    if dtype is None:
        aval = typeof(fill_value)
        return _filled("full", shape, fill_value, aval.dtype, aval.weak_type)
    return _filled("full", shape, fill_value, dtypes.requested_dtype(dtype, "full"), False)


def full_like(
    x: Any, fill_value: ArrayLike, dtype: Any = None, shape: Any = None, sharding: object = None
) -> Array:
    """Return an array that holds a scalar everywhere, by default with the shape and dtype of `x`."""
    aval = typeof(x)
    if dtype is not None:
        aval = aval.update(dtype=dtypes.requested_dtype(dtype, "full_like"), weak_type=False)
    shape = aval.shape if shape is None else shape
    return vary(_filled("full_like", shape, fill_value, aval.dtype, aval.weak_type), aval.varying)


def empty(shape: Any, dtype: Any, *, out_sharding: object = None) -> Array:
    """Return an array whose contents are not to be relied on."""
    return structure.full(ShapedArray(shape, dtypes.requested_dtype(dtype, "empty")), 0)


def broadcasted_iota(dtype: Any, shape: Any, dimension: int, *, out_sharding: object = None) -> Array:
    """Return the array whose elements are their own indices along `dimension`."""
    return structure.iota(dtypes.requested_dtype(dtype, "iota"), as_shape(shape), int(dimension))


def iota(dtype: Any, size: int) -> Array:
    """Return the numbers from 0 up to `size`."""
    return broadcasted_iota(dtype, (size,), 0)


def stop_gradient(x: TreeT) -> TreeT:
    """Return a pytree of arrays unchanged, but as a constant to differentiation."""

    def stopped(leaf: Any) -> Any:
        array = as_array(leaf)
        return stop_gradient_p.apply(array) if array.dtype in dtypes.INEXACT else array

    return stopped(x) if isinstance(x, Array) else tree_map(stopped, x)  # type: ignore[no-any-return]


def optimization_barrier(operand: TreeT, /) -> TreeT:
    """Return a pytree of arrays unchanged, rounded as they stand: no product among them joins a later sum."""
    return tree_map(copy_p.bind, operand)  # type: ignore[no-any-return]


def platform_dependent(
    *args: Any, default: Callable[..., TreeT] | None = None, **per_platform: Callable[..., TreeT]
) -> TreeT:
    """Call the function that is given for this platform, `cpu`, or else `default`."""
    function = per_platform.get("cpu", default)
    if function is None:
        raise NotImplementedError(
            f"platform_dependent has branches for {sorted(per_platform)} only. Add `cpu` or `default`."
        )
    return function(*args)
