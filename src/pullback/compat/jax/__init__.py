"""Names that exist only under the alias: module `X` here is `jax.X`, and a name here is one of `jax`."""

from pullback.compat.unsupported import refusing as _refusing

# flax.nnx tests for both.
new_ref = _refusing("mutable arrays (jax.Ref)", "Pass arrays in and out of the function.")


class Ref:
    """A mutable array, of which there are none."""

    __new__ = new_ref
