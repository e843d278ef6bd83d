"""Elementwise operations on bits and on truth values."""

from typing import Any

from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.numpy.lifting import Binary, Shortcut, binary, unary, with_shortcut
from pullback.numpy.promotion import as_operand, numeric_dtype, promote_numeric, promote_ranks
from pullback.primitives import arithmetic as exact
from pullback.primitives.elementwise import Elementwise, convert

__all__ = ["bitwise_count", "invert", "left_shift", "logical_not", "right_shift"]

bitwise_and = binary("bitwise_and", exact.and_p, "Return `x & y` elementwise.")
bitwise_or = binary("bitwise_or", exact.or_p, "Return `x | y` elementwise.")
bitwise_xor = binary("bitwise_xor", exact.xor_p, "Return `x ^ y` elementwise.")
invert = unary("invert", exact.not_p, "Return `~x` elementwise.")
left_shift = binary("left_shift", exact.shift_left_p, "Return `x << y` elementwise.", numeric_dtype)


def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return `x1 >> x2` elementwise. Signed integers keep their sign."""
    x, y = promote_numeric("right_shift", x1, x2)
    return (
        exact.shift_right_logical_p if x.dtype in dtypes.UNSIGNED else exact.shift_right_arithmetic_p
    ).apply(x, y)


def bitwise_count(x: ArrayLike, /) -> Array:
    """Count the set bits of the magnitude."""
    [x] = promote_numeric("bitwise_count", x)
    return convert(exact.population_count_p.apply(abs(x)), dtypes.UINT8)


def as_truth(name: str, x: Any, position: int = 0) -> Array:
    """Return an argument as booleans that are true where it is not zero."""
    operand = as_operand(name, x, position)
    return operand if operand.dtype is dtypes.BOOL else operand != 0


def _logical(name: str, primitive: Elementwise, doc: str) -> Binary:
    def general(x: Any, y: Any) -> Array:
        return primitive.apply(*promote_ranks(name, as_truth(name, x), as_truth(name, y, 1)))

    return with_shortcut(name, Shortcut(primitive, dtypes.BOOLEAN), general, doc)


logical_and = _logical("logical_and", exact.and_p, "Tell where both operands are true.")
logical_or = _logical("logical_or", exact.or_p, "Tell where either operand is true.")
logical_xor = _logical("logical_xor", exact.xor_p, "Tell where just one operand is true.")


def logical_not(x: ArrayLike, /) -> Array:
    """Tell where `x` is false."""
    return exact.not_p.apply(as_truth("logical_not", x))
