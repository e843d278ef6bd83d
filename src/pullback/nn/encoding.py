"""Class numbers as vectors."""

import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import Dimension
from pullback.core.tracing import concrete_or_error
from pullback.core.types import canonical_axis
from pullback.core.values import Array, Value, as_array
from pullback.numpy.replay import replayed
from pullback.primitives.base import inserted
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import iota, reshape
from pullback.transforms.collectives import axis_index_p, named_axis


@replayed
def one_hot(
    x: Any, num_classes: int, *, dtype: Any = None, axis: Hashable = -1, out_sharding: object = None
) -> Array:
    """Return a new `axis` of `num_classes` elements that is 1 at `x`. A number out of range gives zeros.

    If `axis` is the name of a mapped axis, each of its members gets its own element.
    """
    count: Any = num_classes
    if not isinstance(count, Dimension):
        count = concrete_or_error(operator.index, count, "the argument num_classes of one_hot")
    labels = as_array(x if isinstance(x, Value) else np.asarray(x))
    dtype = dtypes.default_float() if dtype is None else dtypes.requested_dtype(dtype, "one_hot")
    if labels.dtype.itemsize < 4:
        # A narrow dtype could not count all the classes.
        labels = convert(labels, dtypes.FLOAT32 if labels.dtype in dtypes.FLOATING else dtypes.INT32)
    if not hasattr(axis, "__index__"):
        if count != named_axis(axis).size:
            raise ValueError(
                f"one_hot: Expected num_classes to match the size of axis {axis}, but {count} != "
                f"{named_axis(axis).size}. Each member of a named axis stands for one class."
            )
        return convert(labels == convert(axis_index_p.apply(axis_name=axis), labels.dtype), dtype)
    rank = labels.ndim + 1
    position = canonical_axis(axis, rank)
    labels = reshape(labels, inserted(labels.shape, position, 1))
    return convert(
        labels == iota(labels.dtype, inserted((1,) * (rank - 1), position, count), position), dtype
    )
