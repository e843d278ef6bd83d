"""The regularised incomplete beta function and its inverse."""

from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.primitive import builtin
from pullback.core.values import Array
from pullback.lax.elementwise import exp, log, log1p, logistic
from pullback.lax.special.expansion import Expanded, continued_fraction, solve_concave, where
from pullback.lax.special.gamma import HALF_LOG_TWO_PI, deviance, stirling_remainder
from pullback.lax.special.incomplete_gamma import either_tail, log_either_tail
from pullback.primitives.logaddexp import logaddexp_p
from pullback.primitives.special import from_scipy

# A point of the unit interval: x, 1 - x and the logarithms of both, each with all its digits.
_Point = tuple[Array, Array, Array, Array]


def _point(x: Array) -> _Point:
    return x, 1 - x, log(x), log1p(-x)


def _log_kernel(a: Array, b: Array, point: _Point) -> Array:
    """Return the logarithm of `x**a (1 - x)**b / beta(a, b)`, which is the density of logit(x)."""
    (x, y, log_x, log_y), total = point, a + b
    remainders = stirling_remainder(total) - stirling_remainder(a) - stirling_remainder(b)
    deviances = deviance(a, total * x, log(total) + log_x) + deviance(b, total * y, log(total) + log_y)
    return 0.5 * (log(a) - log1p(a / b)) - HALF_LOG_TWO_PI + remainders - deviances


def _log_direct_tail(a: Array, b: Array, point: _Point) -> tuple[Array, Array]:
    """Return whether the upper tail is the one that converges, and that tail's logarithm.

    The continued fraction is that of DiDonato and Morris (1992), which keeps its digits for large shapes.
    """
    kernel, (x, y) = _log_kernel(a, b, point), point[:2]
    upper = x * (b + 1) > y * (a + 1)
    a, b, x, y = where(upper, b, a), where(upper, a, b), where(upper, y, x), where(upper, x, y)
    gap = a * y - b * x + 1

    def terms(k: Array) -> tuple[Array, Array]:
        inverse = 1 / (a + (2 * k - 1))
        shared = k * (b - k) * x * inverse
        numerator = shared * (a + (k - 1)) * inverse * (a + b + (k - 1)) * x
        return numerator, k + shared + (a + k) / (a + (2 * k + 1)) * (gap + k * (1 + y))

    needed = (a > 0) & (b > 0) & (x >= 0) & (y >= 0)
    return upper, kernel + log(continued_fraction(a / (a + 1) * gap, terms, needed))


def _with_edges(where: Any, a: Any, b: Any, x: Any, value: Any, upper: bool) -> Any:
    """Add the limits, with NumPy's `where` or with ours."""
    at_zero, at_one, none, whole = (a == 0) | (b == inf), (b == 0) | (a == inf), 0.0 + upper, 1.0 - upper
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one)
    inside = where(at_zero, whole, where(at_one, none, value))
    return where(valid, where(x == 0, none, where(x == 1, whole, inside)), nan)


def _probability(upper: bool, name: str) -> Expanded:
    def formula(a: Array, b: Array, x: Array) -> Array:
        side, logarithm = _log_direct_tail(a, b, _point(x))
        return _with_edges(where, a, b, x, either_tail(side == upper, logarithm), upper)  # type: ignore[no-any-return]

    def evaluate(a: NDArray[Any], b: NDArray[Any], x: NDArray[Any]) -> Any:
        return _with_edges(np.where, a, b, x, from_scipy("betaincc" if upper else "betainc")(a, b, x), upper)

    by_limit = lambda out, a, b, x: (-1 if upper else 1) * _density_p.apply(a, b, x)
    return Expanded(name, formula, evaluate, None, None, by_limit, loops=True)


def _density(a: Array, b: Array, x: Array) -> Array:
    near, far = where(x == 0, a, b), where(x == 0, b, a)
    at_end = where(near == 1, far, where(near < 1, inf, 0.0))
    return where((x == 0) | (x == 1), at_end, exp(_log_kernel(a, b, _point(x)) - log(x) - log1p(-x)))


def _evaluate_density(a: NDArray[Any], b: NDArray[Any], x: NDArray[Any]) -> Any:
    powers = from_scipy("xlogy")(a.astype(float) - 1, x) + from_scipy("xlog1py")(b.astype(float) - 1, -x)
    return np.exp(powers - from_scipy("betaln")(a, b))


def _inverse(a: Array, b: Array, y: Array) -> Array:
    # Solve for logit(x) in the smaller tail. The density of logit(x) is log-concave, so both tails are too.
    side = y > 0.5
    target = where(side, log1p(-y), log(y))

    def excess(logit: Array) -> tuple[Array, Array]:
        logarithms = -logaddexp_p.bind(-logit, 0.0), -logaddexp_p.bind(logit, 0.0)
        point = logistic(logit), logistic(-logit), *logarithms
        upper, logarithm = _log_direct_tail(a, b, point)
        reached = log_either_tail(upper == side, logarithm)
        return reached - target, where(side, -1.0, 1.0) * exp(_log_kernel(a, b, point) - reached)

    valid = (a > 0) & (b > 0) & (y >= 0) & (y <= 1)
    root = logistic(solve_concave(excess, log(a) - log(b), valid & (target > -inf)))
    return where(valid, where(target == -inf, y, root), nan)


def _inverse_slope(position: int) -> Any:
    return lambda x, a, b, y: -betainc_p.derivative(position).apply(a, b, x) / _density_p.apply(a, b, x)


_density_p = Expanded("beta_density", _density, _evaluate_density)
betainc_p = builtin(_probability(False, "regularized_incomplete_beta"))
betaincc_p = _probability(True, "betaincc")
betaincinv_p = Expanded(
    "betaincinv",
    _inverse,
    from_scipy("betaincinv"),
    _inverse_slope(0),
    _inverse_slope(1),
    lambda x, a, b, y: 1 / _density_p.apply(a, b, x),
    loops=True,
)
