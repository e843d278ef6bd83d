"""Types for annotating functions of arrays."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from pullback.core.values import ArrayLike

__all__ = ["ArrayLike", "DTypeLike"]


@runtime_checkable
class SupportsDType(Protocol):
    """Anything with a dtype, such as `jnp.float32`."""

    @property
    def dtype(self) -> np.dtype[Any]: ...


DTypeLike: TypeAlias = str | type[Any] | np.dtype | SupportsDType
