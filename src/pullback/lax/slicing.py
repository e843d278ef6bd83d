"""Reading and replacing parts of arrays: at fixed places, at run-time places, and at arrays of places."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.tracing import known_value
from pullback.core.types import Shape, array_type, as_shape, canonical_axis
from pullback.core.values import Array, ArrayLike, as_array, constant
from pullback.primitives import dynamic_slicing, slicing
from pullback.primitives import gather as gathering
from pullback.primitives import scatter as scattering
from pullback.primitives.addressing import (
    FILL_OR_DROP,
    PROMISE_IN_BOUNDS,
    GatherDimensionNumbers,
    Mode,
    ScatterDimensionNumbers,
    as_indices,
    bounds_mode,
    index_dtype,
    index_vectors,
    modulo,
    wrap_negative,
)
from pullback.primitives.base import inserted, without
from pullback.primitives.checks import check_index
from pullback.primitives.elementwise import convert, select
from pullback.primitives.reductions import reduce_max_p
from pullback.primitives.structure import full, reshape, squeeze
from pullback.transforms.batching import vmap
from pullback.transforms.control_flow import while_loop

Starts = Array | np.ndarray[Any, Any] | Sequence[ArrayLike]


def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """Return the box from `start_indices` up to `limit_indices`, which must be static and in bounds."""
    return slicing.slice_p.apply(
        as_array(operand),
        start_indices=as_shape(start_indices),
        limit_indices=as_shape(limit_indices),
        strides=None if strides is None else as_shape(strides),
    )


def slice_in_dim(
    operand: ArrayLike, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """Return a static range along one axis. Negative ends count from the end, and None leaves one open."""
    x = as_array(operand)
    axis = canonical_axis(axis, x.ndim)
    size = x.shape[axis]
    ends = as_shape([0 if start_index is None else start_index, size if limit_index is None else limit_index])
    start, limit = (end + size if end < 0 else end for end in ends)
    return slicing.slice_in_dim(x, start, limit, axis, *as_shape(stride))


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """Return the elements at a static index along one axis."""
    x, [given] = as_array(operand), as_shape([index])
    axis = canonical_axis(axis, x.ndim)
    position = given + x.shape[axis] if given < 0 else given
    if not 0 <= position < x.shape[axis]:
        raise IndexError(
            f"index_in_dim: index {given} is out of bounds for axis {axis} with size {x.shape[axis]}. "
            "Correct it, or use dynamic_index_in_dim, which clamps."
        )
    out = slicing.slice_in_dim(x, position, position + 1, axis)
    return out if keepdims else squeeze(out, [axis])


def _start(name: str, x: Array, sizes: Shape, axis: int, start: Any, allow_negative: bool) -> Array:
    size = x.shape[axis]
    if len(sizes) == x.ndim:
        check_index(start, x.shape, axis, allow_negative, sizes[axis])
    if not isinstance(start, int | np.integer):
        array = as_indices(start)
        return wrap_negative(array, size) if allow_negative and array.dtype in dtypes.INTEGER else array
    position = int(start)
    if position < 0 and not allow_negative:
        raise ValueError(f"{name}: the start {position} is negative, but allow_negative_indices is False.")
    if type(size) is not int:
        return wrap_negative(constant(position, dtypes.INT32), size)
    return constant(min(max(position + size if position < 0 else position, 0), size), index_dtype(size))


def _starts(
    name: str, x: Array, sizes: Shape, starts: Starts, allow_negative: bool | Sequence[bool]
) -> list[Array]:
    allowed = allow_negative if isinstance(allow_negative, Sequence) else [allow_negative] * x.ndim
    if getattr(starts, "ndim", 1) != 1 or not len(starts) == len(allowed) == x.ndim:
        raise ValueError(
            f"{name}: the operand {x.aval} needs a flat sequence of {x.ndim} start indices, and as many "
            f"flags if allow_negative_indices is a sequence; got {starts} and {allow_negative}."
        )
    return [_start(name, x, sizes, *parts) for parts in zip(range(x.ndim), starts, allowed, strict=True)]


def _starts_along(
    name: str, x: Array, sizes: Shape, start: ArrayLike, axis: int, allow_negative: bool
) -> Sequence[Array]:
    origins = [dynamic_slicing.ORIGIN] * (x.ndim - 1)
    return inserted(origins, axis, _start(name, x, sizes, axis, start, allow_negative))


def dynamic_slice(
    operand: ArrayLike,
    start_indices: Starts,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """Return a box of static size whose start may be traced. A box that would stick out is moved inside."""
    x, sizes = as_array(operand), as_shape(slice_sizes)
    starts = _starts("dynamic_slice", x, sizes, start_indices, allow_negative_indices)
    return dynamic_slicing.dynamic_slice(x, starts, sizes)


def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """Like `dynamic_slice`, along one axis."""
    x = as_array(operand)
    axis = canonical_axis(axis, x.ndim)
    sizes = as_shape(inserted(without(x.shape, [axis]), axis, slice_size))
    starts = _starts_along("dynamic_slice_in_dim", x, sizes, start_index, axis, allow_negative_indices)
    return dynamic_slicing.dynamic_slice(x, starts, sizes)


def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """Return the elements at one index along an axis. It may be traced, and is clamped to the bounds."""
    out = dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return out if keepdims else squeeze(out, [canonical_axis(axis, out.ndim)])


def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Starts,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """Return a copy with `update` written at a start that may be traced, moved so that all of it fits."""
    x, new = as_array(operand), as_array(update)
    starts = _starts("dynamic_update_slice", x, new.shape, start_indices, allow_negative_indices)
    return dynamic_slicing.dynamic_update_slice(x, new, starts)


def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """Like `dynamic_update_slice`, with a start of 0 along all axes but one."""
    x, new = as_array(operand), as_array(update)
    axis = canonical_axis(axis, x.ndim)
    starts = _starts_along(
        "dynamic_update_slice_in_dim", x, new.shape, start_index, axis, allow_negative_indices
    )
    return dynamic_slicing.dynamic_update_slice(x, new, starts)


def dynamic_update_index_in_dim(
    operand: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """Like `dynamic_update_slice_in_dim`, but `update` may lack the axis."""
    x, new = as_array(operand), as_array(update)
    if new.ndim == x.ndim - 1:
        new = reshape(new, inserted(new.shape, canonical_axis(axis, x.ndim), 1))
    return dynamic_update_slice_in_dim(x, new, index, axis, allow_negative_indices=allow_negative_indices)


def _fields(dimension_numbers: Sequence[Sequence[int]]) -> list[Shape]:
    return [as_shape(axes) for axes in dimension_numbers]


def _check_windows(x: Array, indices: Array, mapped: Shape, sizes: Shape, mode: Mode) -> None:
    if "index" in settings.checks and bounds_mode(mode, PROMISE_IN_BOUNDS) is PROMISE_IN_BOUNDS:
        for component, axis in enumerate(mapped):
            check_index(indices[..., component], x.shape, axis, False, sizes[axis])


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Mode = None,
    fill_value: Any = None,
    out_sharding: object = None,
) -> Array:
    """Return a window of `slice_sizes` for each vector of `start_indices`. Windows are clipped by default."""
    x, indices, sizes = as_array(operand), as_indices(start_indices), as_shape(slice_sizes)
    numbers = GatherDimensionNumbers(*_fields(dimension_numbers))
    out = gathering.gather(
        x,
        indices,
        numbers,
        sizes,
        bounds_mode(mode, PROMISE_IN_BOUNDS),
        gathering.static_fill_value("gather", fill_value, x.dtype),
        unique_indices=bool(unique_indices),
        indices_are_sorted=bool(indices_are_sorted),
    )
    _check_windows(x, indices, numbers.start_index_map, sizes, mode)
    return out


def index_take(src: ArrayLike, idxs: Array | Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """Index each of `axes` by a vector of `idxs`, modulo its size. The vectors' axis comes first."""
    x, vectors = as_array(src), [as_indices(vector) for vector in idxs]
    axes = tuple(canonical_axis(axis, x.ndim) for axis in axes)
    shapes = {vector.shape for vector in vectors}
    if len(vectors) != len(axes) or len(shapes) != 1 or vectors[0].ndim != 1:
        raise ValueError(f"index_take: the axes {axes} need one vector each, all of one length; got {idxs}.")
    components = [(modulo(vector, x.shape[axis]), [0]) for vector, axis in zip(vectors, axes, strict=True)]
    numbers = GatherDimensionNumbers(tuple(range(1, x.ndim - len(axes) + 1)), tuple(sorted(axes)), axes)
    sizes = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return gathering.gather(x, index_vectors(components, shapes.pop()), numbers, sizes, PROMISE_IN_BOUNDS)


def _scatter_params(numbers: Any, mode: Mode, unique: bool, ordered: bool) -> scattering.Params:
    numbers = ScatterDimensionNumbers(*_fields(numbers))
    return scattering.scatter_params(numbers, bounds_mode(mode, FILL_OR_DROP), bool(unique), bool(ordered))


def _scatter(primitive: scattering.Scatter, action: str) -> Callable[..., Array]:
    def function(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        out_sharding: object = None,
    ) -> Array:
        params = _scatter_params(dimension_numbers, mode, unique_indices, indices_are_sorted)
        x, indices, new = as_array(operand), as_indices(scatter_indices), as_array(updates)
        out = primitive.apply(x, indices, new, **params)
        windows = scattering.scattered_windows(x.shape, indices.shape, new.shape, params["dimension_numbers"])
        _check_windows(x, indices, windows.mapped, windows.sizes, mode)
        return out

    function.__name__ = function.__qualname__ = primitive.name.replace("-", "_")
    function.__doc__ = f"Return a copy in which `updates` {action} the windows at `scatter_indices`."
    return function


scatter = _scatter(scattering.scatter_p, "replace")
scatter_add = _scatter(scattering.scatter_add_p, "are added to")
scatter_sub = _scatter(scattering.scatter_sub_p, "are subtracted from")
scatter_mul = _scatter(scattering.scatter_mul_p, "multiply")
scatter_min = _scatter(scattering.scatter_min_p, "replace greater elements of")
scatter_max = _scatter(scattering.scatter_max_p, "replace lesser elements of")


def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
    out_sharding: object = None,
) -> Array:
    """Like `scatter` with updates of `update_shape`, but each one applies `func` to the element it meets."""
    params = _scatter_params(dimension_numbers, mode, unique_indices, indices_are_sorted)
    x, indices = as_array(operand), as_indices(scatter_indices)
    return apply_in_windows("scatter_apply", func, x, indices, as_shape(update_shape), params)


def apply_in_windows(
    name: str,
    func: Callable[[Array], Array],
    x: Array,
    indices: Array,
    data: Shape,
    params: scattering.Params,
) -> Array:
    """Return `x` with `func` applied to each element as many times as a scatter would write it."""
    if 0 in data or not x.size:
        return x
    scattering.scatter_p.result_type(x.aval, indices.aval, x.aval.update(data), **params)
    windows = scattering.scattered_windows(x.shape, indices.shape, data, params["dimension_numbers"])

    def applied(values: Array) -> Array:
        flat = reshape(values, (values.size,))
        out = as_array(vmap(func)(flat))
        if not out.aval.matches(flat.aval):
            raise ValueError(
                f"{name}: func must map a scalar of dtype {x.dtype} to another, but it returned "
                f"{out.aval.update(out.shape[1:])}. Convert its result or the array with astype."
            )
        return reshape(convert(out, x.dtype, x.weak_type), data)

    values = applied(scattering.read_back(x, indices, windows, params))
    if scattering.may_collide(windows, params):
        zeros, ones = full(array_type(x.shape, dtypes.INT32), 0), full(array_type(data, dtypes.INT32), 1)
        totals = scattering.scatter_add_p.apply(zeros, indices, ones, **params)
        counts = scattering.read_back(totals, indices, windows, params)
        most = reduce_max_p.apply(counts, axes=tuple(range(len(data))))
        if known_value(most) is None or most > 1:
            _, values = while_loop(
                lambda state: state[0] < most,
                lambda state: (state[0] + 1, select(state[0] < counts, applied(state[1]), state[1])),
                (constant(1, dtypes.INT32), values),
            )
    return scattering.scatter_p.apply(x, indices, values, **params)
