"""Gives arrays and tracers Python's operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.core.dimensions import Dimension
from pullback.core.tracebacks import hide_frames
from pullback.core.values import Value, is_array_like, typeof
from pullback.numpy import arithmetic, bitwise, comparisons, products
from pullback.numpy.lifting import shortcuts
from pullback.numpy.promotion import remedy_for_operand
from pullback.primitives.structure import full

_Operator = Callable[[Any, Any], Any]
_PLAIN = frozenset({int, float, np.ndarray})

# The stem of the special method's name, and the function behind it.
_REFLECTED: dict[str, _Operator] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.true_divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "divmod": arithmetic.divmod,
    "pow": arithmetic.power,
    "matmul": products.matmul,
    "and": bitwise.bitwise_and,
    "or": bitwise.bitwise_or,
    "xor": bitwise.bitwise_xor,
    "lshift": bitwise.left_shift,
    "rshift": bitwise.right_shift,
}
_OTHERS: dict[str, _Operator] = {
    "eq": comparisons.equal,
    "ne": comparisons.not_equal,
    "lt": comparisons.less,
    "le": comparisons.less_equal,
    "gt": comparisons.greater,
    "ge": comparisons.greater_equal,
}
_UNARY = {
    "neg": arithmetic.negative,
    "pos": arithmetic.positive,
    "abs": arithmetic.absolute,
    "invert": bitwise.invert,
}


def _operator(function: _Operator) -> _Operator:
    def general(x: Any, y: Any) -> Any:
        try:
            other = y if isinstance(x, Value) else x
            if isinstance(other, Value) or type(other) in _PLAIN or is_array_like(other):
                return function(x, y)
            # Left to Python, `x * [1]` would repeat the list and `x == [1]` would be False.
            if type(other) in (list, tuple, set, dict):
                raise TypeError(
                    f"unsupported operand type(s) for {function.__name__}: {type(x).__name__!r} and "
                    f"{type(y).__name__!r}. {remedy_for_operand(other)}"
                )
            return NotImplemented
        except Exception as error:
            hide_frames(error)
            raise

    shortcut = shortcuts.get(function.__name__)
    return general if shortcut is None else shortcut.before(general)


def _reflected(forward: _Operator) -> _Operator:
    def reflected(self: Any, other: Any) -> Any:
        try:
            return forward(other, self)
        except Exception as error:
            hide_frames(error)
            raise

    return reflected


def install_operators() -> None:
    """Set the special methods of `Value`, and the one by which a symbolic size becomes an array."""
    for stem, function in (_REFLECTED | _OTHERS).items():
        forward = _operator(function)
        setattr(Value, f"__{stem}__", forward)
        if stem in _REFLECTED:
            setattr(Value, f"__r{stem}__", _reflected(forward))
    for stem, unary in _UNARY.items():
        setattr(Value, f"__{stem}__", unary)
    Dimension.__jax_array__ = lambda size: full(typeof(size), size)
