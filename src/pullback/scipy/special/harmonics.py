"""Spherical harmonics."""

from collections.abc import Sequence
from math import pi, sqrt
from typing import Any

from pullback import lax
from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike
from pullback.lax.special.expansion import Expanded, iterate, no_slope, number, where
from pullback.lax.special.gamma import parity
from pullback.numpy.promotion import as_operand
from pullback.primitives.elementwise import convert
from pullback.scipy.special.promotion import promote_real

__all__ = ["sph_harm_y"]


def _normalised_legendre(n: Array, m: Array, theta: Array) -> Array:
    """Climb the diagonal to the order, and from there up in degree. Normalised values cannot overflow."""
    order, sine, cosine = abs(m), lax.sin(theta), lax.cos(theta)

    def along_diagonal(k: Array, value: Array) -> Sequence[Array]:
        return [-lax.sqrt(1 + 0.5 / k) * sine * value]

    def upward(k: Array, before: Array, last: Array, last_factor: Array) -> Sequence[Array]:
        factor = lax.sqrt((4 * k * k - 1) / (k * k - order * order))
        return last, factor * (cosine * last - before / last_factor), factor

    [diagonal] = iterate(lambda k, _: (k <= order) & (order <= n), along_diagonal, number(0.5 / sqrt(pi)))
    value = iterate(lambda k, *_: k <= n, upward, number(0), diagonal, number(1), first=order + 1)[1]
    return where(order <= n, where(m < 0, parity(m), 1) * value, 0)


_legendre_p = Expanded("normalised_legendre", _normalised_legendre, None, no_slope, no_slope, loops=True)


def sph_harm_y(
    n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, diff_n: Any = None, n_max: int | None = None
) -> Array:
    """Return the spherical harmonic of degree `n` and order `m` at the polar angle `theta` and azimuth `phi`.

    The degrees need no static bound, so `n_max` has no effect.
    """
    name = "sph_harm_y"
    if diff_n is not None:
        raise NotImplementedError(f"{name}: diff_n is not supported. Differentiate with jax.jacfwd.")
    if not {as_operand(name, n).dtype, as_operand(name, m, 1).dtype} <= dtypes.INTEGER:
        raise TypeError(f"{name}: the degree and the order must be integers. Convert them first.")
    operands = promote_real(name, n, m, theta, phi)
    dtype = dtypes.real_dtype(dtypes.complex_dtype(operands[0].dtype))
    n, m, theta, phi = (convert(x, dtype) for x in operands)
    magnitude = _legendre_p.apply(n, m, theta)
    return lax.complex(magnitude * lax.cos(m * phi), magnitude * lax.sin(m * phi))
