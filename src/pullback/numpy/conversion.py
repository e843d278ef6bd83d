"""Making arrays of other objects, and changing their dtype."""

from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import Dimension
from pullback.core.dtypes import PYTHON_SCALARS, DType
from pullback.core.source import warn
from pullback.core.types import array_type
from pullback.core.values import Array, ArrayLike, Value, as_array, constant, typeof
from pullback.numpy.arguments import is_eager
from pullback.numpy.promotion import as_operand, literal
from pullback.numpy.replay import replayed
from pullback.primitives.base import inserted
from pullback.primitives.elementwise import convert, convert_element_type_p
from pullback.primitives.slicing import concatenate
from pullback.primitives.structure import full, reshape

__all__ = ["array", "asarray", "astype", "copy"]

_SEQUENCES = (list, tuple)


def cast(name: str, x: Any, dtype: DType, weak: bool = False) -> Array:
    """Return an array or a scalar with exactly this dtype. Integers that do not fit wrap around."""
    if isinstance(x, Value) and x.aval.dtype not in dtypes.COMPLEX:
        return convert(x, dtype, weak)  # type: ignore[arg-type]
    if type(x) in PYTHON_SCALARS and (exact := literal(x, dtype, weak)) is not None:
        return exact
    if type(x) is Dimension and dtype in dtypes.NUMBER:
        return full(array_type((), dtype, weak), x)
    if type(x) is int and dtype in dtypes.INTEGER:
        return constant(np.array(x).astype(dtype), dtype, weak)
    if isinstance(x, np.ndarray | np.generic) and x.dtype in dtypes.ANY and x.dtype != dtypes.narrow(x.dtype):
        x = constant(x, dtypes.as_dtype(x.dtype))  # Narrowing first would round or wrap twice.
        with np.errstate(all="ignore"):
            if x.dtype in dtypes.COMPLEX and dtype in dtypes.REAL:
                _warn_of_imaginary_part(name)
            contents = convert_element_type_p.evaluate(x.concrete(name), new_dtype=dtype, weak_type=weak)
        return Array(array_type(x.shape, dtype, weak), np.asarray(contents, dtype))
    x = as_operand(name, x)
    if x.aval.dtype in dtypes.COMPLEX and dtype in dtypes.REAL:
        _warn_of_imaginary_part(name)
    return convert(x, dtype, weak)


def _warn_of_imaginary_part(name: str) -> None:
    message = f"Casting complex values to real discards the imaginary part, in {name}. Take .real first."
    warn(message, np.exceptions.ComplexWarning)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = False, device: object = None) -> Array:
    """Return `x` with another dtype. Floats that do not fit an integer dtype saturate."""
    return cast("astype", x, dtypes.requested_dtype(float if dtype is None else dtype, "astype"))


def _from_host(name: str, x: Any, dtype: DType | None) -> Array:
    """Copy anything that NumPy can read."""
    if dtype is None:
        if (x := np.asarray(x)).dtype in dtypes.ANY:
            return as_operand(name, x)
        if x.dtype.kind == "O" and any(item is None for item in x.flat):
            raise ValueError(f"None is not a valid value for jnp.{name}. Write jnp.nan for a missing number.")
        return as_array(x)
    if dtype is dtypes.KEY:
        raise TypeError(f"{name}: only random keys have the dtype {dtype}. Use jax.random.wrap_key_data.")
    if x is None:
        return _from_host(name, x, None)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return constant(x, dtype)
    except ValueError as error:
        if "inhomogeneous" in str(error):
            error.add_note(f"{name}: the rows differ in length. Pad them, or keep them as a list of arrays.")
        raise


def _survey(name: str, nested: Any, types: set[tuple[DType, bool]], is_cast: bool) -> bool:
    """Add the types of the leaves of nested sequences to `types`, and tell whether any is an `Array`."""
    kinds = set(map(type, nested))
    types.update((dtypes.narrow(PYTHON_SCALARS[kind]), True) for kind in kinds if kind in PYTHON_SCALARS)
    found = False
    for item in () if kinds <= PYTHON_SCALARS.keys() else nested:
        if isinstance(item, _SEQUENCES):
            found |= _survey(name, item, types, is_cast)
        elif isinstance(item, Value) or hasattr(item, "__jax_array__"):
            types.add((typeof(item).dtype, typeof(item).weak_type))
            found = True
        elif type(item) not in PYTHON_SCALARS:
            # Converting an array refuses integers that do not fit the default dtype, but a cast may wrap.
            is_typed = isinstance(item, np.generic) or (is_cast and isinstance(item, np.ndarray))
            known = is_typed and item.dtype in dtypes.ANY
            dtype = item.dtype if known else _from_host(name, item, None).dtype
            types.add((dtypes.canonicalize_dtype(dtype), False))
    return found


@replayed
def stack_alike(axis: int, *parts: Array) -> Array:
    """Join arrays of one dtype along a new axis."""
    return concatenate([reshape(part, inserted(part.shape, axis, 1)) for part in parts], axis)


def _stacked(name: str, nested: Any, dtype: DType) -> Array:
    if not isinstance(nested, _SEQUENCES) or not nested:
        return _as_dtype(name, nested, dtype)
    return stack_alike(0, *[_stacked(name, item, dtype) for item in nested])


def _as_dtype(name: str, x: Any, dtype: DType | None) -> Array:
    if isinstance(x, Value) or hasattr(x, "__jax_array__"):
        return as_array(x) if dtype is None else cast(name, x, dtype)
    if type(x) in PYTHON_SCALARS:
        if dtype is None:
            return as_array(x)
        return _from_host(name, x, dtype) if (exact := literal(x, dtype, False)) is None else exact
    if not isinstance(x, _SEQUENCES):
        if dtype is None and isinstance(x, dict | set):
            raise TypeError(f"{name}: a {type(x).__name__} has no order of elements. Pass a list.")
        return _from_host(name, x, dtype)
    types: set[tuple[DType, bool]] = set()
    holds_arrays = _survey(name, x, types, is_cast=dtype is not None)
    if dtype is None:
        dtype = dtypes.join(*types)[0] if types else dtypes.default_float()
    return _stacked(name, x, dtype) if holds_arrays else _from_host(name, x, dtype)


def _made(name: str, x: Any, dtype: Any, order: str | None) -> Array:
    _check_order(name, order)
    result = _as_dtype(name, x, None if dtype is None else dtypes.requested_dtype(dtype, name))
    if is_eager() or type(result) is not Array or result is x:
        return result
    # Libraries tell whether they are being staged by whether a new array is a tracer.
    return convert_element_type_p.apply(result, new_dtype=result.dtype, weak_type=result.weak_type)


def _check_order(name: str, order: str | None) -> None:
    if order not in (None, "K"):
        raise NotImplementedError(
            f"{name}: arrays have no memory order to choose. Leave out order={order!r}."
        )


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Return an array of a scalar, a NumPy array, or nested lists of either. NumPy data is always copied."""
    x = _made("array", object, dtype, order)
    return reshape(x, (1,) * (ndmin - x.ndim) + x.shape) if ndmin else x


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: object = None,
    out_sharding: object = None,
) -> Array:
    """Like `array`. An array that already has the dtype is returned as it is."""
    if dtype is None and order is None and isinstance(a, Value):
        return a  # type: ignore[return-value]
    return _made("asarray", a, dtype, order)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """Return an equal array. Arrays are immutable, so the two may share memory."""
    _check_order("copy", order)
    return as_operand("copy", a)
