"""The Poisson distribution."""

from math import inf, log, pi
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import FLOAT32, DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.gamma import lgamma_p
from pullback.primitives.arithmetic import floor_p
from pullback.primitives.elementary import exp_p, log1p_p, log_p, sqrt_p
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.special import ndtr_p, polynomial
from pullback.primitives.structure import broadcast_to, full
from pullback.random.arguments import Draw, by_method, compiled, sample
from pullback.random.normals import normal_draw
from pullback.random.streams import subkeys
from pullback.random.uniforms import unit_floats
from pullback.transforms.control_flow import while_loop

# The rejection method's constants are fitted for a mean from here on.
_LEAST_LARGE_MEAN = 10
# A smaller mean gives a greater count less often than a float32 can tell.
_GREATEST_SMALL_COUNT = 32


def _by_counting(key: Array, mean: Array) -> Array:
    """Count the arrivals of a process of rate 1 until the time `mean`."""

    def wait(state: tuple[Array, ...]) -> tuple[Array, ...]:
        (key, used), (_, count, time) = subkeys(state[0], 2), state
        return (
            key,
            select(time < mean, count + 1, count),
            time - log_p.apply(unit_floats(used, mean.shape, FLOAT32)),
        )

    start = key, full(mean.aval, -1), full(mean.aval, 0)
    return while_loop(lambda state: (state[2] < mean).any(), wait, start)[1]  # type: ignore[no-any-return]


def _log_probability(k: Array, mean: Array) -> Array:
    """For large counts, Stirling's formula is arranged so that no two large terms cancel."""
    excess = k - mean
    large = excess - k * log1p_p.apply(excess / mean) - 0.5 * log_p.apply(k) - log(2 * pi) / 2 - 1 / (12 * k)
    return select(k < 30, k * log_p.apply(mean) - mean - lgamma_p.apply(k + 1), large)


def _by_rejection(key: Array, mean: Array, wanted: Array) -> Array:
    """Algorithm PTRS of Hörmann, "The transformed rejection method ..." (1993), in its notation."""
    b = 0.931 + 2.53 * sqrt_p.apply(mean)
    a = -0.059 + 0.02483 * b

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        (key, first, second), (_, count, pending) = subkeys(state[0], 3), state
        u, v = unit_floats(first, mean.shape, FLOAT32) - 0.5, unit_floats(second, mean.shape, FLOAT32)
        margin = 0.5 - abs(u)
        k = floor_p.apply((2 * a / margin + b) * u + mean + 0.43)
        squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        height = log_p.apply(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
        under = (k >= 0) & ((margin >= 0.013) | (v <= margin)) & (height <= _log_probability(k, mean))
        return key, select(pending, k, count), pending & ~(squeezed | under)

    return while_loop(lambda state: state[2].any(), attempt, (key, mean, wanted))[1]  # type: ignore[no-any-return]


def _exact(key: Array, mean: Array) -> Array:
    small = mean < _LEAST_LARGE_MEAN
    return select(small, _by_counting(key, select(small, mean, 0)), _by_rejection(key, mean, ~small))


def _approximate(key: Array, mean: Array) -> Array:
    """Return the quantile at the probability of a normal number, by summing or by Giles's expansion."""
    z = normal_draw(key, mean.shape, FLOAT32)
    left, probability, count = ndtr_p.apply(z), exp_p.apply(-mean), full(mean.aval, 0)
    for k in range(1, _GREATEST_SMALL_COUNT + 1):
        left = left - probability
        # The second test keeps the rounding of the sum from passing for a tail.
        count = count + convert((left > 0) & ((k < mean) | (probability > 2.0**-24)), FLOAT32)
        probability = probability * mean * (1 / k)
    root, square = sqrt_p.apply(mean), z * z
    terms = [1 / 3 + square / 6, -z * (2 + square) / 72, polynomial(square, [-8 / 405, 7 / 810, 1 / 270])]
    large = floor_p.apply(mean + (root * z + polynomial(1 / root, terms)))
    return select(mean < _LEAST_LARGE_MEAN, count, select(large < 0, 0, large))


def _with_edges(counts: Draw) -> Draw:
    def draw(key: Array, shape: Shape, dtype: DType, lam: Any) -> Array:
        mean = broadcast_to(convert(stop_gradient_p.bind(lam), FLOAT32), shape)
        valid = (mean > 0) & (mean < inf)
        return convert(select(valid, counts(key, select(valid, mean, 1)), select(mean == 0, mean, -1)), dtype)

    return compiled(draw)


_METHODS = {"exact": _with_edges(_exact), "approximate": _with_edges(_approximate)}


def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: object = None,
) -> Array:
    """Return Poisson counts of mean `lam`, or -1 where that is negative or not finite.

    The method "approximate" has no loop.
    """
    dtype = dtypes.default_int() if dtype is None else dtypes.requested_dtype(dtype, "poisson")
    return sample("poisson", by_method("poisson", method, _METHODS), key, shape, dtype, lam)
