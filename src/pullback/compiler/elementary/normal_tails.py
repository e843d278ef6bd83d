"""The tails of the normal distribution, with all their digits however far out, and their inverse."""

import math

from pullback.compiler.elementary import special_coefficients as coefficients
from pullback.compiler.elementary.error_functions import erf_inv_factor
from pullback.compiler.elementary.exponentials import precise_exp, reduce_by_ln2, saturation
from pullback.compiler.elementary.toolkit import (
    LAYOUTS,
    LN2,
    at_most,
    copysign,
    exact_product,
    fitted,
    real_definition,
)
from pullback.compiler.expression import Expr, constant
from pullback.compiler.scalar import apply, fma, rarely, select
from pullback.core.dtypes import FLOAT32


def _scaled_tail(size: Expr) -> Expr:
    """Return `exp(size**2) erfc(size)` for a size of 0 or more."""
    bounded = at_most(size, 1e30)
    position = bounded / (bounded + 3)
    return fma(position * 0.5, fitted(position - 0.5, coefficients.ERFCX), 0.5) / (size + 0.5)


def _times_gaussian(factor: Expr, x: Expr, rate: float) -> Expr:
    """Return `factor * exp(rate * x**2)`, where the exponential would magnify the rounding of the square."""
    size = at_most(abs(x), math.sqrt(saturation(x) * LN2 / abs(rate)))
    exponent, error = exact_product(size * rate, size)
    power, remainder = reduce_by_ln2(exponent)
    return apply("scale", factor * precise_exp(remainder + error), power)


def _upper_tail(x: Expr) -> tuple[Expr, Expr]:
    """Return the probability beyond `abs(x)`, and that divided by `exp(-x**2 / 2)`."""
    scaled = _scaled_tail(abs(x) * math.sqrt(0.5)) * 0.5
    return _times_gaussian(scaled, x, -0.5), scaled


@real_definition
def erfcx(x: Expr) -> Expr:
    direct = _scaled_tail(abs(x))
    return rarely(x < 0, _times_gaussian(constant(2, x.dtype), x, 1) - direct, direct)


@real_definition
def ndtr(x: Expr) -> Expr:
    tail = _upper_tail(x)[0]
    return select(x < 0, tail, 1 - tail)


@real_definition
def log_ndtr(x: Expr) -> Expr:
    tail, scaled = _upper_tail(x)
    # One logarithm serves both sides. On the right, the last term restores what 1 - tail rounds away.
    rest = 1 - tail
    logarithm = apply("log", select(x < 0, scaled, rest))
    return select(x < 0, fma(x * -0.5, x, logarithm), logarithm + ((1 - rest) - tail))


@real_definition
def erfc_inv(y: Expr) -> Expr:
    # Beyond the range of `erf_inv`, Newton's method solves log(erfcx(x)) - x**2 = log(tail).
    tail = at_most(y, 2 - y)
    depth = -apply("log", tail)
    far = apply("sqrt", fma(apply("log", fma(depth, math.pi, -math.pi)), -0.5, depth))
    for _ in range(1 if y.dtype == FLOAT32 else 3):
        scaled = _scaled_tail(far)
        far = fma(fma(-far, far, depth) + apply("log", scaled), scaled * (math.sqrt(math.pi) / 2), far)
    far = copysign(select(tail.equals(0), math.inf, far), 1 - y)
    return rarely(tail < LAYOUTS[y.dtype].epsilon, far, (1 - y) * erf_inv_factor(y * (2 - y)))
