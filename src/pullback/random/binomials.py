"""The binomial and multinomial distributions, which are sampled in loops."""

from functools import partial
from math import inf, log, nan, pi
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike
from pullback.numpy.promotion import as_operand, common_type, promote_inexact
from pullback.primitives.arithmetic import ceil_p, floor_p, max_p, min_p
from pullback.primitives.elementary import log1p_p, log_p, sqrt_p
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.reductions import cumsum_p
from pullback.primitives.structure import broadcast_to, full, moveaxis
from pullback.random.arguments import compiled, sample, sample_dtype, sample_shape, single_key
from pullback.random.streams import split_key, subkeys
from pullback.random.uniforms import unit_floats
from pullback.transforms.control_flow import scan, while_loop
from pullback.transforms.jit import jit

# The rejection method's constants are fitted for a mean above this.
_LARGEST_COUNTED_MEAN = 10
# The n and p with which an element that has no use for the rejection loop goes through it. The elements share
# the number of rounds, so these are part of the random stream.
_BYSTANDER = 10_000, 0.5


def _by_counting(key: Array, n: Array, p: Array) -> Array:
    """Skip from one success to the next, by geometric numbers, until the trials are used up."""
    log_failure = log1p_p.apply(-p)

    def skip(state: tuple[Array, ...]) -> tuple[Array, ...]:
        key, successes, trials = state
        used, key = subkeys(key, 2)
        gap = ceil_p.apply(log_p.apply(unit_floats(used, n.shape, n.dtype)) / log_failure)
        return key, select(trials <= n, successes + 1, successes), trials + gap

    start = key, full(n.aval, -1), full(n.aval, 0)
    return while_loop(lambda state: (state[2] <= n).any(), skip, start)[1]  # type: ignore[no-any-return]


def _stirling_remainder(k: Array) -> Array:
    """Return log(k!) less (k + 1/2) log(k + 1) - (k + 1) + log(2 pi) / 2."""
    square = (k + 1) * (k + 1)
    series = (1 / 12 - (1 / 360 - 1 / 1260 / square) / square) / (k + 1)
    return select(k == 0, 1 - log(2 * pi) / 2, select(k == 1, 2 - log(4 * pi) / 2, series))


def _log_probability_ratio(k: Array, mode: Array, n: Array, odds: Array) -> Array:
    """Return log(P(k) / P(mode)), arranged so that no two large terms cancel."""
    past = k - mode
    leading = (
        past * log_p.apply(odds * (n - k + 1) / (k + 1))
        - (mode + 0.5) * log1p_p.apply(past / (mode + 1))
        - (n - mode + 0.5) * log1p_p.apply(-past / (n - mode + 1))
    )
    at_mode = _stirling_remainder(mode) + _stirling_remainder(n - mode)
    return leading + at_mode - _stirling_remainder(k) - _stirling_remainder(n - k)


def _by_rejection(key: Array, n: Array, p: Array) -> Array:
    """Algorithm BTRS of Hörmann, "The generation of binomial random variates" (1993), in its notation."""
    deviation = sqrt_p.apply(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    alpha, mode = (2.83 + 5.1 / b) * deviation, floor_p.apply((n + 1) * p)

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        key, first, second = subkeys(state[0], 3)
        u, v = unit_floats(first, n.shape, n.dtype) - 0.5, unit_floats(second, n.shape, n.dtype)
        margin = 0.5 - abs(u)
        k = floor_p.apply((2 * a / margin + b) * u + (n * p + 0.5))
        squeezed = (margin >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = log_p.apply(v * alpha / (a / (margin * margin) + b))
        under = (k >= 0) & (k <= n) & (height <= _log_probability_ratio(k, mode, n, p / (1 - p)))
        # As in JAX, an element keeps the last of its accepted candidates.
        return key, select(squeezed | under, k, state[1]), state[2] & ~(squeezed | under)

    start = key, n, full(array_type(n.shape, dtypes.BOOL), True)
    return while_loop(lambda state: state[2].any(), attempt, start)[1]  # type: ignore[no-any-return]


def _binomial_draw(key: Array, shape: Shape, dtype: DType, n: Any, p: Any) -> Array:
    [p] = promote_inexact("binomial", p)
    # Half precision cannot count far enough for the loops to end.
    working = dtypes.FLOAT32 if p.dtype in dtypes.HALF else p.dtype
    n, p = (broadcast_to(convert(stop_gradient_p.bind(x), working), shape) for x in (n, p))
    # The loops count whichever outcome is the rarer.
    direct = p < 0.5
    rare = select(direct, p, 1 - p)
    valid = (n >= 0) & (rare >= 0)
    finite = valid & (n < inf)
    counted = ~finite | (n * rare <= _LARGEST_COUNTED_MEAN)
    n = floor_p.apply(n)
    few = _by_counting(key, select(counted & finite, n, 0), select(finite, abs(rare), 0.5))
    many = _by_rejection(key, select(counted, _BYSTANDER[0], n), select(counted, _BYSTANDER[1], rare))
    count = select(counted, few, many)
    return convert(select(finite, select(direct, count, n - count), select(valid, n, nan)), dtype)


_binomial = compiled(_binomial_draw)


@partial(jit, static_argnums=(1, 2, 3))
def _multinomial(key: Array, shape: Shape, dtype: DType, unroll: int, n: Array, p: Array) -> Array:
    """Each outcome takes a binomial share of the trials that the earlier ones have left."""
    p = moveaxis(broadcast_to(p, shape), len(shape) - 1, 0)
    remaining = cumsum_p.apply(p, axis=0, reverse=True)
    shares = p / select(remaining == 0, 1, remaining)

    def take(left: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        key, share = step
        share = min_p.apply(max_p.apply(share, full(share.aval, 0)), full(share.aval, 1))
        count = _binomial_draw(key, left.shape, left.dtype, left, share)
        return left - count, count

    trials = broadcast_to(n, shape[:-1])
    _, counts = scan(take, trials, (split_key(key, shape[-1:]), shares), unroll=unroll)
    return convert(moveaxis(counts, 0, len(shape) - 1), dtype)


def binomial(key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Any = None, dtype: Any = None) -> Array:
    """Return, as floats, the number of successes in `n` trials that each succeed with probability `p`."""
    return sample("binomial", _binomial, key, shape, sample_dtype("binomial", dtype), n, p)


def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Any = None,
    dtype: Any = None,
    unroll: int | bool = 1,
) -> Array:
    """Return how often each outcome occurs in `n` trials. The last axis of `p` holds their probabilities.

    `shape` is that of the other axes.
    """
    name = "multinomial"
    trials, chances = as_operand(name, n, 1), as_operand(name, p, 2)
    if not chances.ndim:
        raise ValueError(f"{name}: p is a scalar. Pass a probability for each outcome, or use binomial.")
    shape = sample_shape(name, shape, chances.shape[:-1], trials.shape) + chances.shape[-1:]
    working = dtypes.narrow(dtypes.inexact_dtype(common_type(name, n, p)[0]))
    dtype = working if dtype is None else dtypes.requested_dtype(dtype, name)
    operands = convert(trials, working), convert(chances, working)
    return _multinomial(single_key(name, key), shape, dtype, unroll, *operands)  # type: ignore[no-any-return]
