"""The regularised incomplete gamma functions, their inverses, and the derivative of a gamma sample."""

from functools import partial
from math import inf, nan, pi
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.primitive import builtin
from pullback.core.values import Array
from pullback.lax.elementwise import exp, expm1, log, log1p, sqrt
from pullback.lax.elementwise import max as maximum
from pullback.lax.special.expansion import Expanded, continued_fraction, series, solve_concave, where
from pullback.lax.special.gamma import HALF_LOG_TWO_PI, deviance, digamma_p, lgamma_p, stirling_remainder
from pullback.primitives.special import erfcx_p, from_scipy, polynomial
from pullback.primitives.structure import full
from pullback.transforms.derivatives import jvp

# Near x = a the loops take 8 sqrt(a) steps. From here on, three terms of Temme's expansion do instead.
_TEMME_SHAPE = 1e5
# Their Taylor series in his variable eta.
_TEMME_TERMS = (
    (
        -1 / 3,
        1 / 12,
        -2 / 135,
        1 / 864,
        1 / 2835,
        -139 / 777600,
        1 / 25515,
        -571 / 261273600,
        -281 / 151559100,
    ),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840),
)


def _log_kernel(a: Array, x: Array, log_x: Array) -> Array:
    """Return the logarithm of `x**a exp(-x) / gamma(a)`, which is the density of log(x)."""
    large = 0.5 * log(a) - HALF_LOG_TWO_PI - stirling_remainder(a) - deviance(a, x, log_x)
    return where(a < 1, a * log_x - x - lgamma_p.apply(a), large)


def _is_central(a: Any, x: Any) -> Any:
    return (a > _TEMME_SHAPE) & (abs(x - a) < 0.125 * a)


def _temme(a: Any, x: Any, side: Any, sqrt: Any = sqrt, erfcx: Any = erfcx_p.apply) -> tuple[Any, Any]:
    """Return the tail above (`side` 1) or below as a factor and an exponent, for our arrays or NumPy's."""
    # With r = (x - a) / (x + a), the deviance is a eta**2 / 2 = r**2 (x + a - 2 a r (1/3 + r**2 / 5 + ...)).
    ratio = (x - a) / a / (x / a + 1)
    odd = ratio * polynomial(ratio * ratio, [1 / k for k in range(3, 17, 2)])
    eta = ratio * sqrt(2 * (x / a + 1) - 4 * odd)
    correction = polynomial(1 / a, [polynomial(eta, terms) for terms in _TEMME_TERMS]) / sqrt(a)
    return 0.5 * erfcx(side * eta * sqrt(a / 2)) + side / (2 * pi) ** 0.5 * correction, -0.5 * a * eta * eta


def _upper_from_scipy(a: NDArray[Any], x: NDArray[Any]) -> Any:
    """SciPy's upper tail is 50 times slower than its lower near zero, so subtract where that loses little."""
    a, x = np.broadcast_arrays(a, x)
    value = np.asarray(1 - from_scipy("gammainc")(a.astype(float), x.astype(float)))
    # Narrower dtypes can spare the five digits that the subtraction may cancel.
    is_small = value < (0.5 if a.dtype == np.float64 else 1e-5)
    value[is_small] = from_scipy("gammaincc")(a[is_small], x[is_small])
    return value


def _evaluate_tail(upper: bool, a: NDArray[Any], x: NDArray[Any]) -> Any:
    value = _upper_from_scipy(a, x) if upper else from_scipy("gammainc")(a, x)
    if (a > _TEMME_SHAPE).any():  # There SciPy cuts its series short, and can lose every digit.
        a, x = a.astype(float), x.astype(float)
        factor, exponent = _temme(a, x, np.where(x > a, 1, -1), np.sqrt, from_scipy("erfcx"))
        tail = factor * np.exp(exponent)
        value = np.where(_is_central(a, x), np.where((x > a) == upper, tail, 1 - tail), value)
    return _with_edges(np.where, a, x, value, upper)


def _evaluate_quantile(upper: bool, a: NDArray[Any], y: NDArray[Any]) -> Any:
    x = from_scipy("gammainccinv" if upper else "gammaincinv")(a, y)
    if (a > _TEMME_SHAPE).any():  # Newton's method repairs what SciPy's short series has done to the root.
        a, side = a.astype(float), np.where((y > 0.5) != upper, 1, -1)
        target = np.log(np.minimum(y, 1 - y).astype(float))
        for _ in range(5):
            factor, exponent = _temme(a, x, side, np.sqrt, from_scipy("erfcx"))
            step = (np.log(factor) + exponent - target) * side * factor * x * np.sqrt(2 * pi / a)
            x = np.where(_is_central(a, x) & np.isfinite(step), x + step, x)
    return np.where((a > 0) & (a < inf), x, nan)


def _log_direct_tail(a: Array, x: Array, log_x: Array) -> tuple[Array, Array]:
    """Return whether the upper tail is the one that converges, and that tail's logarithm."""
    uniform = _is_central(a, x)
    upper, small, loops = x > a + 1, a < 1, ~uniform & (a > 0) & (x >= 0) & (x < inf)
    kernel = _log_kernel(a, x, log_x)
    # For a small shape, the alternating series keeps the digits by which the lower tail falls short of 1.
    ratio = lambda k: where(small, where(k == 1, -1, 1 - k - a) * x, x) / (where(small, k, 1) * (a + k))
    total = series(ratio, loops & ~upper)[0]
    raised = a + 1
    log_factorial = lgamma_p.apply(raised) + digamma_p.apply(raised) * (a - (raised - 1))
    lower = where(small, a * log_x - log_factorial, kernel - log(a)) + log1p(where(small, a, 1) * total)
    fraction = continued_fraction(x - a + 1, lambda k: (k * (a - k), x - a + 1 + 2 * k), loops & upper)
    factor, exponent = _temme(a, x, where(upper, 1.0, -1.0))
    return upper, where(uniform, log(factor) + exponent, where(upper, kernel + log(fraction), lower))


def either_tail(direct: Array, logarithm: Array) -> Array:
    """Return the probability with this logarithm where `direct` holds, and its complement elsewhere."""
    return where(direct, exp(logarithm), 0 - expm1(logarithm))


def log_either_tail(direct: Array, logarithm: Array) -> Array:
    """Return the logarithm of `either_tail`."""
    return where(direct, logarithm, log(-expm1(logarithm)))


def _with_edges(where: Any, a: Any, x: Any, value: Any, upper: bool) -> Any:
    """Add the limits, with NumPy's `where` or with ours."""
    none, whole = (x == 0) | (a == inf), (a == 0) | (x == inf)
    return where(
        (a >= 0) & (x >= 0) & ~(none & whole), where(none, 0.0 + upper, where(whole, 1.0 - upper, value)), nan
    )


def _probability(upper: bool, name: str) -> Expanded:
    def formula(a: Array, x: Array) -> Array:
        side, logarithm = _log_direct_tail(a, x, log(x))
        return _with_edges(where, a, x, either_tail(side == upper, logarithm), upper)  # type: ignore[no-any-return]

    def by_shape(out: Array, a: Array, x: Array) -> Array:
        return (-1 if upper else 1) * igamma_grad_a_p.apply(a, x)

    def by_limit(out: Array, a: Array, x: Array) -> Array:
        return (-1 if upper else 1) * _density_p.apply(a, x)

    return builtin(Expanded(name, formula, partial(_evaluate_tail, upper), by_shape, by_limit, loops=True))


def _density(a: Array, x: Array) -> Array:
    at_zero = where(a == 1, 1.0, where(a < 1, inf, 0.0))
    return where(x == 0, at_zero, where(x == inf, 0, exp(_log_kernel(a, x, log(x)) - log(x))))


def _evaluate_density(a: NDArray[Any], x: NDArray[Any]) -> Any:
    a, x = a.astype(float), x.astype(float)
    return np.where(x == inf, 0, np.exp(from_scipy("xlogy")(a - 1, x) - x - from_scipy("gammaln")(a)))


def _log_sample_slope(a: Array, log_x: Array, x: Array) -> Array:
    """Return d log(x) / da at a fixed probability (Figurnov et al., implicit reparameterisation)."""
    logarithm, slope, upper = jvp(lambda a: _log_direct_tail(a, x, log_x)[::-1], [a], [full(a.aval, 1)], True)
    value = where(upper, slope, -slope) * exp(logarithm - _log_kernel(a, x, log_x))
    # Far to the left the two logarithms are huge, and only the first term of the series is left.
    return where(log_x < -40, (digamma_p.apply(a + 1) - log_x) / a, where(a > 0, value, nan))


def _sample_slope(a: Array, x: Array) -> Array:
    return where(x == 0, 0, x * _log_sample_slope(a, log(x), x))


def _inverse(a: Array, y: Array, upper: bool) -> Array:
    # Solve for log(x) in the smaller tail. The density of log(x) is log-concave, so both tails are too.
    side = (y > 0.5) != upper
    target = where(y > 0.5, log1p(-y), log(y))
    # Bounds that lie farther out than the root.
    spread = sqrt(a) * sqrt(-2 * target)
    below = maximum((target + lgamma_p.apply(a + 1)) / a, log(maximum(a - spread, 0.0)))
    start = where(side, log(a + spread - target), below)

    def excess(log_x: Array) -> tuple[Array, Array]:
        x = exp(log_x)
        direct, logarithm = _log_direct_tail(a, x, log_x)
        reached = log_either_tail(direct == side, logarithm)
        return reached - target, where(side, -1.0, 1.0) * exp(_log_kernel(a, x, log_x) - reached)

    valid = (a > 0) & (a < inf) & (y >= 0) & (y <= 1)
    root = exp(solve_concave(excess, start, valid & (target > -inf) & (start > -1e4)))
    return where(valid, where(target == -inf, where(side, inf, 0.0), root), nan)


def _quantile(upper: bool, name: str) -> Expanded:
    return Expanded(
        name,
        lambda a, y: _inverse(a, y, upper),
        partial(_evaluate_quantile, upper),
        lambda out, a, y: sample_slope_p.apply(a, out),
        lambda out, a, y: (-1 if upper else 1) / _density_p.apply(a, out),
        loops=True,
    )


igamma_p, igammac_p = _probability(False, "igamma"), _probability(True, "igammac")
igamma_grad_a_p = builtin(igamma_p.derivative(0))
gammaincinv_p, gammainccinv_p = _quantile(False, "gammaincinv"), _quantile(True, "gammainccinv")
_density_p = Expanded("gamma_density", _density, _evaluate_density)
sample_slope_p = Expanded("random_gamma_grad", _sample_slope, None, loops=True)
log_sample_slope_p = Expanded(
    "random_loggamma_grad", lambda a, log_x: _log_sample_slope(a, log_x, exp(log_x)), None, loops=True
)
