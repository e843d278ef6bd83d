"""Keeps a batch's member from taking `while` steps, or having effects, where it is only carried along.

That happens in a branch that it did not select and in a loop that it has finished. A loop may never end on
its values there, and its results are discarded. A primitive that needs it has a rule
`guarded(taken, operands, params) -> (operands, params)`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr, subjaxprs
from pullback.core.primitive import BatchAxis, Primitive, builtin
from pullback.core.staging import stage
from pullback.core.tracing import Trace, ambient
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array
from pullback.primitives.base import Builtin, Partials
from pullback.primitives.elementwise import select
from pullback.primitives.reductions import argmax_p, reduce_max_p, reduce_or_p
from pullback.primitives.slicing import pad
from pullback.primitives.structure import broadcast_in_dim, broadcast_to, moveaxis


def run_guarded(taken: Array, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function whose loops take steps, and whose callbacks run, only if the scalar `taken` is true."""
    return _GuardTrace(ambient.trace, taken).call(function, *args)


@per_jaxpr
def needs_guard(jaxpr: Jaxpr) -> bool:
    """Tell whether a program has effects or `while` loops."""
    has_while = any(eqn.primitive.name == "while" for eqn in jaxpr.eqns)
    return bool(jaxpr.effects) or has_while or any(map(needs_guard, subjaxprs(jaxpr)))


@per_jaxpr
def guarded_jaxpr(jaxpr: Jaxpr, is_test: bool = False, stands_in: bool = False) -> Jaxpr:
    """Return the program with `taken` as a new first argument. A loop's test fails where that is false."""

    def guarded(taken: Array, *args: Array) -> Any:
        results = run_guarded(
            taken, jaxpr_as_fun(jaxpr), *(with_stand_ins(taken, args) if stands_in else args)
        )
        return [taken & results[0]] if is_test else results

    return stage(guarded, [array_type((), dtypes.BOOL), *jaxpr.in_avals])


class _GuardTrace(Trace):
    def __init__(self, parent_trace: Trace, taken: Array) -> None:
        self.parent_trace, self.taken = parent_trace, taken

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if rule := getattr(primitive, "guarded", None):
            args, params = rule(self.taken, args, params)
        return self.parent_trace.process_primitive(primitive, args, params)


class _AcrossBatch(Builtin):
    """Returns its last operand, but under `vmap` it looks at the other members of the batch."""

    def result_type(self, *avals: ShapedArray) -> ShapedArray:
        return avals[-1]

    def evaluate(self, *xs: Any) -> Any:
        return xs[-1]

    def lower(self, k: Builder, out: ShapedArray, *xs: Tensor) -> Tensor:
        return xs[-1]


class _GreatestInBatch(_AcrossBatch):
    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Any) -> Any:
        return self.apply(reduce_max_p.apply(pad(xs[0], 0, [(1, 0, 0)]), axes=(0,))), None


class _StandIn(_AcrossBatch):
    """Takes `taken` and a value. A member for which `taken` is false gets that of one for which it holds."""

    def partials(self, out: Array, /, *primals: Any, **params: Any) -> Partials:
        return None, lambda tangent: tangent

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Any) -> Any:
        taken, x = xs
        if None not in dims and axis.size:
            x, dims = moveaxis(x, dims[1], 0), (0, 0)
            first = x[argmax_p.apply(taken, axes=(0,), index_dtype=dtypes.INT32)]
            x = select(broadcast_in_dim(taken, x.shape, (0,)), x, broadcast_to(first, x.shape))
        return self.apply(reduce_or_p.apply(taken, axes=tuple(range(taken.ndim))), x), dims[1]


greatest_in_batch_p = builtin(_GreatestInBatch("greatest_in_batch"))
stand_in_p = builtin(_StandIn("stand_in"))


def greatest_in_batch(count: Array) -> Array:
    """Return the greatest value that a scalar, which is not negative, has for any member of any `vmap`."""
    return greatest_in_batch_p.apply(count)


def with_stand_ins(taken: Array, args: Sequence[Array]) -> list[Array]:
    """Give a member that is only carried along the operands of one that is not, so that it fails no check."""
    return [x if x.dtype is dtypes.float0 else stand_in_p.apply(taken, x) for x in args]
