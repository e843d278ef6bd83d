"""Functions that normalize an array along some of its axes."""

from collections.abc import Sequence
from math import inf, log, prod
from typing import Any, TypeAlias

import numpy as np

from pullback.core import dtypes
from pullback.core.types import Shape, broadcast_shapes, canonical_axis
from pullback.core.values import Array, ArrayLike
from pullback.numpy.arithmetic import maximum, real
from pullback.numpy.promotion import as_inexact, as_operand, promote_inexact
from pullback.numpy.replay import replayed
from pullback.primitives.arithmetic import is_finite_p, sign_p
from pullback.primitives.base import without
from pullback.primitives.elementary import exp_p, log_p, rsqrt_p
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.reductions import reduce_max_p
from pullback.primitives.structure import broadcast_to, full, reduce_sum, reshape
from pullback.transforms.custom_jvp import custom_jvp

Axis: TypeAlias = int | Sequence[int] | None


def _axes(name: str, axis: Axis, ndim: int) -> Shape:
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, Sequence):
        return (canonical_axis(axis, ndim),)
    axes = tuple(sorted({canonical_axis(one, ndim) for one in axis}))
    if len(axes) != len(axis):
        raise ValueError(f"{name}: duplicate value in axis {axis}. Name each axis once.")
    return axes


def _kept(total: Array, shape: Shape, axes: Shape) -> Array:
    """Return a reduction of an array of `shape` with axes of size 1 in place of `axes`."""
    return reshape(total, [1 if axis in axes else size for axis, size in enumerate(shape)])


def _sum(x: Array, axes: Shape) -> Array:
    return _kept(reduce_sum(x, axes), x.shape, axes)


def _peak(x: Array, axes: Shape) -> Array:
    """Return the greatest real part. It cancels from every result, so it is a constant to derivatives."""
    x = real(x if type(x) is Array else stop_gradient_p.apply(x))
    if x.size == 0:
        return full(x.aval.update(without(x.shape, axes)), -inf)
    return reduce_max_p.apply(x, axes=axes)


def _mask(name: str, where: ArrayLike, x: Array) -> tuple[Array, Array]:
    """Return `where` and `x`, broadcast to one shape."""
    mask = as_operand(name, where)
    if mask.dtype is not dtypes.BOOL:
        raise ValueError(
            f"{name}: `where` must be None or a boolean array, got {mask.aval}. Pass `where != 0`."
        )
    shape = broadcast_shapes(mask.shape, x.shape)
    return broadcast_to(mask, shape), broadcast_to(x, shape)


def _softmax(axes: Shape, x: Array) -> Array:
    weights = exp_p.apply(x - _kept(_peak(x, axes), x.shape, axes))
    return weights / _sum(weights, axes)


def _softmax_jvp(axes: Shape, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    # The backward pass then needs only the result, where the chain rule would keep the weights and their sum.
    out, [dx] = _differentiable_softmax(axes, *primals), tangents
    weighted = out * dx
    return out, weighted - out * _sum(weighted, axes)


_differentiable_softmax: Any = custom_jvp(_softmax, nondiff_argnums=(0,))
_differentiable_softmax.defjvp(_softmax_jvp)


@replayed
def softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """Return `exp(x)` scaled to sum to 1 over `axis`. Elements that `where` leaves out are 0."""
    logits = as_inexact("softmax", x)
    if where is not None:
        mask, logits = _mask("softmax", where, logits)
        return select(mask, softmax(_masked_logits("softmax", mask, logits, axis), axis), 0)
    function = _softmax if type(logits) is Array else _differentiable_softmax
    return function(_axes("softmax", axis, logits.ndim), logits)


def _masked_logits(name: str, mask: Array, x: Array, axis: Axis) -> Array:
    """Return `x` with -inf where `mask` fails, but zeros in a row that fails throughout, to avoid NaN."""
    axes = _axes(name, axis, x.ndim)
    if not x.size:
        return x
    any_left = _kept(reduce_max_p.apply(mask, axes=axes), x.shape, axes)
    return select(mask, x, select(any_left, -inf, full(x.aval.update(()), 0)))


@replayed
def log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """Return the logarithm of `softmax`, without underflow. Elements that `where` leaves out are -inf."""
    logits = as_inexact("log_softmax", x)
    if where is not None:
        mask, logits = _mask("log_softmax", where, logits)
        return select(mask, log_softmax(_masked_logits("log_softmax", mask, logits, axis), axis), -inf)
    axes = _axes("log_softmax", axis, logits.ndim)
    shifted = logits - _kept(_peak(logits, axes), logits.shape, axes)
    return shifted - log_p.apply(_sum(exp_p.apply(shifted), axes))


@replayed
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """Return `log(sum(b * exp(a)))` over `axis`, without overflow.

    With `return_sign`, return the logarithm of the sum's magnitude, and its sign.
    """
    x, weights = (as_inexact("logsumexp", a), None) if b is None else promote_inexact("logsumexp", a, b)
    x = convert(x, x.dtype)
    if weights is not None:
        x = broadcast_to(x, broadcast_shapes(x.shape, weights.shape))
    if where is not None:
        mask, x = _mask("logsumexp", where, x)
        x = select(mask, x, -inf)
        weights = None if weights is None else select(mask, broadcast_to(weights, x.shape), 0)
    axes = _axes("logsumexp", axis, x.ndim)
    peak = _peak(x if weights is None else select(broadcast_to(weights, x.shape) == 0, -inf, x), axes)
    peak = select(is_finite_p.apply(peak), peak, 0)
    shifted = x - _kept(peak, x.shape, axes)
    if weights is None:
        total = reduce_sum(exp_p.apply(shifted), axes)
    else:
        # A term of weight zero still has a derivative by its weight, so it goes only if it would be 0 * inf.
        finite = (
            real(shifted) < log(np.finfo(dtypes.FLOAT32 if x.dtype is dtypes.BFLOAT16 else x.dtype).max) - 1
        )
        total = reduce_sum(weights * exp_p.apply(select(finite | (weights != 0), shifted, -inf)), axes)
    if keepdims:
        total, peak = _kept(total, x.shape, axes), _kept(peak, x.shape, axes)
    if return_sign:
        return log_p.apply(abs(total)) + peak, sign_p.apply(total)
    return log_p.apply(total) + peak


def _count(x: Array, axes: Shape, mask: Array | None) -> Array:
    """Return how many elements a sum over `axes` takes in, in a dtype that can hold the number."""
    dtype = dtypes.FLOAT32 if x.dtype in dtypes.HALF else dtypes.real_dtype(x.dtype)
    if mask is None:
        return convert(as_operand("size", prod(x.shape[axis] for axis in axes)), dtype, True)
    return convert(reduce_sum(convert(mask, dtypes.INT32), axes), dtype, True)


@replayed
def logmeanexp(
    x: ArrayLike, axis: Axis = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """Return `log(mean(exp(x)))` over `axis`, without overflow."""
    values, mask = as_inexact("logmeanexp", x), None
    if where is not None:
        mask, values = _mask("logmeanexp", where, values)
    axes = _axes("logmeanexp", axis, values.ndim)
    out = logsumexp(values, axes, where=mask) - log_p.apply(_count(values, axes, mask))
    return _kept(out, values.shape, axes) if keepdims else out


@replayed
def standardize(
    x: ArrayLike,
    axis: Axis = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """Return `(x - mean) / sqrt(variance + epsilon)`, by default with the moments of `x` over `axis`.

    Given only `mean`, the variance is `mean(x ** 2) - mean ** 2` if `algorithm` is "fast", and
    `mean((x - mean) ** 2)` if it is "stable". Given neither, the two agree and the second is used.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"standardize: unknown algorithm {algorithm!r}. Pass 'fast' or 'stable'.")
    values, mask = as_inexact("standardize", x), None
    if where is not None:
        mask, values = _mask("standardize", where, values)
    axes = _axes("standardize", axis, values.ndim)

    def average(terms: Array) -> Array:
        wide = convert(terms, dtypes.FLOAT32) if terms.dtype in dtypes.HALF else terms
        total = reduce_sum(wide if mask is None else select(mask, wide, 0), axes)
        return _kept(convert(total / _count(terms, axes, mask), terms.dtype), terms.shape, axes)

    centred = values - (average(values) if mean is None else mean)
    if variance is None and (mean is None or algorithm == "stable"):
        variance = average(centred * centred)
    elif variance is None:
        variance = maximum(average(values * values) - as_operand("standardize", mean) ** 2, 0)
    return centred * rsqrt_p.apply(as_inexact("standardize", as_operand("standardize", variance) + epsilon))
