"""The exponential and the functions built on it. All write x as `n log(2) + r` and approximate exp(r)."""

from pullback.compiler.elementary import coefficients
from pullback.compiler.elementary.representation import power_of_two
from pullback.compiler.elementary.toolkit import (
    EXACT_LN2,
    LAYOUTS,
    LN2,
    at_least,
    at_most,
    copysign,
    fitted,
    polynomial,
    real_definition,
    subtract_multiple,
    within,
)
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, fma, select


def saturation(x: Expr) -> int:
    """Return a power of two so large that it overflows, and that its reciprocal rounds to zero."""
    layout = LAYOUTS[x.dtype]
    return layout.bias + layout.fraction_bits + 4


def reduce_by_ln2(x: Expr) -> tuple[Expr, Expr]:
    """Return the whole n and the small r with `x = n log(2) + r`."""
    rounder = LAYOUTS[x.dtype].rounder
    power = fma(x, 1 / LN2, rounder) - rounder
    return power, subtract_multiple(x, power, EXACT_LN2, 2)


def precise_exp(remainder: Expr) -> Expr:
    """Return the exponential of a remainder to 1 ULP, for callers that add errors of their own."""
    return fma(fma(fitted(remainder, coefficients.EXPM1), remainder, 1), remainder, 1)


@real_definition
def exp(x: Expr) -> Expr:
    power, remainder = reduce_by_ln2(within(x, saturation(x) * LN2))
    return apply("scale", fma(fitted(remainder, coefficients.EXP), remainder, 1), power)


@real_definition
def exp2(x: Expr) -> Expr:
    x = within(x, saturation(x))
    power = apply("round", x)
    remainder = x - power
    return apply("scale", fma(fitted(remainder, coefficients.EXP2), remainder, 1), power)


@real_definition
def logistic(x: Expr) -> Expr:
    # The exponential of -|x| cannot overflow, and keeps the subnormal results of the lower tail.
    power, remainder = reduce_by_ln2(at_least(-abs(x), -saturation(x) * LN2))
    small = apply("scale", precise_exp(remainder), power)
    return select(x < 0, small, 1) / (small + 1)


def _shrunken_expm1(x: Expr, halvings: int) -> Expr:
    """Return `expm1(x) / 2**halvings`, whose power of two is finite even where that of exp(x) is not."""
    layout = LAYOUTS[x.dtype]
    rounder = layout.rounder + layout.bias - halvings
    biased = fma(x, 1 / LN2, rounder)
    remainder = subtract_multiple(x, biased - rounder, EXACT_LN2, 2)
    near = fma(remainder * remainder, fitted(remainder, coefficients.EXPM1), remainder)
    factor = power_of_two(biased)
    return fma(factor, near, factor - 0.5**halvings)


@real_definition
def expm1(x: Expr) -> Expr:
    layout = LAYOUTS[x.dtype]
    bounded = at_most(at_least(x, -(layout.fraction_bits + 4) * LN2), (layout.bias + 1.25) * LN2)
    return select(abs(x) < layout.epsilon / 4, x, _shrunken_expm1(bounded, 1) * 2)


def saturating_expm1(x: Expr, rate: int) -> Expr:
    """Return `expm1(rate * x) / rate` for a moderate `x`, where `abs(rate)` is a power of two.

    The error of taking log(2) in one piece grows with `x`, so the caller's function must flatten out.
    """
    layout = LAYOUTS[x.dtype]
    rounder = layout.rounder + layout.bias
    biased = fma(x, rate / LN2, rounder)
    remainder = fma(biased - rounder, -LN2 / rate, x)
    stretched = [c * rate ** (k + 1) for k, c in enumerate(coefficients.EXPM1[layout.width])]
    near = fma(remainder * remainder, polynomial(remainder, stretched), remainder)
    factor = power_of_two(biased)
    return fma(factor, near, fma(factor, 1 / rate, -1 / rate))


@real_definition
def tanh(x: Expr) -> Expr:
    flat = (LAYOUTS[x.dtype].fraction_bits + 5) * LN2 / 2
    growth = saturating_expm1(at_most(abs(x), flat), 2)
    return copysign(growth / (growth + 1), x)


@real_definition
def sinh(x: Expr) -> Expr:
    layout = LAYOUTS[x.dtype]
    quarter = _shrunken_expm1(at_most(abs(x), (layout.bias + 2.25) * LN2), 2)
    half = quarter + quarter / fma(quarter, 4, 1)
    return select(abs(x) < layout.epsilon**0.5, x, copysign(half * 2, x))


@real_definition
def cosh(x: Expr) -> Expr:
    power, remainder = reduce_by_ln2(at_most(abs(x), saturation(x) * LN2))
    half = apply("scale", precise_exp(remainder), power - 1)
    return half + 0.25 / half
