"""The normal distribution, whole and truncated."""

from functools import partial
from math import inf, pi, sqrt
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, constant
from pullback.primitives.arithmetic import complex_p, max_p, min_p
from pullback.primitives.elementary import erf_inv_p, erf_p, erfc_p, exp_p, log_p, nextafter_p, sqrt_p
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.random.arguments import MODES, chosen_mode, compiled, fitted, sample, sample_dtype
from pullback.random.streams import random_streams, subkeys
from pullback.random.uniforms import float_info, floats_between, fraction_of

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


def _quantile(body: Array, tail: Array) -> Array:
    """Return the x with erf(x / sqrt(2)) = body. `tail` is 1 - |body|, known more accurately."""
    far = tail < _NORMAL_TAIL
    # Each branch gets a harmless argument where it is not chosen, so that its derivative stays finite.
    outer = _inverse_erfc(select(far, tail, _NORMAL_TAIL))
    return sqrt(2) * select(far, select(body < 0, -outer, outer), erf_inv_p.apply(select(far, 0, body)))


def _signed_fraction(key: Array, shape: Shape, dtype: DType, count: int) -> tuple[Array, Array]:
    """Return a uniform number in (-1, 1), made of all bits of `count` words, and its distance from an end."""
    words = random_streams(key, shape, dtypes.unsigned_dtype(dtype), count)
    top = 8 * dtype.itemsize - 1
    digits = [word << 1 | following >> top for word, following in zip(words, words[1:], strict=False)]
    # A last digit of 1 centres the fraction in its interval, and keeps it and its complement from 0.
    body = fraction_of([*digits, words[-1] << 1 | 1], dtype)
    tail = fraction_of([*[~word for word in digits], ~(words[-1] << 1)], dtype)
    return select(words[0] >> top == 1, -body, body), tail


def _at_least_single(dtype: DType) -> DType:
    return dtypes.FLOAT32 if dtype in dtypes.HALF else dtype


def normal_draw(key: Array, shape: Shape, dtype: DType, mode: str = "low") -> Array:
    """Return standard normal numbers, for checked arguments."""
    if dtype in dtypes.COMPLEX:
        parts = [normal_draw(each, shape, dtypes.real_dtype(dtype), mode) for each in subkeys(key, 2)]
        return complex_p.apply(*[part / sqrt(2) for part in parts])
    if mode != "low":
        words = 1 if mode == "high" else 2
        return convert(_quantile(*_signed_fraction(key, shape, _at_least_single(dtype), words)), dtype)
    above_minus_one = constant(float(float_info(dtype).epsneg) - 1, dtype)
    return sqrt(2) * erf_inv_p.apply(floats_between(key, shape, dtype, above_minus_one, 1))


def _finely_truncated(key: Array, shape: Shape, lower: Array, upper: Array) -> Array:
    """Measure probability from the nearer end, so that an interval far out in a tail keeps its digits."""
    mirrored = lower > -upper
    low, high = select(mirrored, -upper, lower) / sqrt(2), select(mirrored, -lower, upper) / sqrt(2)
    left, right, before = erf_p.apply(low), erf_p.apply(high), erfc_p.apply(-low)
    width = select(high < -0.5, erfc_p.apply(-high) - before, right - left)
    fraction, to_end = _signed_fraction(key, shape, lower.dtype, 1)
    past_low = select(fraction < 0, to_end, 2 - to_end) * width / 2
    short_of_high = select(fraction < 0, 2 - to_end, to_end) * width / 2
    tail = min_p.apply(before + past_low, erfc_p.apply(high) + short_of_high)
    least = constant(float_info(lower.dtype).tiny, lower.dtype)
    x = _quantile((left + right + fraction * width) / 2, max_p.apply(tail, least))
    return select(mirrored, -x, x)


def _truncated_draw(key: Array, shape: Shape, dtype: DType, lower: Any, upper: Any, *, mode: str) -> Array:
    lower, upper = fitted(lower, dtype, len(shape)), fitted(upper, dtype, len(shape))
    if mode == "low":
        body = floats_between(key, shape, dtype, erf_p.apply(lower / sqrt(2)), erf_p.apply(upper / sqrt(2)))
        x = sqrt(2) * erf_inv_p.apply(body)
    else:
        bounds = [convert(bound, _at_least_single(dtype)) for bound in (lower, upper)]
        x = convert(_finely_truncated(key, shape, *bounds), dtype)
    # Rounding can reach or pass a bound, and the interval is open.
    least = nextafter_p.apply(stop_gradient_p.apply(lower), constant(inf, dtype))
    greatest = nextafter_p.apply(stop_gradient_p.apply(upper), constant(-inf, dtype))
    return min_p.apply(max_p.apply(x, least), greatest)


_NORMAL = {mode: compiled(partial(normal_draw, mode=mode)) for mode in MODES}
_TRUNCATED = {mode: compiled(partial(_truncated_draw, mode=mode)) for mode in MODES[:2]}


def normal(
    key: ArrayLike,
    shape: Any = (),
    dtype: Any = None,
    *,
    mode: str | None = None,
    out_sharding: object = None,
) -> Array:
    """Return standard normal numbers. The modes "high" and "highest" resolve the tails more finely."""
    draw = _NORMAL[chosen_mode("normal", mode, MODES)]
    return sample("normal", draw, key, shape, sample_dtype("normal", dtype, dtypes.INEXACT))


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
    """Return standard normal numbers conditioned to lie strictly between `lower` and `upper`.

    The mode "high" stays accurate for an interval far out in a tail.
    """
    name = "truncated_normal"
    draw = _TRUNCATED[chosen_mode(name, mode, _TRUNCATED)]
    return sample(name, draw, key, shape, sample_dtype(name, dtype), lower, upper)
