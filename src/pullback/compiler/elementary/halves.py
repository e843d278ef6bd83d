"""Conversions to and from the 16-bit floats, which call no run-time library on any target."""

from pullback.compiler.elementary.toolkit import LAYOUTS, at_most, bits_of
from pullback.compiler.expression import Expr, constant
from pullback.compiler.scalar import bitcast, convert, select
from pullback.core.dtypes import BFLOAT16, FLOAT32, INT16, INT32, DType


def widen(x: Expr) -> Expr:
    """Return a float16 or bfloat16 as a float32."""
    bits = convert(bits_of(x), INT32)
    if x.dtype == BFLOAT16:
        return bitcast(bits << 16, FLOAT32)
    half, single = LAYOUTS[x.dtype], LAYOUTS[FLOAT32]
    magnitude = bits & 0x7FFF
    aligned = magnitude << (single.fraction_bits - half.fraction_bits)
    normal = aligned + ((single.bias - half.bias) << single.fraction_bits)
    subnormal = bits_of(convert(magnitude, FLOAT32) * (2.0 ** (1 - half.bias) * half.epsilon))
    finite = select(magnitude < (1 << half.fraction_bits), subnormal, normal)
    unsigned = select(magnitude < half.infinity_bits, finite, aligned | single.infinity_bits)
    return bitcast(unsigned | (bits & (1 << 31)), FLOAT32)


def narrow(x: Expr, dtype: DType) -> Expr:
    """Return a float32 or float64 as the nearest float16 or bfloat16, with ties to even."""
    source, half = LAYOUTS[x.dtype], LAYOUTS[dtype]
    size = abs(x)
    magnitude = bits_of(size)
    dropped = source.fraction_bits - half.fraction_bits
    rebias = (source.bias - half.bias) << source.fraction_bits
    # Just under a half, and a whole half if the last kept bit is odd. A carry runs on into the exponent.
    rounded = (magnitude + ((1 << (dropped - 1)) - 1 - rebias) + ((magnitude >> dropped) & 1)) >> dropped
    if rebias:
        # The last bit of this number is worth the least subnormal, so adding it does the rounding.
        rounder = constant(2.0 ** (1 - half.bias + dropped), x.dtype)
        subnormal = bits_of(size + rounder) - bits_of(rounder)
        rounded = select(size < 2.0 ** (1 - half.bias), subnormal, at_most(rounded, half.infinity_bits))
    quiet_nan = half.infinity_bits | (1 << (half.fraction_bits - 1))
    sign = (bits_of(x) >> (source.width - 16)) & 0x8000
    return bitcast(convert(select(x.equals(x), rounded, quiet_nan) | sign, INT16), dtype)
