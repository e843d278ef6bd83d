"""The functions that `measure_accuracy.py` measures: for each, its domain and its value by mpmath."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import scipy.special
from mpmath import mp  # type: ignore[import-untyped]

from pullback import lax
from pullback import numpy as jnp
from pullback.scipy import special


@dataclass(frozen=True)
class Span:
    """An interval, whose points are drawn half evenly by magnitude and half evenly by value."""

    low: float
    high: float
    whole: bool = False

    def __str__(self) -> str:
        return (
            "all"
            if (self.low, self.high) == (-inf, inf)
            else f"{self.low:g} to {self.high:g}".replace("inf", "∞")
        )

    def draw(self, rng: np.random.Generator, count: int, dtype: Any) -> Any:
        if self.whole:
            return rng.integers(int(self.low), int(self.high) + 1, count).astype(np.int32)
        info = np.finfo(dtype)
        low, high = max(self.low, float(info.min)), min(self.high, float(info.max))
        signs = rng.choice([-1, 1] if low < 0 < high else [1 if high > 0 else -1], count)
        least = max(low, -high, float(info.smallest_subnormal))
        sizes = np.exp(rng.uniform(np.log(least), np.log(np.where(signs > 0, high, -low))))
        # An unbounded function does most of its work near zero.
        even = rng.uniform(low if self.low > -inf else -12, high if self.high < inf else 12, count)
        return np.clip(np.where(rng.random(count) < 0.5, signs * sizes, even), low, high).astype(dtype)


@dataclass(frozen=True)
class Row:
    """With `floor`, the error counts against at least that size: a root has no relative accuracy."""

    name: str
    function: Callable[..., Any]
    exact: Callable[..., Any]
    spans: tuple[Span, ...]
    floor: Callable[..., Any] | None = None


def row(name: str, exact: Any, *spans: Any, floor: Any = None, function: Any = None) -> Row:
    """Return the row of a function of `scipy.special`, or else of `numpy` or `lax`."""
    function = function or getattr(special, name, None) or getattr(jnp, name, None) or getattr(lax, name)
    return Row(name, function, exact, tuple(Span(*span) for span in spans), floor)


def erfcx(x: Any) -> Any:
    """mpmath overflows for huge arguments, where two terms of the asymptotic series are exact."""
    if abs(x) > 1e8:
        return (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi)) if x > 0 else mp.inf
    return mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x: Any) -> Any:
    """Return the logarithm of the normal distribution function."""
    lower = mp.log(erfcx(abs(x) / mp.sqrt(2)) / 2) - x * x / 2
    return lower if x < 0 else mp.log1p(-mp.exp(max(lower, -2000)))


def ndtri_exp(y: Any) -> Any:
    """Invert `log_ndtr`."""
    if y > -1:
        return -ndtri_exp(mp.log(-mp.expm1(y))) if y > -0.1 else mp.sqrt(2) * mp.erfinv(2 * mp.exp(y) - 1)
    x = -mp.sqrt(-2 * y)
    for _ in range(9):
        x -= (log_ndtr(x) - y) * erfcx(-x / mp.sqrt(2)) * mp.sqrt(mp.pi / 2)
    return x


def saturating(function: Any, limit: float = 1e4) -> Any:
    """Spare mpmath the arguments at which the result has long overflowed or settled."""
    return lambda x: function(mp.mpf(max(min(x, limit), -limit)))


def inverse(function: Any, guess: Any) -> Any:
    """Polish SciPy's root of `function(..., x) = y` by secant steps in log(x)."""

    def solve(*args: Any) -> Any:
        start = guess(*map(float, args))
        if not 1e-300 < start < inf or start == 1:
            return mp.mpf(start) if start == 1 else None
        excess = lambda u: mp.log(function(*args[:-1], mp.exp(u)) / args[-1])
        points = mp.log(start), mp.log(start) - mp.mpf(10) ** -18
        return mp.exp(mp.findroot(excess, points, verify=False, maxsteps=4))

    return solve


def lower_gamma(a: Any, x: Any) -> Any:
    """Return the regularised lower incomplete gamma function."""
    return mp.gammainc(a, 0, x, regularized=True) if x < a else 1 - upper_gamma(a, x)


def upper_gamma(a: Any, x: Any) -> Any:
    """Return the regularised upper incomplete gamma function."""
    return mp.gammainc(a, x, regularized=True) if x >= a else 1 - lower_gamma(a, x)


def lower_beta(a: Any, b: Any, x: Any) -> Any:
    """Return the regularised incomplete beta function."""
    return mp.betainc(a, b, 0, x, regularized=True)


def owens_t(h: Any, a: Any) -> Any:
    """Return Owen's T function by quadrature over the angle."""
    with mp.workdps(20):
        end = mp.atan(a)
        integrand = lambda t: mp.exp(-((h * mp.tan(end * t)) ** 2) / 2)
        cuts = [0, *[cut for k in (0.5, 2, 5, 10) if (cut := mp.atan2(k, abs(h)) / abs(end)) < 1], 1]
        return end * mp.exp(-h * h / 2) * mp.quad(integrand, cuts) / (2 * mp.pi)


ALL, POSITIVE, NEGATIVE, UNIT, CHANCE = (-inf, inf), (0, inf), (-inf, 0), (-1, 1), (0, 1)
SHAPE, ORDER = (1e-3, 1e3), (0, 50, True)
ONE = lambda *_: 1
ENVELOPE = lambda n, x: (abs(x) > n) / mp.sqrt(abs(x) + 1)

ELEMENTARY = [
    *[row(name, saturating(getattr(mp, name)), ALL) for name in "exp expm1 sinh cosh tanh erf erfc".split()],
    row("exp2", saturating(lambda x: 2**x), ALL),
    row("logistic", saturating(mp.sigmoid), ALL),
    *[row(name, getattr(mp, name), ALL) for name in "sin cos tan atan asinh".split()],
    *[row(name, getattr(mp, name), POSITIVE) for name in "sqrt cbrt log log10".split()],
    row("rsqrt", lambda x: 1 / mp.sqrt(x), POSITIVE),
    row("log2", lambda x: mp.log(x, 2), POSITIVE),
    row("log1p", mp.log1p, (-1, inf)),
    *[row(name, getattr(mp, name), UNIT) for name in "asin acos atanh erfinv".split()],
    row("acosh", mp.acosh, (1, inf)),
    row("atan2", mp.atan2, ALL, ALL),
    row("pow", mp.power, POSITIVE, (-300, 300)),
]

STRAIGHT = [
    row("gammaln", mp.loggamma, POSITIVE),
    row("gammaln", lambda x: mp.loggamma(x).real if x % 1 else None, NEGATIVE, floor=ONE),
    row("digamma", mp.digamma, POSITIVE),
    row(
        "digamma",
        lambda x: mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x) if x % 1 else None,
        NEGATIVE,
        floor=ONE,
    ),
    row("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), ALL),
    row("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), ALL),
    row("i0", saturating(lambda x: mp.besseli(0, x)), ALL),
    row("i1", saturating(lambda x: mp.besseli(1, x)), ALL),
    row("erfcx", erfcx, ALL),
    row("erfcinv", lambda y: -ndtri_exp(mp.log(y / 2)) / mp.sqrt(2), (0, 2)),
    row("ndtr", saturating(mp.ncdf), ALL),
    row("log_ndtr", log_ndtr, ALL),
    row("ndtri", lambda p: ndtri_exp(mp.log(p)), CHANCE),
    row("logit", lambda p: mp.log(p / (1 - p)), CHANCE),
]

# mpmath loses digits in zeta, expint and hyp1f1 at some arguments, so those get more of them.
EXPANDED = [
    row("gamma", lambda x: mp.gamma(x) if x > 0 or x % 1 else None, (-180, 180)),
    row("betaln", lambda a, b: mp.log(mp.beta(a, b)), (1e-9, 1e15), (1e-9, 1e15), floor=ONE),
    row("poch", mp.rf, (1e-3, 1e9), (1e-3, 20)),
    row("polygamma", mp.polygamma, (1, 20, True), (1e-3, 1e6)),
    row("zeta", mp.workdps(100)(mp.zeta), (1.001, 20), (1e-3, 1e3)),
    row("gammainc", lower_gamma, SHAPE, (1e-9, 2e3)),
    row("gammaincc", upper_gamma, SHAPE, (1e-9, 2e3)),
    row("betainc", lower_beta, SHAPE, SHAPE, (1e-9, 1)),
    row("gammaincinv", inverse(lower_gamma, scipy.special.gammaincinv), (0.1, 1e3), (1e-20, 1)),
    row("gammainccinv", inverse(upper_gamma, scipy.special.gammainccinv), (0.1, 1e3), (1e-20, 1)),
    row("betaincinv", inverse(lower_beta, scipy.special.betaincinv), (0.1, 1e3), (0.1, 1e3), (1e-20, 1)),
    row("ndtri_exp", ndtri_exp, NEGATIVE, floor=ONE),
    row("dawsn", lambda x: x * mp.hyp1f1(1, 1.5, -x * x), ALL),
    row("fresnel (sine)", mp.fresnels, (-1e15, 1e15), function=lambda x: special.fresnel(x)[0]),
    row("fresnel (cosine)", mp.fresnelc, (-1e15, 1e15), function=lambda x: special.fresnel(x)[1]),
    row("owens_t", owens_t, (1e-6, 30), (1e-6, 100)),
    row("exp1", saturating(mp.e1), POSITIVE),
    row("expi", mp.ei, (-750, 750), floor=lambda x: 0.2 < x < 0.6),
    row("expn", mp.workdps(200)(mp.expint), ORDER, (1e-9, 750)),
    row("sici (sine)", mp.si, ALL, function=lambda x: special.sici(x)[0]),
    row("sici (cosine)", mp.ci, POSITIVE, floor=lambda x: 1 / (x + 1), function=lambda x: special.sici(x)[1]),
    row("spence", lambda x: mp.polylog(2, 1 - x).real, POSITIVE),
    row("jn", mp.besselj, ORDER, (1e-6, 3e3), floor=ENVELOPE),
    row("yn", mp.bessely, ORDER, (1e-6, 3e3), floor=ENVELOPE),
    row("iv", mp.besseli, ORDER, (1e-6, 720)),
    row("kn", mp.besselk, ORDER, (1e-6, 700)),
    row("hyp1f1", mp.workdps(400)(mp.hyp1f1), (-20, 20), (0.1, 20), (-1e3, 500)),
    row("hyp2f1", mp.hyp2f1, (-10, 10), (-10, 10), (0.1, 10), (-5, 1)),
]
