"""Exact elementwise primitives: arithmetic, comparisons, bits, rounding and the parts of complex numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder
from pullback.compiler.expression import Expr, constant
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dtypes import (
    ANY,
    BOOLEAN,
    COMPLEX,
    FLOATING,
    INEXACT,
    INTEGER,
    NUMBER,
    REAL,
    SIGNED,
    DType,
)
from pullback.core.primitive import builtin
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.core.zeros import is_undefined_primal
from pullback.primitives.base import Partials
from pullback.primitives.elementwise import Elementwise, Function, convert, select
from pullback.primitives.structure import full, unbroadcast

_FUSABLE = (dtypes.FLOAT32, dtypes.FLOAT64)


class Sum(Function):
    """Addition, or subtraction if `sign` is negative. It absorbs a product that nothing else uses."""

    def __init__(self, name: str, sign: int) -> None:
        self.sign = sign
        evaluate = np.add if sign > 0 else np.subtract
        super().__init__(name, NUMBER, evaluate, lambda dx, *_: dx, lambda dy, *_: self._signed(dy))

    def _signed(self, y: Any) -> Any:
        return y if self.sign > 0 else -y

    def jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        if all(isinstance(tangent, Array) for tangent in tangents) and tangents[0].dtype in INEXACT:
            return self.apply(*primals), self.apply(*tangents)
        return super().jvp(primals, tangents)

    def transpose(self, cotangent: Array, x: Any, y: Any) -> list[Array | None]:
        return [
            unbroadcast(cotangent, x.aval.shape) if is_undefined_primal(x) else None,
            self._signed(unbroadcast(cotangent, y.aval.shape)) if is_undefined_primal(y) else None,
        ]

    def lower(self, k: Builder, out: ShapedArray, *xs: Tensor, **params: Any) -> Tensor:
        x, y = xs
        if y.factors and y.shape == out.shape:
            a, b = y.factors
            return k.compute(out.shape, lambda at: scalar.fma(self._signed(a[at]), b[at], x[at]))
        if x.factors and x.shape == out.shape:
            a, b = x.factors
            return k.compute(out.shape, lambda at: scalar.fma(a[at], b[at], self._signed(y[at])))
        return k.compute(out.shape, lambda at: x[at] + y[at] if self.sign > 0 else x[at] - y[at])


class Multiply(Function):
    def transpose(self, cotangent: Array, x: Any, y: Any) -> list[Array | None]:
        if is_undefined_primal(x):
            return [unbroadcast(self.apply(cotangent, y), x.aval.shape), None]
        return [None, unbroadcast(self.apply(x, cotangent), y.aval.shape)]

    def lower(self, k: Builder, out: ShapedArray, *xs: Tensor, **params: Any) -> Tensor:
        known = len(k.block.nodes)
        result = super().lower(k, out, *xs)
        # A product that was there already has another use, and one that left a loop is better done once.
        result.factors = (xs[0], xs[1]) if out.dtype in _FUSABLE and len(k.block.nodes) > known else None
        return result


class Divide(Function):
    def transpose(self, cotangent: Array, x: Any, y: Array) -> list[Array | None]:
        return [unbroadcast(self.apply(cotangent, y), x.aval.shape), None]


class IntegerPower(Elementwise):
    accepted = NUMBER

    def result_dtype(self, *avals: ShapedArray, **params: Any) -> DType:
        if params["y"] < 0 and avals[0].dtype in INTEGER:
            raise TypeError(
                f"Integers cannot be raised to negative powers, got {avals[0]} ** {params['y']}. "
                "Convert the base with .astype(float)."
            )
        return super().result_dtype(*avals)

    def evaluate(self, x: NDArray[Any], *, y: int) -> Any:
        return _by_squaring(x, y) if y else np.ones_like(x)

    def element(self, *xs: Expr, **params: Any) -> Expr:
        return _by_squaring(xs[0], params["y"]) if params["y"] else constant(1, xs[0].dtype)

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        [x], y = primals, params["y"]
        return (lambda dx: dx * (y * (x if y == 2 else self.apply(x, y=y - 1))),) if y else ()


def _by_squaring(x: Any, power: int) -> Any:
    if power < 0:
        return 1 / _by_squaring(x, -power)
    if power == 1:
        return x
    half = _by_squaring(x, power // 2)
    return half * half * x if power % 2 else half * half


class Round(Elementwise):
    """Rounds to an integer. Ties go away from zero if `rounding_method` is 0, and to even if it is 1."""

    accepted = FLOATING

    def evaluate(self, x: NDArray[Any], *, rounding_method: int) -> Any:
        whole = np.trunc(x)
        return np.rint(x) if rounding_method else np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)

    def element(self, *xs: Expr, **params: Any) -> Expr:
        [x] = xs
        if params["rounding_method"]:
            return scalar.apply("round", x)
        whole = scalar.apply("floor", abs(x))
        return scalar.apply("copysign", scalar.select(abs(x) - whole >= 0.5, whole + 1, whole), x)


def _linear(function: Function, transpose: Callable[..., list[Array | None]]) -> Function:
    function.transpose = transpose
    return function


def _divide(x: NDArray[Any], y: NDArray[Any]) -> Any:
    if x.dtype.kind not in "iu":
        return x / y
    return np.where(y == 0, ~np.zeros((), x.dtype), (x - np.fmod(x, y)) // y)


def _remainder(x: NDArray[Any], y: NDArray[Any]) -> Any:
    return np.where(y == 0, x, np.fmod(x, y)) if x.dtype.kind in "iu" else np.fmod(x, y)


def _sign(x: NDArray[Any]) -> Any:
    return np.where(x == 0, x, np.sign(x))


def _sign_element(x: Expr) -> Expr:
    if x.dtype in COMPLEX:
        length = abs(x)
        return scalar.select(
            length.equals(0), x, scalar.make_complex(scalar.real(x) / length, scalar.imag(x) / length)
        )
    return scalar.select(x > 0, constant(1, x.dtype), scalar.select(x < 0, constant(-1, x.dtype), x))


def _sign_derivative(dz: Array, out: Array, z: Array) -> Array:
    """A complex sign moves along the unit circle, by the change in the argument's angle."""
    turn = imag_p.apply(dz * conj_p.apply(out)) / select(z == 0, 1, abs(z))
    return out * complex_p.apply(_zero_like(turn), turn)


class Sign(Function):
    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        return super().partials(out, *primals) if out.dtype in COMPLEX else ()


def _abs_derivative(dx: Array, out: Array, x: Array) -> Array:
    if x.dtype in COMPLEX:
        return real_p.apply(dx * conj_p.apply(x)) / select(out == 0, 1, out)
    return select(x >= 0, dx, -dx)


def _share(tangent: Array, out: Array, own: Array, other: Array) -> Array:
    """The derivative of a maximum or a minimum, which a tie splits evenly."""
    return tangent * select(own == out, select(other == out, 0.5, full(out.aval.update(()), 1)), 0)


def _extremum(name: str, evaluate: np.ufunc) -> Function:
    return Function(name, ANY, evaluate, _share, lambda dy, out, x, y: _share(dy, out, y, x))


def _comparison(name: str, evaluate: np.ufunc, element: Callable[..., Expr] | None = None) -> Function:
    accepted = ANY | {dtypes.KEY} if name in ("eq", "ne") else ANY
    return Function(name, accepted, evaluate, element=element, dtype=lambda _: dtypes.BOOL)


def _shift(name: str, evaluate: np.ufunc, view: Callable[[DType], DType]) -> Function:
    # NumPy too shifts everything out when the count is negative or too large.
    return Function(
        name, INTEGER, lambda x, y: evaluate(x.view(view(x.dtype)), y.view(view(y.dtype))).view(x.dtype)
    )


def _population_count(x: NDArray[Any]) -> Any:
    return np.bitwise_count(x.view(dtypes.unsigned_dtype(x.dtype)))


def _leading_zeros(x: NDArray[Any]) -> Any:
    smeared = x.view(dtypes.unsigned_dtype(x.dtype))
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> shift)
    return 8 * x.itemsize - np.bitwise_count(smeared)


def _make_complex(real: NDArray[Any], imaginary: NDArray[Any]) -> NDArray[Any]:
    out = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), dtypes.complex_dtype(real.dtype))
    out.real, out.imag = real, imaginary
    return out


def _zero_like(x: Array) -> Array:
    return full(x.aval.update(()), 0)


add_p = Sum("add", 1)
add_any_p = Sum("add_any", 1)
sub_p = Sum("sub", -1)
mul_p = Multiply("mul", NUMBER, np.multiply, lambda dx, out, x, y: dx * y, lambda dy, out, x, y: x * dy)
# Dividing the quotient again cannot overflow where the derivative is finite, as squaring `y` can.
div_p = Divide("div", NUMBER, _divide, lambda dx, out, x, y: dx / y, lambda dy, out, x, y: dy * (-out / y))
rem_p = Function(
    "rem",
    REAL,
    _remainder,
    lambda dx, *_: dx,
    lambda dy, out, x, y: dy * round_p.apply((out - x) / y, rounding_method=1),
    element=lambda x, y: scalar.apply("fmod" if x.dtype in FLOATING else "rem", x, y),
)
neg_p = _linear(Function("neg", NUMBER, np.negative, lambda dx, *_: -dx), lambda cotangent, x: [-cotangent])
abs_p = Function("abs", SIGNED | INEXACT, np.abs, _abs_derivative, dtype=dtypes.real_dtype)
sign_p = Sign("sign", NUMBER, _sign, _sign_derivative, element=_sign_element)
square_p = Function("square", NUMBER, np.square, lambda dx, out, x: dx * (2 * x), element=lambda x: x * x)
integer_pow_p = builtin(IntegerPower("integer_pow"))
max_p = _extremum("max", np.maximum)
min_p = _extremum("min", np.minimum)
clamp_p = Function(
    "clamp",
    REAL,
    lambda low, x, high: np.minimum(np.maximum(x, low), high),
    lambda tangent, out, low, x, high: select((low > x) & (low < high), tangent, 0),
    lambda tangent, out, low, x, high: select((x > low) & (x < high), tangent, 0),
    lambda tangent, out, low, x, high: select((high < x) | (high < low), tangent, 0),
    element=lambda low, x, high: scalar.clamp(x, low, high),
)

floor_p = Function("floor", FLOATING, np.floor)
ceil_p = Function("ceil", FLOATING, np.ceil)
round_p: Round = builtin(Round("round"))
is_finite_p = Function(
    "is_finite", FLOATING, np.isfinite, element=lambda x: abs(x) < np.inf, dtype=lambda _: dtypes.BOOL
)

eq_p = _comparison("eq", np.equal)
ne_p = _comparison("ne", np.not_equal)
lt_p = _comparison("lt", np.less)
le_p = _comparison("le", np.less_equal)
gt_p = _comparison("gt", np.greater, Expr.__gt__)
ge_p = _comparison("ge", np.greater_equal, Expr.__ge__)

not_p = Function("not", INTEGER | BOOLEAN, np.invert)
and_p = Function("and", INTEGER | BOOLEAN, np.bitwise_and)
or_p = Function("or", INTEGER | BOOLEAN, np.bitwise_or)
xor_p = Function("xor", INTEGER | BOOLEAN, np.bitwise_xor)
shift_left_p = _shift("shift_left", np.left_shift, dtypes.unsigned_dtype)
shift_right_logical_p = _shift("shift_right_logical", np.right_shift, dtypes.unsigned_dtype)
shift_right_arithmetic_p = _shift("shift_right_arithmetic", np.right_shift, dtypes.signed_dtype)
population_count_p = Function("population_count", INTEGER, _population_count)
clz_p = Function("clz", INTEGER, _leading_zeros)

# Cotangents of complex numbers are not conjugated, so the imaginary part changes sign in each transpose.
real_p: Function = _linear(
    Function(
        "real",
        COMPLEX,
        np.real,
        lambda dz, *_: real_p.apply(dz),
        element=scalar.real,
        dtype=dtypes.real_dtype,
    ),
    lambda cotangent, z: [convert(cotangent, z.aval.dtype)],
)
imag_p: Function = _linear(
    Function(
        "imag",
        COMPLEX,
        np.imag,
        lambda dz, *_: imag_p.apply(dz),
        element=scalar.imag,
        dtype=dtypes.real_dtype,
    ),
    lambda cotangent, z: [complex_p.apply(_zero_like(cotangent), -cotangent)],
)
complex_p: Function = _linear(
    Function(
        "complex",
        frozenset(_FUSABLE),
        _make_complex,
        lambda dx, *_: complex_p.apply(dx, _zero_like(dx)),
        lambda dy, *_: complex_p.apply(_zero_like(dy), dy),
        element=scalar.make_complex,
        dtype=dtypes.complex_dtype,
    ),
    lambda cotangent, x, y: [
        unbroadcast(real_p.apply(cotangent), x.aval.shape) if is_undefined_primal(x) else None,
        unbroadcast(-imag_p.apply(cotangent), y.aval.shape) if is_undefined_primal(y) else None,
    ],
)
conj_p: Function = _linear(
    Function(
        "conj",
        COMPLEX,
        np.conj,
        lambda dz, *_: conj_p.apply(dz),
        element=lambda z: scalar.make_complex(scalar.real(z), -scalar.imag(z)),
    ),
    lambda cotangent, z: [conj_p.apply(cotangent)],
)
