"""The cast that makes a value count as varying over mesh axes. It changes only the type."""

from collections.abc import Hashable, Sequence, Set
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.primitives.base import BatchDims, Linear


class VaryingCast(Linear):
    """Transposition sums a cotangent over the axes that its variable lacks, so this passes it on as it is."""

    declares_varying = True

    def result_type(self, x: ShapedArray, *, axes: tuple[Hashable, ...]) -> ShapedArray:
        return x.varying_over(x.varying.union(axes))

    def impl(self, x: Array, **params: Any) -> Array:
        return x

    expand = impl

    def transpose(self, cotangent: Array, x: Any, **params: Any) -> list[Array]:
        return [cotangent]

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any) -> Any:
        return self.bind(*xs, **params), dims[0]

    def lower(self, k: Builder, out: ShapedArray, x: Tensor, **params: Any) -> Tensor:
        return x


pvary_p = builtin(VaryingCast("pvary"))


def in_order(axes: Set[Hashable]) -> tuple[Hashable, ...]:
    """Return axis names in an order that is the same in every process."""
    return tuple(sorted(axes, key=str))


def vary(x: Array, axes: Set[Hashable]) -> Array:
    """Return `x` with a type that varies over at least these axes."""
    return x if axes <= x.aval.varying else pvary_p.apply(x, axes=in_order(axes - x.aval.varying))
