"""Resizing, scaling and translating, one axis at a time."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.config import override
from pullback.core.dimensions import is_symbolic, typical
from pullback.core.dtypes import DType
from pullback.core.tracing import ambient, ambient_set
from pullback.core.types import Shape, as_shape
from pullback.core.values import Array, ArrayLike, constant
from pullback.image.kernels import Filter, ResizeMethod
from pullback.lax.products import Precision
from pullback.numpy.arguments import as_axes
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import broadcast_in_dim, full, moveaxis, reshape

# With more old pixels than this under each new one, a product with the whole matrix of weights is quicker.
_MOST_TAPS = 16
# Fewer elements than this behind an axis, such as three colours, do not fill a vector, and join the axis.
_FEWEST_IN_A_ROW = 16


def _arguments(name: str, image: Any, shape: Any, method: Any) -> tuple[Array, Shape, ResizeMethod]:
    x, sizes = as_operand(name, image), as_shape(shape)
    if len(sizes) != x.ndim or any(size < 0 for size in sizes):
        raise ValueError(
            f"{name}: shape must have a size, 0 or more, for each dimension of the image, batch and channels "
            f"included; got {sizes} for {x.aval}."
        )
    if prod(sizes) and not x.size:
        raise ValueError(f"{name}: the empty image {x.aval} has no pixels to fill the shape {sizes} from.")
    return x, sizes, method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)


def _widened(x: Array) -> Array:
    dtype = dtypes.inexact_dtype(x.dtype)
    return convert(x, dtypes.FLOAT32 if dtype in dtypes.HALF else dtype)


def _by_matrix(x: Array, axis: int, along: Filter, centres: Array, precision: Any) -> Array:
    weights = along.weights(centres[:, None], jnp.arange(along.size, dtype=centres.dtype)[None])
    out = jnp.tensordot(x, convert(weights, x.dtype), ([axis], [1]), precision=precision)
    return moveaxis(out, x.ndim - 1, axis)


@lru_cache(maxsize=64)
def _taps(
    method: ResizeMethod, antialias: bool, size: int, count: int, row: int, dtype: DType
) -> list[tuple[Array, Array]]:
    """Return the positions and the weights of each new pixel's first old one, of its second, and so on."""
    with ambient_set(trace=ambient.eager):
        along = Filter(method, antialias, size, constant(size / count, dtypes.real_dtype(dtype)))
        if along.taps() > _MOST_TAPS:
            return []
        centres = along.centres(count)[:, None]
        first = jnp.clip(jnp.floor(centres - along.reach()) + 1, 0, size - along.taps())
        pixels = first + jnp.arange(along.taps(), dtype=first.dtype)[None]
        weights = np.asarray(along.weights(centres, pixels))
    return [
        (
            constant((at[:, None] * row + np.arange(row)).ravel(), dtypes.INT32),
            constant(shares.repeat(row), dtype),
        )
        for at, shares in zip(np.asarray(pixels).astype(int).T, weights.T)
    ]


def _resized(x: Array, axis: int, count: int, method: ResizeMethod, antialias: bool, precision: Any) -> Array:
    size, behind = x.shape[axis], prod(x.shape[axis + 1 :])
    row = behind if not is_symbolic(behind) and behind < _FEWEST_IN_A_ROW else 1
    taps = [] if is_symbolic(size, count) else _taps(method, antialias, size, count, row, x.dtype)
    if not taps:
        along = Filter(method, antialias, size, cast("resize", size / count, dtypes.real_dtype(x.dtype)))
        return _by_matrix(x, axis, along, along.centres(count), precision)
    rows = reshape(x, (*x.shape[:axis], size * row, behind // row))
    shape = (*x.shape[:axis], count * row, behind // row)
    first, *others = [
        jnp.take(rows, positions, axis, mode="clip") * broadcast_in_dim(weights, shape, [axis])
        for positions, weights in taps
    ]
    return reshape(sum(others, first), (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def _nearest(size: int, count: int) -> Any:
    """Return the old pixel under the centre of each new one."""
    if not is_symbolic(size, count):
        return (2 * np.arange(count) + 1) * size // (2 * count)
    with override("enable_x64", True):  # The products outgrow 32 bits.
        return ((2 * jnp.arange(count) + 1) * size // (2 * count)).astype(dtypes.INT32)


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> Array:
    """Return the image resampled to `shape`. With `antialias`, the kernel widens as the image shrinks."""
    x, sizes, method = _arguments("resize", image, shape, method)
    dtype = x.dtype if method is ResizeMethod.NEAREST else dtypes.inexact_dtype(x.dtype)
    if 0 in sizes:
        return full(x.aval.update(sizes, dtype), 0)
    # Later axes cost the most, as they gather single elements, so they go while the image is smallest.
    shrinking = [axis for axis in range(x.ndim) if typical(sizes[axis]) < typical(x.shape[axis])]
    growing = [
        axis for axis in reversed(range(x.ndim)) if sizes[axis] != x.shape[axis] and axis not in shrinking
    ]
    for axis in shrinking + growing:
        if method is ResizeMethod.NEAREST:
            x = jnp.take(x, _nearest(x.shape[axis], sizes[axis]), axis, mode="clip")
        else:
            x = _resized(_widened(x), axis, sizes[axis], method, bool(antialias), precision)
    return convert(x, dtype)


def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = Precision.HIGHEST,
) -> Array:
    """Return the image with the point `x` moved to `x * scale + translation`, and 0 outside of it.

    Coordinates count from the outer edge of the first pixel, and are given for each of `spatial_dims`.
    """
    name = "scale_and_translate"
    given, sizes, method = _arguments(name, image, shape, method)
    if method is ResizeMethod.NEAREST:
        raise ValueError(f"{name}: nearest neighbor resampling is not supported. Use 'linear', or resize.")
    x, axes = _widened(given), as_axes(name, spatial_dims, given.ndim)
    scales, shifts = (jnp.asarray(each, dtypes.real_dtype(x.dtype)) for each in (scale, translation))
    others_differ = any(sizes[axis] != x.shape[axis] for axis in range(x.ndim) if axis not in axes)
    if not scales.shape == shifts.shape == (len(axes),) or others_differ:
        raise ValueError(
            f"{name}: scale and translation need an entry for each of the axes {axes}, and no other axis may "
            f"change its size; got {scales.aval}, {shifts.aval} and the shape {sizes} for {given.aval}."
        )
    for axis, factor, shift in zip(axes, scales, shifts):
        along = Filter(method, bool(antialias), x.shape[axis], 1 / factor)
        x = _by_matrix(x, axis, along, along.centres(sizes[axis], shift), precision)
    return convert(x, dtypes.inexact_dtype(given.dtype))
