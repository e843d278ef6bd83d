"""Questions about dtypes, and about the kinds of objects."""

from typing import Any

import ml_dtypes
import numpy as np

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dtypes import DType, ExtendedDType, issubdtype
from pullback.core.values import Value, typeof
from pullback.numpy.conversion import asarray

__all__ = [
    "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj", "isscalar", "issubdtype", "promote_types",
    "result_type",
]  # fmt: skip

finfo: Any = ml_dtypes.finfo
iinfo: Any = ml_dtypes.iinfo

_KINDS = {
    "bool": dtypes.BOOLEAN,
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGER,
    "real floating": dtypes.FLOATING,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.NUMBER,
}


def type_of(name: str, x: Any) -> tuple[DType, bool]:
    """Return the dtype and the weakness of an array, a scalar, a dtype or one of Python's number types."""
    if x is None:
        raise ValueError(f"{name}: None has no dtype. Pass an array, a scalar or a dtype.")
    if isinstance(x, type) and x in dtypes.PYTHON_SCALARS:
        return dtypes.PYTHON_SCALARS[x], x is not bool
    if isinstance(x, Value | int | float | complex) or hasattr(x, "__jax_array__"):
        return typeof(x).dtype, typeof(x).weak_type
    dtype = dtypes.as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x))
    if dtype not in dtypes.ANY and dtype is not dtypes.float0 and not isinstance(dtype, ExtendedDType):
        raise TypeError(f"{name}: {dtype} is not a valid JAX array type. Arrays hold booleans and numbers.")
    return dtype, bool(getattr(x, "weak_type", False))


def joined_type(*args: Any) -> tuple[DType, bool]:
    """Return the dtype and the weakness that arrays, scalars and dtypes promote to."""
    if not args:
        raise ValueError("result_type: at least one array or dtype is required.")
    types = [type_of("result_type", float if x is None else x) for x in args]
    dtype, weak = dtypes.join(*[(dtypes.narrow(dtype), weak) for dtype, weak in types])
    if weak:
        kind = int if dtype in dtypes.INTEGER else float if dtype in dtypes.FLOATING else complex
        dtype = dtypes.UINT64 if dtype in dtypes.UNSIGNED else dtypes.PYTHON_SCALARS[kind]
    return dtypes.narrow(dtype), weak


def result_type(*args: Any) -> DType:
    """Return the dtype that arrays, scalars and dtypes promote to."""
    return joined_type(*args)[0]


def promote_types(a: Any, b: Any) -> DType:
    """Return the least dtype above two dtypes. It keeps 64 bits if one of them has that many."""
    types = frozenset(
        type_of("promote_types", x if isinstance(x, type) else dtypes.as_dtype(x)) for x in (a, b)
    )
    dtype, _ = dtypes._join(types, settings.numpy_dtype_promotion == "strict")
    return dtypes.narrow(dtype) if all(dtypes.narrow(given) is given for given, _ in types) else dtype


def isdtype(dtype: Any, kind: Any) -> bool:
    """Tell whether `dtype` is another dtype, is of a kind such as "integral", or matches one of a tuple."""
    if isinstance(kind, tuple):
        return any([isdtype(dtype, one) for one in kind])
    if not isinstance(kind, str):
        return bool(dtypes.as_dtype(dtype) == dtypes.as_dtype(kind))
    if kind not in _KINDS:
        raise ValueError(f"isdtype: Unrecognized kind={kind!r}. Choose a dtype or one of {list(_KINDS)}.")
    return dtypes.as_dtype(dtype) in _KINDS[kind]


def iscomplexobj(x: Any) -> bool:
    """Tell whether `x` has a complex dtype, whatever its values."""
    return x is not None and (x.dtype if hasattr(x, "dtype") else asarray(x).dtype) in dtypes.COMPLEX


def isrealobj(x: Any) -> bool:
    """Tell whether `x` has no complex dtype."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    """Tell whether `element` is a scalar. Unlike in NumPy, an array without axes is one."""
    if isinstance(element, Value | np.ndarray) or hasattr(element, "__jax_array__"):
        return not (element.ndim if isinstance(element, np.ndarray) else typeof(element).ndim)
    return np.isscalar(element)
