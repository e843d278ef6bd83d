"""Exponentials, logarithms, roots and trigonometry."""

from math import inf, log as natural_log, pi
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import inexact_dtype
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic
from pullback.numpy.lifting import Unary, binary, unary
from pullback.numpy.promotion import as_inexact, promote_inexact
from pullback.primitives import elementary as primitives
from pullback.primitives.elementwise import Elementwise, convert, select

__all__ = [
    "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "cbrt", "cos", "cosh",
    "deg2rad", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "rad2deg", "sin", "sinh", "sqrt", "tan",
    "tanh",
]  # fmt: skip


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


def log2(x: ArrayLike, /) -> Array:
    """Return the logarithm to base 2 elementwise."""
    return log(as_inexact("log2", x)) / natural_log(2)


def log10(x: ArrayLike, /) -> Array:
    """Return the logarithm to base 10 elementwise."""
    return log(as_inexact("log10", x)) / natural_log(10)


def deg2rad(x: ArrayLike, /) -> Array:
    """Convert degrees to radians."""
    return as_inexact("deg2rad", x) * (pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Convert radians to degrees."""
    return as_inexact("rad2deg", x) * (180 / pi)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """Return the argument of complex numbers, in radians unless `deg`."""
    z = as_inexact("angle", z)
    radians = arctan2(arithmetic.imag(z), arithmetic.real(z))
    return rad2deg(radians) if deg else radians
