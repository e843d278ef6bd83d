"""Keeps a batch's member from taking `while` steps, or having effects, where it is only carried along.

That happens in a branch that it did not select and in a loop that it has finished. A loop may never end on
its values there, and its results are discarded. A primitive that needs it has a rule
`guarded(taken, operands, params) -> (operands, params)`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr, subjaxprs
from pullback.core.primitive import Primitive
from pullback.core.staging import stage
from pullback.core.tracing import Trace, ambient
from pullback.core.types import array_type
from pullback.core.values import Array


def run_guarded(taken: Array, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function whose loops take steps, and whose callbacks run, only if the scalar `taken` is true."""
    return _GuardTrace(ambient.trace, taken).call(function, *args)


@per_jaxpr
def needs_guard(jaxpr: Jaxpr) -> bool:
    """Tell whether a program has effects or `while` loops."""
    has_while = any(eqn.primitive.name == "while" for eqn in jaxpr.eqns)
    return bool(jaxpr.effects) or has_while or any(map(needs_guard, subjaxprs(jaxpr)))


@per_jaxpr
def guarded_jaxpr(jaxpr: Jaxpr, is_test: bool = False) -> Jaxpr:
    """Return the program with `taken` as a new first argument. A loop's test fails where that is false."""

    def guarded(taken: Array, *args: Array) -> Any:
        results = run_guarded(taken, jaxpr_as_fun(jaxpr), *args)
        return [taken & results[0]] if is_test else results

    return stage(guarded, [array_type((), dtypes.BOOL), *jaxpr.in_avals])


class _GuardTrace(Trace):
    def __init__(self, parent_trace: Trace, taken: Array) -> None:
        self.parent_trace, self.taken = parent_trace, taken

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if rule := getattr(primitive, "guarded", None):
            args, params = rule(self.taken, args, params)
        return self.parent_trace.process_primitive(primitive, args, params)
