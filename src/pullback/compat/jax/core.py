"""`jax.core`, with the names that JAX has since dropped from it and that libraries still use."""

from pullback.extend.core import (
    AbstractValue,
    Atom,
    ShapedArray,
    Trace,
    Tracer,
    TraceTag,
    concrete_or_error,
    eval_context,
    eval_jaxpr,
    is_concrete,
    set_current_trace,
    take_current_trace,
)
from pullback.transforms.scopes import ensure_compile_time_eval

__all__ = [
    "AbstractValue",
    "Atom",
    "ShapedArray",
    "Trace",
    "TraceTag",
    "Tracer",
    "concrete_or_error",
    "ensure_compile_time_eval",
    "eval_context",
    "eval_jaxpr",
    "is_concrete",
    "set_current_trace",
    "take_current_trace",
]
