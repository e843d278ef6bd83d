"""Primitives that read or replace one box of an array. Its run-time start is clamped so that it fits."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import INDEX, Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dimensions import smaller
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array, constant
from pullback.core.zeros import Zero, is_undefined_primal
from pullback.primitives.addressing import (
    CLIP,
    GatherDimensionNumbers,
    ScatterDimensionNumbers,
    addressed_type,
    batched_numbers,
    index_vectors,
)
from pullback.primitives.base import BatchDims, Builtin, Linear, derived_type, inserted
from pullback.primitives.gather import gather
from pullback.primitives.scatter import scatter_p, scatter_params
from pullback.primitives.structure import all_batched_in_front, batch_at, full, instantiate_zeros, moveaxis

ORIGIN = constant(0, dtypes.INT32)


def _check_box(name: str, x: ShapedArray, starts: Sequence[ShapedArray], sizes: Shape) -> None:
    if len(starts) != x.ndim or any(start.shape or start.dtype not in dtypes.INTEGER for start in starts):
        raise TypeError(
            f"{name}: got the start indices ({', '.join(map(str, starts))}) for the operand {x}. "
            "Give one integer scalar for each axis."
        )
    if len(sizes) != x.ndim or not all(0 <= size <= limit for size, limit in zip(sizes, x.shape)):
        raise TypeError(
            f"{name}: a slice of shape {sizes} does not fit the operand {x}. "
            "It needs the operand's rank, and each size must lie between 0 and the operand's."
        )


def _evaluate_box(shape: Shape, starts: Sequence[NDArray[Any]], sizes: Shape) -> tuple[Any, ...]:
    firsts = [max(0, min(int(start), limit - size)) for start, limit, size in zip(starts, shape, sizes)]
    return (*[slice(first, first + size) for first, size in zip(firsts, sizes)], ...)


def _lower_position(shape: Shape, starts: Sequence[Tensor], sizes: Shape, at: Indices) -> list[Expr]:
    return [
        i if size == limit else i + scalar.clamp(scalar.convert(start[()], INDEX), 0, limit - size)
        for i, start, limit, size in zip(at, starts, shape, sizes, strict=True)
    ]


def _batched_starts(
    axis: BatchAxis, starts: Sequence[Array], shape: Shape, sizes: Shape
) -> tuple[Array, GatherDimensionNumbers]:
    """Return an index vector for each member of the batch, and the dimension numbers of one member."""
    # Leaving out the axes that the box spans keeps rows visibly contiguous.
    moving = tuple(at for at, size in enumerate(sizes) if size != shape[at])
    vectors = index_vectors([(starts[at], range(starts[at].ndim)) for at in moving], (axis.size,))
    return vectors, GatherDimensionNumbers(tuple(range(len(sizes))), (), moving)


class DynamicSlice(Linear):
    def result_type(self, x: ShapedArray, *starts: ShapedArray, slice_sizes: Shape) -> ShapedArray:
        _check_box(self.name, x, starts, slice_sizes)
        return addressed_type(slice_sizes, x, *starts)

    def evaluate(self, x: NDArray[Any], *starts: NDArray[Any], slice_sizes: Shape) -> Any:
        return x[_evaluate_box(x.shape, starts, slice_sizes)]

    def transpose(self, cotangent: Array, x: Any, *starts: Array, slice_sizes: Shape) -> list[Array | None]:
        return [dynamic_update_slice(full(x.aval, 0), cotangent, starts), *[None] * len(starts)]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, *, slice_sizes: Shape
    ) -> tuple[Array, int]:
        (x, *starts), dim = xs, dims[0]
        if dim is not None and all(start_dim is None for start_dim in dims[1:]):
            return dynamic_slice(x, inserted(starts, dim, ORIGIN), inserted(slice_sizes, dim, axis.size)), dim
        sizes = slice_sizes
        if dim is not None:
            x, sizes = moveaxis(x, dim, 0), (smaller(1, axis.size), *sizes)
        vectors, numbers = _batched_starts(axis, starts, x.shape[dim is not None :], slice_sizes)
        numbers = GatherDimensionNumbers(*batched_numbers(numbers, dim is not None, True))
        return gather(x, vectors, numbers, sizes, CLIP), 0

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *starts: Tensor, slice_sizes: Shape) -> Tensor:
        return k.compute(slice_sizes, lambda at: x[_lower_position(x.shape, starts, slice_sizes, at)])


class DynamicUpdateSlice(Builtin):
    def result_type(self, x: ShapedArray, update: ShapedArray, *starts: ShapedArray) -> ShapedArray:
        _check_box(self.name, x, starts, update.shape)
        contents = derived_type(x.shape, self.common_dtype(x, update), [x, update])
        return addressed_type(x.shape, contents, *starts)

    def evaluate(self, x: NDArray[Any], update: NDArray[Any], *starts: NDArray[Any]) -> NDArray[Any]:
        out = x.copy()
        out[_evaluate_box(x.shape, starts, update.shape)] = update
        return out

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out, (dx, dupdate, *_) = self.apply(*primals), tangents
        if type(dx) is Zero and type(dupdate) is Zero:
            return out, Zero.from_primal_value(out)
        return out, self.apply(instantiate_zeros(dx), instantiate_zeros(dupdate), *primals[2:])

    def transpose(self, cotangent: Array, x: Any, update: Any, *starts: Array) -> list[Array | None]:
        return [
            self.apply(cotangent, full(update.aval, 0), *starts) if is_undefined_primal(x) else None,
            dynamic_slice(cotangent, starts, update.aval.shape) if is_undefined_primal(update) else None,
            *[None] * len(starts),
        ]

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims) -> tuple[Array, int]:
        if all(start_dim is None for start_dim in dims[2:]):
            dim = dims[0] or 0
            x, update = (batch_at(xs[at], dims[at], axis.size, dim) for at in (0, 1))
            return self.apply(x, update, *inserted(xs[2:], dim, ORIGIN)), dim
        x, update = all_batched_in_front(axis, xs[:2], dims[:2])
        vectors, numbers = _batched_starts(axis, xs[2:], x.shape[1:], update.shape[1:])
        params = scatter_params(ScatterDimensionNumbers(*batched_numbers(numbers, True, True)), CLIP, True)
        return scatter_p.apply(x, vectors, update, **params), 0

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
        if update.shape == x.shape:
            return update
        return k.update(
            x,
            update.shape,
            lambda at: (_lower_position(x.shape, starts, update.shape, at), update[at], None),
            distinct=range(len(update.shape)),
        )


dynamic_slice_p = builtin(DynamicSlice("dynamic_slice"))
dynamic_update_slice_p = builtin(DynamicUpdateSlice("dynamic_update_slice"))


def dynamic_slice(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
    """Return the box of `x` with these sizes that starts as near to `starts` as it can."""
    return dynamic_slice_p.apply(x, *starts, slice_sizes=tuple(sizes))


def dynamic_update_slice(x: Array, update: Array, starts: Sequence[Array]) -> Array:
    """Return `x` with `update` written as near to `starts` as it fits."""
    return dynamic_update_slice_p.apply(x, update, *starts)
