"""Names that exist only under the alias: module `X` here is `jax.X`, and a name here is one of `jax`."""
