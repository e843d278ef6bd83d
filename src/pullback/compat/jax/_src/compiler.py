"""For chex."""
