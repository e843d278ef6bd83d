"""How an array of start indices places windows in an operand: what gather and scatter have in common."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.expression import INDEX, Expr
from pullback.compiler.graph import Formula, Joined, Tensor
from pullback.compiler.index import index
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic
from pullback.core.dtypes import INT32, INT64, DType
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array, as_array, constant
from pullback.primitives.arithmetic import add_p, lt_p, min_p
from pullback.primitives.base import shifted, without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate
from pullback.primitives.structure import broadcast_in_dim, full, inverse_permutation


class GatherDimensionNumbers(NamedTuple):
    """Says which axes of a gather's operand, indices and result belong together."""

    offset_dims: Shape
    collapsed_slice_dims: Shape
    start_index_map: Shape
    operand_batching_dims: Shape = ()
    start_indices_batching_dims: Shape = ()


class ScatterDimensionNumbers(NamedTuple):
    """Says which axes of a scatter's operand, indices and updates belong together."""

    update_window_dims: Shape
    inserted_window_dims: Shape
    scatter_dims_to_operand_dims: Shape
    operand_batching_dims: Shape = ()
    scatter_indices_batching_dims: Shape = ()


# The two classes differ only in the names of their fields.
DimensionNumbers = GatherDimensionNumbers | ScatterDimensionNumbers


class GatherScatterMode(enum.Enum):
    """What becomes of a window that does not lie wholly inside the operand.

    `CLIP` moves it inside. With `FILL_OR_DROP` it reads a fill value and writes nothing. If the promise of
    `PROMISE_IN_BOUNDS` is broken, reads clip and writes are dropped. `ONE_HOT` is for `take_along_axis`.
    """

    CLIP = enum.auto()
    FILL_OR_DROP = enum.auto()
    PROMISE_IN_BOUNDS = enum.auto()
    ONE_HOT = enum.auto()

    @staticmethod
    def from_any(s: str | GatherScatterMode | None) -> GatherScatterMode:
        """Return the mode with this name. None stands for filling and dropping."""
        if isinstance(s, GatherScatterMode):
            return s
        if s not in _MODES:
            raise ValueError(f'Unknown gather mode "{s}". Use "clip", "fill", "drop" or "promise_in_bounds".')
        return _MODES[s]


CLIP, FILL_OR_DROP, PROMISE_IN_BOUNDS, ONE_HOT = GatherScatterMode
Mode = str | GatherScatterMode | None
_MODES = dict.fromkeys([None, "fill", "drop"], FILL_OR_DROP) | {
    "clip": CLIP,
    "promise_in_bounds": PROMISE_IN_BOUNDS,
    "one_hot": ONE_HOT,
}


def bounds_mode(mode: Mode, default: GatherScatterMode) -> GatherScatterMode:
    """Return the mode that a user's argument names, or `default` for None."""
    chosen = default if mode is None else GatherScatterMode.from_any(mode)
    if chosen is ONE_HOT:
        raise ValueError('Only take_along_axis has the mode "one_hot". Use mode="fill" with fill_value=0.')
    return chosen


class Windows:
    """One window of `sizes` in the operand for each point, that is, each vector along the indices' last axis.

    The *data* are the contents of all windows: a gather's result or a scatter's updates. The *domain* is the
    data's shape with the points' axes first and the window's last.
    """

    def __init__(self, numbers: DimensionNumbers, operand: Shape, points: Shape, sizes: Shape) -> None:
        self.window_dims, collapsed, self.mapped, self.operand_batch, self.points_batch = numbers
        self.operand, self.points, self.sizes = operand, points, sizes
        # The operand's axes that the data keep, and those along which a window's start may not be 0.
        self.spanned = without(range(len(operand)), collapsed + self.operand_batch)
        self.placed = self.mapped + self.operand_batch
        self.window = tuple(sizes[axis] for axis in self.spanned)
        self.domain = points + self.window
        self.point_dims = without(range(len(self.domain)), self.window_dims)
        self.data_to_domain = self.point_dims + self.window_dims
        self.domain_to_data = inverse_permutation(self.data_to_domain)
        self.data = tuple(self.domain[axis] for axis in self.domain_to_data)
        self.may_overlap = prod(without(points, self.points_batch)) != 1

    def last_start(self, axis: int) -> int:
        """Return the greatest start at which a window fits along an axis of the operand."""
        return self.operand[axis] - self.sizes[axis]

    def evaluate_starts(self, indices: NDArray[Any]) -> tuple[list[Any], Any]:
        """Return the clipped starts along each of the axes `placed`, and which points needed no clipping."""
        if indices.dtype == dtypes.UINT64:
            indices = np.minimum(indices, np.iinfo(np.intp).max)
        starts, inside = [], np.True_
        for component, axis in enumerate(self.mapped):
            wanted = indices[..., component].astype(np.intp)
            starts.append(np.minimum(np.maximum(wanted, 0), self.last_start(axis)))
            inside = inside & (starts[-1] == wanted)
        for axis in self.points_batch:
            starts.append(np.arange(self.points[axis]).reshape(-1, *[1] * (len(self.points) - axis - 1)))
        return starts, inside

    def lower_position(self, indices: Tensor, at: Sequence[Expr], clip: bool) -> tuple[list[Expr], Expr]:
        """Return the operand's indices for one place in the domain, and the test that its window fits."""
        point, offsets = at[: len(self.points)], at[len(self.points) :]
        position, tests = [index(0)] * len(self.operand), []
        for component, axis in enumerate(self.mapped):
            start = scalar.convert(_read_through_joins(indices[[*point, component]]), INDEX)
            position[axis] = scalar.clamp(start, 0, self.last_start(axis)) if clip else start
            tests += [start >= 0, start <= self.last_start(axis)]
        for axis, partner in zip(self.operand_batch, self.points_batch, strict=True):
            position[axis] = point[partner]
        for axis, offset in zip(self.spanned, offsets, strict=True):
            position[axis] += offset
        return position, scalar.all_of(*tests)


windows_of = lru_cache(maxsize=1024)(Windows)


def _read_through_joins(element: Expr) -> Expr:
    """Read a component of an index vector from where it was before the vector was put together.

    Then the vectors are never stored, and constants, iotas and loop counters stay affine.
    """
    while element.op == "read":
        source, at = element.attribute, list(element.args)
        if isinstance(source, Joined) and at[source.axis].op == "constant":
            for part in source.parts:
                if at_most(at[source.axis].attribute + 1, part.shape[source.axis]):
                    break
                if not at_most(part.shape[source.axis], at[source.axis].attribute):
                    return element
                at[source.axis] -= part.shape[source.axis]
            element = part[at]
        elif isinstance(source, Formula) and (inner := source.instance(at)).op == "read":
            element = inner
        else:
            break
    return element


def check_numbers(name: str, numbers: DimensionNumbers, operand: ShapedArray, indices: ShapedArray) -> None:
    """Raise unless the dimension numbers suit the operand and the indices."""
    if indices.dtype not in dtypes.INTEGER:
        raise ValueError(f"{name}: the indices must have an integer type, got {indices}. Convert them.")
    window_dims, collapsed, mapped, operand_batch, points_batch = numbers
    fields, point_rank = numbers._fields, indices.ndim - 1

    def are_axes(axes: Shape, rank: int) -> bool:
        return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)

    if indices.shape[-1:] != (len(mapped),):
        remedy = f"The last axis of the indices must have one element for each entry of {fields[2]}"
    elif not are_axes(window_dims, point_rank + len(window_dims)) or sorted(window_dims) != list(window_dims):
        remedy = f"{fields[0]} must be increasing and less than {point_rank + len(window_dims)}"
    elif not are_axes(collapsed + operand_batch, operand.ndim):
        remedy = f"{fields[1]} and {fields[3]} must be distinct axes of the operand"
    elif not are_axes(mapped + operand_batch, operand.ndim):
        remedy = f"{fields[2]} and {fields[3]} must be distinct axes of the operand"
    elif len(window_dims + collapsed + operand_batch) != operand.ndim:
        remedy = f"{fields[0]}, {fields[1]} and {fields[3]} must together have {operand.ndim} entries"
    elif not are_axes(points_batch, point_rank):
        remedy = f"{fields[4]} must be distinct axes of the indices, other than the last"
    elif [operand.shape[axis] for axis in operand_batch] != [indices.shape[axis] for axis in points_batch]:
        remedy = f"{fields[3]} and {fields[4]} must pair axes of equal sizes"
    else:
        return
    raise TypeError(f"{name}: {numbers} does not suit the operand {operand} and indices {indices}. {remedy}.")


def batched_numbers(numbers: DimensionNumbers, operand: bool, indices: bool) -> tuple[Shape, ...]:
    """Return the fields for data with a new first axis, which the operand, the indices or both have too."""
    window_dims, collapsed, mapped, operand_batch, points_batch = numbers
    window_dims = shifted(window_dims, 0)
    if operand:
        collapsed, mapped, operand_batch = (shifted(axes, 0) for axes in (collapsed, mapped, operand_batch))
    if not indices:
        return (0, *window_dims), collapsed, mapped, operand_batch, points_batch
    shared = (0,) if operand else ()
    return window_dims, collapsed, mapped, shared + operand_batch, shared + shifted(points_batch, 0)


def addressed_type(shape: Shape, like: ShapedArray, *others: ShapedArray) -> ShapedArray:
    """Return the type with the dtype and weakness of `like` that varies wherever any operand does."""
    varying = like.varying.union(*[aval.varying for aval in others])
    return array_type(shape, like.dtype, like.weak_type, varying)


def index_dtype(size: int) -> DType:
    """Return the signed dtype that can count along an axis of `size`."""
    return INT64 if isinstance(size, int) and size >= 2**31 else INT32


def holds_positions(dtype: DType, size: int) -> bool:
    """Tell whether an integer dtype can number `size` elements. A symbolic size counts as below 2**31."""
    return (is_symbolic(size) and dtype.itemsize >= 4) or size - 1 <= int(dtypes.extremes(dtype)[1])


def wrap_negative(indices: Array, size: int) -> Array:
    """Return the indices with `size` added to the negative ones."""
    if indices.dtype in dtypes.UNSIGNED:
        return indices
    dtype = INT64 if indices.dtype is INT64 else index_dtype(size)
    if type(indices) is Array and not is_symbolic(size):
        contents = indices.concrete("array").astype(dtype, copy=False)
        return Array(array_type(indices.shape, dtype), np.where(contents < 0, contents + size, contents))
    wide = indices if indices.dtype is dtype else convert(indices, dtype)
    return select(
        lt_p.apply(wide, constant(0, dtype)), add_p.apply(wide, full(array_type((), dtype), size)), wide
    )


def index_vectors(components: Sequence[tuple[Array, Sequence[int]]], points: Shape) -> Array:
    """Join integer arrays along a new last axis. Each comes with the axes of `points` that it lies along."""
    if not components:
        return full(array_type((*points, 0), INT32), 0)
    dtype = reduce(_common_index_dtype, [component.dtype for component, _ in components])
    columns = [broadcast_in_dim(_saturated(part, dtype), (*points, 1), axes) for part, axes in components]
    return concatenate(columns, len(points))


def _common_index_dtype(first: DType, second: DType) -> DType:
    return first if first is second else INT64 if 8 in (first.itemsize, second.itemsize) else INT32


def _saturated(indices: Array, dtype: DType) -> Array:
    if indices.dtype is dtype:
        return indices
    greatest = dtypes.extremes(dtype)[1]
    if dtypes.extremes(indices.dtype)[1] > greatest:
        indices = min_p.apply(indices, constant(greatest, indices.dtype))
    return convert(indices, dtype)


def as_indices(indices: Any) -> Array:
    """Like `as_array`, but integers too large for the narrowed dtype stay out of bounds rather than wrap."""
    if isinstance(indices, np.ndarray | np.integer) and indices.dtype.kind in "iu" and indices.itemsize == 8:
        least, greatest = dtypes.extremes(dtypes.narrow(indices.dtype.newbyteorder("=")))
        indices = np.minimum(np.maximum(indices, least), greatest)
    return as_array(indices)


def modulo(indices: Array, size: int) -> Array:
    """Return the indices modulo `size`, which their own dtype may be too narrow to hold."""
    return (convert(indices, index_dtype(size)) if indices.dtype.itemsize < 4 else indices) % size
