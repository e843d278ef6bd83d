"""Making, inspecting and deriving keys."""

from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dtypes import KEY, UINT32, DType
from pullback.core.types import as_shape
from pullback.core.values import Array, ArrayLike, as_array, constant, typeof
from pullback.numpy.promotion import as_operand
from pullback.primitives.elementwise import bitcast, convert
from pullback.random.arguments import checked_keys, sample_shape, single_key
from pullback.random.streams import folded_key, halves, raw_keys, split_key
from pullback.transforms.jit import jit

Key = Array

_GENERATOR = "threefry2x32"
_split_key = jit(split_key, static_argnums=1)
_folded_key = jit(folded_key)


def _check_generator(name: str, impl: Any, dtype: Any = None) -> None:
    if impl is not None and dtype is not None:
        raise ValueError(f"{name}: `impl` and `dtype` both choose the generator. Pass only one of them.")
    chosen = dtype if impl is None else impl
    if chosen is not None and chosen is not KEY and chosen != _GENERATOR:
        raise ValueError(
            f"{name}: unrecognized PRNG implementation {chosen!r}. pullback has only {_GENERATOR!r}."
        )


def _wrapped(name: str, number: Any, position: int = 0) -> Array:
    """Like `as_operand`, but a NumPy integer may lose its high bits, since any bits make a key."""
    if isinstance(number, np.ndarray | np.integer) and number.dtype.kind in "iu":
        number = number.astype(typeof(number).dtype)
    return as_operand(name, number, position)


def _seeded(name: str, seed: Any) -> Array:
    """Return the raw key whose words are the halves of `seed`. A seed of up to 32 bits fills the second."""
    if isinstance(seed, int):
        if not -(2**63) <= seed < 2**63:
            raise OverflowError(f"{name}: the seed {seed} does not fit in int64. Reduce it modulo 2**63.")
        return constant(
            [(seed >> 32) % 2**32 if dtypes.default_int().itemsize == 8 else 0, seed % 2**32], UINT32
        )
    x = _wrapped(name, seed)
    if x.shape:
        raise TypeError(
            f"{name} accepts a scalar seed, but was given an array of shape {x.shape}. "
            "Use jax.vmap to make a key from each element."
        )
    if x.dtype not in dtypes.INTEGER:
        raise TypeError(f"{name}: a PRNG key seed must be an integer; got {x.aval}. Pass an int.")
    return (
        raw_keys(*halves(x)) if x.dtype.itemsize == 8 else raw_keys(constant(0, UINT32), convert(x, UINT32))
    )


def key(seed: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """Return the typed key, a scalar array, for an integer seed."""
    _check_generator("key", impl, dtype)
    return bitcast(_seeded("key", seed), KEY)


def PRNGKey(seed: ArrayLike, *, impl: Any = None) -> Array:
    """Return the raw key, two uint32, for an integer seed; under `enable_custom_prng`, a typed one."""
    _check_generator("PRNGKey", impl)
    return key(seed) if settings.enable_custom_prng else _seeded("PRNGKey", seed)


def key_data(keys: ArrayLike) -> Array:
    """Return the words of keys, along a last axis of size 2."""
    x = checked_keys("key_data", keys)
    return bitcast(x, UINT32) if x.dtype is KEY else x


def wrap_key_data(key_bits_array: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """Return the typed keys whose words are given; the inverse of `key_data`."""
    _check_generator("wrap_key_data", impl, dtype)
    x = checked_keys("wrap_key_data", key_bits_array)
    if x.dtype is KEY:
        raise TypeError(f"wrap_key_data: the keys {x.aval} are typed already. Use them as they are.")
    return bitcast(x, KEY)


def key_impl(keys: ArrayLike) -> str:
    """Return the name of the generator that keys belong to."""
    checked_keys("key_impl", keys)
    return _GENERATOR


def key_dtype(impl_spec: Any = None) -> DType:
    """Return the dtype of a generator's typed keys."""
    _check_generator("key_dtype", impl_spec)
    return KEY


def clone(key: ArrayLike) -> Array:
    """Return keys that give the same draws, to show that their reuse is meant."""
    return as_array(key)


def split(key: ArrayLike, num: int | tuple[int, ...] = 2) -> Array:
    """Return `num` new, independent keys, or an array of them if `num` is a shape."""
    shape = sample_shape("split", (num,) if type(num) is int else as_shape(num))
    return _split_key(single_key("split", key), shape)  # type: ignore[no-any-return]


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """Return a new key that depends on `key` and on the lower 32 bits of the integer `data`."""
    if type(data) is int:
        if not 0 <= data < 2**32:
            raise OverflowError(f"fold_in: {data} is out of bounds for uint32. Pass data % 2**32.")
        number = constant(data, UINT32)
    else:
        number = convert(_wrapped("fold_in", data, 1), UINT32)
    if number.shape:
        raise TypeError(
            f"fold_in accepts a scalar, but was given an array of shape {number.shape}. "
            "Use jax.vmap to fold in each element."
        )
    return _folded_key(single_key("fold_in", key), number)  # type: ignore[no-any-return]
