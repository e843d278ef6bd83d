"""Elementwise arithmetic."""

import operator
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import inexact_dtype
from pullback.core.tracing import is_concrete, known_value
from pullback.core.values import Array, ArrayLike, Value
from pullback.numpy.lifting import binary, unary
from pullback.numpy.promotion import (
    as_inexact,
    as_operand,
    common_type,
    numeric_dtype,
    promote_inexact,
    promote_numeric,
    promote_ranks,
)
from pullback.numpy.replay import replayed
from pullback.primitives import arithmetic as exact
from pullback.primitives.elementary import pow_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import full

__all__ = [
    "absolute", "ceil", "conjugate", "divmod", "float_power", "floor", "floor_divide", "fmod", "imag",
    "positive", "power", "real", "reciprocal", "remainder", "sign", "square", "true_divide",
]  # fmt: skip


def _same(x: Array) -> Array:
    return x


add = binary("add", exact.add_p, "Add elementwise.", otherwise=exact.or_p.apply)
subtract = binary("subtract", exact.sub_p, "Subtract elementwise.")
multiply = binary("multiply", exact.mul_p, "Multiply elementwise.", otherwise=exact.and_p.apply)
true_divide = binary("true_divide", exact.div_p, "Divide elementwise, in floating point.", inexact_dtype)
maximum = binary("maximum", exact.max_p, "Return the greater elements; NaN wins.")
minimum = binary("minimum", exact.min_p, "Return the lesser elements; NaN wins.")
negative = unary("negative", exact.neg_p, "Return `-x`.")
absolute = unary("absolute", exact.abs_p, "Return the magnitude.", otherwise=_same)
sign = unary("sign", exact.sign_p, "Return `x / abs(x)`, or `x` where it is zero.")
square = unary("square", exact.square_p, "Return `x * x`.", numeric_dtype)
floor = unary("floor", exact.floor_p, "Round down.", otherwise=lambda x: require_real("floor", x))
ceil = unary("ceil", exact.ceil_p, "Round up.", otherwise=lambda x: require_real("ceil", x))
conjugate = unary("conjugate", exact.conj_p, "Return the complex conjugate.", otherwise=_same)
real = unary("real", exact.real_p, "Return the real part.", otherwise=_same)
imag = unary("imag", exact.imag_p, "Return the imaginary part.", otherwise=lambda x: full(x.aval, 0))


def require_real(name: str, x: Array) -> Array:
    """Return `x`, which must not be complex."""
    if x.dtype in dtypes.COMPLEX:
        raise TypeError(f"{name} does not support complex values, got {x.aval}. Take .real or abs() first.")
    return x


def positive(x: ArrayLike, /) -> Array:
    """Return `+x`."""
    return as_operand("positive", x)


def reciprocal(x: ArrayLike, /) -> Array:
    """Return `1 / x`."""
    return exact.integer_pow_p.apply(as_inexact("reciprocal", x), y=-1)


def _floored(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the remainder of truncating division, and where flooring division differs from that."""
    left = exact.rem_p.apply(x, y)
    return left, (left != 0) & ((left < 0) != (y < 0))


@replayed
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Divide elementwise and round down."""
    x, y = promote_numeric("floor_divide", x1, x2)
    if require_real("floor_divide", x).dtype in dtypes.UNSIGNED:
        return exact.div_p.apply(x, y)
    if x.dtype in dtypes.SIGNED:
        quotient = exact.div_p.apply(x, y)
        inexact = (exact.rem_p.apply(x, y) != 0) & (exact.sign_p.apply(x) != exact.sign_p.apply(y))
        return select(inexact, quotient - 1, quotient)
    # Flooring `x / y` would be off by one where the quotient rounds up to an integer.
    left, differs = _floored(x, y)
    quotient = select(exact.is_finite_p.apply(left), x - left, x * convert(y == 0, x.dtype, True)) / y
    return exact.round_p.apply(select(differs, quotient - 1, quotient), rounding_method=0)


@replayed
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the remainder of flooring division, which has the divisor's sign."""
    x, y = promote_numeric("remainder", x1, x2)
    if require_real("remainder", x).dtype in dtypes.INTEGER and not (type(x2) is int and x2):
        y = select(y == 0, 1, y)
    if x.dtype in dtypes.UNSIGNED:
        return exact.rem_p.apply(x, y)
    left, differs = _floored(x, y)
    if x.dtype in dtypes.FLOATING:
        # A zero takes the divisor's sign too. Negating it on the way keeps its derivative.
        left = select(left == 0, select(y < 0, -(0 - left), left + 0), left)
    return select(differs, left + y, left)


def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the remainder of truncating division, which has the dividend's sign."""
    x, y = promote_numeric("fmod", x1, x2)
    return exact.rem_p.apply(x, select(y == 0, 1, y) if x.dtype in dtypes.INTEGER else y)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """Return the quotient and the remainder of flooring division."""
    return floor_divide(x1, x2), remainder(x1, x2)


def _integer_power(base: Array, exponent: Array) -> Array:
    known = known_value(exponent)
    bits = 8 * exponent.dtype.itemsize - (exponent.dtype in dtypes.SIGNED)
    if known is not None:
        bits = max(int(np.asarray(known).max(initial=0)).bit_length(), 1)
    result, factor = select((exponent & 1) != 0, base, 1), base
    for bit in range(1, bits):
        factor = factor * factor
        result = select((exponent & (1 << bit)) != 0, result * factor, result)
    # A negative power is a fraction, which truncates to zero, unless the base is 1 or -1.
    return result if base.dtype in dtypes.UNSIGNED else select((exponent < 0) & (abs(base) != 1), 0, result)


def _counted_power(base: Array, exponent: Array) -> Array:
    """Raise floats to integers. One too long for the float rounds to even, and would lose the sign."""
    base, exponent = promote_ranks("power", base, exponent)
    working = dtypes.FLOAT32 if base.dtype in dtypes.HALF else base.dtype
    rounded = convert(exponent, working, True)
    result = pow_p.apply(convert(base, working, base.weak_type), rounded)
    flipped = ((exponent & 1) != 0) & (exact.rem_p.apply(rounded, full(rounded.aval.update(()), 2)) == 0)
    return convert(
        select(flipped & (base < 0), -result, result), base.dtype, base.weak_type and exponent.weak_type
    )


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Raise `x1` to the power `x2`. A constant integer power becomes multiplications."""
    if type(x2) is int and isinstance(x1, Value) and x1.aval.dtype in dtypes.NUMBER:
        return exact.integer_pow_p.apply(x1, y=x2)
    exponent: Any = x2 if type(x2) in (int, float) else as_operand("power", x2, 1)
    is_integer = type(exponent) is int or getattr(exponent, "dtype", None) in dtypes.INTEGER
    if is_integer and np.ndim(exponent) == 0 and (type(exponent) is int or is_concrete(exponent)):
        return exact.integer_pow_p.apply(*promote_numeric("power", x1), y=operator.index(exponent))
    if is_integer and common_type("power", x1, exponent)[0] in dtypes.FLOATING:
        return _counted_power(as_inexact("power", x1), exponent)
    x, y = promote_numeric("power", x1, exponent)
    return _integer_power(x, y) if x.dtype in dtypes.INTEGER else pow_p.apply(x, y)


def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Raise `x` to the power `y` in floating point."""
    return pow_p.apply(*promote_inexact("float_power", x, y))
