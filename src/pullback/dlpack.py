"""Exchanging arrays with other libraries. To export one, give it to the other library's `from_dlpack`."""

from typing import Any

from pullback.core import dtypes as _dtypes
from pullback.core.values import Array
from pullback.numpy import interchange as _interchange

__all__ = ["from_dlpack", "is_supported_dtype"]


def from_dlpack(external_array: Any, device: object = None, copy: bool | None = None) -> Array:
    """Return an array with the contents of another library's. They are copied, since it may change them."""
    return _interchange.from_dlpack(external_array, device=device, copy=copy)


def is_supported_dtype(dtype: Any) -> bool:
    """Tell whether arrays of a dtype can be exchanged. That goes through NumPy, which lacks bfloat16."""
    return _dtypes.as_dtype(dtype) in _dtypes.ANY - {_dtypes.BFLOAT16}
