"""Reductions and running totals."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.primitive import Primitive
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, as_array
from pullback.lax.elementwise import named
from pullback.lax.shapes import as_axes
from pullback.primitives import reductions, structure
from pullback.primitives.arithmetic import is_finite_p, real_p
from pullback.primitives.base import check_axes, without
from pullback.primitives.elementary import exp_p, log_p
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.slicing import pad
from pullback.primitives.structure import Reduction
from pullback.transforms.control_flow.loops import associative_scan


def identity_of(reduction: Reduction, dtype: DType) -> Any:
    """Return the number that a reduction over no elements gives."""
    if reduction.op in ("min", "max"):
        return dtypes.extremes(dtype)[reduction.op == "min"]
    reduction.require(dtype, reduction.accepted)
    return np.invert(np.zeros((), dtype)).item() if reduction.op == "and" else int(reduction.op == "mul")


def reduced(reduction: Reduction, x: Array, axes: Shape) -> Array:
    """Apply a reduction. Unlike NumPy's, a maximum or a minimum may be over no elements."""
    if x.size == 0:
        check_axes(reduction.name, axes, x.aval)
        return structure.full(x.aval.update(without(x.shape, axes)), identity_of(reduction, x.dtype))
    return reduction.apply(x, axes=axes)


def _reduction(primitive: Reduction, result: str) -> Callable[..., Array]:
    def function(operand: ArrayLike, axes: Sequence[int], *, out_sharding: object = None) -> Array:
        return reduced(primitive, as_array(operand), as_axes(axes))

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


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """Return the running `log(sum(exp(operand)))` along `axis`, from its end if `reverse`."""
    given, axis, step = as_array(operand), operator.index(axis), -1 if reverse else 1
    if given.dtype not in dtypes.INEXACT:
        raise TypeError(f"cumlogsumexp does not accept dtype {given.dtype}. Convert the operand to floats.")
    check_axes("cumlogsumexp", [axis], given.aval)
    if given.shape[axis] == 0:
        return given
    x = convert(given, dtypes.FLOAT32) if given.dtype in dtypes.HALF else given
    # Each sum is held in units of exp(peak), the greatest term so far. It then follows a linear recurrence,
    # whose steps compose without further exponentials.
    peak = cummax(stop_gradient_p.apply(real_p.apply(x) if x.dtype in dtypes.COMPLEX else x), axis, reverse)
    before = pad(peak, -np.inf, [(step, -step, 0) if at == axis else (0, 0, 0) for at in range(x.ndim)])
    finite = is_finite_p.apply(peak)
    decay, term = (exp_p.apply(select(finite, value - peak, -np.inf)) for value in (before, x))
    _, total = associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (decay, term), reverse, axis)
    return convert(peak + log_p.apply(select(finite, total, 1)), given.dtype, given.weak_type)
