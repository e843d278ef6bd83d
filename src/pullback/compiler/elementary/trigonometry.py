"""The circular functions and their inverses."""

import math
from fractions import Fraction

from pullback.compiler.elementary import coefficients
from pullback.compiler.elementary.toolkit import (
    LAYOUTS,
    at_least,
    at_most,
    bits_of,
    copysign,
    either,
    fitted,
    real_definition,
    subtract_multiple,
)
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, bitcast, fma, library_call, rarely, select

_EXACT_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
# Up to here three pieces of pi / 2 leave enough digits, even for the floats nearest to its multiples.
_REDUCTION_LIMIT = {32: 2.0**17, 64: 2.0**45}


def _reduce_to_quadrant(x: Expr) -> tuple[Expr, Expr]:
    """Return an integer that ends in the bits of n, and the small r, with `x = n pi / 2 + r`."""
    rounder = LAYOUTS[x.dtype].rounder
    rounded = fma(x, 2 / math.pi, rounder)
    return bits_of(rounded), subtract_multiple(x, rounded - rounder, _EXACT_HALF_PI, 3)


def _unless_huge(name: str, x: Expr, fast: Expr) -> Expr:
    return rarely(abs(x) > _REDUCTION_LIMIT[LAYOUTS[x.dtype].width], library_call(name, x), fast)


def shifted_sine(x: Expr, quarter_turns: int) -> Expr:
    """Return `sin(x + quarter_turns * pi / 2)`. Sine and cosine differ only in the last few operations."""
    quadrant, angle = _reduce_to_quadrant(x)
    square = angle * angle
    sine = angle * fma(fitted(square, coefficients.SIN), square, 1)
    cosine = fma(fitted(square, coefficients.COS), square, 1)
    even = (quadrant & 1).equals(0)
    value = select(even, cosine, sine) if quarter_turns else select(even, sine, cosine)
    width = LAYOUTS[x.dtype].width
    sign = ((quadrant + quarter_turns) << (width - 2)) & (1 << (width - 1))
    return bitcast(bits_of(value) ^ sign, x.dtype)


@real_definition
def sin(x: Expr) -> Expr:
    return _unless_huge("sin", x, shifted_sine(x, 0))


@real_definition
def cos(x: Expr) -> Expr:
    return _unless_huge("cos", x, shifted_sine(x, 1))


@real_definition
def tan(x: Expr) -> Expr:
    quadrant, angle = _reduce_to_quadrant(x)
    square = angle * angle
    adjacent = fma(fitted(square, coefficients.COT), square, 1)
    even = (quadrant & 1).equals(0)
    return _unless_huge("tan", x, select(even, angle, -adjacent) / select(even, adjacent, angle))


def _folded_arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Return whether `abs(x)` is above a half, and `acos(abs(x)) / 2` if so or `asin(abs(x))` if not."""
    size = abs(x)
    steep = size > 0.5
    square = select(steep, fma(size, -0.5, 0.5), x * x)
    sine = select(steep, apply("sqrt", square), size)
    return steep, fma(sine * square, fitted(square, coefficients.ASIN), sine)


@real_definition
def asin(x: Expr) -> Expr:
    steep, angle = _folded_arcsine(x)
    return copysign(select(steep, fma(angle, -2, math.pi / 2), angle), x)


@real_definition
def acos(x: Expr) -> Expr:
    steep, angle = _folded_arcsine(x)
    signed = copysign(angle, x)
    return select(steep, fma(signed, 2, either(x < 0, math.pi, 0, x.dtype)), math.pi / 2 - signed)


def _first_quadrant_angle(slope: Expr, steep: Expr) -> Expr:
    """Return the arctangent of a slope up to 1, or of its reciprocal where `steep` holds."""
    square = slope * slope
    angle = fma(slope * square, fitted(square, coefficients.ATAN), slope)
    return select(steep, math.pi / 2 - angle, angle)


@real_definition
def atan(x: Expr) -> Expr:
    size = abs(x)
    return copysign(_first_quadrant_angle(at_most(size, 1) / at_least(size, 1), size > 1), x)


@real_definition
def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    angle = _first_quadrant_angle(at_most(rise, run) / at_least(run, rise), rise > run)
    # Two zeros or two infinities have no quotient.
    angle = select(rise.equals(run), either(run.equals(0), 0, math.pi / 4, x.dtype), angle)
    return copysign(select(bits_of(x) < 0, math.pi - angle, angle), y)
