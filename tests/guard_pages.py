"""Puts the buffers of compiled code against pages that fault, so that a stray access ends the process."""

import ctypes
import mmap
from functools import partial
from itertools import count
from math import prod

import numpy as np

from pullback.backends.cpu import boundary, compilation
from pullback.core.values import Array

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_GUARD = 16 * mmap.PAGESIZE
_turns = count()


def allocate(shape, dtype):
    """Return an array of garbage. It ends at a guard or, every fourth time, starts at one."""
    size = prod(shape) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
    block[_GUARD : _GUARD + min(room, 1 << 22)] = 0x7B
    for start in 0, _GUARD + room:
        assert not _protect(block.ctypes.data + start, _GUARD, 0)
    return np.ndarray(shape, dtype, block, _GUARD + (room - size) * bool(next(_turns) % 4))


def _copy(contents):
    copy = allocate(contents.shape, contents.dtype)
    copy[...] = contents
    return copy


def guarded(x):
    """Return a copy of an array, to pass as an argument."""
    return Array(x.aval, _copy(x._contents))


def install():
    """Guard the results, the constants and the arena of each program that is compiled from now on."""
    make_builtin, allocator = compilation.make_builtin, boundary._allocator

    def with_guards(library, needs, interface):
        boundary._allocator = lambda shape, dtype: partial(allocate, shape, dtype)
        try:
            return make_builtin(
                library, needs, interface._replace(constants=list(map(_copy, interface.constants)))
            )
        finally:
            boundary._allocator = allocator

    compilation.make_builtin = with_guards
