"""`jax.core`. JAX has dropped `concrete_or_error` and `is_concrete` from it, which PennyLane still uses."""

from pullback.core.dimensions import Size, larger, smaller
from pullback.core.types import as_shape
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
    "ensure_compile_time_eval", "eval_context", "eval_jaxpr", "is_concrete", "max_dim", "min_dim",
]  # fmt: skip


def max_dim(d1: Size, d2: Size) -> Size:
    """Return the larger of two sizes, which may be symbolic."""
    return larger(*as_shape((d1, d2)))


def min_dim(d1: Size, d2: Size) -> Size:
    """Return the smaller of two sizes, which may be symbolic."""
    return smaller(*as_shape((d1, d2)))
