"""Reductions and running totals."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.primitive import Primitive
from pullback.core.values import Array, ArrayLike, as_array
from pullback.lax.elementwise import named
from pullback.lax.shapes import as_axes
from pullback.primitives import reductions, structure
from pullback.primitives.structure import Reduction


def _reduction(primitive: Reduction, result: str) -> Callable[..., Array]:
    def function(operand: ArrayLike, axes: Sequence[int], *, out_sharding: object = None) -> Array:
        return primitive.apply(as_array(operand), axes=as_axes(axes))

    return named(function, primitive.name, f"{result} over `axes`")


def _position(primitive: Primitive, extreme: str) -> Callable[..., Array]:
    def function(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
        dtype = dtypes.canonicalize_dtype(index_dtype)
        return primitive.apply(as_array(operand), axes=(operator.index(axis),), index_dtype=dtype)

    return named(function, primitive.name, f"the first position of the {extreme} element along `axis`")


def _cumulative(primitive: Primitive, result: str) -> Callable[..., Array]:
    def function(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
        return primitive.apply(as_array(operand), axis=operator.index(axis), reverse=bool(reverse))

    return named(function, primitive.name, f"the running {result} along `axis`, from its end if `reverse`")


reduce_sum = _reduction(structure.reduce_sum_p, "the sum")
reduce_prod = _reduction(reductions.reduce_prod_p, "the product")
reduce_max = _reduction(reductions.reduce_max_p, "the maximum")
reduce_min = _reduction(reductions.reduce_min_p, "the minimum")
reduce_and = _reduction(reductions.reduce_and_p, "the bitwise and")
reduce_or = _reduction(reductions.reduce_or_p, "the bitwise or")
reduce_xor = _reduction(reductions.reduce_xor_p, "the bitwise exclusive or")
argmax = _position(reductions.argmax_p, "greatest")
argmin = _position(reductions.argmin_p, "least")
cumsum = _cumulative(reductions.cumsum_p, "sum")
cumprod = _cumulative(reductions.cumprod_p, "product")
cummax = _cumulative(reductions.cummax_p, "maximum")
cummin = _cumulative(reductions.cummin_p, "minimum")
