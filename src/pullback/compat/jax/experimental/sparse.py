"""For numpyro and PennyLane, which import these classes for their sparse options."""

from pullback.compat.unsupported import refusing

_refuse = refusing("sparse arrays (jax.experimental.sparse)", "Use a dense array.")


class BCOO:
    """A sparse array of coordinates and values."""

    __new__ = fromdense = from_scipy_sparse = _refuse


class BCSR:
    """A sparse array of compressed rows."""

    __new__ = fromdense = from_scipy_sparse = _refuse
