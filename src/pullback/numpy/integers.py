"""Common divisors of integers, and bits packed into bytes."""

from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import larger
from pullback.core.values import Array, ArrayLike
from pullback.numpy import reductions, shapes
from pullback.numpy.arguments import as_axis, is_eager, static_integer
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.primitives.arithmetic import rem_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import pad
from pullback.primitives.structure import iota, moveaxis, reshape
from pullback.transforms.control_flow import while_loop

__all__ = ["gcd", "lcm", "packbits", "unpackbits"]


def _integers(name: str, x1: Any, x2: Any) -> tuple[Array, ...]:
    x, y = promote_dtypes(name, x1, x2)
    if x.dtype not in dtypes.INTEGER:
        raise ValueError(
            f"Arguments to jax.numpy.{name} must be integers, got {x.dtype}. Convert them with astype."
        )
    weak = x.weak_type and y.weak_type
    return shapes.broadcast_arrays(convert(x, x.dtype, weak), convert(y, x.dtype, weak))


def _euclid(pair: tuple[Array, Array]) -> tuple[Array, Array]:
    x, y = pair
    return select(y == 0, x, y), select(y == 0, y, rem_p.apply(x, y))


def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Return the greatest common divisor elementwise."""
    x, y = _integers("gcd", x1, x2)
    if is_eager():
        return Array(x.aval, np.asarray(np.gcd(x.concrete("gcd"), y.concrete("gcd"))))
    return abs(while_loop(lambda pair: reductions.any(pair[1]), _euclid, (x, y))[0])  # type: ignore[no-any-return]


def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """Return the least common multiple elementwise."""
    x, y = _integers("lcm", x1, x2)
    divisor = gcd(x, y)
    return abs(x) * (abs(y) // select(divisor == 0, 1, divisor))


def _along_last_axis(name: str, x: Array, axis: int | None, bitorder: str) -> tuple[Array, int, Array]:
    """Return `x` with the axis of bits last, where that axis was, and the place of each bit in its byte."""
    if bitorder not in ("big", "little"):
        raise ValueError(f"{name}: bitorder must be 'big' or 'little', got {bitorder!r}.")
    x = shapes.ravel(x) if axis is None else shapes.atleast_1d(x)
    axis, places = as_axis(name, axis or 0, x.ndim), iota(dtypes.UINT8, (1,) * x.ndim + (8,), x.ndim)
    return moveaxis(x, axis, x.ndim - 1), axis, 7 - places if bitorder == "big" else places


def _extended(x: Array, count: int) -> Array:
    """Add zeros to the last axis, or cut it if `count` is negative."""
    return pad(x, 0, [(0, 0, 0)] * (x.ndim - 1) + [(0, count, 0)])


def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Pack truth values into bytes, eight at a time, along an axis or from the flattened array."""
    x = as_operand("packbits", a)
    if x.dtype in dtypes.INEXACT:
        raise TypeError(f"packbits needs integers or booleans, got {x.aval}. Compare it with 0 first.")
    bits, axis, places = _along_last_axis("packbits", convert(x != 0, dtypes.UINT8), axis, bitorder)
    bits = _extended(bits, -bits.shape[-1] % 8)
    octets = reshape(bits, (*bits.shape[:-1], bits.shape[-1] // 8, 8)) << places
    return moveaxis(reductions.sum(octets, -1, dtypes.UINT8), bits.ndim - 1, axis)


def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """Undo `packbits`. `count` is the number of bits to keep, or if negative, to drop."""
    x = as_operand("unpackbits", a)
    if x.dtype is not dtypes.UINT8:
        raise TypeError(
            f"unpackbits needs an array of uint8, got {x.aval}. Use x.view('uint8') for its bytes."
        )
    x, axis, places = _along_last_axis("unpackbits", x, axis, bitorder)
    length = 8 * x.shape[-1]
    bits = reshape((reshape(x, (*x.shape, 1)) >> places) & 1, (*x.shape[:-1], length))
    if count is not None:
        count = static_integer("unpackbits", "count", count)
        bits = _extended(bits, larger(count, -length) if count < 0 else count - length)
    return moveaxis(bits, x.ndim - 1, axis)
