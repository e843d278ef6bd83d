"""For PennyLane's `jvp` and `vjp`."""

from pullback.dtypes import result_type

_dtype = result_type
