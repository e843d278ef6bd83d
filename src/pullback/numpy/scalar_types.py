"""The scalar types, such as `float32`, which name a dtype and make arrays of it when called."""

from typing import Any

import ml_dtypes
import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.values import Array
from pullback.numpy.conversion import asarray

__all__ = [
    "bfloat16", "bool_", "cdouble", "complex64", "complex128", "complex_", "csingle", "double", "float16",
    "float32", "float64", "float_", "int8", "int16", "int32", "int64", "int_", "single", "uint", "uint8",
    "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
]  # fmt: skip


class ScalarType(type):
    """A class that equals its NumPy namesake, and that NumPy accepts wherever it wants a dtype."""

    dtype: DType

    def __call__(cls, x: Any) -> Array:
        return asarray(x, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or bool(cls.dtype.type == other)

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(dtype: np.dtype[Any]) -> ScalarType:
    attributes = {"dtype": dtype, "__numpy_dtype__": dtype, "__module__": "pullback.numpy"}
    return ScalarType(dtype.name, (), attributes | {"__doc__": f"Convert a value to an array of {dtype}."})


bool_ = _scalar_type(dtypes.BOOL)
int8 = _scalar_type(dtypes.INT8)
int16 = _scalar_type(dtypes.INT16)
int32 = _scalar_type(dtypes.INT32)
int64 = int_ = _scalar_type(dtypes.INT64)
uint8 = _scalar_type(dtypes.UINT8)
uint16 = _scalar_type(dtypes.UINT16)
uint32 = _scalar_type(dtypes.UINT32)
uint64 = uint = _scalar_type(dtypes.UINT64)
bfloat16 = _scalar_type(dtypes.BFLOAT16)
float16 = _scalar_type(dtypes.FLOAT16)
float32 = single = _scalar_type(dtypes.FLOAT32)
float64 = double = float_ = _scalar_type(dtypes.FLOAT64)
complex64 = csingle = _scalar_type(dtypes.COMPLEX64)
complex128 = cdouble = complex_ = _scalar_type(dtypes.COMPLEX128)

# flax names these at import. No array can have them, and asking for one raises.
float8_e4m3fn = _scalar_type(np.dtype(ml_dtypes.float8_e4m3fn))
float8_e4m3fnuz = _scalar_type(np.dtype(ml_dtypes.float8_e4m3fnuz))
float8_e5m2 = _scalar_type(np.dtype(ml_dtypes.float8_e5m2))
float8_e5m2fnuz = _scalar_type(np.dtype(ml_dtypes.float8_e5m2fnuz))
