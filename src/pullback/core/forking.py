"""Holds locks across a fork, so that no child inherits one from a thread that it does not have."""

import os
from typing import Any, TypeVar

LockT = TypeVar("LockT")

_locks: list[Any] = []
_held: list[Any] = []


def held_across_forks(lock: LockT) -> LockT:
    """Register a re-entrant lock. A fork takes them as registered: compiling, copying, and then LLVM."""
    _locks.append(lock)
    return lock


def _acquire() -> None:
    # Only the thread that has the first lock touches `_held`.
    for lock in _locks:
        lock.acquire()
        _held.append(lock)


def _release() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
