"""The primitives that write windows into an array at places that another array gives.

Windows are written in the row-major order of their indices, so where they overlap the last one wins, and
sums round alike on every run. `unique_indices` only simplifies derivatives.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array
from pullback.core.zeros import Zero, is_undefined_primal
from pullback.primitives.addressing import (
    CLIP,
    FILL_OR_DROP,
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
    Windows,
    addressed_type,
    batched_numbers,
    check_numbers,
    index_dtype,
    windows_of,
)
from pullback.primitives.base import BatchDims, Builtin, Partials, without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.gather import gather
from pullback.primitives.structure import (
    batch_at,
    broadcast_in_dim,
    full,
    instantiate_zeros,
    iota,
    moveaxis,
    reshape,
)

Params = dict[str, Any]


def scattered_windows(x: Shape, indices: Shape, updates: Shape, numbers: ScatterDimensionNumbers) -> Windows:
    """Return the windows that a scatter of operands with these shapes writes."""
    sizes = [1] * len(x)
    spanned = without(range(len(x)), numbers.inserted_window_dims + numbers.operand_batching_dims)
    for axis, dim in zip(spanned, numbers.update_window_dims, strict=True):
        sizes[axis] = updates[dim]
    return windows_of(numbers, x, indices[:-1], tuple(sizes))


def _windows(x: Any, indices: Any, updates: Any, params: Params) -> Windows:
    return scattered_windows(x.shape, indices.shape, updates.shape, params["dimension_numbers"])


def may_collide(windows: Windows, params: Params) -> bool:
    """Tell whether an element may be written twice. Clipping can make unique indices equal."""
    return windows.may_overlap and (not params["unique_indices"] or params["mode"] is CLIP)


def read_back(x: Array, indices: Array, windows: Windows, params: Params, fill: int = 0) -> Array:
    """Return the elements of `x` that a scatter writes to, and `fill` for the updates that it drops."""
    if x.size == 0:
        return full(x.aval.update(windows.data), fill)
    numbers = GatherDimensionNumbers(*params["dimension_numbers"])
    mode = CLIP if params["mode"] is CLIP else FILL_OR_DROP
    return gather(x, indices, numbers, windows.sizes, mode, fill, unique_indices=params["unique_indices"])


class Scatter(Builtin):
    """Joins each update to the element there by the loop IR's `op`, which NumPy knows as `ufunc`."""

    accepted = dtypes.NUMBER

    def __init__(self, name: str, op: str | None = None, ufunc: np.ufunc | None = None) -> None:
        super().__init__(name)
        self.op, self.ufunc = op, ufunc

    def result_type(
        self, x: ShapedArray, indices: ShapedArray, updates: ShapedArray, **params: Any
    ) -> ShapedArray:
        self.require(self.common_dtype(x, updates), self.accepted)
        numbers = params["dimension_numbers"]
        check_numbers(self.name, numbers, x, indices)
        if updates.ndim == indices.ndim - 1 + len(numbers.update_window_dims):
            windows = _windows(x, indices, updates, params)
            if windows.data == updates.shape and all(windows.last_start(at) >= 0 for at in windows.spanned):
                return addressed_type(x.shape, x, indices, updates)
        raise TypeError(
            f"{self.name}: the updates {updates} do not suit the operand {x}, the indices {indices} and "
            f"{numbers}. Their update_window_dims must be no larger than the operand's axes, and their "
            f"other axes must have the shape {indices.shape[:-1]}."
        )

    def evaluate(self, x: NDArray[Any], indices: NDArray[Any], updates: NDArray[Any], **params: Any) -> Any:
        if not x.size or not updates.size:
            return x
        windows = _windows(x, indices, updates, params)
        starts, inside = windows.evaluate_starts(indices)
        # NumPy's `at` is quick, and assignment keeps its order, only with one flat array of indices.
        steps = [prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
        offsets = np.zeros(windows.points, np.intp)
        for axis, start in zip(windows.placed, starts, strict=True):
            offsets += start * steps[axis]
        values = updates.transpose(windows.data_to_domain)
        if params["mode"] is not CLIP and not inside.all():
            offsets, values = offsets[inside], values[inside]
        out, row = x.flatten(), prod(windows.window)
        if self.ufunc is None and row > 1 and windows.window == x.shape[windows.spanned[0] :]:
            out.reshape(-1, row)[offsets.ravel() // row] = values.ravel().reshape(-1, row)
            return out.reshape(x.shape)
        for axis in windows.spanned:
            offsets = offsets[..., None] + np.arange(windows.sizes[axis]) * steps[axis]
        if self.ufunc is None:
            out[offsets.ravel()] = values.ravel()
        else:
            self.ufunc.at(out, offsets.ravel(), values.ravel())
        return out.reshape(x.shape)

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any
    ) -> tuple[Array, int]:
        x, updates = batch_at(xs[0], dims[0], axis.size), batch_at(xs[2], dims[2], axis.size)
        indices = xs[1] if dims[1] is None else moveaxis(xs[1], dims[1], 0)
        fields = batched_numbers(params["dimension_numbers"], True, dims[1] is not None)
        params["dimension_numbers"] = ScatterDimensionNumbers(*fields)
        return self.apply(x, indices, updates, **params), 0

    def lower(
        self, k: Builder, out: ShapedArray, x: Tensor, indices: Tensor, updates: Tensor, **params: Any
    ) -> Tensor:
        if not x.size:
            return x  # Clipping would find no place in bounds.
        windows, clip = _windows(x, indices, updates, params), params["mode"] is CLIP

        def write(at: Indices) -> tuple[Sequence[Expr], Expr, Expr | None]:
            position, fits = windows.lower_position(indices, at, clip)
            value = updates[[at[axis] for axis in windows.domain_to_data]]
            return position, -value if self.ufunc is np.subtract else value, None if clip else fits

        distinct = list(windows.points_batch)
        for dim, axis in enumerate(windows.spanned, len(windows.points)):
            # Windows that start at different places along an axis can meet at different offsets.
            if axis not in windows.mapped or not windows.may_overlap or windows.last_start(axis) == 0:
                distinct.append(dim)
        return k.update(x, windows.domain, write, self.op, distinct)


class JointlyLinear(Scatter):
    """A scatter that is linear in the operand and the updates together."""

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out, (dx, _, dupdates) = self.apply(*primals, **params), tangents
        if type(dupdates) is Zero and (type(dx) is Zero or self.op == "add"):
            return out, dx
        return out, self.apply(instantiate_zeros(dx), primals[1], instantiate_zeros(dupdates), **params)


class ScatterSet(JointlyLinear):
    accepted = dtypes.ANY | {dtypes.KEY, dtypes.float0}

    def transpose(
        self, cotangent: Array, x: Any, indices: Array, updates: Any, **params: Any
    ) -> list[Array | None]:
        windows = _windows(cotangent, indices, updates.aval, params)
        kept = written = None
        if is_undefined_primal(x):
            kept = self.apply(cotangent, indices, full(updates.aval, 0), **params)
        if is_undefined_primal(updates):
            written = read_back(cotangent, indices, windows, params)
            if may_collide(windows, params):
                written = select(self._survivors(indices, windows, params), written, 0)
        return [kept, None, written]

    def _survivors(self, indices: Array, windows: Windows, params: Params) -> Array:
        """Find the updates that no later one overwrites, by scattering their serial numbers."""
        count = prod(windows.points)
        serials = reshape(iota(index_dtype(count), (count,), 0), windows.points)
        serials = broadcast_in_dim(serials, windows.data, windows.point_dims)
        last = self.apply(full(array_type(windows.operand, serials.dtype), 0), indices, serials, **params)
        return read_back(last, indices, windows, params) == serials


class ScatterSum(JointlyLinear):
    def transpose(
        self, cotangent: Array, x: Any, indices: Array, updates: Any, **params: Any
    ) -> list[Array | None]:
        written = None
        if is_undefined_primal(updates):
            written = read_back(cotangent, indices, _windows(x.aval, indices, updates.aval, params), params)
            written = -written if self.ufunc is np.subtract else written
        return [cotangent if is_undefined_primal(x) else None, None, written]


class ScatterProduct(Scatter):
    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        x, indices, updates = primals

        def through_updates(tangent: Array) -> Array:
            windows = _windows(x, indices, updates, params)
            if windows.may_overlap and not params["unique_indices"]:
                raise NotImplementedError(
                    "scatter_mul has a derivative with respect to its updates only if no index is repeated. "
                    "Pass unique_indices=True if none is; otherwise add logarithms with .at[].add."
                )
            scaled = tangent * read_back(x, indices, windows, params)
            return scatter_add_p.apply(full(x.aval, 0), indices, scaled, **params)

        return lambda dx: self.apply(dx, indices, updates, **params), None, through_updates

    def transpose(
        self, cotangent: Array, x: Any, indices: Array, updates: Array, **params: Any
    ) -> list[Array | None]:
        return [self.apply(cotangent, indices, updates, **params), None, None]


class ScatterExtremum(Scatter):
    """The derivative is the mean over all the values that tie for the result."""

    accepted = dtypes.ANY

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out, (x, indices, updates), (dx, _, dupdates) = self.apply(*primals, **params), primals, tangents
        if type(dx) is Zero and type(dupdates) is Zero:
            return out, dx
        # A NaN is passed on, so it wins although it equals nothing.
        x_wins = (x == out) | (x != x)
        reached = read_back(out, indices, _windows(x, indices, updates, params), params)
        update_wins = (updates == reached) | (updates != updates)
        ties = scatter_add_p.apply(
            convert(x_wins, dtypes.INT32), indices, convert(update_wins, dtypes.INT32), **params
        )
        total = instantiate_zeros(dx) if type(dx) is Zero else select(x_wins, dx, 0)
        if type(dupdates) is not Zero:
            total = scatter_add_p.apply(total, indices, select(update_wins, dupdates, 0), **params)
        return out, total / convert(ties, out.dtype, out.weak_type)


scatter_p = builtin(ScatterSet("scatter"))
scatter_add_p = builtin(ScatterSum("scatter-add", "add", np.add))
scatter_sub_p = builtin(ScatterSum("scatter-sub", "add", np.subtract))
scatter_mul_p = builtin(ScatterProduct("scatter-mul", "mul", np.multiply))
scatter_min_p = builtin(ScatterExtremum("scatter-min", "min", np.minimum))
scatter_max_p = builtin(ScatterExtremum("scatter-max", "max", np.maximum))


def scatter_params(
    numbers: ScatterDimensionNumbers,
    mode: GatherScatterMode,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
) -> Params:
    """Return the params of any scatter primitive."""
    return {
        "dimension_numbers": numbers,
        "indices_are_sorted": indices_are_sorted,
        "unique_indices": unique_indices,
        "mode": mode,
    }
