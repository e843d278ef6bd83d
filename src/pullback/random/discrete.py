"""Distributions over integers and booleans."""

from functools import partial
from math import prod
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape, canonical_axis
from pullback.core.values import Array, ArrayLike, constant, typeof
from pullback.numpy.promotion import as_operand
from pullback.primitives.arithmetic import floor_p, max_p, min_p, rem_p
from pullback.primitives.base import inserted, without
from pullback.primitives.elementary import log1p_p, log_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.reductions import argmax_p
from pullback.primitives.sorting import top_k_p
from pullback.primitives.structure import moveaxis, reshape
from pullback.random.arguments import (
    MODES,
    chosen_mode,
    compiled,
    fitted,
    parameter,
    sample,
    sample_dtype,
    sample_shape,
    single_key,
)
from pullback.random.continuous import gumbel_draw
from pullback.random.streams import random_bits, subkeys, unstacked
from pullback.random.uniforms import float_info, random_signs, unit_floats
from pullback.transforms.jit import jit


def _saturated(bound: Array, dtype: DType) -> Array:
    """Return the value of `dtype` that is nearest to an integer."""
    (least, greatest), (own_least, own_greatest) = dtypes.extremes(dtype), dtypes.extremes(bound.dtype)
    if own_least < least:
        bound = max_p.apply(bound, constant(least, bound.dtype))
    if own_greatest > greatest:
        bound = min_p.apply(bound, constant(greatest, bound.dtype))
    return convert(bound, dtype)


def _integer_bound(value: Any, rank: int) -> Array:
    dtype = typeof(value).dtype
    return fitted(value, dtype if dtype in dtypes.INTEGER else dtypes.default_int(), rank)


@compiled
def _randint(key: Array, shape: Shape, dtype: DType, minval: Any, maxval: Any) -> Array:
    minval, maxval = _integer_bound(minval, len(shape)), _integer_bound(maxval, len(shape))
    # Narrow integers are drawn as 32-bit ones, whose remainders are far less biased.
    working = dtypes.INT32 if dtype.itemsize < 4 else dtype
    unsigned, greatest = dtypes.unsigned_dtype(working), dtypes.extremes(dtype)[1]
    low, high = convert(_saturated(minval, dtype), working), convert(_saturated(maxval, dtype), working)
    span = select(high > low, convert(high - low, unsigned), 0)
    empty = high <= low
    if dtypes.extremes(maxval.dtype)[1] > greatest:
        # Saturation has made an exclusive bound of the greatest value, which is still to be drawn.
        span = span + convert(maxval > constant(greatest, maxval.dtype), unsigned)
    # The span of all values wraps around to 0, and a remainder by 0 is the dividend, as it should be.
    span = select(empty, 1, span)

    def reduced(x: Array) -> Array:
        return rem_p.apply(x, span)

    # Two words make one number of twice the width, whose remainder is assembled from theirs.
    upper, lower = [random_bits(each, shape, unsigned) for each in subkeys(key, 2)]
    root = reduced(constant(2 ** (4 * working.itemsize), unsigned))
    offset = reduced(reduced(upper) * reduced(root * root) + reduced(lower))
    return convert(low + convert(offset, working), dtype)


@partial(jit, static_argnums=(1, 2))
def _bernoulli(key: Array, shape: Shape, mode: str, p: Any) -> Array:
    chance = fitted(p, typeof(p).dtype, len(shape))
    if mode == "low":
        return unit_floats(key, shape, chance.dtype) < chance
    coarse, fine = unstacked(unit_floats(key, (2, *shape), chance.dtype))
    return fine * float(float_info(chance.dtype).eps) < chance - coarse


_rademacher = compiled(random_signs)


@compiled
def _geometric(key: Array, shape: Shape, dtype: DType, p: Any) -> Array:
    p = fitted(p, dtypes.inexact_dtype(typeof(p).dtype), len(shape))
    u = unit_floats(key, shape, p.dtype)
    return convert(floor_p.apply(log_p.apply(select(u == 0, 1, u)) / log1p_p.apply(-p)) + 1, dtype)


def _position_of_greatest(scores: Array, axis: int) -> Array:
    return argmax_p.apply(scores, axes=(axis,), index_dtype=dtypes.default_int())


@partial(jit, static_argnums=(1, 2, 3))
def _categorical(key: Array, shape: Shape, axis: int, mode: str, logits: Array) -> Array:
    """The category with the greatest sum of logit and Gumbel noise has the softmax distribution."""
    axis += len(shape) + 1 - logits.ndim
    noise = gumbel_draw(key, inserted(shape, axis, logits.shape[axis - len(shape) - 1]), logits.dtype, mode)
    return _position_of_greatest(noise + fitted(logits, logits.dtype, noise.ndim), axis)


@partial(jit, static_argnums=(1, 2, 3))
def _distinct_categories(key: Array, shape: Shape, axis: int, mode: str, logits: Array) -> Array:
    """The categories in falling order of logit plus Gumbel noise are successive draws without replacement."""
    others = without(range(logits.ndim), [axis])
    leading = shape[: len(shape) - len(others)]
    scores = logits + gumbel_draw(key, logits.shape, logits.dtype, mode)
    chosen = moveaxis(top_k_p.bind(scores, k=prod(leading), axis=axis, is_stable=True)[1], axis, 0)
    return reshape(chosen, (*leading, *chosen.shape[1:]))


def randint(
    key: ArrayLike,
    shape: Any,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return integers drawn uniformly from `minval` up to, but not including, `maxval`."""
    dtype = dtypes.default_int() if dtype is None else dtypes.requested_dtype(dtype, "randint")
    if dtype not in dtypes.INTEGER:
        raise TypeError(f"randint only accepts integer dtypes, got {dtype}. For floats, use uniform.")
    low, high = parameter("randint", minval, 2), parameter("randint", maxval, 3)
    return sample("randint", _randint, key, shape, dtype, low, high)


def bernoulli(
    key: ArrayLike, p: ArrayLike = 0.5, shape: Any = None, mode: str = "low", *, out_sharding: object = None
) -> Array:
    """Return booleans that are true with probability `p`. The mode "high" resolves `p` below epsilon."""
    p = parameter("bernoulli", p, 1)
    aval = typeof(p)
    if aval.dtype not in dtypes.FLOATING:
        raise TypeError(f"bernoulli probability `p` must have a floating dtype, got {aval}. Pass a float.")
    shape, mode = sample_shape("bernoulli", shape, aval.shape), chosen_mode("bernoulli", mode, MODES[:2])
    return _bernoulli(single_key("bernoulli", key), shape, mode, p)  # type: ignore[no-any-return]


def rademacher(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None) -> Array:
    """Return -1 or 1, each with probability one half."""
    dtype = dtypes.default_int() if dtype is None else dtypes.requested_dtype(dtype, "rademacher")
    return sample("rademacher", _rademacher, key, shape, dtype)


def geometric(
    key: ArrayLike, p: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: object = None
) -> Array:
    """Return the number of trials up to and including the first success, which has probability `p`."""
    return sample("geometric", _geometric, key, shape, sample_dtype("geometric", dtype, dtypes.INTEGER), p)


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Any = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return positions along `axis`, drawn with the probabilities `softmax(logits, axis)`.

    `shape` ends in the shape of the other axes. Unless `replace`, its leading axes hold distinct positions.
    """
    name = "categorical"
    x = as_operand(name, logits, 1)
    if x.dtype not in dtypes.FLOATING:
        raise ValueError(
            f"{name}: the logits must have a float dtype, got {x.aval}. Convert them with astype."
        )
    axis = canonical_axis(axis, x.ndim)
    others = without(x.shape, [axis])
    shape = sample_shape(name, shape, others)
    if not replace:
        count = prod(shape[: len(shape) - len(others)])
        if count > x.shape[axis] or shape[len(shape) - len(others) :] != others:
            raise ValueError(
                f"{name}: cannot draw the shape {shape} without replacement from logits {x.aval}. It must "
                f"end in {others}, and ask for at most {x.shape[axis]} samples, the number of categories."
            )
    draw = _categorical if replace else _distinct_categories
    return draw(single_key(name, key), shape, axis, chosen_mode(name, mode, MODES), x)  # type: ignore[no-any-return]
