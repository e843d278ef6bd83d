"""Choosing between values elementwise."""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike, Value
from pullback.numpy import arithmetic
from pullback.numpy.bitwise import as_truth
from pullback.numpy.conversion import cast
from pullback.numpy.promotion import as_operand, broadcast_shapes, promote_dtypes
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import select_n_p, stop_gradient_p
from pullback.primitives.structure import broadcast_to, reshape

__all__ = ["clip", "piecewise", "select", "where"]


def choose_where(name: str, condition: Any, x: Any, y: Any) -> Array:
    """Return `x` where `condition` holds and `y` elsewhere, for the function `name`."""
    condition = as_truth(name, condition)
    if not (isinstance(x, Value) and isinstance(y, Value) and x.aval.dtype is y.aval.dtype):
        x, y = promote_dtypes(name, x, y)
    shape = condition.aval.shape
    if x.aval.shape in (shape, ()) and y.aval.shape in (shape, ()):
        return select_n_p.apply(condition, y, x)
    rank = len(broadcast_shapes(shape, x.shape, y.shape))
    return select_n_p.apply(
        *[reshape(z, (1,) * (rank - z.ndim) + z.shape) if z.ndim else z for z in (condition, y, x)]
    )


@replayed
def where(
    condition: ArrayLike, x: Any = None, y: Any = None, /, *, size: int | None = None, fill_value: Any = None
) -> Any:
    """Return `x` where `condition` holds and `y` elsewhere. With the condition alone, this is `nonzero`."""
    if x is None and y is None:
        return as_operand("where", condition).nonzero(size=size, fill_value=fill_value)
    if x is None or y is None:
        raise TypeError("where: Either both or neither of the x and y arguments must be given.")
    if size is not None or fill_value is not None:
        raise ValueError("where: size and fill_value are for the form with one argument. Leave them out.")
    return choose_where("where", condition, x, y)


@replayed
def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limit values to a range. Where the bounds cross, `max` wins."""
    x = as_operand("clip", arr)
    x = x if min is None else arithmetic.maximum(min, x)
    x = x if max is None else arithmetic.minimum(max, x)
    if x.aval.dtype in dtypes.COMPLEX:
        raise ValueError("clip: complex values have no order. Clip the real and imaginary parts separately.")
    return x


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """Return the choice of the first condition that holds, or `default` where none does."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"select needs one choice for each condition, and at least one; got {len(condlist)} conditions "
            f"and {len(choicelist)} choices."
        )
    result, *choices = promote_dtypes("select", default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = choose_where("select", condition, choice, result)
    return result


def piecewise(
    x: ArrayLike, condlist: Any, funclist: Sequence[ArrayLike | Callable[..., Array]], *args: Any, **kw: Any
) -> Array:
    """Apply the function of the last condition that holds. One function more serves where none does."""
    x = as_operand("piecewise", x)
    if not isinstance(condlist, list | tuple) and as_operand("piecewise", condlist, 1).ndim <= x.ndim:
        condlist = [condlist]
    conditions = [broadcast_to(as_truth("piecewise", condition), x.shape) for condition in condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(
            f"piecewise: {len(conditions)} conditions need as many pieces or one more, got {len(funclist)}."
        )
    result, unclaimed = cast("piecewise", 0, x.dtype), broadcast_to(as_truth("piecewise", True), x.shape)
    pieces = [
        *reversed(list(zip(conditions, funclist))),
        *((unclaimed, f) for f in funclist[len(conditions) :]),
    ]
    for condition, piece in pieces:
        claimed, unclaimed = condition & unclaimed, ~condition & unclaimed
        # The inner selection keeps a NaN from outside the piece out of the derivative.
        value = (
            piece(choose_where("piecewise", claimed, x, stop_gradient_p.apply(x)), *args, **kw)
            if callable(piece)
            else piece
        )
        result = choose_where("piecewise", claimed, cast("piecewise", value, x.dtype), result)
    return broadcast_to(result, x.shape)
