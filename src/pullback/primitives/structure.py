"""Primitives that rearrange axes, and the sum, which is the transpose of a broadcast."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.compiler.reduction import reduce_tensor
from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic
from pullback.core.dtypes import DType
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array, constant, zeros
from pullback.core.zeros import Zero
from pullback.primitives.base import BatchDims, Builtin, Linear, check_axes, inserted, shifted, without
from pullback.primitives.varying import vary

# An eager broadcast of up to this many elements is quicker to fill than to set up as a view.
_LARGEST_FILLED = 4096
# NumPy adds along a leading axis one row at a time, so longer sums are widened to stay accurate.
_LONGEST_NARROW_SUM = 256


class BroadcastInDim(Linear):
    def result_type(self, x: ShapedArray, *, shape: Shape, broadcast_dimensions: Shape) -> ShapedArray:
        fits = len(broadcast_dimensions) == x.ndim == len(set(broadcast_dimensions)) and all(
            0 <= axis < len(shape) and size in (1, shape[axis])
            for size, axis in zip(x.shape, broadcast_dimensions, strict=True)
        )
        if not fits or any(size < 0 for size in shape):
            raise TypeError(
                f"broadcast_in_dim: {x} does not fit the axes {broadcast_dimensions} of the shape {shape}. "
                "Name one axis for each of the operand's, of the same size unless the operand's is 1."
            )
        return x.update(shape)

    def evaluate(self, x: NDArray[Any], *, shape: Shape, broadcast_dimensions: Shape) -> NDArray[Any]:
        if x.ndim:
            aligned = [1] * len(shape)
            for size, axis in zip(x.shape, broadcast_dimensions, strict=True):
                aligned[axis] = size
            x = x.transpose(sorted(range(x.ndim), key=broadcast_dimensions.__getitem__)).reshape(aligned)
        if x.shape == shape:
            return x
        return np.full(shape, x) if prod(shape) <= _LARGEST_FILLED else np.broadcast_to(x, shape)

    def transpose(
        self, cotangent: Array, x: Any, *, shape: Shape, broadcast_dimensions: Shape
    ) -> list[Array]:
        kept = [axis for size, axis in zip(x.aval.shape, broadcast_dimensions, strict=True) if size != 1]
        total = reduce_sum(cotangent, without(range(len(shape)), kept))
        return [reshape(transpose(total, [sorted(kept).index(axis) for axis in kept]), x.aval.shape)]

    def batch(
        self,
        axis: BatchAxis,
        xs: Sequence[Array],
        dims: Sequence[int],
        *,
        shape: Shape,
        broadcast_dimensions: Shape,
    ) -> tuple[Array, int]:
        x = moveaxis(xs[0], dims[0], 0)
        return broadcast_in_dim(x, (axis.size, *shape), (0, *shifted(broadcast_dimensions, 0))), 0

    def lower(
        self, k: Builder, out: ShapedArray, x: Tensor, *, shape: Shape, broadcast_dimensions: Shape
    ) -> Tensor:
        return k.compute(shape, lambda at: x[[at[axis] for axis in broadcast_dimensions]])


class Reshape(Linear):
    def result_type(self, x: ShapedArray, *, new_sizes: Shape, dimensions: None) -> ShapedArray:
        if prod(new_sizes) != x.size or any(size < 0 for size in new_sizes):
            raise TypeError(
                f"cannot reshape array of shape {x.shape} (size {x.size}) into shape {new_sizes} "
                f"(size {prod(new_sizes)}). The two must have the same number of elements; "
                "write -1 for a size that follows from the others."
            )
        return x.update(new_sizes)

    def evaluate(self, x: NDArray[Any], *, new_sizes: Shape, dimensions: None) -> NDArray[Any]:
        return x.reshape(new_sizes)

    def transpose(self, cotangent: Array, x: Any, **params: Any) -> list[Array]:
        return [reshape(cotangent, x.aval.shape)]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, new_sizes: Shape, dimensions: None
    ) -> tuple[Array, int]:
        return reshape(moveaxis(xs[0], dims[0], 0), (axis.size, *new_sizes)), 0

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, **params: Any) -> Tensor:
        return k.reshape(x, out.shape)


class Squeeze(Linear):
    def result_type(self, x: ShapedArray, *, dimensions: Shape) -> ShapedArray:
        check_axes(self.name, dimensions, x)
        if any(x.shape[axis] != 1 for axis in dimensions):
            raise ValueError(
                f"squeeze: the axes {dimensions} of {x} do not all have size 1, so they cannot go."
            )
        return x.update(without(x.shape, dimensions))

    def evaluate(self, x: NDArray[Any], *, dimensions: Shape) -> NDArray[Any]:
        return x.squeeze(dimensions)

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, dimensions: Shape
    ) -> tuple[Array, int]:
        return squeeze(xs[0], shifted(dimensions, dims[0])), dims[0] - sum(at < dims[0] for at in dimensions)

    transpose = Reshape.transpose
    lower = Reshape.lower


class Transpose(Linear):
    def result_type(self, x: ShapedArray, *, permutation: Shape) -> ShapedArray:
        if sorted(permutation) != list(range(x.ndim)):
            raise TypeError(
                f"transpose: {permutation} is not a permutation of the axes of {x}. Name each once."
            )
        return x.update([x.shape[axis] for axis in permutation])

    def evaluate(self, x: NDArray[Any], *, permutation: Shape) -> NDArray[Any]:
        return x.transpose(permutation)

    def transpose(self, cotangent: Array, x: Any, *, permutation: Shape) -> list[Array]:
        return [transpose(cotangent, inverse_permutation(permutation))]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, permutation: Shape
    ) -> tuple[Array, int]:
        return transpose(xs[0], (dims[0], *shifted(permutation, dims[0]))), 0

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, permutation: Shape) -> Tensor:
        return k.compute(out.shape, lambda at: x[[at[axis] for axis in inverse_permutation(permutation)]])


class Reverse(Linear):
    def result_type(self, x: ShapedArray, *, dimensions: Shape) -> ShapedArray:
        check_axes(self.name, dimensions, x)
        return x

    def evaluate(self, x: NDArray[Any], *, dimensions: Shape) -> NDArray[Any]:
        return np.flip(x, dimensions)

    def transpose(self, cotangent: Array, x: Any, *, dimensions: Shape) -> list[Array]:
        return [rev(cotangent, dimensions)]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], *, dimensions: Shape
    ) -> tuple[Array, int]:
        return rev(xs[0], shifted(dimensions, dims[0])), dims[0]

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, dimensions: Shape) -> Tensor:
        return k.compute(
            x.shape, lambda at: x[[x.shape[a] - 1 - i if a in dimensions else i for a, i in enumerate(at)]]
        )


class Iota(Builtin):
    def result_type(self, *, dtype: DType, shape: Shape, dimension: int) -> ShapedArray:
        aval = array_type(shape, self.require(dtype, dtypes.NUMBER))
        check_axes(self.name, [dimension], aval)
        return aval

    def evaluate(self, *, dtype: DType, shape: Shape, dimension: int) -> NDArray[Any]:
        counts = np.arange(shape[dimension]).astype(dtype)
        return broadcast_in_dim_p.evaluate(counts, shape=shape, broadcast_dimensions=(dimension,))

    def lower(self, k: Builder, out: ShapedArray, *, dtype: DType, shape: Shape, dimension: int) -> Tensor:
        return k.compute(shape, lambda at: scalar.convert(at[dimension], dtype))


class DimensionAsValue(Builtin):
    """The value of the size `dim`, which may be symbolic."""

    def result_type(self, *, dim: int, dtype: DType, weak_type: bool) -> ShapedArray:
        return array_type((), self.require(dtype, dtypes.NUMBER), weak_type)

    def evaluate(self, *, dim: int, dtype: DType, weak_type: bool) -> NDArray[Any]:
        return np.array(operator.index(dim)).astype(dtype)

    def lower(self, k: Builder, out: ShapedArray, *, dim: int, dtype: DType, weak_type: bool) -> Tensor:
        return k.full((), dim, dtype)


class Reduction(Builtin):
    """Combines elements over `axes` by the loop IR's operation `op`, which NumPy knows as `ufunc`."""

    def __init__(self, name: str, op: str, ufunc: np.ufunc, accepted: frozenset[DType]) -> None:
        super().__init__(name)
        self.op, self.ufunc, self.accepted = op, ufunc, accepted

    def result_type(self, x: ShapedArray, *, axes: Shape) -> ShapedArray:
        self.require(x.dtype, self.accepted)
        check_axes(self.name, axes, x)
        return x.update(without(x.shape, axes))

    def evaluate(self, x: NDArray[Any], *, axes: Shape) -> Any:
        if not x.size and self.ufunc.identity is None:  # A symbolic size has turned out to be 0.
            return np.full(without(x.shape, axes), dtypes.extremes(x.dtype)[self.op == "min"])
        return self.ufunc.reduce(x, axes, dtypes.FLOAT32 if x.dtype in dtypes.HALF else x.dtype)

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int], **params: Any
    ) -> tuple[Array, int]:
        axes = params["axes"]
        out = self.bind(xs[0], **params | {"axes": shifted(axes, dims[0])})
        return out, dims[0] - sum(at < dims[0] for at in axes)

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, *, axes: Shape) -> Tensor:
        return reduce_tensor(k, self.op, x, axes)


class ReduceSum(Reduction, Linear):
    def evaluate(self, x: NDArray[Any], *, axes: Shape) -> Any:
        if x.size > _LONGEST_NARROW_SUM and x.dtype in dtypes.INEXACT:
            strided = [x.shape[axis] for axis in axes if x.strides[axis] != x.itemsize]
            if prod(strided) > _LONGEST_NARROW_SUM:
                return np.add.reduce(x, axes, dtypes.COMPLEX128 if x.dtype.kind == "c" else dtypes.FLOAT64)
        return super().evaluate(x, axes=axes)

    def transpose(self, cotangent: Array, x: Any, *, axes: Shape) -> list[Array]:
        return [broadcast_in_dim(cotangent, x.aval.shape, without(range(x.aval.ndim), axes))]


broadcast_in_dim_p = builtin(BroadcastInDim("broadcast_in_dim"))
reshape_p = builtin(Reshape("reshape"))
squeeze_p = builtin(Squeeze("squeeze"))
transpose_p = builtin(Transpose("transpose"))
rev_p = builtin(Reverse("rev"))
dim_as_value_p = builtin(DimensionAsValue("dim_as_value"))
iota_p = builtin(Iota("iota"))
reduce_sum_p = builtin(ReduceSum("reduce_sum", "add", np.add, dtypes.NUMBER))


def broadcast_in_dim(x: Array, shape: Sequence[int], dimensions: Sequence[int]) -> Array:
    """Return `x` repeated to `shape`, with its axes at `dimensions`."""
    shape, dimensions = tuple(shape), tuple(dimensions)
    if x.shape == shape and dimensions == tuple(range(len(shape))):
        return x
    return broadcast_in_dim_p.apply(x, shape=shape, broadcast_dimensions=dimensions)


def broadcast_to(x: Array, shape: Sequence[int]) -> Array:
    """Return `x` repeated to `shape`, aligned at the last axis."""
    return broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def reshape(x: Array, shape: Sequence[int]) -> Array:
    """Return the elements of `x` under another shape."""
    shape = tuple(shape)
    return x if x.shape == shape else reshape_p.apply(x, new_sizes=shape, dimensions=None)


def squeeze(x: Array, dimensions: Sequence[int]) -> Array:
    """Return `x` without some axes of size 1."""
    return squeeze_p.apply(x, dimensions=tuple(dimensions)) if dimensions else x


def transpose(x: Array, permutation: Sequence[int]) -> Array:
    """Return `x` with its axes in the order `permutation`."""
    permutation = tuple(permutation)
    return x if permutation == tuple(range(x.ndim)) else transpose_p.apply(x, permutation=permutation)


def moveaxis(x: Array, source: int, destination: int) -> Array:
    """Return `x` with one axis moved."""
    if source == destination:
        return x
    return transpose(x, inserted(without(range(x.ndim), [source]), destination, source))


def rev(x: Array, dimensions: Sequence[int]) -> Array:
    """Return `x` reversed along some axes."""
    return rev_p.apply(x, dimensions=tuple(dimensions)) if dimensions else x


def iota(dtype: DType, shape: Sequence[int], dimension: int) -> Array:
    """Return the array whose elements are their own indices along `dimension`."""
    return iota_p.apply(dtype=dtype, shape=tuple(shape), dimension=dimension)


def reduce_sum(x: Array, axes: Sequence[int]) -> Array:
    """Return the sum over `axes`."""
    return reduce_sum_p.apply(x, axes=tuple(axes)) if axes else x


def full(aval: ShapedArray, value: Any) -> Array:
    """Return an array of the type `aval` that holds the number or size `value` everywhere."""
    if aval.dtype is dtypes.float0:
        return (
            broadcast_in_dim(zeros(aval.update(())), aval.shape, ())
            if is_symbolic(*aval.shape)
            else zeros(aval)
        )
    if is_symbolic(value):
        scalar_value = dim_as_value_p.apply(dim=value, dtype=aval.dtype, weak_type=aval.weak_type)
    else:
        scalar_value = constant(value, aval.dtype, aval.weak_type)
    return broadcast_in_dim(vary(scalar_value, aval.varying), aval.shape, ())


def instantiate_zeros(tangent: Any) -> Array:
    """Return an array in place of a symbolic zero, and any other tangent unchanged."""
    return full(tangent.aval, 0) if type(tangent) is Zero else tangent


def unbroadcast(cotangent: Array, shape: Shape) -> Array:
    """Sum a cotangent over the axes along which an operand of `shape` was broadcast."""
    if cotangent.shape == shape:
        return cotangent
    axes = [axis for axis in range(cotangent.ndim) if not shape or shape[axis] != cotangent.shape[axis]]
    return reshape(reduce_sum(cotangent, axes), shape)


def batch_at(x: Array, dim: int | None, size: int, destination: int = 0) -> Array:
    """Return `x` with its batch axis at `destination`, repeating it if it has none."""
    if dim is not None:
        return moveaxis(x, dim, destination)
    return broadcast_in_dim(x, inserted(x.shape, destination, size), shifted(range(x.ndim), destination))


def all_batched_in_front(axis: BatchAxis, xs: Sequence[Array], dims: BatchDims) -> list[Array]:
    """Return the operands, each with a leading batch axis."""
    return [batch_at(x, dim, axis.size) for x, dim in zip(xs, dims, strict=True)]


def inverse_permutation(permutation: Sequence[int]) -> list[int]:
    """Return the permutation that undoes `permutation`."""
    return sorted(range(len(permutation)), key=permutation.__getitem__)
