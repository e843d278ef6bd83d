"""Keeps a member of a batch out of the `while` loops of a branch that it did not select.

Such a loop may never end on that member's values. Its results are discarded, so it can stop at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr, subjaxprs
from pullback.core.lists import cut
from pullback.core.primitive import Primitive
from pullback.core.staging import stage
from pullback.core.tracing import Trace, ambient
from pullback.core.types import array_type
from pullback.core.values import Array
from pullback.transforms.calls import Call
from pullback.transforms.control_flow.scan_primitive import scan_p
from pullback.transforms.control_flow.while_primitive import while_p, while_params


def run_guarded(taken: Array, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function whose loops take steps only if the scalar `taken` is true."""
    return _GuardTrace(ambient.trace, taken).call(function, *args)


@per_jaxpr
def _has_while(jaxpr: Jaxpr) -> bool:
    return any(eqn.primitive is while_p for eqn in jaxpr.eqns) or any(map(_has_while, subjaxprs(jaxpr)))


@per_jaxpr
def _guarded(jaxpr: Jaxpr, is_test: bool = False) -> Jaxpr:
    """Return the program with `taken` as a new first argument."""

    def guarded(taken: Array, *args: Array) -> Any:
        results = run_guarded(taken, jaxpr_as_fun(jaxpr), *args)
        return [taken & results[0]] if is_test else results

    return stage(guarded, [array_type((), dtypes.BOOL), *jaxpr.in_avals])


class _GuardTrace(Trace):
    def __init__(self, parent_trace: Trace, taken: Array) -> None:
        self.parent_trace, self.taken = parent_trace, taken

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        taken = self.taken
        if primitive is while_p:
            test_consts, rest = cut(args, params["cond_nconsts"])
            args = [taken, *test_consts, taken, *rest]
            params = while_params(_guarded(params["cond_jaxpr"], True), _guarded(params["body_jaxpr"]))
        elif "subfuns" in params:
            args, params = (
                [taken, *args],
                params | {"subfuns": primitive.with_extra_operand(params["subfuns"], run_guarded)},
            )  # type: ignore[attr-defined]
        elif primitive.name == "cond" and any(map(_has_while, params["branches"])):
            args, params = [args[0], taken, *args[1:]], {"branches": tuple(map(_guarded, params["branches"]))}
        elif (primitive is scan_p or isinstance(primitive, Call)) and _has_while(params["jaxpr"]):
            args, params = [taken, *args], params | {"jaxpr": _guarded(params["jaxpr"])}
            if primitive is scan_p:
                params["num_consts"] += 1
        return self.parent_trace.process_primitive(primitive, args, params)
