"""The primitives that combine the members of a named axis."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

from pullback.core import dtypes
from pullback.core.primitive import BatchAxis, Primitive, builtin
from pullback.core.tracing import ambient
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array
from pullback.primitives.base import Builtin, Linear, Partials
from pullback.primitives.dynamic_slicing import ORIGIN, dynamic_slice
from pullback.primitives.elementwise import convert
from pullback.primitives.reductions import reduce_max_p, reduce_min_p
from pullback.primitives.structure import batch_at, iota, reduce_sum_p, squeeze


def _unbound(name: Hashable) -> NameError:
    return NameError(f"Found an unbound axis name: {name}. Call this inside vmap(..., axis_name={name!r}).")


def size_of_axis(name: Hashable) -> int:
    """Return the number of members along the innermost axis of this name."""
    for axis in reversed(ambient.axes):
        if axis.name == name:
            return axis.size
    raise _unbound(name)


class Collective(Builtin):
    """Its param `axis_name` names the axis, and the `vmap` over that axis replaces it by `over_batch`."""

    always_batches = True

    def over_batch(self, size: int, *xs: Array) -> tuple[Array, int | None]:
        """Return the result and its batch axis, given operands that are batched in front."""
        raise NotImplementedError

    def impl(self, *args: Any, axis_name: Hashable, **params: Any) -> NoReturn:
        raise _unbound(axis_name)

    expand = impl

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Sequence[int | None], **params: Any) -> Any:
        if params["axis_name"] == axis.name:
            return self.over_batch(axis.size, *[batch_at(x, dim, axis.size) for x, dim in zip(xs, dims)])
        out = self.bind(*xs, **params)
        return out, None if not xs or dims[0] is None else dims[0] + out.ndim - xs[0].ndim


class AxisIndex(Collective):
    def result_type(self, *, axis_name: Hashable) -> ShapedArray:
        return array_type((), dtypes.INT32)

    def over_batch(self, size: int, *xs: Array) -> tuple[Array, int | None]:
        return iota(dtypes.INT32, (size,), 0), 0


class AxisReduction(Collective):
    def __init__(self, name: str, reduction: Primitive) -> None:
        super().__init__(name)
        self.reduction = reduction

    def result_type(self, x: ShapedArray, *, axis_name: Hashable) -> ShapedArray:
        return x

    def over_batch(self, size: int, *xs: Array) -> tuple[Array, int | None]:
        return self.reduction.apply(xs[0], axes=(0,)), None

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        attains = convert(primals[0] == out, out.dtype)
        return (lambda dx: psum_p.apply(dx * attains, **params) / psum_p.apply(attains, **params),)


class AxisSum(Linear, AxisReduction):
    def transpose(self, cotangent: Array, x: Any, *, axis_name: Hashable) -> list[Array]:
        return [self.apply(cotangent, axis_name=axis_name)]


class AllGather(Linear, Collective):
    """Stacks the values of all members along a new first axis."""

    def result_type(self, x: ShapedArray, *, axis_name: Hashable, axis_size: int) -> ShapedArray:
        return x.update((axis_size, *x.shape))

    def over_batch(self, size: int, *xs: Array) -> tuple[Array, int | None]:
        return xs[0], None

    def transpose(self, cotangent: Array, x: Any, *, axis_name: Hashable, axis_size: int) -> list[Array]:
        starts = [axis_index_p.apply(axis_name=axis_name), *[ORIGIN] * x.aval.ndim]
        return [
            squeeze(
                dynamic_slice(psum_p.apply(cotangent, axis_name=axis_name), starts, (1, *x.aval.shape)), [0]
            )
        ]


axis_index_p = builtin(AxisIndex("axis_index"))
psum_p = builtin(AxisSum("psum", reduce_sum_p))
pmax_p = builtin(AxisReduction("pmax", reduce_max_p))
pmin_p = builtin(AxisReduction("pmin", reduce_min_p))
all_gather_p = builtin(AllGather("all_gather"))
