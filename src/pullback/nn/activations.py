"""Elementwise activation functions."""

from collections.abc import Callable
from math import inf, log, nan, pi, sqrt
from typing import Any

from pullback.core import dtypes
from pullback.core.types import canonical_axis
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arithmetic import maximum, minimum
from pullback.numpy.promotion import as_inexact, as_operand, promote_inexact
from pullback.numpy.replay import replayed
from pullback.primitives.arithmetic import sign_p
from pullback.primitives.elementary import erfc_p, exp_p, expm1_p, log1p_p, log_p, logistic_p, sqrt_p, tanh_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import slice_in_dim
from pullback.primitives.structure import full
from pullback.transforms.custom_jvp import custom_jvp

_Unary = Callable[[Array], Array]

# Powers of two whose squares fit, for the dtypes whose range is not that of float32.
_LARGEST_SQUARED = {dtypes.FLOAT16: 2.0**7, dtypes.FLOAT64: 2.0**511}
# The constants of Klambauer et al., "Self-Normalizing Neural Networks" (2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
# Hendrycks and Gimpel approximate the normal distribution by (1 + tanh(u)) / 2, for a cubic u. That equals
# logistic(2u), which does not cancel in the lower tail. These are the coefficients of 2u.
_GELU_LINEAR = sqrt(8 / pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def _with_derivative(derivative: Callable[[Array, Array], Array]) -> Callable[[_Unary], _Unary]:
    """Give a function a derivative, which takes the tangent and the operand."""

    def decorate(function: _Unary) -> _Unary:
        custom: Any = custom_jvp(function)
        custom.defjvp(lambda primals, tangents: (custom(*primals), derivative(*tangents, *primals)))

        def choose(x: Array) -> Array:
            # No derivative can reach a concrete array or an integer, so these skip the cost of the rule.
            return function(x) if type(x) is Array or x.dtype not in dtypes.INEXACT else custom(x)

        return choose

    return decorate


def identity(x: ArrayLike) -> Array:
    """Return `x` as an array."""
    return as_operand("identity", x)


@_with_derivative(lambda dx, x: select(x > 0, dx, 0))
def _relu(x: Array) -> Array:
    return maximum(x, 0)


@replayed
def relu(x: ArrayLike) -> Array:
    """Return `max(x, 0)`. Its derivative at 0 is 0."""
    return _relu(as_operand("relu", x))


@_with_derivative(lambda dx, x: select((x > 0) & (x < 6), dx, 0))
def _relu6(x: Array) -> Array:
    return minimum(maximum(x, 0), 6)


@replayed
def relu6(x: ArrayLike) -> Array:
    """Return `x` limited to the range from 0 to 6. Its derivative at both ends is 0."""
    return _relu6(as_inexact("relu6", x))


@replayed
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 1e-2) -> Array:
    """Return `x`, times `negative_slope` where it is negative."""
    value, slope = promote_inexact("leaky_relu", x, negative_slope)
    return select(value >= 0, value, slope * value)


@replayed
def hard_tanh(x: ArrayLike) -> Array:
    """Return `x` limited to the range from -1 to 1. Its derivative at both ends is 1."""
    value = as_operand("hard_tanh", x)
    value = value + 0 if value.dtype is dtypes.BOOL else value
    value = select(value > 1, 1, value)
    return value if value.dtype in dtypes.UNSIGNED else select(value < -1, -1, value)


@replayed
def hard_sigmoid(x: ArrayLike) -> Array:
    """Return `relu6(x + 3) / 6`."""
    return _relu6(as_inexact("hard_sigmoid", x) + 3) / 6


@replayed
def hard_silu(x: ArrayLike) -> Array:
    """Return `x * hard_sigmoid(x)`."""
    value = as_inexact("hard_silu", x)
    return value * hard_sigmoid(value)


@replayed
def sigmoid(x: ArrayLike) -> Array:
    """Return `1 / (1 + exp(-x))`."""
    return logistic_p.apply(as_inexact("sigmoid", x))


def _silu_derivative(dx: Array, x: Array) -> Array:
    gate = logistic_p.apply(x)
    return dx * (gate * (1 + x * (1 - gate)))


@_with_derivative(_silu_derivative)
def _silu(x: Array) -> Array:
    return x * logistic_p.apply(x)


@replayed
def silu(x: ArrayLike) -> Array:
    """Return `x * sigmoid(x)`."""
    return _silu(as_inexact("silu", x))


def _gelu_gate(x: Array) -> Array:
    return logistic_p.apply(x * (_GELU_LINEAR + _GELU_CUBIC * (x * x)))


def _gelu_derivative(dx: Array, x: Array) -> Array:
    gate = _gelu_gate(x)
    # The bump is zero wherever a power of `x` could overflow, so it goes into each product first.
    bump = gate * (1 - gate) * x
    return dx * (gate + _GELU_LINEAR * bump + 3 * _GELU_CUBIC * (bump * x * x))


@_with_derivative(_gelu_derivative)
def _approximate_gelu(x: Array) -> Array:
    return x * _gelu_gate(x)


def _normal_distribution(x: Array) -> Array:
    return 0.5 * erfc_p.apply(x * -sqrt(0.5))


@_with_derivative(lambda dx, x: dx * (_normal_distribution(x) + x * exp_p.apply(-0.5 * x * x) / sqrt(2 * pi)))
def _exact_gelu(x: Array) -> Array:
    return x * _normal_distribution(x)


@replayed
def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """Return `x` times the standard normal distribution function, or its usual approximation by tanh."""
    value = as_inexact("gelu", x)
    return (_approximate_gelu if approximate else _exact_gelu)(convert(value, value.dtype))


@_with_derivative(lambda dx, x: dx * logistic_p.apply(x))
def _softplus(x: Array) -> Array:
    if x.dtype in dtypes.COMPLEX:
        offset = convert(
            maximum(convert(x, dtypes.real_dtype(x.dtype), x.weak_type), 0), x.dtype, x.weak_type
        )
        far = offset + log_p.apply(exp_p.apply(x - offset) + exp_p.apply(-offset))
        return select(offset == 0, log1p_p.apply(exp_p.apply(x)), far)
    return maximum(x, 0) + log1p_p.apply(exp_p.apply(-abs(x)))


@replayed
def softplus(x: ArrayLike) -> Array:
    """Return `log(1 + exp(x))`, without overflow."""
    return _softplus(as_inexact("softplus", x))


@replayed
def log_sigmoid(x: ArrayLike) -> Array:
    """Return `log(sigmoid(x))`, without underflow."""
    return -_softplus(-as_inexact("log_sigmoid", x))


@replayed
def mish(x: ArrayLike) -> Array:
    """Return `x * tanh(softplus(x))`."""
    value = as_inexact("mish", x)
    return value * tanh_p.apply(_softplus(value))


@_with_derivative(lambda dx, x: dx * select(x < 0, nan, exp_p.apply(-x) / -expm1_p.apply(-x)))
def _log1mexp(x: Array) -> Array:
    # Each form is accurate on its own side of log 2 (Mächler, 2012).
    return select(x < log(2), log_p.apply(-expm1_p.apply(-x)), log1p_p.apply(-exp_p.apply(-x)))


@replayed
def log1mexp(x: ArrayLike) -> Array:
    """Return `log(1 - exp(-x))`, accurate for both small and large `x`."""
    return _log1mexp(as_inexact("log1mexp", x))


def _exponential_below_zero(x: Array, alpha: Array, width: Array | None = None) -> Array:
    positive = x > 0
    # The branch that is not taken must not overflow, or its derivative would be 0 * inf.
    below = select(positive, 0, x)
    return select(positive, x, alpha * expm1_p.apply(below if width is None else below / width))


@replayed
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _exponential_below_zero(*promote_inexact("elu", x, alpha))


@replayed
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """Return `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    value, scale = promote_inexact("celu", x, alpha)
    return _exponential_below_zero(value, scale, scale)


@replayed
def selu(x: ArrayLike) -> Array:
    """Return `elu` with the scales that keep a mean of 0 and a variance of 1 from layer to layer."""
    return _SELU_SCALE * elu(as_inexact("selu", x), _SELU_ALPHA)


@replayed
def soft_sign(x: ArrayLike) -> Array:
    """Return `x / (abs(x) + 1)`, which is -1 and 1 at the infinities."""
    value = as_inexact("soft_sign", x)
    return value / (abs(value) + 1) if value.dtype in dtypes.COMPLEX else _real_soft_sign(value)


# The quotient rule would subtract two nearly equal terms for large `x`. With `sign`, unlike `abs`, the
# second derivative at 0 is 0.
@_with_derivative(lambda dx, x: dx * (1 / (sign_p.apply(x) * x + 1)) ** 2)
def _real_soft_sign(x: Array) -> Array:
    size = abs(x)
    return select(size == inf, _within_one(x), x / (size + 1))


def _within_one(x: Array) -> Array:
    return minimum(maximum(x, -1), 1)


@replayed
def sparse_plus(x: ArrayLike) -> Array:
    """Return 0 below -1, `x` above 1, and `(x + 1) ** 2 / 4` between."""
    value = as_inexact("sparse_plus", x)
    return select(value >= 1, value, select(value <= -1, 0, (_within_one(value) + 1) ** 2 / 4))


@replayed
def sparse_sigmoid(x: ArrayLike) -> Array:
    """Return the derivative of `sparse_plus`: 0 below -1, 1 above 1, and a line between."""
    return 0.5 * (_within_one(as_inexact("sparse_sigmoid", x)) + 1)


@replayed
def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """Return `(x + sqrt(x ** 2 + b)) / 2`."""
    value, offset = promote_inexact("squareplus", x, b)
    # A huge `x` is scaled by a power of two, so that its square does not overflow.
    limit = _LARGEST_SQUARED.get(value.dtype, 2.0**63)
    scale = select(abs(value) > limit, 0.5 / limit, full(value.aval.update(()), 1))
    scaled, negative = value * scale, value < 0
    root = sqrt_p.apply(scaled * scaled + offset * scale * scale)
    # For negative `x` the sum would cancel, so it is written as a quotient.
    quotient = offset * scale / select(negative, root - scaled, 1)
    return select(negative, 0.5 * quotient, 0.5 * (scaled + root) / scale)


@replayed
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """Return the first half of `x` along `axis`, times the sigmoid of the second half."""
    value = as_inexact("glu", x)
    axis = canonical_axis(axis, value.ndim)
    half, odd = divmod(value.shape[axis], 2)
    if odd:
        raise ValueError(f"glu: axis {axis} of {value.aval} cannot be halved. Give it an even size.")
    return slice_in_dim(value, 0, half, axis) * logistic_p.apply(slice_in_dim(value, half, 2 * half, axis))
