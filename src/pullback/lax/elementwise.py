"""Elementwise operations. Their operands have one dtype, and are scalars or have one rank."""

import enum
import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from pullback.core import dtypes
from pullback.core.primitive import Primitive
from pullback.core.tracing import concrete_or_error
from pullback.core.values import Array, ArrayLike, as_array
from pullback.primitives import arithmetic, elementary
from pullback.primitives.elementwise import convert, select_n_p
from pullback.primitives.rounding import fma_p, reduce_precision_p

FunctionT = TypeVar("FunctionT", bound=Callable[..., Array])


class Unary(Protocol):
    def __call__(self, x: ArrayLike) -> Array: ...


class Binary(Protocol):
    def __call__(self, x: ArrayLike, y: ArrayLike) -> Array: ...


def named(function: FunctionT, name: str, result: str) -> FunctionT:
    """Give a function that a table made its public name, and a docstring that says what it returns."""
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "pullback.lax", f"Return {result}."
    return function


def _unary(primitive: Primitive, result: str, name: str = "") -> Unary:
    def function(x: ArrayLike, *, accuracy: None = None) -> Array:
        if accuracy is not None:
            raise NotImplementedError(
                f"lax.{function.__name__}: `accuracy` is not supported, as each function has one "
                "implementation. Leave the argument out."
            )
        return primitive.bind(x)  # type: ignore[no-any-return]

    return named(function, name or primitive.name, f"{result}, elementwise")


def _binary(primitive: Primitive, result: str, name: str = "") -> Binary:
    def function(x: ArrayLike, y: ArrayLike) -> Array:
        return primitive.bind(x, y)  # type: ignore[no-any-return]

    return named(function, name or primitive.name, f"{result}, elementwise")


neg = _unary(arithmetic.neg_p, "`-x`")
abs = _unary(arithmetic.abs_p, "the magnitude of `x`")
sign = _unary(arithmetic.sign_p, "`x / abs(x)`, or `x` where it is zero")
square = _unary(arithmetic.square_p, "`x * x`")
floor = _unary(arithmetic.floor_p, "`x` rounded down")
ceil = _unary(arithmetic.ceil_p, "`x` rounded up")
is_finite = _unary(arithmetic.is_finite_p, "whether `x` is neither infinite nor NaN")
real = _unary(arithmetic.real_p, "the real part of a complex `x`")
imag = _unary(arithmetic.imag_p, "the imaginary part of a complex `x`")
bitwise_not = _unary(arithmetic.not_p, "`x` with every bit flipped", "bitwise_not")
population_count = _unary(arithmetic.population_count_p, "the number of bits that are set")
clz = _unary(arithmetic.clz_p, "the number of leading zero bits")

sqrt = _unary(elementary.sqrt_p, "the square root")
rsqrt = _unary(elementary.rsqrt_p, "`1 / sqrt(x)`")
cbrt = _unary(elementary.cbrt_p, "the cube root")
exp = _unary(elementary.exp_p, "`e ** x`")
exp2 = _unary(elementary.exp2_p, "`2 ** x`")
expm1 = _unary(elementary.expm1_p, "`exp(x) - 1`, accurate near zero")
log = _unary(elementary.log_p, "the natural logarithm")
log2 = _unary(elementary.log2_p, "the logarithm to base 2")
log1p = _unary(elementary.log1p_p, "`log(1 + x)`, accurate near zero")
logistic = _unary(elementary.logistic_p, "`1 / (1 + exp(-x))`")
sin = _unary(elementary.sin_p, "the sine")
cos = _unary(elementary.cos_p, "the cosine")
tan = _unary(elementary.tan_p, "the tangent")
asin = _unary(elementary.asin_p, "the inverse sine")
acos = _unary(elementary.acos_p, "the inverse cosine")
atan = _unary(elementary.atan_p, "the inverse tangent")
sinh = _unary(elementary.sinh_p, "the hyperbolic sine")
cosh = _unary(elementary.cosh_p, "the hyperbolic cosine")
tanh = _unary(elementary.tanh_p, "the hyperbolic tangent")
asinh = _unary(elementary.asinh_p, "the inverse hyperbolic sine")
acosh = _unary(elementary.acosh_p, "the inverse hyperbolic cosine")
atanh = _unary(elementary.atanh_p, "the inverse hyperbolic tangent")
erf = _unary(elementary.erf_p, "the error function")
erfc = _unary(elementary.erfc_p, "`1 - erf(x)`, accurate for large `x`")
erf_inv = _unary(elementary.erf_inv_p, "the inverse error function")

add = _binary(arithmetic.add_p, "`x + y`")
sub = _binary(arithmetic.sub_p, "`x - y`")
div = _binary(arithmetic.div_p, "`x / y`, rounded towards zero for integers")
rem = _binary(arithmetic.rem_p, "the remainder of `x / y`, with the sign of `x`")
max = _binary(arithmetic.max_p, "the greater operand, or NaN if either is NaN")
min = _binary(arithmetic.min_p, "the lesser operand, or NaN if either is NaN")
atan2 = _binary(elementary.atan2_p, "the angle of the point with ordinate `x` and abscissa `y`")
complex = _binary(arithmetic.complex_p, "`x + 1j * y`")
eq = _binary(arithmetic.eq_p, "`x == y`")
ne = _binary(arithmetic.ne_p, "`x != y`")
lt = _binary(arithmetic.lt_p, "`x < y`")
le = _binary(arithmetic.le_p, "`x <= y`")
gt = _binary(arithmetic.gt_p, "`x > y`")
ge = _binary(arithmetic.ge_p, "`x >= y`")
bitwise_and = _binary(arithmetic.and_p, "`x & y`", "bitwise_and")
bitwise_or = _binary(arithmetic.or_p, "`x | y`", "bitwise_or")
bitwise_xor = _binary(arithmetic.xor_p, "`x ^ y`", "bitwise_xor")
shift_left = _binary(arithmetic.shift_left_p, "`x << y`")
shift_right_logical = _binary(arithmetic.shift_right_logical_p, "`x >> y`, filled with zeros")
shift_right_arithmetic = _binary(arithmetic.shift_right_arithmetic_p, "`x >> y`, filled with the top bit")


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: Any = None) -> Array:
    """Return `x * y`, elementwise, computed in `out_dtype` if that is given."""
    if out_dtype is not None:
        dtype = dtypes.requested_dtype(out_dtype, "mul")
        x, y = convert(as_array(x), dtype), convert(as_array(y), dtype)
    return arithmetic.mul_p.bind(x, y)  # type: ignore[no-any-return]


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """Return `a * b + c`, elementwise, rounded once."""
    return fma_p.apply(as_array(a), as_array(b), as_array(c))


def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Return the floating-point number next to `x1` in the direction of `x2`, elementwise."""
    return elementary.nextafter_p.apply(as_array(x1), as_array(x2))


def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """Return `x ** y`, elementwise. The exponent has the dtype of `x`, or an integer one."""
    base, exponent = as_array(x), as_array(y)
    if exponent.dtype in dtypes.INTEGER and base.dtype in dtypes.INEXACT:
        exponent = convert(exponent, base.dtype, exponent.weak_type)
    return elementary.pow_p.apply(base, exponent)


def integer_pow(x: ArrayLike, y: int) -> Array:
    """Return `x ** y`, elementwise, by multiplications."""
    return arithmetic.integer_pow_p.apply(as_array(x), y=concrete_or_error(operator.index, y, "integer_pow"))


def reciprocal(x: ArrayLike) -> Array:
    """Return `1 / x`, elementwise."""
    return integer_pow(x, -1)


def conj(x: ArrayLike) -> Array:
    """Return the complex conjugate, elementwise. The result is complex even if `x` is real."""
    z = as_array(x)
    if z.dtype in dtypes.FLOATING:
        return convert(z, dtypes.complex_dtype(z.dtype), z.weak_type)
    return arithmetic.conj_p.apply(z)


class RoundingMethod(enum.IntEnum):
    """Where `round` sends a value that lies halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """Return the nearest whole number, elementwise."""
    return arithmetic.round_p.apply(as_array(x), rounding_method=RoundingMethod(rounding_method))


def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Return `operand` rounded to a format with fewer bits, in its own dtype."""
    exponent_bits, mantissa_bits = (
        concrete_or_error(operator.index, bits, "reduce_precision") for bits in (exponent_bits, mantissa_bits)
    )
    if exponent_bits < 1 or mantissa_bits < 0:
        raise ValueError(
            f"reduce_precision: no format has {exponent_bits} exponent and {mantissa_bits} mantissa bits. "
            "Give at least 1 of the former and 0 of the latter."
        )
    return reduce_precision_p.apply(
        as_array(operand), exponent_bits=exponent_bits, mantissa_bits=mantissa_bits
    )


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """Return `x` limited to the range from `min` to `max`, which are scalars or have the shape of `x`."""
    low, value, high = as_array(min), as_array(x), as_array(max)
    if not {low.shape, high.shape} <= {(), value.shape}:
        raise TypeError(
            f"clamp: bounds of shapes {low.shape} and {high.shape} do not fit {value.aval}. "
            "Pass scalars or arrays of its shape, or use jnp.clip, which broadcasts."
        )
    return arithmetic.clamp_p.apply(low, value, high)


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """Return each element from the case that `which` numbers. False counts as 0 and True as 1."""
    if not cases:
        raise ValueError("select_n: there is nothing to select from. Pass at least one case.")
    selector, arrays = as_array(which), [as_array(case) for case in cases]
    shapes = [case.shape for case in arrays]
    if len(set(shapes)) > 1 or selector.shape not in ((), shapes[0]):
        raise TypeError(
            f"select cases must have the same shapes, got {shapes}, and the condition that shape or none, "
            f"got {selector.shape}. Use jnp.where, which broadcasts."
        )
    if selector.dtype is dtypes.BOOL and len(cases) > 2:
        raise TypeError(f"select_n: a boolean cannot choose among {len(cases)} cases. Pass integers.")
    return select_n_p.apply(selector, *arrays)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """Return `on_true` where `pred` holds and `on_false` elsewhere."""
    return select_n(pred, on_false, on_true)
