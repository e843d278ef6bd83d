"""The trace that records primitives in a jaxpr instead of running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pullback.core.config import settings
from pullback.core.jaxpr import Atom, DebugInfo, Jaxpr, JaxprEqn, Literal, Var, check_jaxpr
from pullback.core.lists import partition
from pullback.core.primitive import Primitive, as_list
from pullback.core.source import users_source
from pullback.core.tracing import Trace, Tracer, ambient
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array


class StagingTracer(Tracer):
    """A variable of the jaxpr that is being recorded."""

    __slots__ = ("atom",)
    _trace: StagingTrace

    def __init__(self, trace: StagingTrace, atom: Atom) -> None:
        self._trace, self.atom, self.aval = trace, atom, atom.aval

    def origin(self) -> str:
        return self._trace.explain(self.atom)


class StagingTrace(Trace):
    """Records every primitive. Values from outside become the program's constants."""

    def __init__(self, debug_info: DebugInfo | None = None) -> None:
        self.debug_info = debug_info
        self.name = f"{debug_info.traced_for} of {debug_info.func_name}" if debug_info else "staging"
        self.invars: list[Var] = []
        self.eqns: list[JaxprEqn] = []
        # Keyed by identity, since arrays have no hash; holding the value keeps its identity unique.
        self.constants: dict[int, tuple[Var, Any]] = {}

    def new_argument(self, aval: ShapedArray) -> Any:
        """Add an argument to the program and return its tracer."""
        self.invars.append(Var(aval))
        return StagingTracer(self, self.invars[-1])

    def atom(self, value: Any) -> Atom:
        """Return the program's name for an array or a tracer."""
        if type(value) is Array:
            if not value.aval.shape:
                return Literal(value, value.aval)
        elif value._trace is self:
            return value.atom  # type: ignore[no-any-return]
        if id(value) not in self.constants:
            if isinstance(value, StagingTracer) and value._trace.finished:
                raise value.escape_error()
            self.constants[id(value)] = Var(value.aval), value
        return self.constants[id(value)][0]

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if ambient.fold_constants and all(type(arg) is Array for arg in args):
            return ambient.eager.process_primitive(primitive, args, params)
        if primitive.stage is not None:
            return self.call(primitive.stage, self, args, params)
        return self.record(primitive, args, params)

    def record(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        """Append one equation and return tracers for its results."""
        avals = [arg.aval for arg in args]
        for aval in avals:
            if aval.varying and not primitive.declares_varying:
                result, effects = _varying_with_operands(primitive, avals, params)
                break
        else:
            result, effects = primitive.abstract_eval(*avals, **params)
        outvars = [Var(aval) for aval in result] if primitive.multiple_results else [Var(result)]
        invars = [self.atom(arg) for arg in args]
        # A program that a library stages may serve many callers, so it records none of their lines.
        source = ambient.source or users_source(stage.__code__)
        source = source.derivative() if ambient.in_derivative and source else source
        self.eqns.append(JaxprEqn(invars, outvars, primitive, params, effects, source))
        if primitive.multiple_results:
            return [StagingTracer(self, var) for var in outvars]
        return StagingTracer(self, outvars[0])

    def to_jaxpr(self, results: Sequence[Any]) -> Jaxpr:
        """Return the program that computes `results`."""
        outvars = [self.atom(as_array(result)) for result in results]
        constvars = [var for var, _ in self.constants.values()]
        consts = [value for _, value in self.constants.values()]
        jaxpr = Jaxpr(constvars, self.invars, outvars, self.eqns, None, self.debug_info, consts)
        if settings.enable_checks:
            check_jaxpr(jaxpr)
        return jaxpr

    def explain(self, atom: Atom) -> str:
        """Say where a value was made and which arguments it depends on."""
        needed = {atom} if isinstance(atom, Var) else set()
        source = None
        for eqn in reversed(self.eqns):
            if needed.intersection(eqn.outvars):
                source = source or eqn.source_info
                needed.update(operand for operand in eqn.invars if isinstance(operand, Var))
        names = self.debug_info.name_arguments() if self.debug_info else ()
        used = [name for name, var in zip(names, self.invars, strict=False) if var in needed]
        cause = (
            f"depends on the argument {', '.join(used)}" if used else "is not known until the program runs"
        )
        return f"The value {cause} in {self.name}{f'. It was made at {source.quoted()}' if source else '.'}"


def _varying_with_operands(primitive: Primitive, avals: Sequence[ShapedArray], params: dict[str, Any]) -> Any:
    """Like `abstract_eval`, for a rule that need not know of mesh axes."""
    axes = frozenset().union(*[aval.varying for aval in avals])
    result, effects = primitive.abstract_eval(*[aval.varying_over(frozenset()) for aval in avals], **params)
    results = [aval.varying_over(aval.varying | axes) for aval in as_list(primitive, result)]
    return results if primitive.multiple_results else results[0], effects


def stage(
    function: Callable[..., Sequence[Any]], avals: Sequence[ShapedArray], debug_info: DebugInfo | None = None
) -> Jaxpr:
    """Record a function from arrays to a sequence of arrays. The jaxpr's consts may be outer tracers."""
    trace = StagingTrace(debug_info)
    outer, ambient.source = ambient.source, None
    try:
        with trace:
            return trace.to_jaxpr(function(*[trace.new_argument(aval) for aval in avals]))
    finally:
        ambient.source = outer


def hoist_constants(jaxpr: Jaxpr) -> tuple[Jaxpr, list[Any]]:
    """Return the program with its constants as its first arguments, and their values."""
    if not jaxpr.consts:
        return jaxpr, []
    return jaxpr.replace(constvars=(), consts=(), invars=jaxpr.all_invars), jaxpr.consts


def hoist_tracers(jaxpr: Jaxpr) -> tuple[Jaxpr, list[Any]]:
    """Like `hoist_constants`, but the program keeps its concrete constants."""
    traced = [isinstance(const, Tracer) for const in jaxpr.consts]
    if not any(traced):
        return jaxpr, []
    constvars, hoisted = partition(traced, jaxpr.constvars)
    consts, tracers = partition(traced, jaxpr.consts)
    return jaxpr.replace(constvars=constvars, consts=consts, invars=hoisted + jaxpr.invars), tracers
