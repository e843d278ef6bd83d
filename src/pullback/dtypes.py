"""Element types beyond NumPy's, and the rules by which dtypes are chosen."""

from typing import Any

from ml_dtypes import bfloat16, finfo, iinfo

from pullback.core import dtypes as _dtypes
from pullback.core.dtypes import canonicalize_dtype, extended, float0, prng_key
from pullback.core.errors import TypePromotionError
from pullback.numpy.dtype_queries import joined_type, type_of

__all__ = [
    "TypePromotionError", "bfloat16", "canonicalize_dtype", "extended", "finfo", "float0", "iinfo",
    "issubdtype", "itemsize_bits", "prng_key", "result_type", "scalar_type_of",
]  # fmt: skip

_PYTHON_TYPES = {
    bool: _dtypes.BOOLEAN,
    int: _dtypes.INTEGER,
    float: _dtypes.FLOATING,
    complex: _dtypes.COMPLEX,
}


def issubdtype(a: Any, b: Any) -> bool:
    """Tell whether a dtype lies at or below another in NumPy's hierarchy, with bfloat16 and keys in it."""
    return _dtypes.issubdtype(a, b)


def itemsize_bits(dtype: Any) -> int:
    """Return the number of bits that one element takes."""
    if dtype is None:
        raise ValueError("itemsize_bits: dtype cannot be None.")
    return 8 * int(_dtypes.as_dtype(dtype).itemsize)


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """Return the dtype that arrays, scalars and dtypes promote to, and on request whether it is weak."""
    dtype, weak = joined_type(*args)
    return (dtype, weak) if return_weak_type_flag else dtype


def scalar_type_of(x: Any) -> type:
    """Return the Python number type that holds the elements of `x`."""
    dtype, _ = type_of("scalar_type_of", x)
    for python_type, members in _PYTHON_TYPES.items():
        if dtype in members:
            return python_type
    raise TypeError(f"scalar_type_of: Python has no number type for {dtype}.")
