"""Exponentials, logarithms, roots and trigonometry."""

import math
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import inexact_dtype
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic
from pullback.numpy.lifting import Unary, binary, unary
from pullback.numpy.promotion import as_inexact, promote_inexact
from pullback.primitives import elementary as primitives
from pullback.primitives.arithmetic import complex_p, round_p
from pullback.primitives.elementwise import Elementwise, convert, select
from pullback.primitives.logaddexp import logaddexp_p

__all__ = [
    "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "cbrt", "cos", "cosh",
    "deg2rad", "exp", "exp2", "expm1", "hypot", "log", "log1p", "log2", "log10", "rad2deg", "sin", "sinc",
    "sinh", "sqrt", "tan", "tanh",
]  # fmt: skip

_LN2 = math.log(2)


def _inexact(name: str, primitive: Elementwise, what: str) -> Unary:
    return unary(name, primitive, f"Return {what} elementwise.", inexact_dtype)


sqrt = _inexact("sqrt", primitives.sqrt_p, "the square root")
cbrt = _inexact("cbrt", primitives.cbrt_p, "the real cube root")
exp = _inexact("exp", primitives.exp_p, "`e ** x`")
exp2 = _inexact("exp2", primitives.exp2_p, "`2 ** x`")
expm1 = _inexact("expm1", primitives.expm1_p, "`exp(x) - 1`, accurate also near zero,")
log = _inexact("log", primitives.log_p, "the natural logarithm")
log1p = _inexact("log1p", primitives.log1p_p, "`log(1 + x)`, accurate also near zero,")
sin = _inexact("sin", primitives.sin_p, "the sine")
cos = _inexact("cos", primitives.cos_p, "the cosine")
tan = _inexact("tan", primitives.tan_p, "the tangent")
arcsin = _inexact("arcsin", primitives.asin_p, "the inverse sine")
arccos = _inexact("arccos", primitives.acos_p, "the inverse cosine")
arctan = _inexact("arctan", primitives.atan_p, "the inverse tangent")
sinh = _inexact("sinh", primitives.sinh_p, "the hyperbolic sine")
cosh = _inexact("cosh", primitives.cosh_p, "the hyperbolic cosine")
tanh = _inexact("tanh", primitives.tanh_p, "the hyperbolic tangent")
arcsinh = _inexact("arcsinh", primitives.asinh_p, "the inverse hyperbolic sine")
arccosh = _inexact("arccosh", primitives.acosh_p, "the inverse hyperbolic cosine")
arctanh = _inexact("arctanh", primitives.atanh_p, "the inverse hyperbolic tangent")
arctan2 = binary("arctan2", primitives.atan2_p, "Return the angle of the point `(x2, x1)`.", inexact_dtype)
log2 = _inexact("log2", primitives.log2_p, "the logarithm to base 2")


def log10(x: ArrayLike, /) -> Array:
    """Return the logarithm to base 10 elementwise. Powers of ten give whole numbers."""
    x = as_inexact("log10", x)
    return convert(
        log(x) / math.log(10) if x.dtype in dtypes.COMPLEX else primitives.log10_p.apply(x), x.dtype
    )


def _ordered(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the operand with the greater real part, and how far the other lies above it."""
    first = x.real > y.real
    # Unlike `maximum`, selections leave every derivative right at a tie.
    high, low = select(first, x, y), select(first, y, x)
    return high, select((high == low) & (abs(high) == math.inf), 0, low - high)


def _complex_logaddexp(x: Array, y: Array) -> Array:
    high, gap = _ordered(x, y)
    total = high + log1p(exp(gap))
    return complex_p.apply(total.real, (total.imag + math.pi) % (2 * math.pi) - math.pi)


logaddexp = binary(
    "logaddexp",
    logaddexp_p,
    "Return `log(exp(x1) + exp(x2))`, without overflow.",
    inexact_dtype,
    _complex_logaddexp,
)


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return `log2(2**x1 + 2**x2)`, without overflow."""
    x, y = promote_inexact("logaddexp2", x1, x2)
    if x.dtype in dtypes.COMPLEX:
        return _complex_logaddexp(x * _LN2, y * _LN2) / _LN2
    high, gap = _ordered(x, y)
    return high + log1p(exp2(gap)) / _LN2


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return `sqrt(x1**2 + x2**2)`, without overflow or underflow on the way."""
    x, y = promote_inexact("hypot", x1, x2)
    if x.dtype in dtypes.COMPLEX:
        raise ValueError("hypot does not support complex values. Pass their magnitudes.")
    if x.dtype in dtypes.HALF:
        return convert(hypot(convert(x, dtypes.FLOAT32), convert(y, dtypes.FLOAT32)), x.dtype)
    return abs(complex_p.apply(x, y))


def sinc(x: ArrayLike, /) -> Array:
    """Return `sin(pi * x) / (pi * x)`, which is 1 at zero."""
    x = as_inexact("sinc", x)
    if x.dtype in dtypes.HALF:
        return convert(sinc(convert(x, dtypes.FLOAT32)), x.dtype)
    # Near zero the quotient's derivatives cancel, so Taylor's series takes over. Its tenth term is 8e-18.
    near, infinite = abs(x) < 1 / math.pi, abs(x) == math.inf
    square, far = (select(near, x, 0) * math.pi) ** 2, select(near | infinite, 1, x)
    series: Any = 0
    for term in reversed(range(10 if dtypes.real_dtype(x.dtype) is dtypes.FLOAT64 else 6)):
        series = series * square + (-1) ** term / math.factorial(2 * term + 1)
    # Taking whole turns off before multiplying by pi is exact, and makes the zeros exact.
    whole = round_p.apply(far.real, rounding_method=1)
    sine = sin((far - convert(whole, x.dtype, x.weak_type)) * math.pi)
    return select(near, series, select(arithmetic.floor(whole / 2) == whole / 2, sine, -sine) / math.pi / far)


def deg2rad(x: ArrayLike, /) -> Array:
    """Convert degrees to radians."""
    return as_inexact("deg2rad", x) * (math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Convert radians to degrees."""
    return as_inexact("rad2deg", x) * (180 / math.pi)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """Return the argument of complex numbers, in radians unless `deg`."""
    z = as_inexact("angle", z)
    radians = arctan2(z.imag, z.real)
    return rad2deg(radians) if deg else radians
