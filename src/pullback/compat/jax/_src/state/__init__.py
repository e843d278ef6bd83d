"""For flax.nnx."""
