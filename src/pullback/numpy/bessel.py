"""The modified Bessel function of order 0, and the window that is made of it."""

from collections.abc import Sequence
from math import inf

from pullback.core import dtypes
from pullback.core.dimensions import at_most, larger
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arguments import static_integer
from pullback.numpy.promotion import as_inexact
from pullback.primitives.elementary import exp_p, sqrt_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.special import bessel_i0e_p, bessel_i1e_p, polynomial
from pullback.primitives.structure import iota
from pullback.transforms.custom_jvp import custom_jvp

__all__ = ["i0", "kaiser"]


def _unscaled(scaled: Array, x: Array) -> Array:
    # The exponential overflows before the result does.
    root = exp_p.apply(abs(x) * 0.5)
    return select(root == inf, select(1 / scaled < 0, -root, root), scaled * root * root)


# The scaled functions have a kink at zero, so differentiating the product would lose its curvature there.
@custom_jvp
def _modified_bessel_0(x: Array) -> Array:
    return _unscaled(bessel_i0e_p.apply(x), x)


@custom_jvp
def modified_bessel_1(x: Array) -> Array:
    """Return the modified Bessel function of order 1 of floats."""
    return _unscaled(bessel_i1e_p.apply(x), x)


@_modified_bessel_0.defjvp
def _jvp_0(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _modified_bessel_0(*primals), tangents[0] * modified_bessel_1(*primals)


@modified_bessel_1.defjvp
def _jvp_1(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    [x], out = primals, modified_bessel_1(*primals)
    near = abs(x) < 1e-3
    quotient = select(
        near, polynomial(select(near, x, 0) ** 2, [1 / 2, 1 / 16, 1 / 384]), out / select(near, 1, x)
    )
    return out, tangents[0] * (_modified_bessel_0(x) - quotient)


def i0(x: ArrayLike) -> Array:
    """Return the modified Bessel function of the first kind and order 0."""
    x = as_inexact("i0", x)
    if x.dtype in dtypes.COMPLEX:
        raise ValueError(
            f"i0 does not accept dtype {x.dtype}. For complex numbers, use jax.scipy.special.iv."
        )
    return _modified_bessel_0(x)  # type: ignore[no-any-return]


def kaiser(M: int, beta: ArrayLike) -> Array:
    """Return the Kaiser window of `M` points. A greater `beta` narrows it and lowers its side lobes."""
    size, dtype = larger(static_integer("kaiser", "M", M), 0), dtypes.default_float()
    n, shape = iota(dtype, (size,), 0), abs(convert(as_inexact("kaiser", beta), dtype))
    if at_most(size, 1):
        return n + 1
    share = sqrt_p.apply(n * (size - 1 - n)) / (larger(size - 1, 1) / 2)
    x = shape * (share + larger(2 - size, 0))  # A single point is the middle.
    # The scaled functions keep the quotient finite for any beta.
    return bessel_i0e_p.apply(x) / bessel_i0e_p.apply(shape) * exp_p.apply(x - shape)
