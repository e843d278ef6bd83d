"""The rare cases that a CPU leaves to the C library: a huge angle, and a remainder whose quotient is huge."""

import math
from functools import cache

from pullback.compiler.elementary.toolkit import LAYOUTS, copysign, exact_product
from pullback.compiler.elementary.trigonometry import shifted_sine
from pullback.compiler.expression import Expr
from pullback.compiler.scalar import apply, convert, fma, select
from pullback.core import dtypes

_PIECE_BITS, _PIECES = 52, 24
# The last pieces of 2 / pi are too small for a double, so all are scaled up by this power of two.
_SCALE = 256


@cache
def _pieces_of_two_over_pi() -> list[float]:
    bits = _PIECE_BITS * _PIECES
    one = 1 << bits + 64

    def arccot(x: int) -> int:
        return sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4))

    digits = (2 * one << bits) // (16 * arccot(5) - 4 * arccot(239))  # Machin's formula.
    ends = range(_PIECE_BITS, bits + 1, _PIECE_BITS)
    return [math.ldexp(digits >> bits - end & (1 << _PIECE_BITS) - 1, _SCALE - end) for end in ends]


def _two_sum(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    total = x + y
    moved = total - x
    return total, (x - (total - moved)) + (y - moved)


def circular(name: str, x: Expr) -> Expr:
    """Return "sin", "cos" or "tan" of an angle above 1.

    As in Payne and Hanek's method (1983), the angle is multiplied by 2 / pi piece by piece, and whole turns
    are dropped from each exact product. Three doubles hold the sum.
    """
    scaled = convert(x, dtypes.FLOAT64) * 2.0**-_SCALE
    high = middle = low = scaled * 0
    for piece in _pieces_of_two_over_pi()[: 7 if x.dtype is dtypes.FLOAT32 else None]:
        for term in exact_product(scaled, piece):
            high, error = _two_sum(high, fma(apply("round", term * 0.25), -4, term))
            middle, error = _two_sum(middle, error)
            low = low + error
    quarters = apply("round", high)
    angle = ((high - quarters) + middle + low) * (math.pi / 2)
    sine, cosine, quadrant = shifted_sine(angle, 0), shifted_sine(angle, 1), convert(quarters, dtypes.INT32)

    def turned(by: int) -> Expr:
        value = select((quadrant + by & 1).equals(0), sine, cosine)
        return select((quadrant + by & 2).equals(0), value, -value)

    return convert(turned(0) / turned(1) if name == "tan" else turned(name == "cos"), x.dtype)


def remainder(x: Expr, y: Expr) -> Expr:
    """Return `x - trunc(x / y) * y` exactly, by long division with digits that fit in a float."""
    layout, size, steps = LAYOUTS[x.dtype], abs(x), [abs(y)]
    digit = layout.fraction_bits - 1
    for _ in range((2 * layout.bias + layout.fraction_bits) // digit + 1):
        steps.append(steps[-1] * 2.0**digit)
    for step in reversed(steps):
        quotient = apply("floor", size / step)
        quotient = select(fma(-quotient, step, size) < 0, quotient - 1, quotient)
        size = select(size < step, size, fma(-quotient, step, size))
    return copysign(size, x)
