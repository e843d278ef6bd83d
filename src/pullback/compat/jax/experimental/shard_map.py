"""The older spelling of `jax.shard_map`, which JAX 0.12.2 still has."""

import warnings
from collections.abc import Callable
from typing import Any

from pullback.parallel.shard_map import shard_map as _shard_map


def shard_map(f: Callable[..., Any], mesh: Any, in_specs: Any, out_specs: Any, check_rep: bool = True) -> Any:
    """Like `jax.shard_map`, with arguments by position."""
    warnings.warn("jax.experimental.shard_map is deprecated. Use jax.shard_map.", DeprecationWarning, 2)
    return _shard_map(f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep)
