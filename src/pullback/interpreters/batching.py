"""A primitive's rule under `vmap`. A batch dimension of None means that the whole batch shares the value."""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.core.primitive import BatchAxis, Primitive, Rule, RuleTable
from pullback.core.values import Array, as_array
from pullback.primitives.elementwise import batch_elementwise
from pullback.primitives.structure import batch_at
from pullback.transforms.batching import Dims

__all__ = [
    "axis_primitive_batchers",
    "bdim_at_front",
    "broadcast",
    "defbroadcasting",
    "defvectorized",
    "fancy_primitive_batchers",
    "primitive_batchers",
]


class _BatchingTable(RuleTable):
    """Its rules take the axis first, and are called even if no operand is batched."""

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        primitive.batch, primitive.always_batches = rule, True

    def __delitem__(self, primitive: Primitive) -> None:
        primitive.batch, primitive.always_batches = None, False


class _Front:
    """Takes rules that want something else than the axis before `(operands, dims, **params)`."""

    def __init__(self, leading: Callable[[BatchAxis], tuple[Any, ...]], always_batches: bool) -> None:
        self._leading, self._always_batches = leading, always_batches

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        def batch(axis: BatchAxis, xs: Sequence[Array], dims: Dims, /, **params: Any) -> Any:
            return rule(*self._leading(axis), xs, dims, **params)

        primitive.batch, primitive.always_batches = batch, self._always_batches


fancy_primitive_batchers = _BatchingTable("batch")
primitive_batchers = _Front(lambda axis: (), always_batches=False)
axis_primitive_batchers = _Front(lambda axis: (axis.size, axis.name, None), always_batches=True)


def bdim_at_front(x: Any, bdim: int | None, size: int, mesh_axis: object = None) -> Array:
    """Return `x` with its batch along the first axis, repeated `size` times if it has none."""
    return batch_at(as_array(x), bdim, size)


def broadcast(x: Any, sz: int, axis: int, mesh_axis: object = None) -> Array:
    """Return `x` repeated `sz` times along a new axis."""
    return batch_at(as_array(x), None, sz, axis)


def defbroadcasting(prim: Primitive) -> None:
    """Batch an elementwise primitive whose operands are scalars or broadcast along axes of size 1."""
    primitive_batchers[prim] = lambda xs, dims, /, **params: batch_elementwise(prim, xs, dims, params)


def defvectorized(prim: Primitive) -> None:
    """Batch an elementwise primitive whose operands all have one shape."""

    def batch(xs: Sequence[Array], dims: Dims, /, **params: Any) -> tuple[Any, Any]:
        size, common = next((x.shape[dim], dim) for x, dim in zip(xs, dims) if dim is not None)
        out = prim.bind(*[batch_at(x, dim, size, common) for x, dim in zip(xs, dims)], **params)
        return out, [common] * len(out) if prim.multiple_results else common

    primitive_batchers[prim] = batch
