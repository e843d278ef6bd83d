"""For flax.linen and numpyro."""

from pullback.core.tracing import ambient
from pullback.core.types import ShapedArray

__all__ = ["ShapedArray", "trace_state_clean"]


def trace_state_clean() -> bool:
    """Tell whether this thread is outside all transformations."""
    return ambient.trace is ambient.eager
