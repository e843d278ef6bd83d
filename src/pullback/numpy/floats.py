"""Elementwise functions that round floats, take them apart, or treat NaN and infinity specially."""

from math import inf
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType, inexact_dtype
from pullback.core.values import Array, ArrayLike
from pullback.numpy import arithmetic
from pullback.numpy.arguments import reject_out, static_integer
from pullback.numpy.arithmetic import require_real
from pullback.numpy.conversion import cast
from pullback.numpy.dtype_queries import finfo
from pullback.numpy.lifting import binary
from pullback.numpy.predicates import isfinite, isnan, signbit
from pullback.numpy.promotion import as_inexact, as_operand, promote, promote_inexact, promote_ranks
from pullback.numpy.replay import replayed
from pullback.numpy.selection import choose_where, clip
from pullback.primitives.arithmetic import complex_p, round_p
from pullback.primitives.elementary import nextafter_p
from pullback.primitives.elementwise import bitcast, convert, select
from pullback.primitives.structure import full

__all__ = [
    "copysign", "fabs", "fmax", "fmin", "frexp", "heaviside", "ldexp", "modf", "nan_to_num", "nextafter",
    "rint", "round", "spacing", "trunc",
]  # fmt: skip

nextafter = binary("nextafter", nextafter_p, "Return the float next to `x1` towards `x2`.", inexact_dtype)


def _as_float(name: str, x: Any) -> Array:
    return require_real(name, as_inexact(name, x))


def rint(x: ArrayLike, /) -> Array:
    """Round to the nearest whole number, and ties to the even one. Integers become floats."""
    x = as_operand("rint", x)
    if x.dtype not in dtypes.INEXACT:
        return convert(x, dtypes.default_float())
    if x.dtype in dtypes.COMPLEX:
        return complex_p.apply(rint(x.real), rint(x.imag))
    return round_p.apply(x, rounding_method=1)


@replayed
def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimal places, and ties to even."""
    reject_out("round", out)
    x, decimals = as_operand("round", a), static_integer("round", "decimals", decimals)
    if x.dtype not in dtypes.INEXACT:
        return x if decimals >= 0 else _round_integers(x, 10**-decimals)
    if decimals == 0:
        return rint(x)
    if x.dtype in dtypes.COMPLEX:
        return complex_p.apply(round(x.real, decimals), round(x.imag, decimals))
    wide, scale = convert(x, dtypes.FLOAT32) if x.dtype in dtypes.HALF else x, float(f"1e{abs(decimals)}")
    whole = rint(wide * scale if decimals > 0 else wide / scale)
    # Where scaling overflows, there are no digits to drop, or none to keep.
    rounded = select(whole == 0, whole, whole / scale if decimals > 0 else whole * scale)
    return convert(select(isfinite(whole), rounded, wide), x.dtype, x.weak_type)


def _round_integers(x: Array, unit: int) -> Array:
    if unit > dtypes.extremes(x.dtype)[1]:
        return full(x.aval, 0)
    count, excess = arithmetic.divmod(x, unit)
    return (count + convert(excess + (count & 1) > unit // 2, x.dtype, x.weak_type)) * unit


def trunc(x: ArrayLike) -> Array:
    """Round towards zero."""
    x = require_real("trunc", as_operand("trunc", x))
    return select(x < 0, arithmetic.ceil(x), arithmetic.floor(x)) if x.dtype in dtypes.FLOATING else x


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """Return the fractional and the whole part, both with the sign of `x`."""
    reject_out("modf", out)
    x = _as_float("modf", x)
    whole = trunc(x)
    fraction = select(abs(x) == inf, 0, x - whole)
    return select(signbit(x), -(0 - fraction), fraction), whole


def fabs(x: ArrayLike, /) -> Array:
    """Return the magnitude of real numbers, as floats."""
    return abs(_as_float("fabs", x))


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the magnitude of `x1` with the sign of `x2`."""
    x, y = promote_inexact("copysign", x1, x2)
    size = abs(require_real("copysign", x))
    return select(signbit(y), -size, size)


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return 0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x, y = promote_inexact("heaviside", x1, x2)
    step = select(require_real("heaviside", x) == 0, y, convert(x > 0, x.dtype, x.weak_type))
    return select(isnan(x), x, step)


def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Return the greater elements; NaN loses."""
    x, y = promote("fmax", x1, x2)
    return select((x > y) | isnan(y), x, y)


def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Return the lesser elements; NaN loses."""
    x, y = promote("fmin", x1, x2)
    return select((x < y) | isnan(y), x, y)


@replayed
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replace NaN and the infinities, the latter by default with the extreme finite values."""
    x = as_operand("nan_to_num", x)
    if x.dtype in dtypes.COMPLEX:
        return complex_p.apply(*[nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag)])
    if x.dtype not in dtypes.FLOATING:
        return x
    result, largest = x, float(finfo(x.dtype).max)
    for found, given, default in (
        (isnan(x), nan, 0),
        (x == inf, posinf, largest),
        (x == -inf, neginf, -largest),
    ):
        replacement = cast("nan_to_num", default if given is None else given, x.dtype)
        result = choose_where("nan_to_num", found, replacement, result)
    return result


def spacing(x: ArrayLike, /) -> Array:
    """Return the step from `x` to the next float away from zero, or as in NumPy, upwards for float16."""
    x = as_inexact("spacing", x)
    if x.dtype in dtypes.COMPLEX:
        raise ValueError("spacing is not defined for complex values. Pass one part.")
    upwards = full(x.aval.update((), weak_type=False), inf)
    return nextafter(x, upwards if x.dtype is dtypes.FLOAT16 else select(x < 0, -inf, upwards)) - x


def _power_of_two(exponent: Array, dtype: DType) -> Array:
    """Return `2 ** exponent`, which must be a normal number."""
    info = finfo(dtype)
    return bitcast((convert(exponent, dtypes.signed_dtype(dtype)) + (info.maxexp - 1)) << info.nmant, dtype)


def _scaled(x: Array, exponent: Array) -> Array:
    if x.dtype in dtypes.HALF:
        return convert(_scaled(convert(x, dtypes.FLOAT32), exponent), x.dtype)
    info, result = finfo(x.dtype), x
    least, greatest = int(info.minexp), int(info.maxexp) - 1
    # Three factors reach from any float to any other. A step down stops short, so that only the last rounds.
    for _ in range(2):
        step = select(
            exponent < least, least + info.nmant + 1, select(exponent > greatest, greatest, exponent * 0)
        )
        result, exponent = result * _power_of_two(step, x.dtype), exponent - step
    return result * _power_of_two(clip(exponent, least, greatest), x.dtype)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return `x1 * 2 ** x2` for integers `x2`, rounded once."""
    x, exponent = promote_ranks("ldexp", as_inexact("ldexp", x1), as_operand("ldexp", x2, 1))
    if x.dtype in dtypes.COMPLEX or exponent.dtype in dtypes.INEXACT:
        raise ValueError(f"ldexp needs real numbers and integer exponents, got {x.aval} and {exponent.aval}.")
    if exponent.dtype.itemsize >= 4:
        exponent = clip(exponent, None if exponent.dtype in dtypes.UNSIGNED else -(2**15), 2**15)
    return _scaled(x, convert(exponent, dtypes.INT32))


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """Return mantissas with a magnitude in [0.5, 1), and the powers of two that go with them."""
    x = _as_float("frexp", x)
    wide = convert(x, dtypes.FLOAT32 if x.dtype in dtypes.HALF else x.dtype)
    info = finfo(wide.dtype)
    subnormal = abs(wide) < float(info.tiny)
    normal = abs(select(subnormal, wide * 2.0**info.nmant, wide))
    field = convert(bitcast(normal, dtypes.signed_dtype(wide.dtype)) >> info.nmant, dtypes.INT32)
    exponent = select(subnormal, field - info.nmant, field) + int(info.minexp)
    exponent = select(isfinite(x) & (x != 0), exponent, 0)
    return _scaled(x, -exponent), exponent
