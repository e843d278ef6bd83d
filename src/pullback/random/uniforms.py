"""Uniform bits and floats, from which the other samplers start."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, constant
from pullback.primitives.arithmetic import max_p
from pullback.primitives.elementwise import bitcast, convert
from pullback.random.arguments import (
    compiled,
    fitted,
    parameter,
    sample,
    sample_dtype,
    sample_shape,
    single_key,
)
from pullback.random.streams import random_bits, random_streams
from pullback.transforms.jit import jit

_random_streams = jit(random_streams, static_argnums=(1, 2, 3))


def float_info(dtype: DType) -> Any:
    """Return the limits of a float dtype, bfloat16 included."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def unit_floats(key: Array, shape: Shape, dtype: DType) -> Array:
    """Return uniform multiples of the dtype's epsilon in [0, 1)."""
    unsigned, digits = dtypes.unsigned_dtype(dtype), int(float_info(dtype).nmant)
    drawn = dtypes.UINT8 if digits < 8 else unsigned
    fraction = convert(random_bits(key, shape, drawn), unsigned) >> (8 * drawn.itemsize - digits)
    # Under the exponent of 1, random digits make a number in [1, 2).
    return bitcast(fraction | bitcast(constant(1, dtype), unsigned), dtype) - 1


def floats_between(key: Array, shape: Shape, dtype: DType, low: Any, high: Any) -> Array:
    """Return uniform floats from `low` up to `high`."""
    low, high = fitted(low, dtype, len(shape)), fitted(high, dtype, len(shape))
    return max_p.apply(low, unit_floats(key, shape, dtype) * (high - low) + low)


def random_signs(key: Array, shape: Shape, dtype: DType) -> Array:
    """Return -1 or 1, each with probability one half."""
    return 2 * convert(unit_floats(key, shape, dtypes.default_float()) < 0.5, dtype) - 1


def fraction_of(words: Sequence[Array], dtype: DType) -> Array:
    """Return the float nearest to the binary fraction whose digits are those of `words`, in order."""
    unit: float = 2.0 ** (-8 * words[0].dtype.itemsize)
    leading = convert(words[0], dtype)
    return (leading + fraction_of(words[1:], dtype) if words[1:] else leading) * unit


_floats_between = compiled(floats_between)


def bits(
    key: ArrayLike,
    shape: Any = (),
    dtype: Any = None,
    *,
    num_streams: int | None = None,
    out_sharding: object = None,
    order: str | None = None,
) -> Any:
    """Return uniformly random unsigned integers, or a tuple of `num_streams` independent such arrays."""
    if num_streams not in (None, 1, 2, 4):
        raise ValueError(f"bits: cannot draw {num_streams} streams. Set num_streams to None, 1, 2 or 4.")
    if order not in (None, "unordered"):
        raise ValueError(f"bits: there is no order {order!r}. Set it to None or 'unordered'.")
    shape, dtype = sample_shape("bits", shape), sample_dtype("bits", dtype, dtypes.UNSIGNED)
    streams = _random_streams(single_key("bits", key), shape, dtype, num_streams or 1)
    return tuple(streams) if num_streams else streams[0]


def uniform(
    key: ArrayLike,
    shape: Any = (),
    dtype: Any = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: object = None,
) -> Array:
    """Return floats drawn uniformly from `minval` up to `maxval`."""
    low, high = parameter("uniform", minval, 3), parameter("uniform", maxval, 4)
    return sample("uniform", _floats_between, key, shape, sample_dtype("uniform", dtype), low, high)
