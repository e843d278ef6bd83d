"""Elementwise tests of numbers, and comparisons of whole arrays."""

from math import inf
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import is_equal
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy import arithmetic, reductions
from pullback.numpy.arguments import reject_out
from pullback.numpy.conversion import asarray
from pullback.numpy.promotion import as_operand, promote, promote_inexact
from pullback.numpy.replay import replayed
from pullback.primitives.arithmetic import is_finite_p
from pullback.primitives.elementwise import bitcast
from pullback.primitives.structure import full

__all__ = [
    "allclose", "array_equal", "array_equiv", "isclose", "iscomplex", "isfinite", "isinf", "isnan",
    "isneginf", "isposinf", "isreal", "signbit",
]  # fmt: skip


def _everywhere(x: Array, answer: bool) -> Array:
    return full(x.aval.update(dtype=dtypes.BOOL), answer)


def isnan(x: ArrayLike, /) -> Array:
    """Tell where `x` is NaN."""
    x = as_operand("isnan", x)
    return x != x


def isfinite(x: ArrayLike, /) -> Array:
    """Tell where `x` is neither infinite nor NaN."""
    x = as_operand("isfinite", x)
    if x.dtype in dtypes.COMPLEX:
        return isfinite(x.real) & isfinite(x.imag)
    return is_finite_p.apply(x) if x.dtype in dtypes.FLOATING else _everywhere(x, True)


def isinf(x: ArrayLike, /) -> Array:
    """Tell where `x` is infinite."""
    x = as_operand("isinf", x)
    if x.dtype in dtypes.COMPLEX:
        return isinf(x.real) | isinf(x.imag)
    return abs(x) == inf if x.dtype in dtypes.FLOATING else _everywhere(x, False)


def _is_exactly(name: str, x: Any, infinity: float, out: None) -> Array:
    reject_out(name, out)
    x = as_operand(name, x)
    if x.dtype in dtypes.COMPLEX:
        raise ValueError(f"{name}: complex infinities have no sign. Use jnp.isinf, or test one part.")
    return x == infinity if x.dtype in dtypes.FLOATING else _everywhere(x, False)


def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Tell where `x` is positive infinity."""
    return _is_exactly("isposinf", x, inf, out)


def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Tell where `x` is negative infinity."""
    return _is_exactly("isneginf", x, -inf, out)


def signbit(x: ArrayLike, /) -> Array:
    """Tell where the sign bit is set, as it is in -0.0."""
    x = as_operand("signbit", x)
    if x.dtype in dtypes.COMPLEX:
        raise ValueError("signbit: complex values have no sign. Test one part.")
    if x.dtype is dtypes.BOOL:
        return _everywhere(x, False)
    return (bitcast(x, dtypes.signed_dtype(x.dtype)) if x.dtype in dtypes.FLOATING else x) < 0


def iscomplex(x: ArrayLike) -> Array:
    """Tell where the imaginary part is not zero."""
    return ~isreal(as_operand("iscomplex", x))


def isreal(x: ArrayLike) -> Array:
    """Tell where the imaginary part is zero."""
    x = as_operand("isreal", x)
    return arithmetic.imag(x) == 0 if x.dtype in dtypes.COMPLEX else _everywhere(x, True)


@replayed
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Tell where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    x, y = promote("isclose", a, b)
    if x.dtype is dtypes.KEY:
        return x == y
    x, y = promote_inexact("isclose", x, y)
    close = (x == y) | (isfinite(x) & isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@replayed
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08, equal_nan: bool = False
) -> Array:
    """Tell whether `isclose` holds everywhere."""
    return reductions.all(
        isclose(as_operand("allclose", a), as_operand("allclose", b, 1), rtol, atol, equal_nan)
    )


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    """Tell whether two arrays have the same shape and elements."""
    x, y = asarray(a1), asarray(a2)
    if x.ndim != y.ndim or not all(map(is_equal, x.shape, y.shape)):
        return constant(False, dtypes.BOOL)
    return reductions.all((x == y) | (isnan(x) & isnan(y)) if equal_nan else x == y)


def array_equiv(a1: Any, a2: Any) -> Array:
    """Tell whether two arrays can be broadcast to one shape, and are equal then."""
    x, y = asarray(a1), asarray(a2)
    pairs = zip(x.shape[::-1], y.shape[::-1])
    if not all(1 in pair or is_equal(*pair) or any(is_equal(size, 1) for size in pair) for pair in pairs):
        return constant(False, dtypes.BOOL)
    return reductions.all(x == y)
