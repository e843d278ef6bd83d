"""Turns the arguments of NumPy-style functions into arrays of one dtype and rank."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dimensions import Dimension
from pullback.core.dtypes import DType
from pullback.core.errors import TypePromotionError
from pullback.core.source import warn
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.types import broadcast_shapes as broadcast_shapes
from pullback.core.values import Array, Value, as_array, constant, is_array_like, typeof
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import full, reshape

# Maps the dtype that the arguments promote to onto the one that a function computes in.
Widening = Callable[[DType], DType]

_NEVER_NARROWED = dtypes.ANY - {dtypes.INT64, dtypes.UINT64, dtypes.FLOAT64, dtypes.COMPLEX128}


def remedy_for_operand(x: object) -> str:
    """Say what to do about an operand that is no array."""
    if x is None:
        return "Check that the function that made it returns its result."
    if isinstance(x, dict):
        return "To work on each array of a dict, use jax.tree.map."
    return f"Convert the {type(x).__name__} with jnp.asarray first."


def as_operand(name: str, x: Any, position: int = 0) -> Array:
    """Return an argument of the function `name` as an array. Lists are refused: converting them is slow."""
    if isinstance(x, Value):
        return x  # type: ignore[return-value]
    if (type(x) is np.ndarray or isinstance(x, np.generic)) and x.dtype in _NEVER_NARROWED:
        return Array(array_type(x.shape, x.dtype), np.array(x, order="C"))
    if not is_array_like(x):
        raise TypeError(
            f"{name} requires ndarray or scalar arguments, got {type(x)} at position {position}. "
            + remedy_for_operand(x)
        )
    return as_array(x)


def check_rank_promotion(name: str, shapes: Sequence[Shape]) -> None:
    """Warn or raise, as the settings ask, on behalf of operands whose ranks differ."""
    if settings.numpy_rank_promotion != "allow":
        message = (
            f"{name}: operands of shapes {' '.join(map(str, shapes))} need rank promotion, and "
            f"jax_numpy_rank_promotion is {settings.numpy_rank_promotion!r}. Add the missing axes yourself."
        )
        if settings.numpy_rank_promotion == "raise":
            raise ValueError(message)
        warn(message)


def promote_ranks(name: str, *arrays: Array) -> Sequence[Array]:
    """Give leading axes of size 1 to the arrays of lower rank, except scalars, which primitives broadcast."""
    ranks = {x.ndim for x in arrays} - {0}
    if len(ranks) <= 1:
        return arrays
    shapes, rank = [x.shape for x in arrays], max(ranks)
    _check_broadcast(*shapes)
    check_rank_promotion(name, shapes)
    return [reshape(x, (1,) * (rank - x.ndim) + x.shape) if x.ndim else x for x in arrays]


_check_broadcast = lru_cache(maxsize=1024)(broadcast_shapes)


@lru_cache(maxsize=4096)
def _common_type(trace_key: object, widen: Widening | None, *avals: ShapedArray) -> tuple[DType, bool]:
    dtype, weak = dtypes.join(*[(aval.dtype, aval.weak_type) for aval in avals])
    return dtype if widen is None else dtypes.narrow(widen(dtype)), weak


def _as_type(x: Any, dtype: DType, weak: bool) -> Array:
    if isinstance(x, Value):
        # An operand of the right dtype may keep its weakness: the result is weak only if all are.
        return x if x.aval.dtype is dtype else convert(x, dtype, weak)  # type: ignore[arg-type,return-value]
    if type(x) is Dimension:  # On the way through int32, a product of sizes could overflow.
        return full(array_type((), dtype, weak), x)
    exact = literal(x, dtype, weak)
    return convert(as_array(x), dtype, weak) if exact is None else exact


def literal(number: Any, dtype: DType, weak: bool = True) -> Array | None:
    """Return a Python number as a concrete scalar, or None if `dtype` is of a lower kind or too narrow."""
    # The two zeros are equal, so their text goes into the key.
    return _literal(number, number or str(number), dtype, weak)


@lru_cache(maxsize=1024, typed=True)
def _literal(number: Any, _: object, dtype: DType, weak: bool) -> Array | None:
    if dtype not in _HOLDERS[type(number)]:
        return None
    if dtype in dtypes.INTEGER:
        least, greatest = dtypes.extremes(dtype)
        return constant(number, dtype, weak) if least <= number <= greatest else None
    with np.errstate(over="ignore"):
        return constant(float(number) if type(number) is int else number, dtype, weak)


_HOLDERS = {bool: dtypes.ANY, int: dtypes.NUMBER, float: dtypes.INEXACT, complex: dtypes.COMPLEX}


def numeric_dtype(dtype: DType) -> DType:
    """Return the dtype in which to do arithmetic on values of `dtype`: booleans become integers."""
    return dtypes.INT32 if dtype is dtypes.BOOL else dtype


def common_type(name: str, *args: Any) -> tuple[DType, bool]:
    """Return the dtype and the weakness that the arguments promote to, without converting them."""
    return _common_type(settings.trace_key, None, *map(typeof, _operands(name, args)))


def _operands(name: str, args: Sequence[Any]) -> list[Any]:
    return [
        x if type(x) in _HOLDERS or type(x) is Dimension else as_operand(name, x, at)
        for at, x in enumerate(args)
    ]


def promote_dtypes(name: str, *args: Any, widen: Widening | None = None) -> list[Array]:
    """Return the arguments as arrays of their least common dtype, passed through `widen`."""
    operands = _operands(name, args)
    try:
        dtype, weak = _common_type(settings.trace_key, widen, *map(typeof, operands))
    except TypePromotionError:
        if dtypes.KEY not in (found := [typeof(x).dtype for x in operands]):
            raise
        raise TypeError(
            f"{name} does not accept dtypes {', '.join(map(str, found))}. "
            "Derive keys with jax.random.fold_in or split, or take their bits with jax.random.key_data."
        ) from None
    return [_as_type(x, dtype, weak) for x in operands]


def promote(name: str, *args: Any, widen: Widening | None = None) -> Sequence[Array]:
    """Return the arguments as operands of an elementwise primitive."""
    return promote_ranks(name, *promote_dtypes(name, *args, widen=widen))


def promote_inexact(name: str, *args: Any) -> Sequence[Array]:
    """Like `promote`, but integers and booleans become floats."""
    return promote(name, *args, widen=dtypes.inexact_dtype)


def promote_numeric(name: str, *args: Any) -> Sequence[Array]:
    """Like `promote`, but booleans become integers."""
    return promote(name, *args, widen=numeric_dtype)


def as_inexact(name: str, x: Any) -> Array:
    """Return one argument as an array of a floating or complex dtype."""
    return x if isinstance(x, Value) and x.aval.dtype in dtypes.INEXACT else promote_inexact(name, x)[0]  # type: ignore[return-value]
