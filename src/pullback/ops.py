"""Reductions over the rows of an array that share a segment number."""

from collections.abc import Callable
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.tracing import concrete_or_error
from pullback.core.types import array_type, as_shape
from pullback.core.values import Array, ArrayLike, as_array
from pullback.numpy.indexing_functions import integer_operand
from pullback.numpy.lifting import named
from pullback.numpy.promotion import as_operand
from pullback.primitives import reductions, scatter
from pullback.primitives.addressing import (
    FILL_OR_DROP,
    Mode,
    ScatterDimensionNumbers,
    bounds_mode,
    index_dtype,
    index_vectors,
)
from pullback.primitives.structure import Reduction, broadcast_to, full, iota, reduce_sum_p

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segment_count(name: str, ids: Array, num_segments: int | None) -> int:
    if num_segments is None:
        known = concrete_or_error(as_array, ids, f"{name} without a static num_segments")
        return max(int(known.concrete("array").max()) + 1, 0) if ids.size else 0
    [count] = as_shape([concrete_or_error(None, num_segments, f"the num_segments of {name}")])
    if count < 0:
        raise ValueError(f"{name}: num_segments must be non-negative, got {count}.")
    return count


def _segment_reduction(
    name: str, result: str, primitive: scatter.Scatter, reduction: Reduction, identity: Callable[[Any], Any]
) -> Callable[..., Array]:
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Mode = None,
        out_sharding: object = None,
    ) -> Array:
        x, ids = as_operand(name, data), integer_operand(name, segment_ids, 1)
        if ids.ndim > 1 or (x.ndim and ids.ndim and x.shape[0] not in (1, ids.size)):
            raise ValueError(f"{name}: got segment_ids {ids.aval} for data {x.aval}. Give one for each row.")
        if bucket_size is not None and bucket_size < 1:
            raise ValueError(f"{name}: bucket_size must be positive or None, got {bucket_size}.")
        row = x.shape[1:]
        shape: tuple[int, ...] = (_segment_count(name, ids, num_segments), *row)
        components = [(ids, range(ids.ndim))]
        # Each bucket of rows has totals of its own, so rounding errors build up over fewer terms.
        if bucket_size is not None and not at_most(ids.size, bucket_size):
            shape = (-(-ids.size // bucket_size), *shape)
            components.insert(0, (iota(index_dtype(ids.size), ids.shape, 0) // bucket_size, range(1)))
        axes = tuple(range(len(components)))
        numbers = ScatterDimensionNumbers(tuple(range(ids.ndim, ids.ndim + len(row))), axes, axes)
        totals = primitive.apply(
            full(array_type(shape, x.dtype), identity(x.dtype)),
            index_vectors(components, ids.shape),
            broadcast_to(x, ids.shape + row),
            **scatter.scatter_params(
                numbers, bounds_mode(mode, FILL_OR_DROP), unique_indices, indices_are_sorted
            ),
        )
        return totals if len(axes) == 1 else reduction.apply(totals, axes=(0,))

    doc = f"Return the {result} of each segment's rows. Rows with negative or too large numbers are dropped."
    return named(function, name, doc)  # type: ignore[no-any-return]


segment_sum = _segment_reduction("segment_sum", "sum", scatter.scatter_add_p, reduce_sum_p, lambda _: 0)
segment_prod = _segment_reduction(
    "segment_prod", "product", scatter.scatter_mul_p, reductions.reduce_prod_p, lambda _: 1
)
segment_min = _segment_reduction(
    "segment_min",
    "minimum",
    scatter.scatter_min_p,
    reductions.reduce_min_p,
    lambda dtype: dtypes.extremes(dtype)[1],
)
segment_max = _segment_reduction(
    "segment_max",
    "maximum",
    scatter.scatter_max_p,
    reductions.reduce_max_p,
    lambda dtype: dtypes.extremes(dtype)[0],
)
