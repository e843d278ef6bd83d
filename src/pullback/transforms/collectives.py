"""The primitives that combine the members of a named axis: of a `vmap`'s batch, or of a mesh's devices."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.primitive import BatchAxis, Primitive, builtin
from pullback.core.tracing import NamedAxis, ambient
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array, constant
from pullback.primitives.base import BatchDims, Builtin, Linear, Partials
from pullback.primitives.elementwise import convert, select
from pullback.primitives.reductions import reduce_max_p, reduce_min_p
from pullback.primitives.structure import batch_at, broadcast_in_dim, iota, moveaxis, reduce_sum_p
from pullback.primitives.varying import VaryingCast, in_order, vary

# Pairs of a source and a destination.
Pairs = tuple[tuple[int, int], ...]


def _unbound(name: Hashable) -> NameError:
    return NameError(
        f"Found an unbound axis name: {name}. Call this inside a shard_map over a mesh with that axis, or "
        f"inside pmap or vmap with axis_name={name!r}."
    )


def named_axis(name: Hashable) -> NamedAxis:
    """Return the innermost axis of this name."""
    for axis in reversed(ambient.axes):
        if axis.name == name:
            return axis
    raise _unbound(name)


class Collective(Builtin):
    """Its param `axis_name` names the axis. A `vmap` over that replaces it by `over_batch`.

    Inside a `shard_map`, the builder's team of devices lowers it.
    """

    always_batches = True

    def over_batch(self, size: int, *xs: Array, **params: Any) -> tuple[Array, int | None]:
        """Return the result and its batch axis, given operands that are batched in front."""
        raise NotImplementedError

    def over_team(self, team: Any, *xs: Tensor, **params: Any) -> Tensor:
        """Return one device's result."""
        raise NotImplementedError

    def result_type(self, *avals: ShapedArray, **params: Any) -> ShapedArray:
        return avals[0]

    def impl(self, *args: Any, axis_name: Hashable, **params: Any) -> NoReturn:
        raise _unbound(axis_name)

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any) -> Any:
        if params["axis_name"] == axis.name:
            xs = [batch_at(x, dim, axis.size) for x, dim in zip(xs, dims)]
            return self.over_batch(axis.size, *xs, **params)
        if not xs or dims[0] is None:
            return self.bind(*xs, **params), None
        out = self.bind(moveaxis(xs[0], dims[0], xs[0].ndim - 1), **params)
        return out, out.ndim - 1

    def lower(self, k: Builder, out: ShapedArray, *xs: Tensor, **params: Any) -> Tensor:
        if k.team is None or params["axis_name"] not in k.team.sizes:
            raise _unbound(params["axis_name"])
        return self.over_team(k.team, *xs, **params)


class AxisIndex(Collective):
    def result_type(self, *avals: ShapedArray, **params: Any) -> ShapedArray:
        return array_type((), dtypes.INT32)

    def over_batch(self, size: int, *xs: Array, **params: Any) -> tuple[Array, int | None]:
        return iota(dtypes.INT32, (size,), 0), 0

    def over_team(self, team: Any, *xs: Tensor, **params: Any) -> Tensor:
        return team.coordinate(params["axis_name"])  # type: ignore[no-any-return]


class AxisReduction(Collective):
    def __init__(self, name: str, reduction: Primitive) -> None:
        super().__init__(name)
        self.reduction = reduction

    def over_batch(self, size: int, *xs: Array, **params: Any) -> tuple[Array, int | None]:
        return self.reduction.apply(xs[0], axes=(0,)), None

    def over_team(self, team: Any, *xs: Tensor, **params: Any) -> Tensor:
        return team.reduce(xs[0], params["axis_name"], self.reduction)  # type: ignore[no-any-return]

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        attains = convert(primals[0] == out, out.dtype)
        return (lambda dx: psum_p.apply(dx * attains, **params) / psum_p.apply(attains, **params),)


class AxisSum(Linear, AxisReduction):
    def transpose(self, cotangent: Array, x: Any, *, axis_name: Hashable) -> list[Array]:
        return [self.apply(cotangent, axis_name=axis_name)]


class InvariantSum(AxisSum):
    """The sum whose type says that it is the same on all devices, so that its transpose sends nothing."""

    declares_varying = True

    def result_type(self, *avals: ShapedArray, **params: Any) -> ShapedArray:
        return avals[0].varying_over(avals[0].varying - {params["axis_name"]})

    def transpose(self, cotangent: Array, x: Any, *, axis_name: Hashable) -> list[Array]:
        return [vary(cotangent, {axis_name})]


class InvariantCast(VaryingCast):
    """Types a value that is known to be the same on all `count` devices along `axes`. Each owes a share."""

    def result_type(self, x: ShapedArray, *, axes: tuple[Hashable, ...], **params: Any) -> ShapedArray:
        return x.varying_over(x.varying.difference(axes))

    def transpose(self, cotangent: Array, x: Any, **params: Any) -> list[Array]:
        return [vary(cotangent / params["count"], set(params["axes"]))]


class AllGather(Linear, Collective):
    """Stacks the values of all members along a new first axis."""

    def result_type(self, *avals: ShapedArray, **params: Any) -> ShapedArray:
        return avals[0].update((params["axis_size"], *avals[0].shape))

    def over_batch(self, size: int, *xs: Array, **params: Any) -> tuple[Array, int | None]:
        return xs[0], None

    def over_team(self, team: Any, *xs: Tensor, **params: Any) -> Tensor:
        return team.gather(xs[0], params["axis_name"])  # type: ignore[no-any-return]

    def transpose(self, cotangent: Array, x: Any, *, axis_name: Hashable, axis_size: int) -> list[Array]:
        return [reduce_sum_p.apply(all_to_all_p.apply(cotangent, axis_name=axis_name), axes=(0,))]


class AllToAll(Linear, Collective):
    """Row j of member i becomes row i of member j."""

    def over_batch(self, size: int, *xs: Array, **params: Any) -> tuple[Array, int | None]:
        return xs[0], 1

    def over_team(self, team: Any, *xs: Tensor, **params: Any) -> Tensor:
        return team.deal(xs[0], params["axis_name"])  # type: ignore[no-any-return]

    def transpose(self, cotangent: Array, x: Any, *, axis_name: Hashable) -> list[Array]:
        return [self.apply(cotangent, axis_name=axis_name)]


class Permute(Linear, Collective):
    """Sends a value along each pair of `perm`. A member that receives none gets zeros."""

    def over_batch(self, size: int, *xs: Array, **params: Any) -> tuple[Array, int | None]:
        sources = {destination: source for source, destination in params["perm"]}
        table = np.array([sources.get(member, -1) for member in range(size)])
        moved = xs[0][constant(table, dtypes.INT32)]
        if len(sources) < size:
            moved = select(broadcast_in_dim(constant(table >= 0, dtypes.BOOL), moved.shape, (0,)), moved, 0)
        return moved, 0

    def over_team(self, team: Any, *xs: Tensor, **params: Any) -> Tensor:
        return team.permute(xs[0], params["axis_name"], params["perm"])  # type: ignore[no-any-return]

    def transpose(self, cotangent: Array, x: Any, *, axis_name: Hashable, perm: Pairs) -> list[Array]:
        return [self.apply(cotangent, axis_name=axis_name, perm=tuple([pair[::-1] for pair in perm]))]


axis_index_p = builtin(AxisIndex("axis_index"))
psum_p = builtin(AxisSum("psum", reduce_sum_p))
psum_invariant_p = builtin(InvariantSum("psum_invariant", reduce_sum_p))
pmax_p = builtin(AxisReduction("pmax", reduce_max_p))
pmin_p = builtin(AxisReduction("pmin", reduce_min_p))
all_gather_p = builtin(AllGather("all_gather"))
all_to_all_p = builtin(AllToAll("all_to_all"))
ppermute_p = builtin(Permute("ppermute"))
invariant_p = builtin(InvariantCast("invariant"))


def as_cotangent_of(cotangent: Array, aval: ShapedArray) -> Array:
    """Return a cotangent that varies exactly as its variable does.

    An operation spreads an operand that is the same on all devices over those on which another one varies.
    The transpose of that is a sum.
    """
    for name in in_order(cotangent.aval.varying - aval.varying):
        cotangent = psum_invariant_p.apply(cotangent, axis_name=name)
    return vary(cotangent, aval.varying)
