"""Continuous distributions that are sampled by inverting their distribution function."""

from functools import partial
from math import inf, pi, sqrt
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, constant
from pullback.primitives.arithmetic import complex_p, max_p, min_p
from pullback.primitives.elementary import (
    erf_inv_p,
    erf_p,
    erfc_p,
    exp_p,
    log1p_p,
    log_p,
    nextafter_p,
    sqrt_p,
)
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.random.arguments import (
    chosen_mode,
    fitted,
    parameter,
    sample_dtype,
    sample_shape,
    shapes_of,
    single_key,
)
from pullback.random.streams import random_streams, split_key, unstacked
from pullback.random.uniforms import float_info, floats_between, fraction_of, unit_floats
from pullback.transforms.jit import jit

MODES = ("low", "high", "highest")
# Below this tail probability, rounding the argument of `erf_inv` costs more than a few ULP.
_NORMAL_TAIL = 0.01
# From there on the first guess is within 0.015, and three steps take that below double precision.
_NEWTON_STEPS = 3


def _inverse_erfc(tail: Array) -> Array:
    """Solve erfc(x) = tail, for a small `tail`, by Newton's method on the logarithms."""
    target = log_p.apply(tail)
    x = sqrt_p.apply(-target - 0.5 * log_p.apply(-pi * target))
    for _ in range(_NEWTON_STEPS):
        reached = erfc_p.apply(x)
        x = x + (log_p.apply(reached) - target) * reached * exp_p.apply(x * x) * (sqrt(pi) / 2)
    return x


def _fine_normal(key: Array, shape: Shape, dtype: DType, count: int) -> Array:
    """Take the sign from the first bit of `count` words, and the quantile from all the others."""
    working = dtypes.FLOAT32 if dtype in dtypes.HALF else dtype
    words = random_streams(key, shape, dtypes.unsigned_dtype(working), count)
    top = 8 * working.itemsize - 1
    digits = [word << 1 | following >> top for word, following in zip(words, words[1:], strict=False)]
    # A last digit of 1 centres the fraction in its interval, and keeps it and its complement from 0.
    body = fraction_of([*digits, words[-1] << 1 | 1], working)
    tail = fraction_of([*[~word for word in digits], ~(words[-1] << 1)], working)
    magnitude = sqrt(2) * select(tail < _NORMAL_TAIL, _inverse_erfc(tail), erf_inv_p.apply(body))
    return convert(select(words[0] >> top == 1, -magnitude, magnitude), dtype)


def normal_draw(key: Array, shape: Shape, dtype: DType, mode: str = "low") -> Array:
    """Return standard normal numbers, for checked arguments."""
    if dtype in dtypes.COMPLEX:
        keys = unstacked(split_key(key, (2,)))
        return complex_p.apply(*[normal_draw(k, shape, dtypes.real_dtype(dtype), mode) / sqrt(2) for k in keys])
    if mode != "low":
        return _fine_normal(key, shape, dtype, 1 if mode == "high" else 2)
    above_minus_one = constant(float(float_info(dtype).epsneg) - 1, dtype)
    return sqrt(2) * erf_inv_p.apply(floats_between(key, shape, dtype, above_minus_one, 1))


def gumbel_draw(key: Array, shape: Shape, dtype: DType, mode: str = "low") -> Array:
    """Return standard Gumbel numbers, for checked arguments."""
    limits = float_info(dtype)
    if mode == "low":
        waiting = -log_p.apply(floats_between(key, shape, dtype, constant(limits.tiny, dtype), 1))
    elif mode == "high":
        coarse, fine = unstacked(unit_floats(key, (2, *shape), dtype))
        refined = coarse + float(limits.eps) * fine + float(limits.eps) ** 2 / 2
        waiting = -log1p_p.apply(-select(coarse >= 0.5, coarse, refined))
    else:
        working = dtypes.FLOAT32 if dtype in dtypes.HALF else dtype
        first, second = random_streams(key, shape, dtypes.unsigned_dtype(working), 2)
        body, tail = fraction_of([first, second | 1], working), fraction_of([~first, ~second | 1], working)
        waiting = -select(body < 0.5, log1p_p.apply(-body), log_p.apply(tail))
    return convert(-log_p.apply(waiting), dtype)


_normal = jit(normal_draw, static_argnums=(1, 2, 3))
_gumbel = jit(gumbel_draw, static_argnums=(1, 2, 3))


@partial(jit, static_argnums=(1, 2))
def _exponential(key: Array, shape: Shape, dtype: DType) -> Array:
    return -log1p_p.apply(-unit_floats(key, shape, dtype))


@partial(jit, static_argnums=(1, 2))
def _truncated_normal(key: Array, shape: Shape, dtype: DType, lower: Any, upper: Any) -> Array:
    lower, upper = fitted(lower, dtype, len(shape)), fitted(upper, dtype, len(shape))
    quantile = floats_between(key, shape, dtype, erf_p.apply(lower / sqrt(2)), erf_p.apply(upper / sqrt(2)))
    # Rounding can reach or pass a bound, and the interval is open.
    least = nextafter_p.apply(stop_gradient_p.apply(lower), constant(inf, dtype))
    greatest = nextafter_p.apply(stop_gradient_p.apply(upper), constant(-inf, dtype))
    return min_p.apply(max_p.apply(sqrt(2) * erf_inv_p.apply(quantile), least), greatest)


def normal(
    key: ArrayLike, shape: Any = (), dtype: Any = None, *, mode: str | None = None, out_sharding: object = None
) -> Array:
    """Return standard normal numbers. The modes "high" and "highest" resolve the tails more finely."""
    shape, dtype = sample_shape("normal", shape), sample_dtype("normal", dtype, dtypes.INEXACT)
    return _normal(single_key("normal", key), shape, dtype, chosen_mode("normal", mode, MODES))  # type: ignore[no-any-return]


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    mode: str = "low",
    out_sharding: object = None,
) -> Array:
    """Return standard normal numbers conditioned to lie strictly between `lower` and `upper`."""
    name = "truncated_normal"
    if chosen_mode(name, mode, MODES[:2]) == "high":
        raise NotImplementedError(f"{name}: pullback lacks mode='high'. Use mode='low', in float64 for far tails.")
    lower, upper = parameter(name, lower, 1), parameter(name, upper, 2)
    shape = sample_shape(name, shape, *shapes_of(lower, upper))
    return _truncated_normal(single_key(name, key), shape, sample_dtype(name, dtype), lower, upper)  # type: ignore[no-any-return]


def exponential(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None) -> Array:
    """Return exponentially distributed numbers of mean 1."""
    shape, dtype = sample_shape("exponential", shape), sample_dtype("exponential", dtype)
    return _exponential(single_key("exponential", key), shape, dtype)  # type: ignore[no-any-return]


def gumbel(
    key: ArrayLike, shape: Any = (), dtype: Any = None, mode: str | None = None, *, out_sharding: object = None
) -> Array:
    """Return standard Gumbel numbers. The modes "high" and "highest" reach further into the upper tail."""
    shape, dtype = sample_shape("gumbel", shape), sample_dtype("gumbel", dtype)
    return _gumbel(single_key("gumbel", key), shape, dtype, chosen_mode("gumbel", mode, MODES))  # type: ignore[no-any-return]
