"""`x.at[index]`: copies of an array with some elements changed, and reads with a choice of bounds mode."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dtypes import DType
from pullback.core.source import warn
from pullback.core.tracing import ambient
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike, constant
from pullback.lax.slicing import apply_in_windows
from pullback.numpy import arithmetic
from pullback.numpy.indexing import eager_read, read
from pullback.numpy.indexing_syntax import Selection, from_sequence, is_basic, numpy_index, select_elements
from pullback.numpy.lifting import named
from pullback.numpy.promotion import as_operand, literal
from pullback.primitives import scatter
from pullback.primitives.addressing import (
    FILL_OR_DROP,
    PROMISE_IN_BOUNDS,
    GatherScatterMode,
    Mode,
    ScatterDimensionNumbers,
    bounds_mode,
    index_dtype,
    index_vectors,
)
from pullback.primitives.base import without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.gather import static_fill_value
from pullback.primitives.scatter import Params, Scatter, scatter_params
from pullback.primitives.structure import broadcast_to, full, iota, reshape, rev

# Up to this many selected elements, NumPy's own `at` beats the scatter's flat offsets and their set-up.
_LARGEST_DIRECT = 1024


class Placement(NamedTuple):
    """A selection in the terms of the scatter primitives."""

    indices: Array
    params: Params
    # The shape of the selection as the user sees it, and as the scatter does: without the axes for None.
    shape: Shape
    data: Shape
    # The axes of the data whose slices have a negative step.
    backwards: list[int]

    def write(self, primitive: Scatter, x: Array, values: Array) -> Array:
        """Return `x` with `values`, which have its dtype and broadcast to the selection, scattered in."""
        if 0 in self.shape or x.size == 0:
            return x
        if primitive is scatter.scatter_p and self.data == x.shape and self.indices.shape == (0,):
            return self.arrange(values)  # Nothing of `x` is left.
        return primitive.apply(x, self.indices, self.arrange(values), **self.params)

    def arrange(self, values: Array) -> Array:
        """Return values that broadcast to the selection as a scatter's updates."""
        if not values.ndim:
            return broadcast_to(values, self.data)
        return rev(reshape(broadcast_to(values, self.shape), self.data), self.backwards)

    def merge(self, x: Array, changed: Array) -> Array:
        """Return `x` with the selected elements taken from `changed`, which has its shape."""
        untouched = full(array_type(x.shape, dtypes.BOOL), False)
        touched = self.write(scatter.scatter_p, untouched, constant(True, dtypes.BOOL))
        return select(touched, convert(changed, x.dtype, x.weak_type), x)


def place(x: Array, selection: Selection, mode: GatherScatterMode, unique: bool, ordered: bool) -> Placement:
    """Describe a selection to the scatters. Slices of step 1 make up the window; others count as points."""
    spans, fixed, picked, points, spans_before, shape = selection
    dims = {axis: at + len(points) * (at >= spans_before) for at, axis in enumerate(spans)}
    lengths = [span.length for span in spans.values()]
    data = (*lengths[:spans_before], *points, *lengths[spans_before:])
    window_dims = tuple([dims[axis] for axis, span in spans.items() if abs(span.step) == 1])
    point_dims = without(range(len(data)), window_dims)

    components: dict[int, tuple[Array, Any]] = {}
    for axis, size in enumerate(x.shape):
        if axis in picked:
            end = len([dim for dim in point_dims if dim < spans_before]) + len(points)
            components[axis] = picked[axis], range(end - picked[axis].ndim, end)
            continue
        start, length, step = (fixed[axis], 1, 1) if axis in fixed else spans[axis]
        lowest = start if step > 0 else start + (length - 1) * step
        if abs(step) != 1:
            positions = iota(index_dtype(size), (length,), 0) * abs(step) + lowest
            components[axis] = positions, [point_dims.index(dims[axis])]
        elif lowest != 0:
            components[axis] = full(array_type((), index_dtype(size)), lowest), ()

    inserted = tuple([axis for axis in range(x.ndim) if dims.get(axis) not in window_dims])
    numbers = ScatterDimensionNumbers(window_dims, inserted, tuple(components))
    # Only an array of several indices can repeat itself, and only one that is clipped can leave the bounds.
    params = scatter_params(numbers, mode if picked else PROMISE_IN_BOUNDS, unique or not points, ordered)
    indices = index_vectors(list(components.values()), without(data, window_dims))
    return Placement(indices, params, shape, data, [dims[axis] for axis in spans if spans[axis].step < 0])


def _as_values(name: str, values: Any, dtype: DType, shape: Shape) -> Array:
    exact = literal(values, dtype) if type(values) in dtypes.PYTHON_SCALARS else None
    array = as_operand(name, from_sequence(values)) if exact is None else exact
    if array.ndim > len(shape) or any(
        a not in (1, b) for a, b in zip(array.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(
            f"Incompatible shapes for broadcasting: {name} got values of shape {array.shape} for a selection "
            f"of shape {shape}. Counting from the last axis, their sizes must be the selection's or 1."
        )
    return array


def _working_dtype(x: Array, values: Array) -> DType:
    """Return the dtype in which to combine old and new elements, and warn if `x` cannot hold the result."""
    if values.dtype is x.dtype:
        return x.dtype
    dtype, _ = dtypes.join((x.dtype, False), (values.dtype, values.weak_type))
    if dtype is not x.dtype:
        warn(
            f"scatter inputs have incompatible types: cannot safely cast value from dtype={values.dtype} to "
            f"dtype={x.dtype} with jax_numpy_dtype_promotion={settings.numpy_dtype_promotion}. The array "
            "keeps its dtype; convert it or the values with astype.",
            FutureWarning,
        )
    if values.dtype in dtypes.COMPLEX and x.dtype not in dtypes.COMPLEX:
        message = "Casting complex values to real discards the imaginary part. Take .real first."
        warn(message, np.exceptions.ComplexWarning)
    return dtype


def _combine(primitive: Scatter, x: Array, placement: Placement, values: Array) -> Array:
    dtype = _working_dtype(x, values)
    if dtype is x.dtype or primitive is scatter.scatter_p:
        return placement.write(primitive, x, convert(values, x.dtype, x.weak_type))
    # The way through the wider dtype and back may round, which must spare the elements that are not selected.
    return placement.merge(x, placement.write(primitive, convert(x, dtype), convert(values, dtype)))


def _divide(x: Array, placement: Placement, values: Array) -> Array:
    quotient, dtype = (dtypes.inexact_dtype(dtype) for dtype in (x.dtype, _working_dtype(x, values)))
    x = convert(x, quotient, x.weak_type)
    return _by_products(arithmetic.true_divide, x, placement, convert(values, dtype))


def _power(x: Array, placement: Placement, values: Array) -> Array:
    return _by_products(arithmetic.power, x, placement, convert(values, _working_dtype(x, values)))


def _by_products(function: Callable[[Array, Array], Array], x: Array, at: Placement, values: Array) -> Array:
    """Apply a function for which two steps are one step by the product: (x / a) / b is x / (a * b)."""
    if 0 in at.shape or x.size == 0:
        return x
    windows = scatter.scattered_windows(x.shape, at.indices.shape, at.data, at.params["dimension_numbers"])
    old, operands = scatter.read_back(x, at.indices, windows, at.params, fill=1), at.arrange(values)
    if scatter.may_collide(windows, at.params):
        ones = full(array_type(x.shape, values.dtype), 1)
        products = scatter.scatter_mul_p.apply(ones, at.indices, operands, **at.params)
        operands = scatter.read_back(products, at.indices, windows, at.params, fill=1)
    new = convert(function(convert(old, values.dtype), operands), x.dtype, x.weak_type)
    return scatter.scatter_p.apply(x, at.indices, new, **at.params)


def _eager_update(primitive: Scatter, x: Array, index: Any, values: Any) -> Array | None:
    """Return the update straight from NumPy, if it needs no conversion and its index is known and valid."""
    aval = x.aval
    if type(values) in dtypes.PYTHON_SCALARS:
        values = literal(values, aval.dtype)
    if (
        type(values) is not Array
        or values.aval.dtype is not aval.dtype
        or aval.dtype not in primitive.accepted
    ):
        return None
    write = _write_view if is_basic(index) else _write_picked
    try:
        out = write(primitive.ufunc, x._contents, index, values._contents)
    except (IndexError, TypeError, ValueError, OverflowError):
        return None  # The general path explains the error, or applies the mode that forgives it.
    return None if out is None else Array(aval, out)


_quietly = np.errstate(all="ignore")(operator.call)


def _write_view(
    ufunc: np.ufunc | None, x: NDArray[Any], index: Any, new: NDArray[Any]
) -> NDArray[Any] | None:
    out = x.copy()
    # With an ellipsis, even one element is a view.
    view = out[(index, ...) if type(index) is not tuple else index if ... in index else (*index, ...)]
    if new.ndim > view.ndim:
        return None
    if ufunc is None:
        view[...] = new
    else:
        _quietly(ufunc, view, new, out=view)
    return out


def _write_picked(
    ufunc: np.ufunc | None, x: NDArray[Any], index: Any, new: NDArray[Any]
) -> NDArray[Any] | None:
    items = numpy_index(index)
    # NumPy follows the order in memory, which is the order of repeated indices only for plain vectors.
    if items is None or not new.flags.c_contiguous:
        return None
    for item in items:
        if type(item) is np.ndarray and (
            item.ndim > 1 or item.size > _LARGEST_DIRECT or not item.flags.c_contiguous
        ):
            return None
    old = x[items]
    if new.ndim > old.ndim or (ufunc is not None and old.size > _LARGEST_DIRECT):
        return None
    out = x.copy()
    if ufunc is None:
        out[items] = new
    else:
        _quietly(
            ufunc.at, out, items, new if new.shape in ((), old.shape) else np.broadcast_to(new, old.shape)
        )
    return out


def _method(name: str, how: Scatter | Callable[[Array, Placement, Array], Array], result: str) -> Any:
    call, primitive = f"x.at[...].{name}", how if isinstance(how, Scatter) else None

    def method(
        self: "Indexed",
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        out_sharding: object = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        x, index = self.array, self.index
        is_eager = type(x) is Array and ambient.trace is ambient.eager
        # The modes agree on indices in bounds, and NumPy refuses any others.
        if (
            is_eager
            and primitive
            and mode in (None, "drop", "clip", "promise_in_bounds")
            and wrap_negative_indices
        ):
            updated = _eager_update(primitive, x, index, values)
            if updated is not None:
                return updated
        placement = self._placement(mode, wrap_negative_indices, unique_indices, indices_are_sorted)
        new = _as_values(call, values, x.dtype, placement.shape)
        return _combine(how, x, placement, new) if isinstance(how, Scatter) else how(x, placement, new)

    return named(method, name, f"Return a copy in which the selected elements are {result}.")


class Indexed:
    """An array and an index. `mode` says what an index out of bounds does: "clip", "drop" or "fill".

    Without it, reads are clipped, updates are dropped, and a Python integer out of bounds is an error.
    Where an index is repeated, all its updates apply, in order.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array, self.index = array, index

    def __repr__(self) -> str:
        return f"{self.array!r}.at[{self.index!r}]"

    def _placement(self, mode: Mode, wrap: bool, unique: bool, ordered: bool) -> Placement:
        selection = select_elements(self.array.shape, self.index, strict=mode is None and wrap, wrap=wrap)
        return place(self.array, selection, bounds_mode(mode, FILL_OR_DROP), unique, ordered)

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        fill_value: ArrayLike | None = None,
        out_sharding: object = None,
        wrap_negative_indices: bool = True,
        strategy: str = "auto",
    ) -> Array:
        """Return the selected elements. With `mode="fill"`, those out of bounds are `fill_value`."""
        x, chosen, wrap = self.array, bounds_mode(mode, PROMISE_IN_BOUNDS), wrap_negative_indices
        fill = static_fill_value("x.at[...].get", fill_value, x.dtype)
        out = eager_read(x, self.index) if wrap else None
        if out is not None:
            return out
        return read(
            x,
            select_elements(x.shape, self.index, strict=mode is None and wrap, wrap=wrap),
            chosen,
            fill,
            unique_indices=unique_indices,
            indices_are_sorted=indices_are_sorted,
        )

    def apply(
        self,
        func: Callable[[Array], Array],
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Return a copy in which the scalar function `func` is applied to each selected element."""
        at = self._placement(mode, wrap_negative_indices, unique_indices, indices_are_sorted)
        return apply_in_windows("x.at[...].apply", func, self.array, at.indices, at.data, at.params)

    set = _method("set", scatter.scatter_p, "`values`")
    add = _method("add", scatter.scatter_add_p, "increased by `values`")
    subtract = _method("subtract", scatter.scatter_sub_p, "decreased by `values`")
    multiply = mul = _method("multiply", scatter.scatter_mul_p, "multiplied by `values`")
    divide = _method("divide", _divide, "divided by `values`")
    power = _method("power", _power, "raised to the power `values`")
    min = _method("min", scatter.scatter_min_p, "at most `values`")
    max = _method("max", scatter.scatter_max_p, "at least `values`")


class At:
    """What `x.at` gives. Index it, then call a method: `x.at[2:5].add(1)` is a copy after `x[2:5] += 1`."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Indexed:
        return Indexed(self.array, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            "x.at does not support item assignment, since arrays are immutable. "
            "Instead of x.at[index] = y, write x = x.at[index].set(y)."
        )

    def __repr__(self) -> str:
        return f"{self.array!r}.at"
