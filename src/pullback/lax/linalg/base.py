"""What the primitives of linear algebra share."""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dimensions import at_most, is_symbolic, typical
from pullback.core.dtypes import INT32, DType
from pullback.core.errors import InconclusiveDimensionOperation
from pullback.core.primitive import BatchAxis, Primitive, as_list
from pullback.core.staging import stage
from pullback.core.tracing import ambient
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array
from pullback.lax.linalg import lapack
from pullback.lax.linalg.matrices import identity
from pullback.lax.linalg.unrolled import Member, Stack
from pullback.primitives.base import BatchDims
from pullback.primitives.structure import all_batched_in_front, iota, moveaxis, reshape
from pullback.runtime.eager import compiled_primitive
from pullback.runtime.hot import Plan, compiled_once_hot

# The shape and the dtype of each result for one member of the stack.
MemberTypes = Sequence[tuple[Shape, DType]]

# An unrolled solve of size 8 takes 0.1 µs, and LAPACK's 1 µs. Larger ones gain less and compile slowly.
LARGEST_UNROLLED = 8
# With this many members the vector lanes run across the stack, and sizes up to 16 still gain a factor of 5.
_SMALLEST_LONG_STACK = 64
# Calling LAPACK from Python for this many members takes milliseconds, so a few calls repay compiling.
_SMALLEST_COMPILED_STACK = 1024


class MatrixPrimitive(Primitive):
    """Acts on each member of a stack. All operands have the same leading axes, and floats have one dtype.

    A subclass defines `member_types` and `by_library`, and perhaps `unrolled` for small matrices.
    """

    multiple_results = calls_library = True
    # The axes that one member of each operand has.
    ranks: tuple[int, ...] = (2,)
    # The positions of the operands that hold pivots.
    index_operands: tuple[int, ...] = ()
    accepted = lapack.DTYPES
    largest_unrolled_in_stacks = 16
    # (dtype, *member shapes) -> `MemberTypes`, or raises if the shapes do not fit.
    member_types: Any = None
    # (batch shape, *arrays) -> a list of arrays. No operand is empty.
    by_library: Any = None
    # (stack, *members) -> a list of members.
    unrolled: Any = None

    def _returned(self, results: Sequence[Any]) -> Any:
        return list(results) if self.multiple_results else results[0]

    def _batch_shape(self, first: Any) -> Shape:
        return first.shape[: len(first.shape) - self.ranks[0]]  # type: ignore[no-any-return]

    def result_type(self, *avals: ShapedArray, **params: Any) -> Any:
        for position, (aval, rank) in enumerate(zip(avals, self.ranks, strict=True)):
            if aval.ndim < rank:
                raise TypeError(
                    f"Input {position} to {self.name} must have rank at least {rank}, but got {aval}. "
                    "Add the missing axes at the end."
                )
            is_index = position in self.index_operands
            if aval.dtype not in (accepted := {INT32} if is_index else self.accepted):
                raise TypeError(
                    f"{self.name} does not accept dtype {aval.dtype} at position {position}. "
                    f"Convert the operand to one of {', '.join(sorted(map(str, accepted)))}."
                )
        dtype, batch = avals[0].dtype, self._batch_shape(avals[0])
        if any(aval.dtype not in (dtype, INT32) for aval in avals):
            raise TypeError(
                f"lax.{self.name} requires arguments to have the same dtypes, got "
                f"{', '.join(str(aval.dtype) for aval in avals)}. Convert them, or use jax.scipy.linalg."
            )
        if any(aval.shape[: aval.ndim - rank] != batch for aval, rank in zip(avals, self.ranks, strict=True)):
            raise ValueError(
                f"{self.name}: the operands {', '.join(map(str, avals))} have different batch dimensions. "
                "Broadcast them first."
            )
        types = self.member_types(dtype, *[aval.shape[len(batch) :] for aval in avals], **params)
        varying = avals[0].varying.union(*[aval.varying for aval in avals])
        return self._returned([array_type(batch + shape, dtype, False, varying) for shape, dtype in types])

    def mismatch(self, remedy: str, *shapes: Shape) -> ValueError:
        """Return the error for members whose shapes do not fit together."""
        listed = " and ".join(map(str, shapes))
        return ValueError(f"Incompatible shapes for arguments to {self.name}: {listed}. {remedy}")

    def _defined(self, results: Sequence[ShapedArray], params: dict[str, Any], *operands: Array) -> Any:
        batch = self._batch_shape(operands[0])
        if all(x.aval.size for x in operands):
            return self.by_library(batch, *operands, **params)
        # All that is left of a factorization of nothing is a basis or an order, which may be any.
        return [
            identity(aval.shape, aval.dtype)
            if aval.ndim == len(batch) + 2
            else iota(aval.dtype, aval.shape, len(batch))
            for aval in results
        ]

    def _unrolls(self, operands: Sequence[Any], params: dict[str, Any]) -> bool:
        first, batch = operands[0], self._batch_shape(operands[0])
        is_long = typical(prod(batch)) >= _SMALLEST_LONG_STACK and first.dtype not in dtypes.COMPLEX
        largest = self.largest_unrolled_in_stacks if is_long else LARGEST_UNROLLED
        can_unroll = (
            self.unrolled is not None and not params.get("pivoting") and all(x.size for x in operands)
        )
        return can_unroll and all(at_most(size, largest) for size in first.shape[len(batch) :])

    def is_composed(self, operands: Sequence[Any], params: dict[str, Any]) -> bool:
        """Tell whether an eager call runs `by_library`. Long stacks of small matrices are compiled."""
        is_long = prod(self._batch_shape(operands[0])) >= _SMALLEST_COMPILED_STACK
        return not (is_long and self._unrolls(operands, params))

    def impl(self, *operands: Array, **params: Any) -> Any:
        key = self, tuple(params.items()), *[x.aval for x in operands]
        if (ambient.trace is not ambient.eager or settings.is_checked) and self.is_composed(operands, params):
            return self._returned(self._defined(_result_types(*key), params, *operands))
        return _plan(*key)(*operands)

    def lower(self, k: Builder, out: Any, *operands: Tensor, **params: Any) -> Any:
        if not self._unrolls(operands, params):
            if any(is_symbolic(*x.shape[len(x.shape) - rank :]) for x, rank in zip(operands, self.ranks)):
                raise InconclusiveDimensionOperation(f"The workspace of {self.name} depends on the sizes.")
            return self._returned(k.apply(partial(self._defined, as_list(self, out), params), *operands))
        stack = Stack(k, self._batch_shape(operands[0]))
        results = self.unrolled(stack, *[Member(stack, x) for x in operands], **params)
        return self._returned([member.tensor for member in results])

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any) -> tuple[Any, Any]:
        results = self.bind(*all_batched_in_front(axis, xs, dims), **params)
        return results, [0] * len(results) if self.multiple_results else 0


@lru_cache(maxsize=1024)
def _result_types(
    primitive: MatrixPrimitive, params: tuple[tuple[str, Any], ...], *avals: ShapedArray
) -> Any:
    return as_list(primitive, primitive.result_type(*avals, **dict(params)))


@lru_cache(maxsize=256)
def _plan(primitive: MatrixPrimitive, params: tuple[tuple[str, Any], ...], *avals: ShapedArray) -> Plan:
    results = _result_types(primitive, params, *avals)
    if not primitive.is_composed(avals, dict(params)):
        return compiled_primitive(primitive, avals, dict(params))
    definition = partial(primitive._defined, results, dict(params))
    plan = compiled_once_hot(definition, results, partial(stage, definition, avals), list)
    return lambda *operands: primitive._returned(plan(*operands))


class Solver(MatrixPrimitive):
    """Applies a linear map, which the other operands define, to each column or each row of the last."""

    multiple_results = False

    def acts_on_columns(self, params: dict[str, Any]) -> bool:
        """Tell whether the map acts from the left."""
        return True

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any) -> tuple[Any, Any]:
        *matrix_dims, dim = dims
        if dim is None or any(each is not None for each in matrix_dims):
            return super().batch(axis, xs, dims, **params)
        # One map serves the whole batch, whose members become more columns, or more rows.
        *operands, b = xs
        position = b.ndim - (2 if self.acts_on_columns(params) else 3)
        b = moveaxis(b, dim, position)
        joined = (*b.shape[:position], axis.size * b.shape[position + 1], *b.shape[position + 2 :])
        return reshape(self.bind(*operands, reshape(b, joined), **params), b.shape), position
