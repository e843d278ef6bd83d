"""Differences of neighbouring samples, and the derivatives and integrals that they estimate."""

from math import pi
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import smaller
from pullback.core.values import Array, ArrayLike
from pullback.numpy import joining, reductions, shapes
from pullback.numpy.arguments import Axes, as_axes, as_axis, static_integer
from pullback.numpy.conversion import cast
from pullback.numpy.cumulative import cumsum
from pullback.numpy.promotion import as_inexact, as_operand, promote_dtypes
from pullback.numpy.replay import replayed
from pullback.numpy.selection import where
from pullback.primitives.slicing import concatenate, pad, slice_in_dim
from pullback.primitives.structure import broadcast_to, moveaxis, reshape

__all__ = ["diff", "ediff1d", "gradient", "trapezoid", "unwrap"]


def _neighbours(x: Array, axis: int) -> tuple[Array, Array]:
    """Return `x` without its last layer along an axis, and without its first."""
    length = x.shape[axis]
    step = smaller(length, 1)
    return slice_in_dim(x, 0, length - step, axis), slice_in_dim(x, step, length, axis)


@replayed
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Return the `n`th differences of neighbours along an axis, after adding the given values at its ends."""
    x, n = as_operand("diff", a), static_integer("diff", "n", n)
    if n == 0:
        return x
    if n < 0 or x.ndim == 0:
        raise ValueError(f"diff needs an array with an axis and an order of 0 or more, got {x.aval} and {n}.")
    axis = as_axis("diff", axis, x.ndim)
    if prepend is not None or append is not None:
        parts = promote_dtypes("diff", *[part for part in (prepend, x, append) if part is not None])
        layer = reductions.kept_shape(x.shape, (axis,))
        x = concatenate([part if part.ndim else broadcast_to(part, layer) for part in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(x, axis)
        x = later != earlier if x.dtype is dtypes.BOOL else later - earlier
    return x


def ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Array:
    """Return the differences of neighbours in the flattened array, between the given values."""
    earlier, later = _neighbours(shapes.ravel(as_operand("ediff1d", ary)), 0)
    parts = [part for part in (to_begin, later - earlier, to_end) if part is not None]
    return joining.concatenate([cast("ediff1d", part, later.dtype, later.weak_type) for part in parts], None)


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """Differentiate along the first axis."""
    length = f.shape[0]
    if length <= edge_order:
        raise ValueError(f"gradient needs at least {edge_order + 1} elements along each axis, got {length}.")
    if spacing.ndim == 0:
        steps = broadcast_to(spacing, (length - 1,) + (1,) * (f.ndim - 1))
    elif spacing.shape == (length,):
        steps = reshape(diff(spacing), (length - 1,) + (1,) * (f.ndim - 1))
    else:
        raise ValueError(f"gradient: a spacing is a scalar or {length} coordinates, got {spacing.aval}.")
    secants = diff(f, axis=0) / steps
    before, after = _neighbours(steps, 0)
    # The second divided differences, which bend each secant into a parabola through three points.
    bends = diff(secants, axis=0) / (before + after)
    inner = (f[2:] - f[:-2]) / (2 * spacing) if spacing.ndim == 0 else secants[:-1] + bends * before
    first, last = secants[:1], secants[-1:]
    if edge_order == 2:
        first, last = first - bends[:1] * steps[:1], last + bends[-1:] * steps[-1:]
    return concatenate([first, inner, last], 0)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int | None = None) -> Any:
    """Estimate the derivative along each axis. `varargs` are the spacings, or the coordinates."""
    if edge_order not in (None, 1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order}.")
    f, *spacings = promote_dtypes("gradient", f, *varargs, widen=dtypes.inexact_dtype)
    spacings = spacings or [cast("gradient", 1, f.dtype, True)]
    axes = as_axes("gradient", axis, f.ndim)
    if len(spacings) not in (1, len(axes)):
        raise TypeError(
            f"gradient: give one spacing, or one for each of {len(axes)} axes, not {len(spacings)}."
        )
    slopes = [
        moveaxis(_slopes(moveaxis(f, at, 0), spacing, edge_order or 1), 0, at)
        for at, spacing in zip(axes, spacings * len(axes))
    ]
    return slopes[0] if len(slopes) == 1 else slopes


def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    """Integrate samples along an axis by the trapezoidal rule, at the points `x` or at the spacing `dx`."""
    y = as_inexact("trapezoid", y) if x is None else y
    y, steps = promote_dtypes("trapezoid", y, dx if x is None else x, widen=dtypes.inexact_dtype)
    axis = as_axis("trapezoid", axis, y.ndim) - y.ndim
    if steps.ndim > 1:
        steps = shapes.moveaxis(steps, axis, -1)
    earlier, later = _neighbours(shapes.moveaxis(y, axis, -1), y.ndim - 1)
    steps = steps if x is None else diff(steps)
    if 0 < steps.ndim < y.ndim:
        steps = reshape(steps, (1,) * (y.ndim - steps.ndim) + steps.shape)
    return 0.5 * reductions.sum(steps * (earlier + later), -1)


def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * pi
) -> Array:
    """Add multiples of `period` so that no step of at least `discont` exceeds half a period."""
    x = as_operand("unwrap", p)
    x = x if x.dtype in dtypes.INEXACT else cast("unwrap", x, dtypes.default_float(), x.weak_type)
    if x.dtype in dtypes.COMPLEX:
        raise ValueError("unwrap does not support complex values. Pass their angles.")
    axis, period = as_axis("unwrap", axis, x.ndim), cast("unwrap", period, x.dtype, True)
    if x.shape[axis] == 0:
        return x
    steps, half = diff(x, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return x + pad(cumsum(jumps, axis), 0, [(int(at == axis), 0, 0) for at in range(x.ndim)])
