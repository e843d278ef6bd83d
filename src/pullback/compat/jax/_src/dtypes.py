"""For equinox and flax.linen."""

import numpy as np

from pullback.core.dtypes import ExtendedDType, extended
from pullback.core.errors import TypePromotionError

DType = np.dtype

__all__ = ["DType", "ExtendedDType", "TypePromotionError", "extended"]
