"""Elementwise comparisons. Integers of different dtypes are compared by value, without wrapping around."""

from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.values import Array, typeof
from pullback.numpy.lifting import Binary, Shortcut, with_shortcut
from pullback.numpy.promotion import as_operand, common_type, promote, promote_ranks
from pullback.primitives import arithmetic as exact
from pullback.primitives.elementwise import Elementwise, convert, select

__all__ = ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]


def _compare_integers(primitive: Elementwise, x: Array, y: Array) -> Array:
    wide = dtypes.as_dtype(np.promote_types(x.dtype, y.dtype))
    if wide in dtypes.INTEGER:
        return primitive.apply(convert(x, wide, x.weak_type), convert(y, wide, y.weak_type))
    # No dtype holds both uint64 and negative numbers, but those are less than all of it.
    signed, if_negative = (x, (0, 1)) if x.dtype in dtypes.SIGNED else (y, (1, 0))
    unsigned = primitive.apply(convert(x, dtypes.UINT64), convert(y, dtypes.UINT64))
    return select(signed < 0, bool(primitive.evaluate(*if_negative)), unsigned)


def _comparison(name: str, primitive: Elementwise, symbol: str) -> Binary:
    def general(x: Any, y: Any) -> Array:
        common_type(name, x, y)
        left, right = typeof(x).dtype, typeof(y).dtype
        if (left is not right or int in (type(x), type(y))) and {left, right} <= dtypes.INTEGER:
            return _compare_integers(
                primitive, *promote_ranks(name, as_operand(name, x), as_operand(name, y))
            )
        x, y = promote(name, x, y)
        if x.dtype in direct or x.dtype not in dtypes.COMPLEX:
            return primitive.apply(x, y)
        # Complex numbers are ordered by their real parts, then by their imaginary parts.
        tied = x.real == y.real
        return select(tied, primitive.apply(x.imag, y.imag), primitive.apply(x.real, y.real))

    direct = primitive.accepted if symbol in ("==", "!=") else primitive.accepted - dtypes.COMPLEX
    return with_shortcut(name, Shortcut(primitive, direct), general, f"Return `x {symbol} y` elementwise.")


equal = _comparison("equal", exact.eq_p, "==")
not_equal = _comparison("not_equal", exact.ne_p, "!=")
less = _comparison("less", exact.lt_p, "<")
less_equal = _comparison("less_equal", exact.le_p, "<=")
greater = _comparison("greater", exact.gt_p, ">")
greater_equal = _comparison("greater_equal", exact.ge_p, ">=")
