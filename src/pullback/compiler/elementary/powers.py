"""Powers and roots. `pow` and `cbrt` carry spare digits, so that a result that a float can hold is exact."""

import math

from pullback.compiler.elementary import coefficients
from pullback.compiler.elementary.exponentials import saturation
from pullback.compiler.elementary.logarithms import extended_log, wide_log2
from pullback.compiler.elementary.representation import power_of_two
from pullback.compiler.elementary.toolkit import (
    EXACT_LN2,
    LAYOUTS,
    LN2,
    copysign,
    exact_product,
    exact_sum,
    fitted,
    pieces,
    real_definition,
    within,
)
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, convert, fma, select
from pullback.core.dtypes import FLOAT32, FLOAT64


def _single_power(base: Expr, y: Expr) -> Expr:
    """Return a float32 power of a base that is not negative, working in float64."""
    logarithm = within(wide_log2(base) * convert(y, FLOAT64), saturation(base))
    rounder = LAYOUTS[FLOAT64].rounder + LAYOUTS[FLOAT64].bias
    biased = logarithm + rounder
    remainder = logarithm - (biased - rounder)
    near = fma(fitted(remainder, coefficients.SHORT_EXP2), remainder, 1)
    return convert(near * power_of_two(biased), FLOAT32)


def _double_power(base: Expr, y: Expr) -> Expr:
    """Return a float64 power of a base that is not negative, working in pairs of floats."""
    high, low = extended_log(base)
    product, product_error = exact_product(high, y)
    limit, rounder = saturation(base) * LN2, LAYOUTS[FLOAT64].rounder
    error = select(abs(product) < limit, fma(low, y, product_error), 0)
    product = within(product, limit)

    power = fma(product, 1 / LN2, rounder) - rounder
    ln2, ln2_error = pieces(EXACT_LN2, 2, FLOAT64)
    remainder, error = fma(power, -ln2, product), fma(power, -ln2_error, error)
    head, head_error = exact_sum(1, remainder)
    tail = fma(remainder * remainder, fitted(remainder, coefficients.EXPM1), head_error)
    return apply("scale", head + fma(head + tail, error, tail), power)


@real_definition
def pow_(x: Expr, y: Expr) -> Expr:
    base = abs(x)
    size = (_single_power if x.dtype == FLOAT32 else _double_power)(base, y)
    # The only edges that the arithmetic gets wrong are those where it multiplies zero by infinity or NaN.
    size = select(base.equals(1) | y.equals(0), 1, size)
    whole = apply("round", y).equals(y)
    odd = whole & apply("round", y * 0.5).differs(y * 0.5)
    undefined = ~whole & (x < 0) & (x > -math.inf)
    return select(undefined, math.nan, select(odd, copysign(size, x), size))


@real_definition
def cbrt(x: Expr) -> Expr:
    power = apply("exponent", abs(x))
    third = apply("round", power * (1 / 3))
    left_over = fma(third, -3, power)
    mantissa = apply("mantissa", abs(x))
    # This quadratic is 2**left_over at -1, 0 and 1.
    cube = mantissa * fma(fma(left_over, 0.25, 0.75), left_over, 1)
    # Newton's iteration for the reciprocal root needs no division.
    inverse = fitted(cube, coefficients.INVERSE_CBRT)
    for _ in range(1 if x.dtype == FLOAT32 else 2):
        inverse = fma(inverse * (1 / 3), fma(-cube * inverse, inverse * inverse, 1), inverse)
    slope = inverse * inverse
    root = cube * slope
    root = fma(fma(-root, root * root, cube), slope * (1 / 3), root)
    return select(abs(power) < math.inf, copysign(apply("scale", root, third), x), x)


@real_definition
def rsqrt(x: Expr) -> Expr:
    return 1 / apply("sqrt", x)
