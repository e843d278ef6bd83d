"""The older spelling of `jax.jit` with shardings, which JAX 0.12.2 still has."""

import warnings
from collections.abc import Callable
from typing import Any

from pullback.transforms.jit import jit


def pjit(fun: Callable[..., Any], in_shardings: Any = None, out_shardings: Any = None, **options: Any) -> Any:
    """Like `jax.jit`, with the shardings by position."""
    warnings.warn("jax.experimental.pjit is deprecated. Use jax.jit.", DeprecationWarning, 2)
    return jit(fun, in_shardings=in_shardings, out_shardings=out_shardings, **options)
