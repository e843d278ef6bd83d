"""The placeholders of differentiation."""

from typing import Any

from pullback.core.pytree import register_pytree_node
from pullback.core.types import ShapedArray
from pullback.core.values import typeof


class _Placeholder:
    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.aval!r})"


class Zero(_Placeholder):
    """A tangent or cotangent that is known to be zero without computing it."""

    __slots__ = ()

    @staticmethod
    def from_primal_value(value: Any) -> "Zero":
        """Return the zero tangent of `value`."""
        return Zero(typeof(value).to_tangent_aval())


class UndefinedPrimal(_Placeholder):
    """An operand in which a primitive is linear, as its transpose rule sees it."""

    __slots__ = ()


class SymbolicZero(_Placeholder):
    """A zero tangent as a user's custom rule sees it: a pytree leaf with its type's attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "dtype", "ndim", "size", "weak_type"):
            raise AttributeError(f"A SymbolicZero has no attribute {name!r}. Test for it with isinstance.")
        return getattr(self.aval, name)


def is_undefined_primal(x: object) -> bool:
    """Tell whether a transpose rule's operand is one that it must find the cotangent of."""
    return type(x) is UndefinedPrimal


register_pytree_node(Zero, lambda zero: ((), zero.aval), lambda aval, _: Zero(aval))
register_pytree_node(UndefinedPrimal, lambda x: ((), x.aval), lambda aval, _: UndefinedPrimal(aval))
