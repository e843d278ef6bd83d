"""The error function, its complement and its inverse. `tools/fit_coefficients.py` fixes the intervals."""

import math

from pullback.compiler.elementary import coefficients
from pullback.compiler.elementary.exponentials import precise_exp, reduce_by_ln2, saturating_expm1
from pullback.compiler.elementary.logarithms import small_log1p
from pullback.compiler.elementary.representation import split_normal
from pullback.compiler.elementary.toolkit import (
    LN2,
    at_most,
    copysign,
    either,
    exact_product,
    fitted,
    real_definition,
)
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, fma, rarely, select
from pullback.core.dtypes import FLOAT32


@real_definition
def erf(x: Expr) -> Expr:
    # One formula, 1 - exp(-depth), serves every x and cannot exceed 1.
    size = at_most(abs(x), 4 if x.dtype == FLOAT32 else 6)
    depth = fma(size, fitted(size, coefficients.ERF), size)
    return copysign(saturating_expm1(depth, -1), x)


@real_definition
def erfc(x: Expr) -> Expr:
    size = at_most(abs(x), 10.2 if x.dtype == FLOAT32 else 27.4)
    # The exponential would magnify the rounding error of the square hundreds of times.
    exponent, exponent_error = exact_product(-size, size)
    power, remainder = reduce_by_ln2(exponent)
    gaussian = precise_exp(remainder + exponent_error)

    # The other factor is (1 + excess) / (1 + 2 size), kept as a quotient and a correction.
    position = size / (size + 3)
    excess = position * fitted(position - 0.5, coefficients.ERFC)
    reciprocal = 1 / fma(size, 2, 1)
    quotient = fma(excess, reciprocal, reciprocal)
    residual = (fma(size * -2, quotient, 1) - quotient) + excess
    upper_tail = apply("scale", fma(gaussian, quotient, gaussian * reciprocal * residual), power)
    return select(x < 0, 2 - upper_tail, upper_tail)


def erf_inv_factor(gap: Expr) -> Expr:
    """Return `erf_inv(x) / x`, which M. Giles found to be a tame function of the log of `gap = 1 - x**2`."""
    mantissa, power = split_normal(gap)
    near = small_log1p(mantissa - 1)
    central = fitted(fma(power, LN2, 2) + near, coefficients.ERF_INV)

    depth = apply("sqrt", fma(power, -LN2, -near))
    tail = fitted(depth - (3 if gap.dtype == FLOAT32 else 4), coefficients.ERF_INV_TAIL)
    tail = select(gap > 0, tail, either(gap.equals(0), math.inf, math.nan, gap.dtype))
    # One uniform sample in 300 lies in the tail.
    return rarely(gap < math.exp(-5), tail, central)


@real_definition
def erf_inv(x: Expr) -> Expr:
    return x * erf_inv_factor(fma(-x, x, 1))
