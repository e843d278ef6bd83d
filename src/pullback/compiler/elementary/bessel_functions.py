"""The scaled modified Bessel functions of orders 0 and 1. One polynomial each serves every argument."""

from pullback.compiler.elementary import special_coefficients as coefficients
from pullback.compiler.elementary.toolkit import LAYOUTS, at_most, copysign, fitted, real_definition
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, fma, select


def _parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return t = |x| / (|x| + 7), t - 1/2 rounded once, and the square root of that denominator."""
    bounded = at_most(abs(x), 1e30)
    reciprocal = 1 / (bounded + 7)
    return bounded * reciprocal, fma(bounded, reciprocal, -0.5), apply("sqrt", abs(x) + 7)


@real_definition
def bessel_i0e(x: Expr) -> Expr:
    _, centred, root = _parts(x)
    return select(abs(x) < LAYOUTS[x.dtype].epsilon / 2, 1, fitted(centred, coefficients.BESSEL_I0E) / root)


@real_definition
def bessel_i1e(x: Expr) -> Expr:
    position, centred, root = _parts(x)
    value = copysign(position * fitted(centred, coefficients.BESSEL_I1E) / root, x)
    return select(abs(x) < LAYOUTS[x.dtype].epsilon / 2, x * 0.5, value)
