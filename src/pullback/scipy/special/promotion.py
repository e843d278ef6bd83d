"""Turns primitives into functions that promote and broadcast their arguments as SciPy's do."""

from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.values import Array, Value
from pullback.numpy.promotion import promote_inexact
from pullback.primitives.elementwise import Elementwise


def promote_real(name: str, *args: Any) -> Sequence[Array]:
    """Like `promote_inexact`, for a function that has no complex form."""
    operands = promote_inexact(name, *args)
    if operands[0].dtype in dtypes.COMPLEX:
        raise ComplexInputError(
            f"{name} does not support complex-valued inputs, but got dtype {operands[0].dtype}. "
            "Pass real numbers."
        )
    return operands


class ComplexInputError(TypeError, ValueError):
    """JAX raises the one class for some functions and the other for the rest."""


def promoted(name: str, primitive: Elementwise, *args: Any) -> Array:
    """Apply `primitive` to the arguments of the function `name`."""
    if len(args) == 1 and isinstance(args[0], Value) and args[0].aval.dtype in primitive.accepted:
        return primitive.apply(*args)
    promote = promote_inexact if dtypes.COMPLEX64 in primitive.accepted else promote_real
    return primitive.apply(*promote(name, *args))
