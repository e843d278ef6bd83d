"""The hypergeometric functions of Kummer and Gauss.

Where the power series converges without cancelling, it is the answer. Elsewhere Taylor steps carry it
out from the origin along its differential equation, which needs no special case for any parameters.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan
from typing import Any

from pullback import lax
from pullback import numpy as jnp
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import Expanded, iterate, series, where
from pullback.primitives.special import from_scipy
from pullback.scipy.special.gamma_functions import is_pole, sign_of_gamma
from pullback.scipy.special.promotion import promoted

__all__ = ["hyp1f1", "hyp2f1"]

# A series is trusted while its terms' sizes add up to at most this many times its sum.
_MOST_CANCELLATION = 1000
# A step covers at most a quarter of the radius of convergence, so these terms reach 2**-60.
_TAYLOR_TERMS = 30
# exp(x) is a normal number down to here.
_LEAST_EXPONENT = -700

# At a point x, the coefficients of (p0 + p1 t + p2 t**2) y'' + (q0 + q1 t) y' + r y = 0 at x + t, and the
# distance to the nearest singularity.
_Equation = Callable[[Array], tuple[Any, ...]]


def _sum(
    upper: Sequence[Array], lower: Array, x: Array, needed: Array, terms: Any = inf
) -> tuple[Array, Array]:
    """Return the power series and whether it can be trusted."""

    def ratio(k: Array) -> Array:
        factor = x / (k * (lower + (k - 1)))
        for parameter in upper:
            factor = factor * (parameter + (k - 1))
        return factor

    # Terms that have died away come back where a negative lower parameter passes zero.
    total, size = series(ratio, needed, terms, least_terms=-lower + 1)
    return 1 + total, size <= _MOST_CANCELLATION * abs(1 + total)


def _continued(upper: Sequence[Array], lower: Array, equation: _Equation, x: Array, needed: Array) -> Array:
    """Return the function at `x`, from its series at a point near enough to the origin not to cancel."""
    product = upper[0] * upper[-1] if len(upper) == 2 else upper[0]
    growth = (abs(upper[0]) + 1) * (abs(upper[-1]) + 1 if len(upper) == 2 else 1) / (abs(lower) + 1)
    start = lax.stop_gradient(jnp.copysign(lax.min(abs(x), 0.5 / (1 + growth)), x))
    value = _sum(upper, lower, start, needed)[0]
    slope = product / lower * _sum([parameter + 1 for parameter in upper], lower + 1, start, needed)[0]

    def advance(_: Array, at: Array, value: Array, slope: Array) -> Sequence[Array]:
        p0, p1, p2, q0, q1, r, radius = equation(at)
        reach = lax.stop_gradient(1 / lax.max(4 / radius, lax.max(abs(q0 / p0) / 2, lax.sqrt(abs(r / p0)))))
        end = where(abs(x - at) <= reach, x, at + jnp.copysign(reach, x))
        h = end - at

        def add_term(k: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            before, last, value, slope = state
            mixed = (k + 1) * (p1 * k + q0) * last + ((p2 * (k - 1) + q1) * k + r) * h * before
            term = mixed * (-h / p0) / ((k + 1) * (k + 2))
            return last, term, value + term, slope + (k + 2) * term

        first = slope * h
        sums = lax.fori_loop(
            0, _TAYLOR_TERMS, lambda k, state: add_term(k + 0.0, state), (value, first, value + first, first)
        )
        return end, sums[2], sums[3] / h

    running = lambda _, at, value, slope: needed & (abs(at) < abs(x)) & (abs(value) < inf)
    return iterate(running, advance, start, value, slope)[1]


def _degree(parameter: Array, shortcuts: bool) -> Array:
    """Return the degree of the polynomial that an upper parameter makes of the series, or infinity."""
    return where(is_pole(parameter) & shortcuts, -parameter, inf)


def _gamma_ratio(above: Sequence[Array], below: Sequence[Array], logarithm: Any = 0) -> Array:
    """Return the gamma functions of `above` over those of `below`, times `exp(logarithm)`."""
    sign: Any = 1
    for x in (*above, *below):
        sign = sign * sign_of_gamma(x)
    return sign * lax.exp(logarithm + sum(map(lax.lgamma, above)) - sum(map(lax.lgamma, below)))  # type: ignore[no-any-return]


def _hyp1f1(a: Array, b: Array, x: Array, shortcuts: bool = True) -> Array:
    degree = _degree(a, shortcuts)
    infinite = is_pole(b) & (degree > -b)
    # Kummer's transformation makes the terms at a negative x positive.
    flipped, far = (x < 0) & (degree == inf), (x < _LEAST_EXPONENT) & (degree == inf)
    upper = where(flipped, b - a, a)
    terms = _degree(upper, shortcuts)
    usable = ~infinite & (abs(x) < inf) & (a == a) & (b == b)
    total, trusted = _sum([upper], b, where(flipped, -x, x), usable & ~far, terms)
    # Beyond its last root a polynomial is the lesser solution, which the steps would lose.
    trusted = trusted | (abs(x) > 4 * terms + 2 * abs(b)) | is_pole(b)
    trusted = trusted & (lax.is_finite(total) | ~flipped)

    tail, size = series(lambda k: (a + k - 1) * (a - b + k) / (k * -x), usable & far, -x / 4)
    asymptotic = _gamma_ratio([b], [b - a], -a * lax.log(-x)) * (1 + tail)
    trusted = where(far, (size < _MOST_CANCELLATION * abs(1 + tail)) & (abs(a) + abs(b) < -x / 4), trusted)
    direct = where(far, asymptotic, where(flipped, lax.exp(x), 1) * total)

    stepped = _continued([a], b, lambda at: (at, 1, 0, b - at, -1, -a, abs(at)), x, usable & ~trusted)
    return where(infinite, inf, where(usable, where(trusted, direct, stepped), nan))


def _hyp2f1(a: Array, b: Array, c: Array, x: Array, shortcuts: bool = True) -> Array:
    degree, excess = lax.min(_degree(a, shortcuts), _degree(b, shortcuts)), c - a - b
    # Euler's transformation may give a polynomial too.
    other = lax.min(_degree(c - a, shortcuts), _degree(c - b, shortcuts))
    flipped = (degree == inf) & (other < inf) & (x < 1)
    terms = where(flipped, other, degree)
    infinite = is_pole(c) & (degree > -c) | (degree == inf) & ((x > 1) | (x == 1) & (excess <= 0))
    usable, summable = ~infinite & (abs(x) < inf) & (excess == excess), (terms < inf) | (abs(x) < 0.9)
    upper = [where(flipped, c - a, a), where(flipped, c - b, b)]
    total, trusted = _sum(upper, c, x, usable & summable, terms)
    # Where a polynomial is the lesser solution, the steps would lose it.
    lesser = (terms < inf) & ((x < 0) | (x >= 1) | is_pole(c))
    trusted = summable & trusted | lesser

    def equation(at: Array) -> tuple[Any, ...]:
        linear = a + b + 1
        return at * (1 - at), 1 - 2 * at, -1, c - linear * at, -linear, -a * b, lax.min(abs(at), 1 - at)

    stepped = _continued([a, b], c, equation, x, usable & ~trusted & (x < 1))
    direct = where(flipped, lax.exp(excess * lax.log1p(-x)), 1) * total
    value = where(trusted, direct, where(x == 1, _gamma_ratio([c, excess], [c - a, c - b]), stepped))
    return where(infinite, inf, where(usable, value, nan))


_hyp1f1_p: Expanded = Expanded(
    "hyp1f1",
    _hyp1f1,
    from_scipy("hyp1f1"),
    None,
    None,
    lambda out, a, b, x: a / b * _hyp1f1_p.apply(a + 1, b + 1, x),
    loops=True,
    smooth=partial(_hyp1f1, shortcuts=False),
)
_hyp2f1_p: Expanded = Expanded(
    "hyp2f1",
    _hyp2f1,
    from_scipy("hyp2f1"),
    None,
    None,
    None,
    lambda out, a, b, c, x: where(a * b == 0, 0, a * b / c * _hyp2f1_p.apply(a + 1, b + 1, c + 1, x)),
    loops=True,
    smooth=partial(_hyp2f1, shortcuts=False),
)


def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Return Kummer's confluent hypergeometric function."""
    return promoted("hyp1f1", _hyp1f1_p, a, b, x)


def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Return Gauss's hypergeometric function. Beyond `x = 1` it is infinite, unless it is a polynomial."""
    return promoted("hyp2f1", _hyp2f1_p, a, b, c, x)
