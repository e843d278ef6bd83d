"""Turns the arguments of NumPy-style functions into arrays of one dtype and rank."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dtypes import DType
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array, Value, as_array, constant, is_array_like, typeof
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import broadcast_in_dim

# Maps the dtype that the arguments promote to onto the one that a function computes in.
Widening = Callable[[DType], DType]


def as_operand(name: str, x: Any, position: int = 0) -> Array:
    """Return an argument of the function `name` as an array. Lists are refused, as converting them is slow."""
    if isinstance(x, Value):
        return x  # type: ignore[return-value]
    if not is_array_like(x):
        raise TypeError(
            f"{name} requires ndarray or scalar arguments, got {type(x)} at position {position}. "
            "Convert it with jnp.asarray first."
        )
    return as_array(x)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that arrays of these shapes broadcast to."""
    rank = max(map(len, shapes), default=0)
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    sizes = [set(column) - {1} for column in columns]
    if any(len(choices) > 1 for choices in sizes):
        raise ValueError(
            f"Incompatible shapes for broadcasting: shapes={list(shapes)}. "
            "Counting from the last axis, sizes must be equal or 1; add an axis with x[:, None] if one is missing."
        )
    return tuple(choices.pop() if choices else 1 for choices in sizes)


def promote_ranks(name: str, *arrays: Array) -> Sequence[Array]:
    """Give leading axes of size 1 to the arrays of lower rank, except scalars, which primitives broadcast."""
    ranks = {x.ndim for x in arrays} - {0}
    if len(ranks) <= 1:
        return arrays
    shapes, rank = [x.shape for x in arrays], max(ranks)
    _check_broadcast(*shapes)
    if settings.numpy_rank_promotion != "allow":
        message = (
            f"{name}: operands of shapes {' '.join(map(str, shapes))} need rank promotion, and "
            f"jax_numpy_rank_promotion is {settings.numpy_rank_promotion!r}. Add the missing axes yourself."
        )
        if settings.numpy_rank_promotion == "raise":
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)
    return [
        broadcast_in_dim(x, (1,) * (rank - x.ndim) + x.shape, range(rank - x.ndim, rank)) if x.ndim else x
        for x in arrays
    ]


_check_broadcast = lru_cache(maxsize=1024)(broadcast_shapes)


@lru_cache(maxsize=4096)
def _common_type(trace_key: object, widen: Widening | None, *avals: ShapedArray) -> tuple[DType, bool]:
    dtype, weak = dtypes.join(*[(aval.dtype, aval.weak_type) for aval in avals])
    return dtype if widen is None else dtypes.narrow(widen(dtype)), weak


def _as_type(x: Any, dtype: DType, weak: bool) -> Array:
    if isinstance(x, Value):
        # An operand of the right dtype may keep its weakness: the result is weak only if all are.
        return x if x.aval.dtype is dtype else convert(x, dtype, weak)  # type: ignore[arg-type,return-value]
    if type(x) is float and dtype in _ROOMY and abs(x) < 1e38:
        return constant(x, dtype, weak)
    if type(x) is int and (dtype in _ROOMY or (dtype is dtypes.INT32 and abs(x) < 2**31)):
        return constant(x, dtype, weak)
    if (
        type(x) is int
        and dtype in dtypes.INTEGER
        and dtypes.extremes(dtype)[0] <= x <= dtypes.extremes(dtype)[1]
    ):
        return constant(x, dtype, weak)
    return convert(as_array(x), dtype, weak)


_ROOMY = frozenset({dtypes.FLOAT32, dtypes.FLOAT64, *dtypes.COMPLEX})


def promote_dtypes(name: str, *args: Any, widen: Widening | None = None) -> list[Array]:
    """Return the arguments as arrays of their least common dtype, passed through `widen`."""
    operands = [
        x if type(x) in dtypes.PYTHON_SCALARS else as_operand(name, x, at) for at, x in enumerate(args)
    ]
    dtype, weak = _common_type(settings.trace_key, widen, *map(typeof, operands))
    return [_as_type(x, dtype, weak) for x in operands]


def promote(name: str, *args: Any, widen: Widening | None = None) -> Sequence[Array]:
    """Return the arguments as operands of an elementwise primitive."""
    return promote_ranks(name, *promote_dtypes(name, *args, widen=widen))


def promote_inexact(name: str, *args: Any) -> Sequence[Array]:
    """Like `promote`, but integers and booleans become floats."""
    return promote(name, *args, widen=dtypes.inexact_dtype)
