"""Partial evaluation: what depends only on known values runs at once, and the rest is recorded."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import Flags, any_of, as_flags, interleave, partition
from pullback.core.primitive import Primitive
from pullback.core.pruning import dce_jaxpr
from pullback.core.staging import StagingTrace, StagingTracer, hoist_tracers, stage
from pullback.core.tracing import Trace, ambient
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array


class PartialEvalTrace(StagingTrace):
    """Its tracers are the unknown values. Known ones stay as they are, and become the program's constants."""

    def __init__(self, parent_trace: Trace) -> None:
        super().__init__()
        self.parent_trace, self.name = parent_trace, "linearization"

    def is_unknown(self, value: Any) -> bool:
        """Tell whether `value` depends on an unknown argument."""
        return type(value) is StagingTracer and value._trace is self

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if not any(map(self.is_unknown, args)):
            return self.parent_trace.process_primitive(primitive, args, params)
        if primitive.partial_eval is not None:
            return self.parent_trace.call(primitive.partial_eval, self, args, params)
        return self.record(primitive, args, params)

    def split(self, jaxpr: Jaxpr, unknown: Flags, instantiate: bool | Flags) -> "Split":
        """Return the halves that a trace of this kind makes of a program that a primitive contains."""
        return split_jaxpr(jaxpr, unknown, instantiate, type(self))


class HoistingTrace(PartialEvalTrace):
    """For an unknown half that is not linear and may be transformed again, which needs its custom rules."""

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if primitive.name in ("jit", "scan", "cond") or not any(map(self.is_unknown, args)):
            return super().process_primitive(primitive, args, params)
        return StagingTrace.process_primitive(self, primitive, args, params)


def partial_eval(
    function: Callable[..., Sequence[Any]],
    args: Sequence[Any],
    instantiate: bool | Sequence[bool] = False,
    kind: type[PartialEvalTrace] = PartialEvalTrace,
) -> tuple[list[Any], Flags, Jaxpr]:
    """Return the known results, which results are unknown, and the program that computes those.

    An unknown argument is given by its type. Results marked in `instantiate` count as unknown.
    """
    trace = kind(ambient.trace)
    with trace:
        inputs = [trace.new_argument(arg) if type(arg) is ShapedArray else arg for arg in args]
        results = list(map(as_array, function(*inputs)))
    unknown = any_of(as_flags(instantiate, len(results)), list(map(trace.is_unknown, results)))
    known_results, unknown_results = partition(unknown, results)
    return known_results, unknown, trace.to_jaxpr(unknown_results)


class Split(NamedTuple):
    """A program in two halves. Residuals are the values that the first hands to the second."""

    # From the known arguments to the known results, and then the residuals that are neither.
    known: Jaxpr
    # From the residuals and the unknown arguments to the unknown results.
    unknown: Jaxpr
    unknown_results: Flags
    # Where each residual stands among the arguments of `known` followed by its results.
    sources: tuple[int, ...]

    def residuals(self, known_args: Sequence[Any], known_results: Sequence[Any]) -> list[Any]:
        """Pick the residuals from the arguments and the results of the known half."""
        values = [*known_args, *known_results]
        return [values[source] for source in self.sources]


@per_jaxpr
def split_jaxpr(
    jaxpr: Jaxpr, unknown: Flags, instantiate: bool | Flags, kind: type[PartialEvalTrace] = PartialEvalTrace
) -> Split:
    """Return the halves of a program of which the flagged arguments are unknown."""
    known_avals, unknown_avals = partition(unknown, jaxpr.in_avals)
    rest: list[Any] = []

    def known_half(*known_args: Array) -> list[Array]:
        args = interleave(unknown, list[Any](known_args), unknown_avals)
        results, unknown_results, staged = partial_eval(jaxpr_as_fun(jaxpr), args, instantiate, kind)
        staged, residuals = hoist_tracers(dce_jaxpr(staged, True, instantiate=True)[0])
        places = {id(value): place for place, value in reversed(list(enumerate([*known_args, *results])))}
        for residual in residuals:
            if id(residual) not in places:
                places[id(residual)] = len(known_args) + len(results)
                results.append(residual)
        rest.extend([staged, unknown_results, tuple([places[id(residual)] for residual in residuals])])
        return results

    return Split(stage(known_half, known_avals), *rest)
