"""Primitives that cut, pad and join arrays at fixed places."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.dimensions import at_most, is_symbolic, larger, typical
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array, constant
from pullback.core.zeros import Zero, is_undefined_primal
from pullback.primitives.base import (
    BatchDims,
    Builtin,
    Linear,
    Partials,
    check_axes,
    derived_type,
    inserted,
    without,
)
from pullback.primitives.elementwise import select
from pullback.primitives.structure import (
    all_batched_in_front,
    broadcast_in_dim,
    full,
    instantiate_zeros,
    reduce_sum,
)

# For each axis: elements added before, after and between the operand's. The first two may be negative.
Padding = Sequence[tuple[int, int, int]]


class Slice(Linear):
    def result_type(
        self, x: ShapedArray, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
    ) -> ShapedArray:
        steps = strides or (1,) * x.ndim
        spans = list(zip(start_indices, limit_indices, steps, x.shape, strict=False))
        ranks = {len(start_indices), len(limit_indices), len(steps), x.ndim}
        if len(ranks) > 1 or not all(
            0 <= start <= limit <= size and step > 0 for start, limit, step, size in spans
        ):
            raise TypeError(
                f"slice: starts {start_indices}, limits {limit_indices} and strides {strides} do not fit "
                f"{x}. Give one of each for every axis, with 0 <= start <= limit <= size and a stride > 0."
            )
        return x.update(
            [limit - start if step == 1 else -((start - limit) // step) for start, limit, step, _ in spans]
        )

    def evaluate(
        self, x: NDArray[Any], *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
    ) -> Any:
        return x[tuple(map(slice, start_indices, limit_indices, strides or (1,) * x.ndim))]

    def transpose(
        self, cotangent: Array, x: Any, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
    ) -> list[Array]:
        spans = zip(start_indices, strides or (1,) * x.aval.ndim, cotangent.shape, x.aval.shape, strict=True)
        padding = [
            (start, size - start - _spread(count, step - 1), step - 1) for start, step, count, size in spans
        ]
        return [pad(cotangent, 0, padding)]

    def batch(
        self,
        axis: BatchAxis,
        xs: Sequence[Array],
        dims: Sequence[int],
        *,
        start_indices: Shape,
        limit_indices: Shape,
        strides: Shape | None,
    ) -> tuple[Array, int]:
        [x], [dim] = xs, dims
        steps = strides and inserted(strides, dim, 1)
        return static_slice(
            x, inserted(start_indices, dim, 0), inserted(limit_indices, dim, axis.size), steps
        ), dim

    def lower(
        self,
        k: Builder,
        out: ShapedArray,
        x: Tensor,
        *,
        start_indices: Shape,
        limit_indices: Shape,
        strides: Shape | None,
    ) -> Tensor:
        steps = strides or (1,) * out.ndim
        return k.compute(
            out.shape,
            lambda at: x[[start + i * step for start, i, step in zip(start_indices, at, steps, strict=True)]],
        )


def _spread(count: int, gap: int) -> int:
    return count + larger(count - 1, 0) * gap


class Pad(Builtin):
    def result_type(self, x: ShapedArray, fill: ShapedArray, *, padding_config: Padding) -> ShapedArray:
        spans = zip(x.shape, padding_config, strict=False)
        shape = tuple(low + _spread(size, gap) + high for size, (low, high, gap) in spans)
        counts = [*shape, *(gap for _, _, gap in padding_config)]
        if fill.shape or len(padding_config) != x.ndim or any(count < 0 for count in counts):
            raise ValueError(
                f"pad: cannot pad {x} by {padding_config} with {fill}. Give a scalar, and for each axis "
                "(before, after, between), such that neither `between` nor the resulting size is negative."
            )
        return derived_type(shape, self.common_dtype(x, fill), [x, fill])

    def evaluate(self, x: NDArray[Any], fill: NDArray[Any], *, padding_config: Padding) -> Any:
        shape, inside, kept = [], [], []
        for size, (low, high, gap) in zip(x.shape, padding_config, strict=True):
            end = max(low, 0) + _spread(size, gap)
            shape.append(end + max(high, 0))
            inside.append(slice(max(low, 0), end, gap + 1))
            kept.append(slice(max(-low, 0), end + high))
        out = np.full(shape, fill)
        out[tuple(inside)] = x
        return out[tuple(kept)]

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        padding = params["padding_config"]
        return lambda dx: pad(dx, 0, padding), lambda dfill: pad(full(primals[0].aval, 0), dfill, padding)

    def transpose(
        self, cotangent: Array, x: Any, fill: Any, *, padding_config: Padding
    ) -> list[Array | None]:
        x_cotangent = fill_cotangent = None
        if is_undefined_primal(x):
            trimmed = pad(cotangent, 0, [(-low, -high, 0) for low, high, _ in padding_config])
            steps = [gap + 1 for _, _, gap in padding_config]
            x_cotangent = strided_box(trimmed, [0] * trimmed.ndim, x.aval.shape, steps)
        if is_undefined_primal(fill):
            outside = select(_inside(x.aval.shape, padding_config), 0, cotangent)
            fill_cotangent = reduce_sum(outside, range(cotangent.ndim))
        return [x_cotangent, fill_cotangent]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, *, padding_config: Padding
    ) -> tuple[Array, int]:
        if dims[0] is not None and dims[1] is None:
            return pad(xs[0], xs[1], inserted(padding_config, dims[0], (0, 0, 0))), dims[0]
        x, fill = all_batched_in_front(axis, xs, dims)
        padding = [(0, 0, 0), *padding_config]
        padded = pad(x, 0, padding)
        return select(_inside(x.shape, padding), padded, broadcast_in_dim(fill, padded.shape, (0,))), 0

    def lower(
        self, k: Builder, out: ShapedArray, x: Tensor, fill: Tensor, *, padding_config: Padding
    ) -> Tensor:
        def element(at: Indices) -> Expr:
            positions, tests = [], []
            for i, size, (low, _, gap) in zip(at, x.shape, padding_config, strict=True):
                positions.append((i - low) // (gap + 1))
                tests += [i >= low, i < low + _spread(size, gap), ((i - low) % (gap + 1)).equals(0)]
            # Spread elements have to be gathered, which is worth a branch where they are few.
            is_sparse = (
                any(gap for _, _, gap in padding_config)
                and 16 * typical(x.size) < typical(out.size)
                and x.dtype not in dtypes.COMPLEX
            )
            return (scalar.rarely if is_sparse else scalar.select)(
                scalar.all_of(*tests), x[positions], fill[()]
            )

        return k.compute(out.shape, element)


def _inside(shape: Shape, padding: Padding) -> Array:
    return pad(broadcast_in_dim(constant(True, dtypes.BOOL), shape, ()), False, padding)


class Concatenate(Builtin):
    def result_type(self, *parts: ShapedArray, dimension: int) -> ShapedArray:
        check_axes(self.name, [dimension], parts[0])
        if len({(part.ndim, without(part.shape, [dimension])) for part in parts}) > 1:
            raise TypeError(
                f"Cannot concatenate arrays of shapes {', '.join(str(part.shape) for part in parts)} along "
                f"axis {dimension}. They must agree in rank and in every other axis."
            )
        shape = inserted(
            without(parts[0].shape, [dimension]), dimension, sum(x.shape[dimension] for x in parts)
        )
        return derived_type(shape, self.common_dtype(*parts), parts)

    def evaluate(self, *parts: NDArray[Any], dimension: int) -> NDArray[Any]:
        return np.concatenate(parts, dimension)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        out = self.apply(*primals, **params)
        if all(type(tangent) is Zero for tangent in tangents):
            return out, Zero.from_primal_value(out)
        return out, self.apply(*map(instantiate_zeros, tangents), **params)

    def transpose(self, cotangent: Array, *parts: Any, dimension: int) -> list[Array | None]:
        ends = accumulate(part.aval.shape[dimension] for part in parts)
        return [
            slice_in_dim(cotangent, end - part.aval.shape[dimension], end, dimension)
            if is_undefined_primal(part)
            else None
            for part, end in zip(parts, ends, strict=True)
        ]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, *, dimension: int
    ) -> tuple[Array, int]:
        return concatenate(all_batched_in_front(axis, xs, dims), dimension + 1), 0

    def lower(self, k: Builder, out: ShapedArray, *parts: Tensor, dimension: int) -> Tensor:
        return k.concatenate(parts, dimension)


slice_p = builtin(Slice("slice"))
pad_p = builtin(Pad("pad"))
concatenate_p = builtin(Concatenate("concatenate"))


def static_slice(
    x: Array, starts: Sequence[int], limits: Sequence[int], strides: Sequence[int] | None = None
) -> Array:
    """Return the box of `x` from `starts` up to `limits`."""
    steps = None if strides is None or all(step == 1 for step in strides) else tuple(strides)
    starts, limits = tuple(starts), tuple(limits)
    if limits == x.shape and not steps and starts == (0,) * x.ndim:
        return x
    return slice_p.apply(x, start_indices=starts, limit_indices=limits, strides=steps)


def slice_in_dim(x: Array, start: int, limit: int, axis: int = 0, stride: int = 1) -> Array:
    """Return a range of `x` along one axis."""
    starts, limits, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], limits[axis], steps[axis] = start, limit, stride
    return static_slice(x, starts, limits, steps)


def span_of(x: Array, start: int, length: int, axis: int = 0, stride: int = 1) -> Array:
    """Return `length` elements of an axis, `stride` apart. They must exist, but that need not be provable."""
    limit, size = start + (length - 1) * stride + 1, x.shape[axis]
    if not (at_most(0, start) and at_most(start, limit) and at_most(limit, size)):
        edges = -start, start + length * stride - size, 0
        x = pad(x, 0, [edges if at == axis else (0, 0, 0) for at in range(x.ndim)])
        start, limit = 0, length * stride
    return slice_in_dim(x, start, limit, axis, stride)


def strided_box(x: Array, starts: Sequence[int], shape: Sequence[int], strides: Sequence[int]) -> Array:
    """Like `span_of`, for all axes at once."""
    spans = list(zip(starts, shape, strides, strict=True))
    if not is_symbolic(*x.shape, *starts, *shape):
        return static_slice(
            x, starts, [start + _spread(size, step - 1) for start, size, step in spans], strides
        )
    for axis, (start, size, step) in enumerate(spans):
        x = span_of(x, start, size, axis, step)
    return x


def pad(x: Array, fill: Array | float, padding: Padding) -> Array:
    """Return `x` with the scalar `fill` put before, after and between its elements."""
    if len(padding) == x.ndim and all(low == high == gap == 0 for low, high, gap in padding):
        return x
    value = fill if isinstance(fill, Array) else full(x.aval.update(()), fill)
    return pad_p.apply(x, value, padding_config=tuple(map(tuple, padding)))


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    """Return the arrays joined along an axis."""
    return parts[0] if len(parts) == 1 else concatenate_p.apply(*parts, dimension=axis)
