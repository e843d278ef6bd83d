"""Polynomials as vectors of coefficients, the highest power first."""

from math import perm, prod
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy import linalg
from pullback.numpy.arguments import static_integer
from pullback.numpy.index_arrays import contents, static_size
from pullback.numpy.indexing_functions import take
from pullback.numpy.promotion import as_inexact, broadcast_shapes, numeric_dtype, promote_dtypes
from pullback.numpy.signals import convolve
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate, pad
from pullback.primitives.structure import broadcast_in_dim, broadcast_to, full, iota, reshape, rev
from pullback.transforms.control_flow import scan

__all__ = [
    "poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval", "roots",
    "vander",
]  # fmt: skip

# Horner's rule is written out for up to this many coefficients, so that it fuses with its neighbours.
_LONGEST_WRITTEN_OUT = 64


def _vector(name: str, x: Array) -> Array:
    if x.ndim > 1:
        raise ValueError(f"{name}: expected a one-dimensional array, got {x.aval}. For several, use vmap.")
    return reshape(x, (x.size,))


def _coefficients(name: str, x: Array) -> Array:
    if not x.ndim:
        raise ValueError(f"{name}: the coefficients need an axis, got {x.aval}. Use jnp.atleast_1d.")
    return x


def _padded(p: Array, before: int, after: int = 0) -> Array:
    return pad(p, 0, [(before, after, 0), *[(0, 0, 0)] * (p.ndim - 1)])


def _trimmed(name: str, p: Array, tolerance: float = 0) -> Array:
    significant = np.flatnonzero(contents(~(abs(p) <= tolerance), f"{name}, when it drops leading zeros"))
    return p[int(significant[0]) if significant.size else len(p) :]


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """Return the matrix whose columns are the first `N` powers of a vector, the highest first by default."""
    [points] = promote_dtypes("vander", x, widen=numeric_dtype)
    if points.ndim != 1:
        raise ValueError(f"vander: x must be a one-dimensional array, got {points.aval}.")
    shape = points.size, points.size if N is None else static_size("vander", "N", N)
    factors = select(iota(dtypes.INT32, shape, 1) == 0, 1, broadcast_in_dim(points, shape, [0]))
    powers = factors.cumprod(1, points.dtype)
    return powers if increasing else rev(powers, [1])


def poly(seq_of_zeros: ArrayLike) -> Array:
    """Return the monic polynomial with the given roots, or the characteristic one of a square matrix."""
    zeros = as_inexact("poly", seq_of_zeros)
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] != 0:
        zeros = linalg.eigvals(zeros)
    p = constant([1], zeros.dtype)
    for zero in _vector("poly", zeros):
        p = _padded(p, 0, 1) - zero * _padded(p, 1)
    return p if zeros.size else p[0]


def _aligned(name: str, a1: Any, a2: Any) -> list[Array]:
    terms = [_coefficients(name, p) for p in promote_dtypes(name, a1, a2)]
    return [_padded(p, larger(*[each.shape[0] for each in terms]) - p.shape[0]) for p in terms]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Return the sum of two polynomials."""
    first, second = _aligned("polyadd", a1, a2)
    return first + second


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Return the difference of two polynomials."""
    first, second = _aligned("polysub", a1, a2)
    return first - second


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """Return the product of two polynomials. `trim_leading_zeros` needs their values, so not `jit`."""
    factors = [_vector("polymul", p) for p in promote_dtypes("polymul", a1, a2, widen=dtypes.inexact_dtype)]
    if trim_leading_zeros:
        factors = [_trimmed("polymul", p) for p in factors]
    first, second = (p if at_most(1, p.size) else _padded(p, larger(1 - p.size, 0)) for p in factors)
    return convolve(first, second)


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """Return the quotient and the remainder, which has the length of `u` unless it is trimmed."""
    dividend, divisor = (
        convert(_vector("polydiv", p), p.dtype)
        for p in promote_dtypes("polydiv", u, v, widen=dtypes.inexact_dtype)
    )
    if not divisor.size:
        raise ValueError("polydiv: the divisor has no coefficients. Give at least one.")

    def step(pending: Array, next_term: Array) -> tuple[Array, Array]:
        terms = concatenate([pending, next_term[None]], 0)
        factor = terms[0] / divisor[0]
        return terms[1:] - factor * divisor[1:], factor

    degree = divisor.size - 1
    remainder, quotient = dividend, constant([0], dividend.dtype)
    if dividend.size > degree:
        remainder, quotient = scan(step, dividend[:degree], dividend[degree:])
    if trim_leading_zeros:
        return quotient, _trimmed("polydiv", remainder, dtypes.epsilon(remainder.dtype) ** 0.5)
    return quotient, _padded(remainder, dividend.size - remainder.size)


def _falling_factorials(p: Array, degree: int, count: int) -> Array:
    """Return what `count` derivatives multiply the terms by, from the power `degree` down."""
    if is_symbolic(degree):
        powers = degree - iota(p.dtype, p.shape, 0)
        return prod([powers - step for step in range(count)], start=full(p.aval, 1))
    factors = constant([float(perm(degree - at, count)) for at in range(len(p))], p.dtype)
    return broadcast_in_dim(factors, p.shape, [0])


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """Return the `m`th derivative."""
    terms, m = _coefficients("polyder", as_inexact("polyder", p)), static_size("polyder", "m", m)
    kept = terms[: larger(terms.shape[0] - m, 0)]
    return kept * _falling_factorials(kept, terms.shape[0] - 1, m)


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """Return the `m`th antiderivative. `k` holds the constant of each integration in turn, or one for all."""
    terms, constants = promote_dtypes("polyint", p, 0 if k is None else k, widen=dtypes.inexact_dtype)
    terms, m = _vector("polyint", terms), static_size("polyint", "m", m)
    if constants.shape not in ((), (1,), (m,)):
        raise ValueError(
            f"polyint: k must be a scalar or a vector of length 1 or m={m}, got {constants.aval}."
        )
    terms = terms / _falling_factorials(terms, terms.size - 1 + m, m)
    factorials = constant([float(perm(power)) for power in reversed(range(m))], terms.dtype)
    return concatenate([terms, constants / factorials], 0)


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int | None = None) -> Array:
    """Return the polynomial's values at `x`. `unroll` sets how many terms a step of its loop takes."""
    terms, points = promote_dtypes("polyval", p, x, widen=numeric_dtype)
    shape = broadcast_shapes(_coefficients("polyval", terms).shape[1:], points.shape)
    if not terms.shape[0]:
        return full(points.aval.update(shape, weak_type=False), 0)
    terms, points = convert(terms, terms.dtype), broadcast_to(points, shape)

    def step(total: Array, term: Array) -> tuple[Array, None]:
        return total * points + broadcast_to(term, shape), None

    total = broadcast_to(terms[0], shape)
    if is_symbolic(terms.shape[0]) or len(terms) > (unroll or _LONGEST_WRITTEN_OUT):
        return scan(step, total, terms[1:], unroll=unroll or 1)[0]  # type: ignore[no-any-return]
    for term in terms[1:]:
        total = step(total, term)[0]
    return total


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """Return the complex roots. Under `jit`, turn `strip_zeros` off: each leading zero then gives a NaN."""
    terms = _vector("roots", as_inexact("roots", p))
    terms = _trimmed("roots", terms) if strip_zeros else terms
    if terms.size < 2:
        return constant([], dtypes.complex_dtype(terms.dtype))
    # Moving leading zeros to the end adds as many roots at 0, which are then the least in size.
    degree, positions = terms.size - 1, iota(dtypes.INT32, terms.shape, 0)
    missing = select(terms != 0, positions, terms.size).min()
    terms = take(terms, positions + missing, fill_value=0)
    top = -terms[1:] / select(terms[0] == 0, 1, terms[0])
    found = linalg.eigvals(concatenate([top[None], constant(np.eye(degree - 1, degree), top.dtype)], 0))
    if strip_zeros:
        return found
    is_added = abs(found).argsort().argsort() < missing
    return select(positions[1:] > degree - missing, complex(np.nan, np.nan), found[is_added.argsort()])  # type: ignore[arg-type]


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """Return the polynomial that fits each column of `y` by least squares, with residuals weighted by `w`.

    `full` adds the residuals, rank, singular values and `rcond`. `cov`, which is True or "unscaled", adds
    the covariance.
    """
    points, values, weights = promote_dtypes(
        "polyfit", x, y, 1 if w is None else w, widen=dtypes.inexact_dtype
    )
    count = static_integer("polyfit", "deg", deg) + 1
    if count < 1:
        raise ValueError(f"polyfit: expected deg >= 0, got {deg}.")
    if points.ndim != 1 or not points.size or values.ndim not in (1, 2) or values.shape[0] != points.size:
        raise TypeError(
            f"polyfit: expected a non-empty vector x, and a vector or matrix y of the same length; got "
            f"{points.aval} and {values.aval}."
        )
    if w is not None and weights.shape != points.shape:
        raise TypeError(f"polyfit: expected a vector w of {points.size} weights, got {weights.aval}.")
    weights = broadcast_to(weights, points.shape)
    design = vander(points, count) * weights[:, None]
    targets = values.reshape(points.size, -1) * weights[:, None]
    # Columns of unit length keep the powers of large or small points from ruining the condition.
    lengths = convert(linalg.norm(design, axis=0), design.dtype)
    lengths = select(lengths == 0, 1, lengths)
    design = design / lengths[None]
    cutoff = points.size * dtypes.epsilon(points.dtype) if rcond is None else rcond
    solution, residuals, rank, singular = linalg.lstsq(design, targets, cutoff)
    fit = reshape(solution / lengths[:, None], (count, *values.shape[1:]))
    if full:
        return fit, residuals, rank, singular, as_inexact("polyfit", cutoff)
    if not cov:
        return fit
    covariance = linalg.inv(design.T @ design) / (lengths[:, None] * lengths[None])
    if cov != "unscaled" and points.size <= count:
        raise ValueError(
            f"polyfit: scaling the covariance needs more than {count} points. Pass cov='unscaled'."
        )
    variances = constant([1], fit.dtype) if cov == "unscaled" else residuals / (points.size - count)
    scaled = covariance[..., None] * convert(variances, fit.dtype)[None, None]
    return fit, scaled[..., 0] if values.ndim == 1 else scaled
