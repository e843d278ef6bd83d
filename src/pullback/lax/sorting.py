"""Sorting, and the greatest or least elements."""

import operator
from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.types import as_shape, canonical_axis
from pullback.core.values import Array, ArrayLike, as_array
from pullback.primitives.elementwise import select
from pullback.primitives.sorting import sort_p, take_along, top_k_p


def sort(
    operand: ArrayLike | Sequence[ArrayLike], dimension: int = -1, is_stable: bool = True, num_keys: int = 1
) -> Any:
    """Sort an array along an axis, or several by the first `num_keys` of them. NaN comes last."""
    several = isinstance(operand, Sequence)
    xs = [as_array(x) for x in (operand if isinstance(operand, Sequence) else [operand])]
    if not xs:
        raise TypeError("sort requires at least one operand, got an empty sequence.")
    if not 1 <= num_keys <= len(xs):
        raise ValueError(
            f"sort: num_keys={num_keys} must be between 1 and the number of operands, {len(xs)}."
        )
    axis = canonical_axis(dimension, xs[0].ndim)
    outs = sort_p.bind(*xs, dimension=axis, is_stable=bool(is_stable), num_keys=operator.index(num_keys))
    return tuple(outs) if several else outs[0]


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """Sort `keys` along an axis, and put `values` in the same order."""
    return sort((keys, values), dimension, is_stable)  # type: ignore[no-any-return]


def top_k(operand: ArrayLike, k: int, *, axis: int = -1, is_stable: bool = True) -> list[Array]:
    """Return the `k` greatest elements along an axis, in falling order, and their positions."""
    x = as_array(operand)
    if x.dtype in dtypes.COMPLEX:
        raise ValueError("top_k is not compatible with complex inputs. Rank by abs or by the real part.")
    axis = canonical_axis(axis, x.ndim)
    return top_k_p.bind(x, k=as_shape([k])[0], axis=axis, is_stable=bool(is_stable))  # type: ignore[no-any-return]


def _extremes(
    name: str, operand: ArrayLike, k: int, axis: int, recall_target: float, largest: bool
) -> list[Array]:
    x = as_array(operand)
    if x.dtype not in dtypes.FLOATING:
        raise ValueError(f"{name}: operand must be a floating type, got {x.aval}. For integers, use top_k.")
    if not 0 < recall_target <= 1:
        raise ValueError(f"{name}: recall_target must be above 0 and at most 1, got {recall_target}.")
    axis = canonical_axis(axis, x.ndim)
    # As in a sort, the zeros are equal, and every NaN is above every number.
    scores = select(x == 0, 0, select(x != x, float("nan"), x))
    positions = top_k(scores if largest else -scores, k, axis=axis)[1]
    return [take_along(x, positions, axis), positions]


def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """Return the `k` greatest elements and their positions.

    The answer is exact, so it meets any recall target with no further candidates to aggregate.
    """
    return _extremes("approx_max_k", operand, k, reduction_dimension, recall_target, largest=True)


def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """Like `approx_max_k`, for the least elements."""
    return _extremes("approx_min_k", operand, k, reduction_dimension, recall_target, largest=False)
