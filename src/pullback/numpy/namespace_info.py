"""What the array API standard asks a namespace to say about itself."""

from typing import Any

from pullback.core import dtypes
from pullback.core.devices import Device
from pullback.core.dtypes import DType
from pullback.numpy.dtype_queries import isdtype
from pullback.runtime.platforms import local_devices

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2025.12"
_STANDARD_DTYPES = sorted(dtypes.ANY - dtypes.HALF, key=lambda dtype: (dtype.kind, dtype.itemsize))


class __array_namespace_info__:  # noqa: N801 (the standard's name)
    """The capabilities, devices and dtypes of this namespace."""

    def capabilities(self) -> dict[str, Any]:
        """Return which optional features work everywhere. Shapes that depend on data do not, under `jit`."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> None:
        """Return None, which as a `device` argument leaves the choice to pullback."""

    def devices(self) -> tuple[Device | None, ...]:
        """Return the values that a `device` argument may have."""
        return None, *local_devices()

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """Return the dtype of each kind under the current settings."""
        real, integer = dtypes.default_float(), dtypes.default_int()
        inexact = {"real floating": real, "complex floating": dtypes.complex_dtype(real)}
        return inexact | {"integral": integer, "indexing": integer}

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, DType]:
        """Return the standard's dtypes that the current settings allow, or those of a kind, by name."""
        allowed = [dtype for dtype in _STANDARD_DTYPES if dtypes.narrow(dtype) is dtype]
        return {dtype.name: dtype for dtype in allowed if kind is None or isdtype(dtype, kind)}
