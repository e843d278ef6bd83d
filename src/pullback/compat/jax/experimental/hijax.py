"""For flax.nnx, which defines its opt-in hijax variables at import."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pullback.compat.unsupported import refusing
from pullback.core.types import AbstractValue
from pullback.primitives.structure import instantiate_zeros

__all__ = [
    "AbstractValue", "HiPrim", "HiType", "aval_method", "aval_property", "instantiate_zeros",
    "register_hitype",
]  # fmt: skip

_refuse = refusing(
    "hijax types and primitives", "Use ordinary variables (hijax=False) and pytrees of arrays."
)


class HiPrim:
    """A primitive on values that are not arrays."""

    __new__ = _refuse


class HiType(AbstractValue):
    """The type of a value that is not an array."""

    __new__ = _refuse


class aval_method(NamedTuple):  # noqa: N801 (JAX's name)
    """A method that tracers of a `HiType` would have."""

    fun: Callable[..., Any]


class aval_property(NamedTuple):  # noqa: N801 (JAX's name)
    """A property that tracers of a `HiType` would have."""

    fget: Callable[..., Any]


def register_hitype(val_cls: type, typeof_fn: Callable[[Any], HiType]) -> None:
    """Accept a class whose types cannot be made, so that there is nothing to record."""
