"""Reductions other than the sum, positions of extremes, and running totals."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.reduction import reduce_elements, reduce_tensor
from pullback.compiler.running import accumulate
from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.dtypes import DType
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array
from pullback.primitives.base import Builtin, Linear, Partials, check_axes, shifted, without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import pad
from pullback.primitives.structure import Reduction, broadcast_in_dim, reduce_sum, reshape, transpose

_BITS = dtypes.INTEGER | dtypes.BOOLEAN


class ReduceExtreme(Reduction):
    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        [x], axes = primals, params["axes"]
        attains = convert(x == broadcast_in_dim(out, x.shape, without(range(x.ndim), axes)), x.dtype)
        return (lambda dx: reduce_sum(dx * attains, axes) / reduce_sum(attains, axes),)


class ReduceProduct(Reduction):
    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        axes = params["axes"]

        def flattened(x: Array) -> Array:
            moved = transpose(x, (*axes, *without(range(x.ndim), axes)))
            return reshape(moved, (prod(moved.shape[: len(axes)]), *out.shape))

        # Each factor's derivative is the product of the others, found without dividing, as one may be zero.
        x = flattened(primals[0])
        before = _delayed(cumprod_p.apply(x, axis=0, reverse=False), 1, 0, 1)
        after = _delayed(cumprod_p.apply(x, axis=0, reverse=True), -1, 0, 1)
        return (lambda dx: reduce_sum(flattened(dx) * (before * after), [0]),)


def _delayed(x: Array, steps: int, axis: int, fill: float) -> Array:
    return pad(x, fill, [(steps, -steps, 0) if at == axis else (0, 0, 0) for at in range(x.ndim)])


class ArgExtreme(Builtin):
    """The first position of the extreme along one axis. NaN counts as the extreme."""

    def result_type(self, x: ShapedArray, *, axes: Shape, index_dtype: DType) -> ShapedArray:
        check_axes(self.name, axes, x)
        self.require(x.dtype, dtypes.REAL | dtypes.BOOLEAN)
        if x.shape[axes[0]] == 0:
            raise ValueError(f"attempt to get {self.name} of an empty sequence: axis {axes[0]} of {x}")
        return x.update(without(x.shape, axes), self.require(index_dtype, dtypes.INTEGER), False)

    def evaluate(self, x: NDArray[Any], *, axes: Shape, index_dtype: DType) -> Any:
        return getattr(x.astype(np.float32) if x.dtype in dtypes.HALF else x, self.name)(axes[0])

    batch = Reduction.batch

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, axes: Shape, index_dtype: DType) -> Tensor:
        extreme, length = reduce_tensor(k, self.name[3:], x, axes), x.shape[axes[0]]
        counting = dtypes.INT32 if at_most(length, 2**31 - 1) else dtypes.INT64

        def candidate(at: Indices) -> Expr:
            attains = x[at].equals(extreme[without(at, axes)]) | x[at].differs(x[at])
            return scalar.select(attains, scalar.convert(at[axes[0]], counting), length)

        first = reduce_elements(k, "min", x.shape, axes, candidate)
        return k.compute(out.shape, lambda at: scalar.convert(first[at], index_dtype))


class Cumulative(Builtin):
    """The running combination along `axis` by the loop IR's operation `op`, which NumPy knows as `ufunc`."""

    def __init__(self, name: str, op: str, ufunc: np.ufunc) -> None:
        super().__init__(name)
        self.op, self.ufunc = op, ufunc

    def result_type(self, x: ShapedArray, *, axis: int, reverse: bool) -> ShapedArray:
        check_axes(self.name, [axis], x)
        self.require(x.dtype, dtypes.NUMBER if self.op in ("add", "mul") else dtypes.ANY)
        return x

    def evaluate(self, x: NDArray[Any], *, axis: int, reverse: bool) -> NDArray[Any]:
        wide = dtypes.FLOAT64 if x.dtype in dtypes.FLOATING and self.op == "add" else x.dtype
        totals = (np.flip(x, axis) if reverse else x).astype(wide)  # Casting on the way takes thrice as long.
        self.ufunc.accumulate(totals, axis, wide, totals)
        return np.flip(totals, axis) if reverse else totals

    def batch(
        self, _: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, axis: int, reverse: bool
    ) -> Any:
        return self.apply(xs[0], axis=shifted([axis], dims[0])[0], reverse=reverse), dims[0]

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
        def oriented(y: Tensor) -> Tensor:
            last = y.shape[axis] - 1
            return (
                k.compute(y.shape, lambda at: y[[*at[:axis], last - at[axis], *at[axis + 1 :]]])
                if reverse
                else y
            )

        return oriented(accumulate(k, self.op, oriented(x), axis))

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        [x], axis, direction = primals, params["axis"], -1 if params["reverse"] else 1
        start = {"mul": 1, "max": -np.inf, "min": np.inf}[self.op]
        before = _delayed(out, direction, axis, start)
        if self.op == "mul":
            own, inherited = before, x
        else:
            own = select(x == out, select(before == out, 0.5, convert(x == out, x.dtype)), 0)
            own = select(_delayed(x == x, direction, axis, False), own, 1)
            inherited = 1 - own

        def partial(dx: Array) -> Array:
            # The recurrence d[i] = inherited[i] * d[i - 1] + own[i] * dx[i], solved by doubling its reach.
            total, carried, reach = dx * own, inherited, 1
            while reach < 2**31 and not at_most(x.shape[axis], reach):
                total = total + carried * _delayed(total, direction * reach, axis, 0)
                carried, reach = carried * _delayed(carried, direction * reach, axis, 1), 2 * reach
            return total

        return (partial,)


class CumulativeSum(Linear, Cumulative):
    def transpose(self, cotangent: Array, x: Any, *, axis: int, reverse: bool) -> list[Array]:
        return [self.apply(cotangent, axis=axis, reverse=not reverse)]


reduce_max_p = builtin(ReduceExtreme("reduce_max", "max", np.maximum, dtypes.ANY))
reduce_min_p = builtin(ReduceExtreme("reduce_min", "min", np.minimum, dtypes.ANY))
reduce_prod_p = builtin(ReduceProduct("reduce_prod", "mul", np.multiply, dtypes.NUMBER))
reduce_and_p = builtin(Reduction("reduce_and", "and", np.bitwise_and, _BITS))
reduce_or_p = builtin(Reduction("reduce_or", "or", np.bitwise_or, _BITS))
reduce_xor_p = builtin(Reduction("reduce_xor", "xor", np.bitwise_xor, _BITS))
argmax_p = builtin(ArgExtreme("argmax"))
argmin_p = builtin(ArgExtreme("argmin"))
cumsum_p = builtin(CumulativeSum("cumsum", "add", np.add))
cumprod_p = builtin(Cumulative("cumprod", "mul", np.multiply))
cummax_p = builtin(Cumulative("cummax", "max", np.maximum))
cummin_p = builtin(Cumulative("cummin", "min", np.minimum))
