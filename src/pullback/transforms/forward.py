"""Forward-mode differentiation: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from pullback.core import dtypes
from pullback.core.errors import UnexpectedTracerError
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import Flags, as_flags, cut
from pullback.core.primitive import Primitive
from pullback.core.staging import stage
from pullback.core.tracing import Trace, Tracer, TraceTag, ambient, known_value
from pullback.core.types import ShapedArray
from pullback.core.values import Array, Value, as_array
from pullback.core.zeros import Zero
from pullback.primitives.structure import instantiate_zeros
from pullback.primitives.varying import vary


class JVPTracer(Tracer):
    """A value and its tangent."""

    __slots__ = carried = ("primal", "tangent")
    _trace: JVPTrace

    def __init__(self, trace: JVPTrace, primal: Any, tangent: Any) -> None:
        self._trace, self.primal, self.tangent = trace, primal, tangent
        self.aval = primal.aval

    def known_value(self) -> Array | None:
        return known_value(self.primal)

    def origin(self) -> str:
        if isinstance(self.primal, Tracer) and self.known_value() is None:
            return self.primal.origin()
        return (
            "The value is being differentiated, and its derivative would be lost; lax.stop_gradient drops it."
        )

    def escape_error(self) -> Exception:
        return super().escape_error() if self._trace.finished else closed_over_error()


def closed_over_error() -> Exception:
    """Return the error for a derivative that would bypass a custom rule."""
    return UnexpectedTracerError(
        "A function with a custom derivative closes over a value that is being differentiated, and its rule "
        "says nothing of that value. Pass the value as an argument, or use jax.closure_convert."
    )


class JVPTrace(Trace):
    """Applies each primitive's JVP rule under the parent trace."""

    name = "differentiation"

    def __init__(self, parent_trace: Trace, tag: TraceTag) -> None:
        self.parent_trace, self.tag = parent_trace, tag

    def owns(self, value: Any) -> bool:
        """Tell whether `value` carries a tangent of this differentiation."""
        return type(value) is JVPTracer and value._trace.tag is self.tag

    def split(self, value: Any) -> tuple[Any, Any]:
        """Return the primal and the tangent of an array."""
        return (
            (value.primal, value.tangent) if self.owns(value) else (value, Zero(value.aval.to_tangent_aval()))
        )

    def join(self, primal: Any, tangent: Any) -> Any:
        """Return the value that has this tangent."""
        if not isinstance(primal, Value):
            primal = as_array(primal)
        if type(tangent) is Zero or primal.aval.dtype not in dtypes.INEXACT:
            return primal
        if primal.aval.varying:
            return JVPTracer(self, primal, vary(as_array(tangent), primal.aval.varying))
        return JVPTracer(self, primal, tangent if isinstance(tangent, Value) else as_array(tangent))

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        if not any(map(self.owns, args)):
            return self.parent_trace.process_primitive(primitive, args, params)
        if primitive.jvp is None:
            raise primitive.missing("Differentiation rule", "ad.primitive_jvps")
        primals, tangents = zip(*map(self.split, args), strict=True)
        out, tangent = self.parent_trace.call(primitive.jvp, primals, tangents, **params)
        return list(map(self.join, out, tangent)) if primitive.multiple_results else self.join(out, tangent)


def jvp_flat(
    function: Callable[..., Sequence[Any]], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[Any], list[Any], JVPTrace]:
    """Return a flat function's results, their tangents, which may be `Zero`, and the finished trace."""
    trace = JVPTrace(ambient.trace, TraceTag())
    with trace:
        pairs = [trace.split(out) for out in function(*map(trace.join, primals, tangents))]
    return [primal for primal, _ in pairs], [tangent for _, tangent in pairs], trace


def nonzero_flags(tangents: Sequence[Any]) -> Flags:
    """Tell which tangents are not symbolic zeros."""
    return tuple([type(tangent) is not Zero for tangent in tangents])


def nonzeros(tangents: Sequence[Any], flags: Sequence[bool] | None = None) -> list[Any]:
    """Return the tangents that are not symbolic zeros, or, as arrays, those that `flags` picks."""
    return [instantiate_zeros(tangent) for tangent in compress(tangents, flags or nonzero_flags(tangents))]


def with_zeros(flags: Sequence[bool], tangents: Sequence[Any], avals: Sequence[ShapedArray]) -> list[Any]:
    """Undo `nonzeros`, given the types of the primals."""
    given = iter(tangents)
    return [
        next(given) if flag else Zero(aval.to_tangent_aval()) for flag, aval in zip(flags, avals, strict=True)
    ]


def wanted_or_nonzero(wanted: bool | Flags, tangents: Sequence[Any]) -> Flags:
    """Tell which tangents a transformed jaxpr returns."""
    pairs = zip(as_flags(wanted, len(tangents)), tangents, strict=True)
    return tuple(
        [type(each) is not Zero or (flag and each.aval.dtype in dtypes.INEXACT) for flag, each in pairs]
    )


@per_jaxpr
def jvp_jaxpr(jaxpr: Jaxpr, nonzero: Flags, instantiate: bool | Flags) -> tuple[Jaxpr, Flags]:
    """Return the program from primals and nonzero tangents to the same, and which results have tangents."""
    avals, flags = jaxpr.in_avals, list[bool]()

    def differentiated(*args: Array) -> list[Array]:
        primals, tangents = cut(args, len(avals))
        outs, tangents, _ = jvp_flat(jaxpr_as_fun(jaxpr), primals, with_zeros(nonzero, tangents, avals))
        flags.extend(wanted_or_nonzero(instantiate, tangents))
        return outs + nonzeros(tangents, flags)

    tangent_avals = [aval.to_tangent_aval() for aval in compress(avals, nonzero)]
    return stage(differentiated, avals + tangent_avals), tuple(flags)
