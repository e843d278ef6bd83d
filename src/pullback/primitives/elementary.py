"""The elementary functions. Their machine code comes from `compiler.elementary`, by name."""

import importlib
from collections.abc import Callable
from math import log, pi, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.elementary.representation import nextafter
from pullback.core import dtypes
from pullback.core.dtypes import FLOATING, INEXACT
from pullback.core.values import Array
from pullback.primitives.elementwise import Function, select


def _wide(function: Callable[..., Any]) -> Callable[..., Any]:
    """Evaluate in double precision, where NumPy's single precision would miss our bound on the error."""
    return lambda *xs: function(
        *[x.astype(dtypes.COMPLEX128 if x.dtype.kind == "c" else dtypes.FLOAT64) for x in xs]
    )


def _special(name: str) -> Callable[..., Any]:
    return _wide(lambda x: getattr(importlib.import_module("scipy.special"), name)(x))


def _log1p(x: NDArray[Any]) -> Any:
    # For complex numbers NumPy rounds 1 + x first, which loses the digits of a small one.
    return _special("log1p")(x) if x.dtype.kind == "c" else np.log1p(x)


def _inverse_erf(x: NDArray[Any]) -> Any:
    return np.copysign(_special("erfinv")(x), x)  # SciPy drops the sign of a zero.


def _power(x: NDArray[Any], y: NDArray[Any]) -> Any:
    # Where one exponent of 0.5 serves many bases NumPy takes square roots, which differ at -0 and -inf.
    if x.dtype.kind != "c" and (y.item() == 0.5 if y.size == 1 else (y == 0.5).any()):
        x = np.where((y == 0.5) & ((x == 0) | (x == -np.inf)), abs(x), x)
    return np.power(x, y)


def _logistic(x: NDArray[Any]) -> Any:
    if x.dtype.kind != "c":  # `where` is ten times slower on mixed signs.
        small = np.exp(-abs(x))
        return np.maximum(small, x >= 0) / (1 + small)
    negative = x.real < 0
    small = np.exp(np.where(negative, x, -x))
    return np.where(negative, small, 1) / (1 + small)


def _atan2(y: NDArray[Any], x: NDArray[Any]) -> Any:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)) if x.dtype.kind == "c" else np.arctan2(y, x)


def _power_by_base(dx: Array, out: Array, x: Array, y: Array) -> Array:
    # x ** 0 is constant, also at x = 0, where the general formula gives 0 * inf.
    return dx * (y * pow_p.apply(x, select((y == 0) & (x == 0), 1, y - 1)))


def _power_by_exponent(dy: Array, out: Array, x: Array, y: Array) -> Array:
    return dy * (log_p.apply(select(x == 0, 1, x)) * out)


sqrt_p = Function("sqrt", INEXACT, np.sqrt, lambda dx, out, x: dx * (0.5 / out))
rsqrt_p = Function("rsqrt", INEXACT, lambda x: 1 / np.sqrt(x), lambda dx, out, x: dx * (-0.5 * (out / x)))
cbrt_p = Function("cbrt", FLOATING, np.cbrt, lambda dx, out, x: dx * (1 / 3 / (out * out)))
exp_p = Function("exp", INEXACT, np.exp, lambda dx, out, x: dx * out)
exp2_p = Function("exp2", INEXACT, _wide(np.exp2), lambda dx, out, x: dx * (log(2) * out))
expm1_p = Function("expm1", INEXACT, np.expm1, lambda dx, out, x: dx * exp_p.apply(x))
log_p = Function("log", INEXACT, _wide(np.log), lambda dx, out, x: dx / x)
log2_p = Function("log2", INEXACT, _wide(np.log2), lambda dx, out, x: dx / x / log(2))
log10_p = Function("log10", FLOATING, _wide(np.log10), lambda dx, out, x: dx / x / log(10))
log1p_p = Function("log1p", INEXACT, _log1p, lambda dx, out, x: dx / (x + 1))
logistic_p = Function("logistic", INEXACT, _logistic, lambda dx, out, x: dx * (out * (1 - out)))
pow_p = Function("pow", INEXACT, _power, _power_by_base, _power_by_exponent)

sin_p: Function = Function("sin", INEXACT, np.sin, lambda dx, out, x: dx * cos_p.apply(x))
cos_p: Function = Function("cos", INEXACT, np.cos, lambda dx, out, x: dx * -sin_p.apply(x))
tan_p = Function("tan", INEXACT, _wide(np.tan), lambda dx, out, x: dx * (1 + out * out))
asin_p = Function("asin", INEXACT, np.arcsin, lambda dx, out, x: dx * rsqrt_p.apply((1 - x) * (1 + x)))
acos_p = Function("acos", INEXACT, np.arccos, lambda dx, out, x: dx * -rsqrt_p.apply((1 - x) * (1 + x)))
atan_p = Function("atan", INEXACT, np.arctan, lambda dx, out, x: dx / (1 + x * x))
atan2_p = Function(
    "atan2",
    INEXACT,
    _wide(_atan2),
    lambda dy, out, y, x: dy * (x / (x * x + y * y)),
    lambda dx, out, y, x: dx * (-y / (x * x + y * y)),
)

sinh_p: Function = Function("sinh", INEXACT, np.sinh, lambda dx, out, x: dx * cosh_p.apply(x))
cosh_p: Function = Function("cosh", INEXACT, np.cosh, lambda dx, out, x: dx * sinh_p.apply(x))
tanh_p = Function("tanh", INEXACT, np.tanh, lambda dx, out, x: dx * ((1 - out) * (1 + out)))
asinh_p = Function("asinh", INEXACT, np.arcsinh, lambda dx, out, x: dx / cosh_p.apply(out))
acosh_p = Function(
    "acosh", INEXACT, np.arccosh, lambda dx, out, x: dx * (rsqrt_p.apply(x - 1) * rsqrt_p.apply(x + 1))
)
atanh_p = Function("atanh", INEXACT, np.arctanh, lambda dx, out, x: dx / ((1 - x) * (1 + x)))

erf_p = Function(
    "erf", FLOATING, _special("erf"), lambda dx, out, x: dx * (2 / sqrt(pi) * exp_p.apply(-x * x))
)
erfc_p = Function(
    "erfc", FLOATING, _special("erfc"), lambda dx, out, x: dx * (-2 / sqrt(pi) * exp_p.apply(-x * x))
)
erf_inv_p = Function(
    "erf_inv", FLOATING, _inverse_erf, lambda dx, out, x: dx * (sqrt(pi) / 2 * exp_p.apply(out * out))
)


def _next_toward(x: NDArray[Any], toward: NDArray[Any]) -> NDArray[Any]:
    # Between zeros the result has the sign of `toward`, which older NumPy's float16 gets wrong.
    return np.where(x == toward, toward, np.nextafter(x, toward))


# The operation by name would take a 16-bit float one step in float32, and round that away.
nextafter_p = Function("nextafter", FLOATING, _next_toward, lambda dx, *_: dx, element=nextafter)
