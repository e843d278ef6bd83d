"""Operations on the fields of a float: scaling, splitting and stepping.

A target may replace `scale`, `mantissa` and `exponent` by instructions of its own.
"""

import math

from pullback.compiler.elementary.toolkit import LAYOUTS, bits_of, copysign, either, real_definition, within
from pullback.compiler.expression import Expr, Operand, constant
from pullback.compiler.scalar import apply, bitcast, select

# Mantissas run from here to twice this, so that numbers near 1 have the exponent 0.
LEAST_MANTISSA = 0.75


def power_of_two(biased: Expr) -> Expr:
    """Return the float whose exponent field is the low bits of the float `biased`."""
    return bitcast(bits_of(biased) << LAYOUTS[biased.dtype].fraction_bits, biased.dtype)


@real_definition
def scale(x: Expr, power: Expr) -> Expr:
    """Return `x * 2**power`, rounded once, for a whole `power` and `abs(x)` between 2**-20 and 2**20.

    `x` may be NaN, and must be if `power` is.
    """
    layout = LAYOUTS[x.dtype]
    # Two factors, since one cannot reach the subnormals or overflow.
    both = bits_of(within(power, 3 * layout.bias // 2) + (layout.rounder + 2 * layout.bias))
    first = both >> 1
    return x * power_of_two(bitcast(first, x.dtype)) * power_of_two(bitcast(both - first, x.dtype))


def exponent_field(bits: Expr, offset: Operand, like: Expr) -> Expr:
    """Return the top fields of `bits` as a float, plus `2**fraction_bits - offset`.

    Most targets have no vector conversion from int64, so this plants the field in a large float instead.
    """
    fraction_bits = LAYOUTS[like.dtype].fraction_bits
    field = apply("shift_right_logical", bits, fraction_bits)
    return bitcast(field | bits_of(constant(2.0**fraction_bits, like.dtype)), like.dtype) - offset


def split_normal(x: Expr, offset: Operand | None = None) -> tuple[Expr, Expr]:
    """Return the mantissa and exponent of a positive normal number."""
    layout = LAYOUTS[x.dtype]
    least = bits_of(constant(LEAST_MANTISSA, x.dtype))
    moved = bits_of(x) + (bits_of(constant(1, x.dtype)) - least)
    fraction = moved & ((1 << layout.fraction_bits) - 1)
    offset = 2.0**layout.fraction_bits + layout.bias if offset is None else offset
    return bitcast(fraction + least, x.dtype), exponent_field(moved, offset, x)


def _split(x: Expr) -> tuple[Expr, Expr]:
    layout = LAYOUTS[x.dtype]
    subnormal = x < 2.0 ** (1 - layout.bias)
    offset = 2.0**layout.fraction_bits + layout.bias
    return split_normal(
        select(subnormal, x * 2.0**layout.fraction_bits, x),
        either(subnormal, offset + layout.fraction_bits, offset, x.dtype),
    )


def with_logarithm_edges(x: Expr, value: Expr) -> Expr:
    """Return `value` where `x` is positive and finite, and the logarithm of `x` elsewhere."""
    edge = either(x.equals(0), -math.inf, math.nan, x.dtype)
    return select(x > 0, select(x < math.inf, value, x), edge)


@real_definition
def mantissa(x: Expr) -> Expr:
    """Return the m in [0.75, 1.5) with `x = m * 2**exponent(x)`.

    It is any number in that range at zero and infinity, and may also be NaN for negative `x` or NaN.
    """
    return _split(x)[0]


@real_definition
def exponent(x: Expr) -> Expr:
    """Return the power of two that goes with `mantissa`: -inf at zero, inf at infinity, NaN below zero."""
    return with_logarithm_edges(x, _split(x)[1])


@real_definition
def nextafter(x: Expr, toward: Expr) -> Expr:
    """Return the neighbour of `x` in the direction of `toward`. This serves the 16-bit floats too."""
    bits = bits_of(x)
    outward = (x < toward) ^ (bits < 0)
    stepped = bitcast(bits + either(outward, 1, -1, bits.dtype), x.dtype)
    layout = LAYOUTS[x.dtype]
    stepped = select(x.equals(0), copysign(2.0 ** (1 - layout.bias) * layout.epsilon, toward), stepped)
    return select((x < toward) | (x > toward), stepped, select(x.equals(toward), toward, math.nan))
