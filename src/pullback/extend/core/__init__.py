"""Primitives, jaxprs and traces, for those who define operations or interpret programs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pullback.core.errors import InconclusiveDimensionOperation, JaxprTypeError
from pullback.core.jaxpr import (
    Atom,
    DebugInfo,
    DropVar,
    Jaxpr,
    JaxprEqn,
    Literal,
    Var,
    check_jaxpr,
    eval_jaxpr,
    jaxpr_as_fun,
    subjaxprs,
)
from pullback.core.jaxpr import jaxprs_in as jaxprs_in_params
from pullback.core.primitive import Effect, Primitive, no_effects
from pullback.core.source import Source, users_source
from pullback.core.tracing import Trace, Tracer, TraceTag, concrete_or_error, is_concrete
from pullback.core.types import AbstractValue, ShapedArray
from pullback.core.values import is_array_like as valid_jaxtype
from pullback.extend.core import primitives
from pullback.extend.core.traces import (
    eval_context,
    find_top_trace,
    get_opaque_trace_state,
    set_current_trace,
    take_current_trace,
)
from pullback.transforms.batching import mapped_aval, unmapped_aval

__all__ = [
    "AbstractValue",
    "Atom",
    "ClosedJaxpr",
    "DebugInfo",
    "DropVar",
    "Effect",
    "Effects",
    "InconclusiveDimensionOperation",
    "Jaxpr",
    "JaxprEqn",
    "JaxprTypeError",
    "Literal",
    "Primitive",
    "ShapedArray",
    "Trace",
    "TraceTag",
    "Tracer",
    "Var",
    "check_jaxpr",
    "concrete_or_error",
    "eval_context",
    "eval_jaxpr",
    "find_top_trace",
    "gensym",
    "get_opaque_trace_state",
    "is_concrete",
    "jaxpr_as_fun",
    "jaxprs_in_params",
    "mapped_aval",
    "new_jaxpr_eqn",
    "no_effects",
    "primal_dtype_to_tangent_dtype",
    "primitives",
    "set_current_trace",
    "subjaxprs",
    "take_current_trace",
    "unmapped_aval",
    "valid_jaxtype",
]

ClosedJaxpr = Jaxpr
Effects = frozenset[Effect]


def new_jaxpr_eqn(
    invars: Sequence[Atom],
    outvars: Sequence[Var],
    primitive: Primitive,
    params: dict[str, Any],
    effects: Iterable[Effect],
    source_info: Source | None = None,
) -> JaxprEqn:
    """Return an equation, which errors blame on the caller's line unless `source_info` is given."""
    return JaxprEqn(
        list(invars), list(outvars), primitive, params, frozenset(effects), source_info or users_source()
    )


def gensym() -> Callable[[ShapedArray], Var]:
    """Return a maker of new variables."""
    return Var


def primal_dtype_to_tangent_dtype(primal_dtype: Any) -> Any:
    """Return the dtype of the tangents of arrays of this dtype."""
    return ShapedArray((), primal_dtype).to_tangent_aval().dtype
