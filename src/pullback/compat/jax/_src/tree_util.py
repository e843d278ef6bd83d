"""For flax.nnx, which asks which types are pytree nodes. JAX 0.12.2 has dropped the name."""

from pullback.core.tree_registry import NODE_KINDS

_registry = NODE_KINDS.keys()
