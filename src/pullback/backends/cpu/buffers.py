"""Recycles large blocks of memory, since touching fresh pages costs as much as filling them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.memory import ALIGNMENT
from pullback.core.dtypes import DType
from pullback.core.types import Shape

# Smaller arrays come from NumPy, whose allocator recycles them.
SMALLEST_POOLED = 32 << 10
# The pool forgets the sizes that were used longest ago once its blocks, free or not, exceed this.
_MOST_BYTES = 512 << 20
_MOST_OF_ONE_SIZE = 32
# No processor has more addresses. Well above this, sizes overflow, and NumPy's error is not a `MemoryError`.
_ADDRESS_SPACE = 1 << 57

# Each block with the offset of its first aligned byte, by size, in the order in which sizes were last used.
_blocks: dict[int, list[tuple[NDArray[Any], int]]] = {}


def _references(entries: list[tuple[Any, int]]) -> int:
    for block, _ in entries:
        return sys.getrefcount(block)
    return 0


# Every array in a block refers to it, so a block that has only this many references is free. A thread holds
# one more while it looks, which keeps two threads from taking the same block.
_UNUSED = _references([(object(), 0)])


def require_addressable(size: int) -> None:
    """Raise `MemoryError` for a number of bytes that no machine could supply."""
    if size >= _ADDRESS_SPACE:
        raise MemoryError(
            f"Unable to allocate {size:,} bytes, which is more than a processor can address. "
            "Check the shapes, and whether arrays broadcast against each other by mistake."
        )


def allocate(shape: Shape, dtype: DType, size: int) -> NDArray[Any]:
    """Return an uninitialised array of `size` bytes that starts at a cache line."""
    step = 1 << max(size.bit_length() - 4, 0)
    size = -(-size // step) * step
    entries = _blocks[size] = _blocks.pop(size, [])
    for block, offset in entries:
        if sys.getrefcount(block) == _UNUSED:
            return np.ndarray(shape, dtype, block, offset)
    require_addressable(size)
    block = np.empty(size + ALIGNMENT, np.uint8)
    offset = -block.ctypes.data % ALIGNMENT
    entries[:] = [(block, offset), *entries[: _MOST_OF_ONE_SIZE - 1]]
    total = sum(known * len(blocks) for known, blocks in list(_blocks.items()))
    for known in list(_blocks):
        if total > _MOST_BYTES:
            total -= known * len(_blocks.pop(known, ()))
    return np.ndarray(shape, dtype, block, offset)


def release_free_blocks() -> None:
    """Give back all memory that no array uses."""
    _blocks.clear()
