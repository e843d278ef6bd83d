"""Continuous distributions that are a formula of uniform and normal numbers."""

from functools import partial
from math import pi
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy.promotion import broadcast_shapes
from pullback.primitives.arithmetic import sign_p
from pullback.primitives.elementary import exp_p, log1p_p, log_p, sqrt_p, tan_p
from pullback.primitives.elementwise import select
from pullback.primitives.structure import reduce_sum
from pullback.random.arguments import (
    MODES,
    chosen_mode,
    compiled,
    fitted,
    parameter,
    sample,
    sample_dtype,
    sample_shape,
    shapes_of,
    single_key,
)
from pullback.random.normals import normal_draw
from pullback.random.streams import random_streams, subkeys, unstacked
from pullback.random.uniforms import float_info, floats_between, fraction_of, random_signs, unit_floats


def _positive_floats(key: Array, shape: Shape, dtype: DType) -> Array:
    """Return uniform floats whose logarithm is finite."""
    return floats_between(key, shape, dtype, constant(float_info(dtype).tiny, dtype), 1)


def gumbel_draw(key: Array, shape: Shape, dtype: DType, mode: str = "low") -> Array:
    """Return standard Gumbel numbers, for checked arguments."""
    if mode == "low":
        waiting = -log_p.apply(_positive_floats(key, shape, dtype))
    elif mode == "highest" and dtype is dtypes.FLOAT32:
        first, second = random_streams(key, shape, dtypes.UINT32, 2)
        body, tail = fraction_of([first, second | 1], dtype), fraction_of([~first, ~second | 1], dtype)
        waiting = -select(body < 0.5, log1p_p.apply(-body), log_p.apply(tail))
    else:
        limits = float_info(dtype)
        coarse, fine = unstacked(unit_floats(key, (2, *shape), dtype))
        refined = coarse + float(limits.eps) * fine + max(float(limits.eps) ** 2 / 2, float(limits.tiny))
        waiting = -log1p_p.apply(-select(coarse >= 0.5, coarse, refined))
    return -log_p.apply(waiting)


def exponential_draw(key: Array, shape: Shape, dtype: DType) -> Array:
    """Return standard exponential numbers, for checked arguments."""
    return -log1p_p.apply(-unit_floats(key, shape, dtype))


def _maxwell_draw(key: Array, shape: Shape, dtype: DType) -> Array:
    velocity = normal_draw(key, (*shape, 3), dtype)
    return sqrt_p.apply(reduce_sum(velocity * velocity, [len(shape)]))


_GUMBEL = {mode: compiled(partial(gumbel_draw, mode=mode)) for mode in MODES}
_exponential = compiled(exponential_draw)
_maxwell = compiled(_maxwell_draw)


@compiled
def _cauchy(key: Array, shape: Shape, dtype: DType) -> Array:
    u = floats_between(key, shape, dtype, constant(float_info(dtype).eps, dtype), 1)
    return tan_p.apply(pi * (u - 0.5))


@compiled
def _laplace(key: Array, shape: Shape, dtype: DType) -> Array:
    u = floats_between(key, shape, dtype, constant(float(float_info(dtype).epsneg) - 1, dtype), 1)
    return sign_p.apply(u) * log1p_p.apply(-abs(u))


@compiled
def _logistic(key: Array, shape: Shape, dtype: DType) -> Array:
    u = _positive_floats(key, shape, dtype)
    return log_p.apply(u) - log1p_p.apply(-u)


@compiled
def _lognormal(key: Array, shape: Shape, dtype: DType, sigma: Any) -> Array:
    return exp_p.apply(normal_draw(key, shape, dtype) * fitted(sigma, dtype, len(shape)))


@compiled
def _pareto(key: Array, shape: Shape, dtype: DType, b: Any) -> Array:
    return exp_p.apply(exponential_draw(key, shape, dtype) / fitted(b, dtype, len(shape)))


@compiled
def _rayleigh(key: Array, shape: Shape, dtype: DType, scale: Any) -> Array:
    radius = sqrt_p.apply(-2 * log_p.apply(_positive_floats(key, shape, dtype)))
    return fitted(scale, dtype, len(shape)) * radius


@compiled
def _triangular(key: Array, shape: Shape, dtype: DType, *corners: Any) -> Array:
    left, mode, right = (fitted(corner, dtype, len(shape)) for corner in corners)
    u, width = unit_floats(key, shape, dtype), right - left
    rising = u < (mode - left) / width
    reach = sqrt_p.apply(select(rising, u * width * (mode - left), (1 - u) * width * (right - mode)))
    return select(rising, left + reach, right - reach)


@compiled
def _wald(key: Array, shape: Shape, dtype: DType, mean: Any) -> Array:
    """Michael, Schucany and Haas (1976): a normal number fixes two roots, and a uniform one picks one."""
    mean, (first, second) = fitted(mean, dtype, len(shape)), subkeys(key, 2)
    half = normal_draw(first, shape, dtype) * sqrt_p.apply(mean) / 2
    # The roots are the mean divided and multiplied by this ratio, which is free of cancellation.
    ratio = (abs(half) + sqrt_p.apply(1 + half * half)) ** 2
    return select(unit_floats(second, shape, dtype) <= ratio / (1 + ratio), mean / ratio, mean * ratio)


@compiled
def _weibull_min(key: Array, shape: Shape, dtype: DType, scale: Array, concentration: Array) -> Array:
    return exponential_draw(key, shape, dtype) ** (1.0 / concentration) * scale


@compiled
def _double_sided_maxwell(key: Array, shape: Shape, dtype: DType, loc: Array, scale: Array) -> Array:
    first, second = subkeys(key, 2)
    return random_signs(second, shape, dtype) * _maxwell_draw(first, shape, dtype) * scale + loc


def exponential(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None) -> Array:
    """Return exponentially distributed numbers of mean 1."""
    return sample("exponential", _exponential, key, shape, sample_dtype("exponential", dtype))


def gumbel(
    key: ArrayLike,
    shape: Any = (),
    dtype: Any = None,
    mode: str | None = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return standard Gumbel numbers. The modes "high" and "highest" reach further into the upper tail."""
    draw = _GUMBEL[chosen_mode("gumbel", mode, MODES)]
    return sample("gumbel", draw, key, shape, sample_dtype("gumbel", dtype))


def cauchy(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None) -> Array:
    """Return standard Cauchy numbers, whose density is proportional to `1 / (1 + x**2)`."""
    return sample("cauchy", _cauchy, key, shape, sample_dtype("cauchy", dtype))


def laplace(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None) -> Array:
    """Return standard Laplace numbers, whose density is `exp(-abs(x)) / 2`."""
    return sample("laplace", _laplace, key, shape, sample_dtype("laplace", dtype))


def logistic(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None) -> Array:
    """Return numbers whose distribution function is the logistic sigmoid."""
    return sample("logistic", _logistic, key, shape, sample_dtype("logistic", dtype))


def maxwell(key: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None) -> Array:
    """Return the lengths of standard normal vectors in three dimensions."""
    return sample("maxwell", _maxwell, key, shape, sample_dtype("maxwell", dtype))


def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: Any = None,
    dtype: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return numbers whose logarithm is normal, with mean 0 and standard deviation `sigma`."""
    return sample("lognormal", _lognormal, key, shape, sample_dtype("lognormal", dtype), sigma)


def pareto(
    key: ArrayLike, b: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: object = None
) -> Array:
    """Return numbers from 1 up that exceed `x` with probability `x**-b`."""
    return sample("pareto", _pareto, key, shape, sample_dtype("pareto", dtype), b)


def rayleigh(
    key: ArrayLike, scale: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: object = None
) -> Array:
    """Return numbers distributed as the length of a normal vector in the plane, of deviation `scale`."""
    return sample("rayleigh", _rayleigh, key, shape, sample_dtype("rayleigh", dtype), scale)


def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return numbers whose density rises linearly from `left` to `mode`, and falls from there to `right`."""
    return sample("triangular", _triangular, key, shape, sample_dtype("triangular", dtype), left, mode, right)


def wald(
    key: ArrayLike, mean: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: object = None
) -> Array:
    """Return inverse Gaussian numbers with this mean and a shape parameter of 1."""
    return sample("wald", _wald, key, shape, sample_dtype("wald", dtype), mean)


def weibull_min(
    key: ArrayLike, scale: ArrayLike, concentration: ArrayLike, shape: Any = (), dtype: Any = None
) -> Array:
    """Return Weibull numbers. A standard draw of `shape` is promoted and broadcast with the parameters."""
    name = "weibull_min"
    values = parameter(name, scale, 1), parameter(name, concentration, 2)
    return _weibull_min(single_key(name, key), sample_shape(name, shape), sample_dtype(name, dtype), *values)


def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: Any = (), dtype: Any = None
) -> Array:
    """Return `loc` plus `scale` times Maxwell numbers of random sign. Their axes follow those of `shape`."""
    name = "double_sided_maxwell"
    values = parameter(name, loc, 1), parameter(name, scale, 2)
    own = broadcast_shapes(*shapes_of(*values))
    shape = (sample_shape(name, shape) or own) + own
    return _double_sided_maxwell(single_key(name, key), shape, sample_dtype(name, dtype), *values)
