"""What the definitions share: the layout of a float, polynomials, cheap bounds and registration."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import numpy as np

from pullback.compiler import scalar
from pullback.compiler.expression import Expr, Operand, constant
from pullback.compiler.scalar import apply, bitcast, fma, select
from pullback.core import dtypes
from pullback.core.dtypes import DType

Definition = TypeVar("Definition", bound=Callable[..., Expr])

LN2 = math.log(2)
EXACT_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")


@dataclass(frozen=True)
class Layout:
    """The fields of a binary floating-point format."""

    width: int
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, which then stands in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def infinity_bits(self) -> int:
        return (2 * self.bias + 1) << self.fraction_bits


LAYOUTS: dict[DType, Layout] = {
    dtypes.FLOAT16: Layout(16, 10, 15),
    dtypes.BFLOAT16: Layout(16, 7, 127),
    dtypes.FLOAT32: Layout(32, 23, 127),
    dtypes.FLOAT64: Layout(64, 52, 1023),
}


def real_definition(function: Definition) -> Definition:
    """Register `function` as the real operation of its name, less a trailing underscore."""
    scalar.REAL_DEFINITIONS[function.__name__.rstrip("_")] = function
    return function


def complex_definition(function: Definition) -> Definition:
    """Register `function` as the complex operation of its name, less a trailing underscore."""
    scalar.COMPLEX_DEFINITIONS[function.__name__.rstrip("_")] = function
    return function


def bits_of(x: Expr) -> Expr:
    """Return the bits of a float as a signed integer."""
    return bitcast(x, dtypes.signed_dtype(x.dtype))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Return the polynomial with these coefficients, lowest degree first, by Horner's rule."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def fitted(x: Expr, table: dict[int, tuple[float, ...]]) -> Expr:
    """Return the polynomial that `table` holds for the dtype of `x`."""
    return polynomial(x, table[LAYOUTS[x.dtype].width])


def at_most(x: Expr, bound: Operand) -> Expr:
    """Return the smaller value in one instruction. Only a NaN in `x` is passed on."""
    return select(x > bound, bound, x)


def at_least(x: Expr, bound: Operand) -> Expr:
    """Return the greater value in one instruction. Only a NaN in `x` is passed on."""
    return select(x < bound, bound, x)


def within(x: Expr, limit: float) -> Expr:
    """Return `x` limited to the range from `-limit` to `limit`, or NaN."""
    return at_most(at_least(x, -limit), limit)


def either(condition: Expr, if_true: float, if_false: float, dtype: DType) -> Expr:
    """Return one of two numbers."""
    return select(condition, constant(if_true, dtype), if_false)


def copysign(magnitude: Operand, sign: Expr) -> Expr:
    """Return `magnitude` with the sign bit of `sign`."""
    return apply("copysign", magnitude, sign)


def pieces(value: Fraction, count: int, dtype: DType) -> list[float]:
    """Split a positive constant into positive floats whose sum is nearly exact.

    No piece is negative, so that subtracting zero times each of them leaves -0 as it is.
    """
    result = []
    for _ in range(count):
        piece = dtype.type(float(value))
        if Fraction(float(piece)) > value:
            piece = np.nextafter(piece, dtype.type(0))
        result.append(float(piece))
        value -= Fraction(result[-1])
    return result


def subtract_multiple(x: Expr, multiple: Expr, value: Fraction, count: int) -> Expr:
    """Return `x - multiple * value`, taking `value` in `count` pieces (Cody and Waite's reduction)."""
    for piece in pieces(value, count, x.dtype):
        x = fma(multiple, -piece, x)
    return x


def exact_product(x: Expr, y: Operand) -> tuple[Expr, Expr]:
    """Return the rounded product and its rounding error."""
    product = x * y
    return product, fma(x, y, -product)


def exact_sum(larger: Operand, smaller: Expr) -> tuple[Expr, Expr]:
    """Return the rounded sum and its rounding error. `larger` is zero or has the greater exponent."""
    total = larger + smaller
    return total, (larger - total) + smaller
