"""Special functions. Their operands have one dtype, and are scalars or have one rank."""

from pullback.core.values import Array, ArrayLike, as_array
from pullback.lax.special.gamma import digamma_p, lgamma_p, polygamma_p, zeta_p
from pullback.lax.special.incomplete_beta import betainc_p
from pullback.lax.special.incomplete_gamma import igamma_grad_a_p, igamma_p, igammac_p, sample_slope_p
from pullback.primitives.special import bessel_i0e_p, bessel_i1e_p

__all__ = [
    "bessel_i0e",
    "bessel_i1e",
    "betainc",
    "digamma",
    "igamma",
    "igamma_grad_a",
    "igammac",
    "lgamma",
    "polygamma",
    "random_gamma_grad",
    "zeta",
]


def lgamma(x: ArrayLike) -> Array:
    """Return the logarithm of the gamma function's magnitude, elementwise."""
    return lgamma_p.apply(as_array(x))


def digamma(x: ArrayLike) -> Array:
    """Return the derivative of `lgamma`, elementwise."""
    return digamma_p.apply(as_array(x))


def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """Return the derivative of order `m` of `digamma`, elementwise. `m` holds whole floats."""
    return polygamma_p.apply(as_array(m), as_array(x))


def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """Return Hurwitz's zeta function, the sum of `(q + k) ** -x` over k = 0, 1, ..., elementwise."""
    return zeta_p.apply(as_array(x), as_array(q))


def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """Return the probability that a gamma variable of shape `a` lies below `x`, elementwise."""
    return igamma_p.apply(as_array(a), as_array(x))


def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """Return `1 - igamma(a, x)`, elementwise, accurate where it is small."""
    return igammac_p.apply(as_array(a), as_array(x))


def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """Return the derivative of `igamma` by `a`, elementwise."""
    return igamma_grad_a_p.apply(as_array(a), as_array(x))


def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """Return the derivative of the gamma sample `x` by its shape `a`, at a fixed probability, elementwise."""
    return sample_slope_p.apply(as_array(a), as_array(x))


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Return the probability that a beta variable of shapes `a` and `b` lies below `x`, elementwise."""
    return betainc_p.apply(as_array(a), as_array(b), as_array(x))


def bessel_i0e(x: ArrayLike) -> Array:
    """Return the modified Bessel function of order 0 times `exp(-abs(x))`, elementwise."""
    return bessel_i0e_p.apply(as_array(x))


def bessel_i1e(x: ArrayLike) -> Array:
    """Return the modified Bessel function of order 1 times `exp(-abs(x))`, elementwise."""
    return bessel_i1e_p.apply(as_array(x))
