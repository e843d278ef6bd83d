"""For flax.nnx."""

from pullback.compat.jax import new_ref


class AbstractRef:
    """The type of a mutable array, of which there are none."""

    __new__ = new_ref
