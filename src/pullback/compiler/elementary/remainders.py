"""The remainder of a floating-point division."""

import math

from pullback.compiler.elementary.toolkit import LAYOUTS, copysign, real_definition
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, fma, rarely, select


@real_definition
def fmod(x: Expr, y: Expr) -> Expr:
    """Return `x - trunc(x / y) * y` exactly. It is representable, so one fused operation finds it."""
    size, step = abs(x), abs(y)
    quotient = apply("floor", size / step)
    # Rounding may have carried the quotient up to the next whole number.
    quotient = select(fma(-quotient, step, size) < 0, quotient - 1, quotient)
    is_exact = (quotient < 2.0 ** LAYOUTS[x.dtype].fraction_bits) & (step < math.inf)
    return rarely(~is_exact, apply("rem", x, y), copysign(fma(-quotient, step, size), x))
