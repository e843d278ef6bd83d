"""How a key becomes more keys and random bits: which counters are encrypted, and where the words go.

Keys here are single and already checked, and may be typed or raw. In the partitionable layout, an element's
counter is its own position. In the older one, a block yields one word in each half of the output.
"""

from math import prod

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dimensions import at_most
from pullback.core.dtypes import KEY, UINT32, UINT64, DType
from pullback.core.types import Shape
from pullback.core.values import Array, constant
from pullback.primitives.arithmetic import shift_right_logical_p
from pullback.primitives.elementwise import bitcast, convert, select
from pullback.primitives.slicing import concatenate, slice_in_dim
from pullback.primitives.structure import full, iota, reshape
from pullback.primitives.threefry import threefry2x32_p, threefry_word_p

_WORD_VALUES = 2**32
_ZERO = constant(0, UINT32)


def unstacked(x: Array) -> list[Array]:
    """Return the slices of `x` along its first axis."""
    return [reshape(slice_in_dim(x, at, at + 1), x.shape[1:]) for at in range(x.shape[0])]


def halves(x: Array) -> tuple[Array, Array]:
    """Return the upper and the lower word of 64-bit integers."""
    # The operator would narrow its operands while 64-bit types are off.
    return convert(shift_right_logical_p.apply(x, constant(32, x.dtype)), UINT32), convert(x, UINT32)


def raw_keys(first: Array, second: Array) -> Array:
    """Return the raw keys that have these words."""
    return concatenate([reshape(word, (*word.shape, 1)) for word in (first, second)], first.ndim)


def _words_of(key: Array) -> list[Array]:
    return unstacked(bitcast(key, UINT32) if key.dtype is KEY else key)


def _of_same_kind(raw: Array, key: Array) -> Array:
    return bitcast(raw, KEY) if key.dtype is KEY else raw


def _counts(dtype: DType, shape: Shape) -> Array:
    return reshape(iota(dtype, (prod(shape),), 0), shape)


def _counters(shape: Shape) -> tuple[Array, Array]:
    """Return the two words of each element's counter, for draws that use a whole block an element."""
    size = prod(shape)
    if not settings.threefry_partitionable:
        _check_older_layout(2 * size)
        return _counts(UINT32, shape), _counts(UINT32, shape) + full(_ZERO.aval, size)
    if type(size) is int and size <= _WORD_VALUES:
        return _ZERO, _counts(UINT32, shape)
    return halves(_counts(UINT64, shape))


def _check_older_layout(words: int) -> None:
    if at_most(_WORD_VALUES - 1, words):
        raise NotImplementedError(
            f"A draw of {words} random words is too large while jax_threefry_partitionable is off. "
            "Turn the option on, or split the key and draw in parts."
        )


def _older_words(key: Array, count: int) -> Array:
    _check_older_layout(count)
    blocks = (count + 1) // 2
    first = _counts(UINT32, (blocks,))
    second = first + full(_ZERO.aval, blocks)
    if count % 2:
        second = select(second == full(_ZERO.aval, count), 0, second)
    return slice_in_dim(concatenate(threefry2x32_p.bind(*_words_of(key), first, second), 0), 0, count)


def split_key(key: Array, shape: Shape) -> Array:
    """Return an array of new keys, typed if `key` is."""
    if settings.threefry_partitionable:
        return _of_same_kind(raw_keys(*threefry2x32_p.bind(*_words_of(key), *_counters(shape))), key)
    return _of_same_kind(reshape(_older_words(key, 2 * prod(shape)), (*shape, 2)), key)


def subkeys(key: Array, count: int) -> list[Array]:
    """Return `count` new keys, one by one."""
    return unstacked(split_key(key, (count,)))


def folded_key(key: Array, number: Array) -> Array:
    """Return the new key that the uint32 scalar `number` selects, typed if `key` is."""
    return _of_same_kind(raw_keys(*threefry2x32_p.bind(*_words_of(key), _ZERO, number)), key)


def random_bits(key: Array, shape: Shape, dtype: DType) -> Array:
    """Return uniformly random integers of an unsigned dtype."""
    if dtype is UINT64 or settings.threefry_partitionable:
        width = UINT64 if dtype is UINT64 else UINT32
        return convert(threefry_word_p.apply(*_words_of(key), *_counters(shape), dtype=width), dtype)
    size, in_a_word = prod(shape), 4 // dtype.itemsize
    pieces = bitcast(_older_words(key, -(-size // in_a_word)), dtype)
    return reshape(slice_in_dim(reshape(pieces, (pieces.size,)), 0, size), shape)


def random_streams(key: Array, shape: Shape, dtype: DType, count: int) -> list[Array]:
    """Return 1, 2 or 4 independent arrays of random bits. Two streams share a block if they fit in one."""
    if count == 1:
        return [random_bits(key, shape, dtype)]
    blocks = count if dtype is UINT64 else count // 2
    keys = subkeys(key, blocks) if blocks > 1 else [key]
    wide = [random_bits(each, shape, dtypes.UINT64) for each in keys]
    return wide if dtype is UINT64 else [convert(word, dtype) for block in wide for word in halves(block)]
