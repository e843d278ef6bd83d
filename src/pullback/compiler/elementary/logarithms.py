"""Logarithms and the inverse hyperbolic functions."""

import math
from fractions import Fraction

from pullback.compiler.elementary import coefficients
from pullback.compiler.elementary.representation import LEAST_MANTISSA, exponent_field, with_logarithm_edges
from pullback.compiler.elementary.toolkit import (
    EXACT_LN2,
    LAYOUTS,
    LN2,
    bits_of,
    copysign,
    exact_product,
    exact_sum,
    fitted,
    pieces,
    polynomial,
    real_definition,
)
from pullback.compiler.expression import Expr, constant
from pullback.compiler.scalar import apply, bitcast, convert, fma, select
from pullback.core.dtypes import FLOAT32, FLOAT64

_EXACT_LOG10_E = Fraction("0.434294481903251827651128918916605082294397005803666566114454")


def small_log1p(x: Expr) -> Expr:
    """Return `log(1 + x)` where `1 + x` is in the range of a mantissa."""
    if x.dtype == FLOAT32:
        return fma(x * x, fitted(x, coefficients.LOG1P), x)
    # A plain polynomial would need 20 terms. This is 2 atanh(ratio), with 2 ratio = x - ratio x.
    ratio = x / (x + 2)
    square = ratio * ratio
    series = polynomial(square, [2 * coefficient for coefficient in coefficients.ATANH[64]])
    return fma(ratio, fma(square, series, -x), x)


@real_definition
def log(x: Expr) -> Expr:
    return fma(apply("exponent", x), LN2, small_log1p(apply("mantissa", x) - 1))


@real_definition
def log2(x: Expr) -> Expr:
    return fma(small_log1p(apply("mantissa", x) - 1), 1 / LN2, apply("exponent", x))


@real_definition
def log1p(x: Expr) -> Expr:
    layout = LAYOUTS[x.dtype]
    total = x + 1
    # The rounded sum only picks the exponent n. The mantissa less one is then x / 2**n - (1 - 1 / 2**n).
    unit = 1 << layout.fraction_bits
    lowering = (bits_of(constant(LEAST_MANTISSA, x.dtype)) + (unit - 1) - bits_of(total)) & -unit
    # Four times 1 / 2**n is a normal number for every n.
    quadruple = bitcast(bits_of(constant(4, x.dtype)) + lowering, x.dtype)
    near = small_log1p(bitcast(bits_of(x) + lowering, x.dtype) - fma(quadruple, -0.25, 1))
    # The product is -0 when n is 0, which keeps the sign of a zero.
    if x.dtype == FLOAT32:
        result = fma(convert(lowering, FLOAT32), -LN2 / unit, near)
    else:
        result = fma(exponent_field(bits_of(quadruple), unit + layout.bias + 2, x), -LN2, near)
    return with_logarithm_edges(total, result)


def wide_log2(x: Expr) -> Expr:
    """Return the binary logarithm of a float32 as a float64 with 36 good bits."""
    mantissa = convert(apply("mantissa", x), FLOAT64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return fma(ratio, fitted(ratio * ratio, coefficients.SHORT_LOG2), convert(apply("exponent", x), FLOAT64))


def extended_log(x: Expr) -> tuple[Expr, Expr]:
    """Return the logarithm of a float64 as a sum of two floats with 63 good bits.

    Where the logarithm is not finite, the first float holds it and the second is meaningless.
    """
    power, excess = apply("exponent", x), apply("mantissa", x) - 1
    denominator, denominator_error = exact_sum(2, excess)
    reciprocal = 1 / denominator
    ratio = excess * reciprocal
    ratio_error = fma(-ratio, denominator_error, fma(-ratio, denominator, excess)) * reciprocal

    # atanh(ratio) = ratio + ratio**3 / 3 + ..., where only these two terms need their rounding errors.
    square, square_error = exact_product(ratio, ratio)
    cube, cube_error = exact_product(square, ratio)
    third = cube * (1 / 3)
    third_error = (fma(third, -3, cube) + fma(square_error, ratio, cube_error)) * (1 / 3)
    head, head_error = exact_sum(ratio, third)
    slope = fma(square, square + 1, 1)
    errors = fma(ratio_error, slope, head_error + third_error)
    tail = fma(cube * square, fitted(square, coefficients.ATANH_TAIL), errors)

    ln2, ln2_error = pieces(EXACT_LN2, 2, FLOAT64)
    whole, whole_error = exact_product(power, ln2)
    total, total_error = exact_sum(whole, head * 2)
    high, low = exact_sum(total, fma(tail, 2, fma(power, ln2_error, whole_error) + total_error))
    return select(abs(power) < math.inf, high, power), low


@real_definition
def log10(x: Expr) -> Expr:
    """Return the decimal logarithm, rounded from extra digits so that powers of ten give whole numbers."""
    if x.dtype == FLOAT32:
        return convert(wide_log2(x) * math.log10(2), FLOAT32)
    high, low = extended_log(x)
    factor, factor_error = pieces(_EXACT_LOG10_E, 2, FLOAT64)
    return select(abs(high) < math.inf, fma(high, factor, fma(high, factor_error, low * factor)), high)


def _log1p_or_doubled(large: Expr, x: Expr, excess: Expr) -> Expr:
    """Return `log(2 x)` where `large` holds and `log1p(excess)` elsewhere, with one logarithm."""
    logarithm = apply("log1p", select(large, x, excess))
    return select(large, logarithm + LN2, logarithm)


@real_definition
def asinh(x: Expr) -> Expr:
    size = abs(x)
    excess = fma(size, size / (apply("sqrt", fma(x, x, 1)) + 1), size)
    return copysign(_log1p_or_doubled(size > 1 / LAYOUTS[x.dtype].epsilon, size, excess), x)


@real_definition
def acosh(x: Expr) -> Expr:
    excess = select(x < 1, math.nan, (x - 1) + apply("sqrt", fma(x, x, -1)))
    return _log1p_or_doubled(x > 1 / LAYOUTS[x.dtype].epsilon, x, excess)


@real_definition
def atanh(x: Expr) -> Expr:
    size = abs(x)
    return copysign(apply("log1p", size / fma(size, -0.5, 0.5)) * 0.5, x)
