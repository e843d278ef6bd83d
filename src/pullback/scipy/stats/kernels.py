"""Log densities whose terms grow with the counts and cancel, so that they need double precision inside."""

from typing import Any

from pullback import lax
from pullback.core.values import Array
from pullback.lax.special.expansion import Expanded, where
from pullback.primitives.special import from_scipy
from pullback.scipy import special

_OURS = special.gammaln, special.xlogy, special.xlog1py
_SCIPY = tuple(map(from_scipy, ("gammaln", "xlogy", "xlog1py")))


def _gamma(functions: Any, x: Any, a: Any) -> Any:
    gammaln, xlogy, _ = functions
    return xlogy(a - 1, x) - x - gammaln(a)


def _binomial(functions: Any, successes: Any, failures: Any, p: Any) -> Any:
    gammaln, xlogy, xlog1py = functions
    ways = gammaln(successes + failures + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    return ways + xlogy(successes, p) + xlog1py(failures, -p)


def _kernel(name: str, formula: Any, *slopes: Any) -> Expanded:
    evaluate = lambda *xs: formula(_SCIPY, *[x.astype(float) for x in xs])
    return Expanded(name, lambda *xs: formula(_OURS, *xs), evaluate, *slopes)


def _share(count: Array, x: Array) -> Array:
    """Return the derivative of `xlogy(count, x)` by `x`."""
    return count / where((count == 0) & (x == 0), 1, x)


def _log(count: Array, x: Array) -> Array:
    """Return the derivative of `xlogy(count, x)` by `count`."""
    return lax.log(where((count == 0) & (x == 0), 1, x))


gamma_logpdf_p = _kernel(
    "gamma_logpdf",
    _gamma,
    lambda out, x, a: _share(a - 1, x) - 1,
    lambda out, x, a: _log(a - 1, x) - lax.digamma(a),
)
binomial_logpmf_p = _kernel(
    "binomial_logpmf",
    _binomial,
    lambda out, s, f, p: lax.digamma(s + f + 1) - lax.digamma(s + 1) + _log(s, p),
    lambda out, s, f, p: lax.digamma(s + f + 1) - lax.digamma(f + 1) + _log(f, 1 - p),
    lambda out, s, f, p: _share(s, p) - _share(f, 1 - p),
)
