"""Functions whose derivatives their author supplies."""

from typing import Any

from pullback.core.pytree import tree_map
from pullback.core.zeros import SymbolicZero, Zero
from pullback.transforms.closures import closure_convert
from pullback.transforms.custom_jvp import as_rule_sees, custom_jvp, custom_jvp_call_p
from pullback.transforms.custom_vjp import (
    CustomVJPPrimal,
    custom_gradient,
    custom_vjp,
    custom_vjp_call_p,
    custom_vjp_primal_tree_values,
)
from pullback.transforms.solves import linear_call

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_jvp_call_p",
    "custom_vjp",
    "custom_vjp_call_p",
    "custom_vjp_primal_tree_values",
    "linear_call",
    "zero_from_primal",
]


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """Return the zero tangent of a tree of arrays, as a rule may return it."""
    return tree_map(lambda x: as_rule_sees(Zero.from_primal_value(x), symbolic_zeros), val)
