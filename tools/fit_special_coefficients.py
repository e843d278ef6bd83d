"""Fits the polynomials of the special functions and rewrites `special_coefficients.py`.

Run `python tools/fit_special_coefficients.py`. `fit_coefficients.py` has the method.
"""

from collections.abc import Iterator
from typing import Any

from fit_coefficients import OUTPUT, Fit, Real, relative, series_tail, write_module
from mpmath import mp  # type: ignore[import-untyped]

DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def around_two(ratio: Real) -> Real:
    """Return the x with `(x - 2) / (x + 2) = ratio`."""
    return 2 * (1 + ratio) / (1 - ratio)


def unbounded(centred: Real, middle: int) -> Real:
    """Return the x with `x / (x + middle) - 1/2 = centred`."""
    return middle * (0.5 + centred) / (0.5 - centred)


def lgamma_factor(ratio: Real) -> Real:
    """Return lgamma with its two roots divided out."""
    x = around_two(ratio)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def stirling_factor(inverse_square: Real) -> Real:
    """Return x times what Stirling's formula leaves of lgamma(x)."""
    x = 1 / mp.sqrt(inverse_square)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_tail(inverse: Real) -> Real:
    """Return `x (digamma(x) - log(x))`."""
    return (mp.digamma(1 / inverse) + mp.log(inverse)) / inverse


def bessel_factor(order: int, centred: Real) -> Real:
    """Return the scaled Bessel function with its decay and its root divided out."""
    x = unbounded(centred, 7)
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x + 7) / (centred + 0.5) ** order


def erfcx_factor(centred: Real) -> Real:
    """Return `(1 + 2x) erfcx(x)`."""
    x = unbounded(centred, 3)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def fits(bits: int) -> Iterator[Fit]:
    """Yield the fits for floats of this width."""

    def pick(single: Any, double: Any) -> Any:
        return single if bits == 32 else double

    thirds, halves, ratio = (-1 / 3, 1 / 3), (-0.5, 0.5), "P((x - 2) / (x + 2))"
    yield relative("LGAMMA", f"lgamma(x) = (x - 1) (x - 2) {ratio}", pick(9, 20), thirds, lgamma_factor)
    yield Fit(
        "STIRLING",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x**2) / x",
        pick(2, 8),
        (0, 1 / 16),
        stirling_factor,
        lambda square: mp.sqrt(square) / mp.loggamma(1 / mp.sqrt(square)),
    )
    yield relative(
        "DIGAMMA",
        f"digamma(x) = (x - root) {ratio}",
        pick(11, 22),
        thirds,
        lambda ratio: mp.digamma(around_two(ratio)) / (around_two(ratio) - DIGAMMA_ROOT),
    )
    yield Fit(
        "DIGAMMA_TAIL",
        "digamma(x) = log(x) + P(1 / x) / x",
        pick(4, 12),
        (0, 1 / 4),
        digamma_tail,
        lambda inverse: inverse / mp.digamma(1 / inverse),
    )
    yield series_tail(
        "SINC",
        "sin(pi x) / (pi x) = 1 + x**2 P(x**2)",
        pick(4, 8),
        (0, 0.25),
        lambda square: mp.sincpi(mp.sqrt(square)),
    )
    yield series_tail(
        "COT_PI",
        "pi x cot(pi x) / (1 - 4 x**2) = 1 + x**2 P(x**2)",
        pick(6, 14),
        (0, 0.25),
        lambda square: mp.cospi(mp.sqrt(square)) / mp.sincpi(mp.sqrt(square)) / (1 - 4 * square),
    )
    for order, factor in enumerate(["", "t "]):
        yield relative(
            f"BESSEL_I{order}E",
            f"i{order}e(x) = {factor}P(t - 1/2) / sqrt(x + 7) with t = x / (x + 7)",
            pick(19, 42),
            halves,
            lambda centred, order=order: bessel_factor(order, centred),  # type: ignore[misc]
        )
    yield Fit(
        "ERFCX",
        "(1 + 2x) erfcx(x) = 1 + t P(t - 1/2) with t = x / (x + 3)",
        pick(11, 24),
        halves,
        lambda centred: (erfcx_factor(centred) - 1) / (centred + 0.5),
        lambda centred: (centred + 0.5) / erfcx_factor(centred),
    )


if __name__ == "__main__":
    write_module(fits, OUTPUT.with_name("special_coefficients.py"), "fit_special_coefficients.py")
