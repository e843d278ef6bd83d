"""Bessel functions of whole order and real or complex argument. J and Y are I and K on the imaginary axis."""

from collections.abc import Sequence
from math import factorial, inf, nan, pi, sqrt
from typing import Any

import numpy as np
from numpy import euler_gamma
from numpy.typing import NDArray

from pullback import lax
from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import Expanded, iterate, no_slope, where
from pullback.lax.special.gamma import parity
from pullback.numpy.bessel import modified_bessel_1
from pullback.numpy.promotion import as_inexact, as_operand, promote_ranks
from pullback.primitives.elementwise import convert
from pullback.primitives.special import bessel_i0e_p, bessel_i1e_p, from_scipy, polynomial
from pullback.scipy.special.promotion import promote_real, promoted

__all__ = ["i0", "i0e", "i1", "i1e", "iv", "jn", "kn", "yn"]

# For |z| >= 2, the integrand of K is analytic within 1.4 of the real axis, so this step misses by 3e-18.
_STEP = 0.22
_NODES = _STEP * np.arange(0.5, 30)


def _power_of_i(n: Array) -> Array:
    half = lax.floor(n / 2)
    return parity(half) * where(n == 2 * half, 1, 1j)


def _hankel_sum(n: Array, inverse: Array) -> Array:
    total: Any = 1
    for k in range(20, 0, -1):
        total = 1 + total * inverse * ((4 * n * n - (2 * k - 1) ** 2) / (8 * k))
    return total  # type: ignore[no-any-return]


def _first_kind(n: Array, z: Array) -> Array:
    """Return I for n >= 0 and a real or complex z."""
    mirrored = z.real < 0
    z = where(mirrored, -z, z)
    size = abs(z)
    far = size > 30 + n * n / 2
    top = where(far | (size != size), 0, lax.ceil(lax.max(n, size) + 12 * lax.cbrt(size) + 16))

    # Miller's backward recurrence, on ratios so that nothing overflows. I(0) + 2 I(1) + ... is exp(z).
    def step(count: Array, ratio: Array, total: Array, product: Array) -> Sequence[Array]:
        k = top + 1 - count
        ratio = z / (2 * k + z * ratio)
        return ratio, ratio * (1 + total), where(k <= n, product * ratio, product)

    zero = jnp.zeros_like(z)
    _, total, product = iterate(lambda count, *_: count <= top, step, zero, zero, zero + 1)
    asymptotic = _hankel_sum(n, -1 / z)
    if z.dtype in dtypes.COMPLEX:
        other = where(z.imag < 0, -1j, 1j) * parity(n) * _hankel_sum(n, 1 / z)
        asymptotic = asymptotic + lax.exp(-2 * z) * other
    scaled = where(far, asymptotic / (sqrt(2 * pi) * lax.sqrt(z)), product / (1 + 2 * total))
    # The exponential overflows before the result does.
    root = lax.exp(z / 2)
    return where(mirrored, parity(n), 1) * where(z == inf, inf, scaled * root * root)


def _lowest_of_second_kind(z: Array) -> tuple[Array, Array]:
    """Return K of the orders 0 and 1, for Re(z) >= 0."""
    quarter, logarithm = z * z / 4, lax.log(z) + (euler_gamma - np.log(2))
    harmonic = [sum(1 / j for j in range(1, k + 1)) for k in range(14)]

    def power_series(order: int) -> Array:
        weights = [1 / (factorial(k) * factorial(k + order)) for k in range(13)]
        weighted = [weight * (harmonic[k] + harmonic[k + order]) / 2 for k, weight in enumerate(weights)]
        return polynomial(quarter, weighted) - logarithm * polynomial(quarter, weights)  # type: ignore[no-any-return]

    # K(v, z) is exp(-z) sqrt(pi / 2z) times the mean of (1 + t / 2z)**(v - 1/2) for t ~ gamma(v + 1/2).
    squares = _NODES**2
    roots, gaussian = lax.sqrt(1 + 0.5 / z * squares), 2 * _STEP * np.exp(-squares)
    factor = lax.exp(-z) * sqrt(0.5) / lax.sqrt(z)
    zeroth = where(abs(z) < 2, power_series(0), factor * jnp.sum(gaussian / roots))
    return zeroth, where(
        abs(z) < 2, 1 / z - z / 2 * power_series(1), factor * jnp.sum(2 * gaussian * squares * roots)
    )


def _raised(n: Array, z: Array, sign: int, zeroth: Array, first: Array) -> Array:
    """Return the order n of K (`sign` 1) or Y (`sign` -1), for which the forward recurrence is stable."""

    def step(k: Array, lower: Array, upper: Array) -> Sequence[Array]:
        return upper, 2 * k / z * upper + sign * lower

    running = lambda k, lower, upper: (k <= n) & (abs(lower) < inf)
    return where(z == 0, sign * inf, where(z == inf, 0, iterate(running, step, zeroth, first)[0]))


def _second_kind(n: Array, z: Array) -> Array:
    """Return K for Re(z) >= 0."""
    return _raised(abs(n), z, 1, *_lowest_of_second_kind(z))


def _iv(n: Array, z: Array) -> Array:
    return _first_kind(abs(n.real), z)


def _jn(n: Array, z: Array) -> Array:
    n = n.real
    value = _power_of_i(n) * _first_kind(abs(n), lax.complex(z.imag, -z.real))
    return value if z.dtype in dtypes.COMPLEX else where(abs(z) == inf, 0, value.real)


def _kn(n: Array, z: Array) -> Array:
    if z.dtype not in dtypes.COMPLEX:
        return where(z < 0, nan, _second_kind(n, z))
    n, left = n.real, z.real < 0
    right = where(left, -z, z)
    value = _second_kind(n, right)
    jump = where(z.imag < 0, 1j * pi, -1j * pi) * _first_kind(abs(n), right)
    return where(left, parity(n) * value + jump, value)


def _yn(n: Array, z: Array) -> Array:
    if z.dtype in dtypes.COMPLEX:
        # In the upper half plane, K(n, -iz) is a multiple of Hankel's function J + iY.
        upper = lax.complex(z.real, abs(z.imag))
        value = 1j * _jn(n, upper) - 2 / pi * _power_of_i(-n.real) * _second_kind(n.real, -1j * upper)
        return where(z == 0, -inf, where(z.imag < 0, lax.conj(value), value))
    zeroth, first = _lowest_of_second_kind(-1j * z)
    value = _raised(abs(n), z, -1, -2 / pi * zeroth.real, where(z < 1e-308, -inf, -2 / pi * first.imag))
    return where(z < 0, nan, where(n < 0, parity(n), 1) * value)


def _bessel(name: str, formula: Any, in_scipy: str, lower: float, upper: float) -> Expanded:
    """The derivative is `lower` times the order below plus `upper` times the order above."""

    def evaluate(n: NDArray[Any], z: NDArray[Any]) -> Any:
        if z.dtype.kind == "c":
            return from_scipy(in_scipy)(n.real, z)
        value = from_scipy("yn" if name == "yn" else in_scipy)(n, z)  # `yv` overflows to NaN.
        # SciPy has no limits at infinity.
        limit = np.sign(z) ** n * inf if name == "iv" else np.where((z > 0) | (name == "jn"), 0, nan)
        return np.where(np.isinf(z), limit, value)

    def slope(out: Array, n: Array, z: Array) -> Array:
        return lower * primitive.apply(n - 1, z) + upper * primitive.apply(n + 1, z)

    primitive = Expanded(name, formula, evaluate, no_slope, slope, loops=True, accepted=dtypes.INEXACT)
    return primitive


_iv_p = _bessel("iv", _iv, "iv", 0.5, 0.5)
_jn_p = _bessel("jn", _jn, "jv", 0.5, -0.5)
_kn_p = _bessel("kn", _kn, "kv", -0.5, -0.5)
_yn_p = _bessel("yn", _yn, "yv", 0.5, -0.5)


def _of_whole_order(primitive: Expanded, n: Any, z: Any) -> Array:
    name = primitive.name
    order = as_operand(name, n)
    if order.dtype not in dtypes.INTEGER:
        raise TypeError(
            f"{name}: the order must be an integer, got dtype {order.dtype}. Convert it if it is whole."
        )
    z = as_inexact(name, z)
    # Half precision cannot hold every order.
    working = dtypes.FLOAT32 if z.dtype in dtypes.HALF else z.dtype
    return convert(
        primitive.apply(*promote_ranks(name, convert(order, working), convert(z, working))), z.dtype
    )


def jn(n: ArrayLike, z: ArrayLike) -> Array:
    """Return the Bessel function of the first kind and integer order `n`."""
    return _of_whole_order(_jn_p, n, z)


def yn(n: ArrayLike, z: ArrayLike) -> Array:
    """Return the Bessel function of the second kind and integer order `n`."""
    return _of_whole_order(_yn_p, n, z)


def iv(v: ArrayLike, z: ArrayLike) -> Array:
    """Return the modified Bessel function of the first kind and integer order `v`."""
    return _of_whole_order(_iv_p, v, z)


def kn(n: ArrayLike, z: ArrayLike) -> Array:
    """Return the modified Bessel function of the second kind and integer order `n`."""
    return _of_whole_order(_kn_p, n, z)


def i0e(x: ArrayLike) -> Array:
    """Return `i0(x) * exp(-abs(x))`."""
    return promoted("i0e", bessel_i0e_p, x)


def i1e(x: ArrayLike) -> Array:
    """Return `i1(x) * exp(-abs(x))`."""
    return promoted("i1e", bessel_i1e_p, x)


def i0(x: ArrayLike) -> Array:
    """Return the modified Bessel function of the first kind and order 0."""
    return jnp.i0(*promote_real("i0", x))


def i1(x: ArrayLike) -> Array:
    """Return the modified Bessel function of the first kind and order 1."""
    return modified_bessel_1(*promote_real("i1", x))  # type: ignore[no-any-return]
