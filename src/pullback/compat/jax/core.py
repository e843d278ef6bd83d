"""`jax.core`. JAX has dropped `concrete_or_error` and `is_concrete` from it, which PennyLane still uses."""

from pullback.extend.core import (
    AbstractValue,
    Atom,
    ShapedArray,
    Trace,
    Tracer,
    concrete_or_error,
    eval_context,
    eval_jaxpr,
    is_concrete,
)
from pullback.transforms.scopes import ensure_compile_time_eval

__all__ = [
    "AbstractValue", "Atom", "ShapedArray", "Trace", "Tracer", "concrete_or_error",
    "ensure_compile_time_eval", "eval_context", "eval_jaxpr", "is_concrete",
]  # fmt: skip
