"""The primitives that order elements, pick the greatest, and find places in an order."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import INDEX, Expr, constant
from pullback.compiler.graph import Tensor
from pullback.compiler.reduction import reduce_elements
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic
from pullback.core.dtypes import INT32
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array
from pullback.core.zeros import Zero
from pullback.primitives.addressing import (
    PROMISE_IN_BOUNDS,
    GatherDimensionNumbers,
    addressed_type,
    index_dtype,
)
from pullback.primitives.base import BatchDims, Builtin, check_axes, inserted, without
from pullback.primitives.gather import gather
from pullback.primitives.host_sorting import greatest_positions, picked, sorted_values, stable_order
from pullback.primitives.structure import all_batched_in_front, full, iota, moveaxis, reshape

# Short rows are sorted by counting each element's predecessors, which has no branch and fills vectors.
# For 2**17 floats in rows of 32 that takes 0.25 ms, and NumPy 1.2 ms. So are arrays with so few pairs to
# compare that a call of Python would take longer.
_LONGEST_COUNTED = 64
_MOST_COUNTED_PAIRS = 1 << 16
# A search starts by comparing with this many evenly spaced elements: that costs as much as one gather.
_MOST_PIVOTS = 32


def _ordered_bits(x: Expr) -> Expr:
    """Return an integer in IEEE 754's total order of `x`, which tells zeros and NaNs apart by their signs."""
    if x.dtype not in dtypes.FLOATING:
        return scalar.convert(x, INT32) if x.dtype.itemsize < 4 else x
    bits = scalar.bitcast(x, dtypes.signed_dtype(x.dtype))
    return bits ^ ((bits >> (8 * x.dtype.itemsize - 1)) & dtypes.extremes(bits.dtype)[1])  # type: ignore[no-any-return]


def _sort_key(x: Expr) -> list[Expr]:
    """Return integers that compare in turn as `x` sorts: zeros are equal, and NaNs equal and last."""
    if x.dtype in dtypes.COMPLEX:
        return _sort_key(scalar.real(x)) + _sort_key(scalar.imag(x))
    key = _ordered_bits(x)
    if x.dtype in dtypes.FLOATING:
        key = scalar.select(x.differs(x), dtypes.extremes(key.dtype)[1], scalar.select(x.equals(0), 0, key))
    return [key]


def _key_tensors(k: Builder, x: Tensor) -> list[Tensor]:
    first = k.compute(x.shape, lambda at: _sort_key(x[at])[0])
    return (
        [first, k.compute(x.shape, lambda at: _sort_key(x[at])[1])] if x.dtype in dtypes.COMPLEX else [first]
    )


def _precedes(left: Sequence[Expr], right: Sequence[Expr], if_equal: Expr) -> Expr:
    for x, y in zip(reversed(left), reversed(right), strict=True):
        known = if_equal.op == "constant"
        if_equal = (x <= y if if_equal.attribute else x < y) if known else (x < y) | (x.equals(y) & if_equal)
    return if_equal


def _replaced(at: Sequence[Any], axis: int, position: Any) -> tuple[Any, ...]:
    return (*at[:axis], position, *at[axis + 1 :])


def _is_counted(x: Tensor, axis: int) -> bool:
    return at_most(x.shape[axis], _LONGEST_COUNTED) or at_most(x.size * x.shape[axis], _MOST_COUNTED_PAIRS)


def _counted_order(k: Builder, keys: Sequence[Tensor], axis: int) -> Tensor:
    """Return the positions that sort by integer keys."""
    shape = keys[0].shape

    def is_before(at: Indices) -> Expr:
        own, other = without(at, [axis]), without(at, [axis + 1])
        before = _precedes([key[other] for key in keys], [key[own] for key in keys], at[axis] < at[axis + 1])
        return scalar.convert(before, INT32)

    ranks = reduce_elements(k, "add", inserted(shape, axis, shape[axis]), [axis], is_before)

    def write(at: Indices) -> tuple[Indices, Expr, None]:
        return (
            _replaced(at, axis, _as_position(ranks[at], shape[axis])),
            scalar.convert(at[axis], INT32),
            None,
        )

    return k.update(k.full(shape, 0, INT32), shape, write, distinct=range(len(shape)))


def _as_position(number: Expr, length: int) -> Expr:
    return scalar.clamp(scalar.convert(number, INDEX), 0, length - 1)


def _in_order(k: Builder, x: Tensor, order: Tensor, axis: int) -> Tensor:
    return k.compute(order.shape, lambda at: x[_replaced(at, axis, _as_position(order[at], x.shape[axis]))])


def _hosted(
    k: Builder, function: Callable[..., NDArray[Any]], xs: Sequence[Tensor], out: ShapedArray, axis: int
) -> Tensor:
    """Return what a NumPy function that works along the last axis gives along `axis`."""

    def call(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        with np.errstate(invalid="ignore"):
            outputs[0].swapaxes(axis, -1)[...] = function(*[x.swapaxes(axis, -1) for x in inputs])

    return k.call_host(call, xs, [out])[0]


def take_along(x: Array, positions: Array, axis: int) -> Array:
    """Return the elements of each lane along `axis` at that lane's `positions`, which are within bounds."""
    if not positions.size:
        return full(x.aval.update(positions.shape), 0)
    others = without(range(x.ndim), [axis])
    numbers = GatherDimensionNumbers((), (axis,), (axis,), others, others)
    return gather(x, reshape(positions, (*positions.shape, 1)), numbers, (1,) * x.ndim, PROMISE_IN_BOUNDS)


def _moved_tangent(tangent: Any, out: Array, positions: Array, axis: int) -> Any:
    return Zero(out.aval.to_tangent_aval()) if type(tangent) is Zero else take_along(tangent, positions, axis)


class Sort(Builtin):
    """Orders all operands by the first `num_keys`. The order is stable whether or not that is asked for."""

    multiple_results = True

    def result_type(
        self, *xs: ShapedArray, dimension: int, is_stable: bool, num_keys: int
    ) -> list[ShapedArray]:
        if any(x.shape != xs[0].shape for x in xs):
            raise TypeError(
                f"Arguments to sort must have equal shapes, got {', '.join(map(str, xs))}. Broadcast them."
            )
        check_axes(self.name, [dimension], xs[0])
        return [addressed_type(x.shape, x, *xs[:num_keys]) for x in xs]

    def evaluate(
        self, *xs: NDArray[Any], dimension: int, is_stable: bool, num_keys: int
    ) -> list[NDArray[Any]]:
        rows = [x.swapaxes(dimension, -1) for x in xs]
        if len(xs) == 1 and xs[0].dtype.kind != "c":
            return [sorted_values(rows[0]).swapaxes(dimension, -1)]
        order = stable_order(rows[:num_keys])
        return [picked(x, order).swapaxes(dimension, -1) for x in rows]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        shape, axis = primals[0].shape, params["dimension"]
        *outs, order = self.bind(*primals, iota(index_dtype(shape[axis]), shape, axis), **params)
        return outs, [_moved_tangent(tangent, out, order, axis) for tangent, out in zip(tangents, outs)]

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any) -> tuple[Any, Any]:
        params["dimension"] += 1
        return self.bind(*all_batched_in_front(axis, xs, dims), **params), [0] * len(xs)

    def lower(
        self,
        k: Builder,
        outs: Sequence[ShapedArray],
        *xs: Tensor,
        dimension: int,
        is_stable: bool,
        num_keys: int,
    ) -> list[Tensor]:
        first, keys = xs[0], xs[:num_keys]
        if _is_counted(first, dimension):
            order = _counted_order(k, [part for key in keys for part in _key_tensors(k, key)], dimension)
        elif len(xs) == 1 and first.dtype not in dtypes.COMPLEX:
            return [_hosted(k, sorted_values, xs, outs[0], dimension)]
        else:
            positions = array_type(first.shape, index_dtype(first.shape[dimension]))
            order = _hosted(k, lambda *keys: stable_order(keys), keys, positions, dimension)
        return [_in_order(k, x, order, dimension) for x in xs]


class TopK(Builtin):
    """The `k` greatest elements and their positions, in IEEE 754's total order. Of equals, the first wins."""

    multiple_results = calls_library = True

    def result_type(self, x: ShapedArray, *, k: int, axis: int, is_stable: bool) -> list[ShapedArray]:
        self.require(x.dtype, dtypes.REAL | dtypes.BOOLEAN)
        check_axes(self.name, [axis], x)
        if not 0 <= k <= x.shape[axis]:
            raise ValueError(
                f"k argument to top_k must be nonnegative and no larger than the axis; got k={k} "
                f"for axis {axis} of {x}."
            )
        values = x.update(_replaced(x.shape, axis, k))
        return [values, values.update(dtype=index_dtype(x.shape[axis]), weak_type=False)]

    def evaluate(self, x: NDArray[Any], *, k: int, axis: int, is_stable: bool) -> list[NDArray[Any]]:
        rows = x.swapaxes(axis, -1)
        positions = greatest_positions(rows, k)
        return [picked(rows, positions).swapaxes(axis, -1), positions.swapaxes(axis, -1)]

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        values, positions = outs = self.bind(*primals, **params)
        return outs, [
            _moved_tangent(tangents[0], values, positions, params["axis"]),
            Zero.from_primal_value(positions),
        ]

    def batch(
        self, batch: BatchAxis, xs: Sequence[Array], dims: Sequence[int], **params: Any
    ) -> tuple[Any, Any]:
        params["axis"] += 1
        return self.bind(moveaxis(xs[0], dims[0], 0), **params), [0, 0]

    def lower(self, k: Builder, outs: Sequence[ShapedArray], x: Tensor, /, **params: Any) -> list[Tensor]:
        axis = params["axis"]
        if _is_counted(x, axis):
            whole = _counted_order(k, [k.compute(x.shape, lambda at: ~_ordered_bits(x[at]))], axis)
            order = k.compute(outs[1].shape, whole.__getitem__)
        else:
            count = operator.index(params["k"])
            order = _hosted(k, lambda rows: greatest_positions(rows, count), [x], outs[1], axis)
        return [_in_order(k, x, order, axis), order]


class SearchSorted(Builtin):
    """How many elements of a sorted row precede each value. The table's other axes lead the values'."""

    def result_type(self, table: ShapedArray, values: ShapedArray, *, side: str) -> ShapedArray:
        self.require(self.common_dtype(table, values), dtypes.ANY)
        if not table.ndim or table.shape[:-1] != values.shape[: table.ndim - 1]:
            raise TypeError(
                f"searchsorted: the values {values} do not start with the leading axes of {table}."
            )
        return addressed_type(values.shape, array_type((), index_dtype(table.shape[-1])), table, values)

    def evaluate(self, table: NDArray[Any], values: NDArray[Any], *, side: Any) -> Any:
        if table.ndim == 1 and table.dtype.kind != "c":
            wide = np.float32 if table.dtype in dtypes.HALF else table.dtype
            return table.astype(wide, copy=False).searchsorted(values.astype(wide, copy=False), side)
        if not values.size:
            return np.zeros(values.shape, int)
        # NumPy searches one row at a time, so merge instead. What stands first goes first among equals.
        queries, length = values.reshape(*table.shape[:-1], -1), table.shape[-1]
        order = stable_order([np.concatenate([queries, table] if side == "left" else [table, queries], -1)])
        in_table = order >= queries.shape[-1] if side == "left" else order < length
        counts = np.empty_like(order)
        np.put_along_axis(counts, order, in_table.cumsum(-1), -1)
        return (counts[..., : queries.shape[-1]] if side == "left" else counts[..., length:]).reshape(
            values.shape
        )

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, *, side: str) -> tuple[Array, int]:
        if dims[0] is not None:
            return self.apply(*all_batched_in_front(axis, xs, dims), side=side), 0
        assert dims[1] is not None
        position = max(dims[1], xs[0].ndim - 1)
        return self.apply(xs[0], moveaxis(xs[1], dims[1], position), side=side), position

    def lower(self, k: Builder, out: ShapedArray, table: Tensor, values: Tensor, *, side: str) -> Tensor:
        length, keys = table.shape[-1], _key_tensors(k, table)
        if is_symbolic(length):
            return self._bisected(k, out, keys, values, side)
        stride = 1 << (length // (_MOST_PIVOTS + 1)).bit_length()

        def element(at: Indices) -> Expr:
            sought, row = _sort_key(values[at]), at[: len(table.shape) - 1]

            def passes(position: Expr | int) -> Expr:
                entry = [key[(*row, position)] for key in keys]
                return _precedes(entry, sought, constant(side == "right", dtypes.BOOL))

            count = constant(0, out.dtype)
            for reach in range(stride, length + 1, stride):
                count = scalar.select(passes(reach - 1), constant(reach, out.dtype), count)
            for level in reversed(range(stride.bit_length() - 1)):
                further = scalar.apply("min", count + (1 << level), length)
                count = scalar.select(passes(_as_position(further - 1, length)), further, count)
            return count

        return k.compute(out.shape, element)

    def _bisected(
        self, k: Builder, out: ShapedArray, keys: Sequence[Tensor], values: Tensor, side: str
    ) -> Tensor:
        """Search a table of symbolic length, in a loop that halves the reach of each value's next step."""
        length, rank = keys[0].shape[-1], len(keys[0].shape) - 1

        def step(_: Expr, state: list[Tensor]) -> list[Tensor]:
            reach, counts = state[1:]
            half = (reach[()] >> 1) + (reach[()] & 1)

            def element(at: Indices) -> Expr:
                further = counts[at] + scalar.apply("min", half, length - counts[at])
                entry = [key[(*at[:rank], _as_position(further - 1, length))] for key in keys]
                passes = _precedes(entry, _sort_key(values[at]), constant(side == "right", dtypes.BOOL))
                return scalar.select(passes, further, counts[at])

            rest = k.compute((), lambda _: reach[()] - half)
            return [k.compute((), lambda _: rest[()] > 0), rest, k.compute(out.shape, element)]

        start = [
            k.full((), True, dtypes.BOOL),
            k.full((), length, out.dtype),
            k.full(out.shape, 0, out.dtype),
        ]
        return k.repeat(None, start, step)[2]


sort_p = builtin(Sort("sort"))
top_k_p = builtin(TopK("top_k"))
searchsorted_p = builtin(SearchSorted("searchsorted"))


def sort(xs: Sequence[Array], axis: int, num_keys: int = 1) -> list[Array]:
    """Return the arrays in the order of the first `num_keys` along an axis."""
    return sort_p.bind(*xs, dimension=axis, is_stable=True, num_keys=num_keys)  # type: ignore[no-any-return]


def sorting_positions(keys: Sequence[Array], axis: int, dtype: dtypes.DType) -> Array:
    """Return the positions that sort by the first key along an axis, then by the second, and so on."""
    return sort([*keys, iota(dtype, keys[0].shape, axis)], axis, len(keys))[-1]
