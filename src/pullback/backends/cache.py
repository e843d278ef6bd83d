"""Keeps object code on disk, so that a program that was compiled once starts quickly ever after.

An entry is code that this process will run. Its checksum finds damage, but anybody can compute one, so what
keeps other users' code out is the owner and the mode of the folder and of the file. Both are read from open
descriptors, which nobody can exchange between the check and the use.
"""

import contextlib
import hashlib
import os
import secrets
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

from pullback.backends import IMPORTED_AT

_DIGEST_BYTES = 32
_MOST_BYTES = 512 << 20
# A sweep leaves this much room, and the next comes before that is used up. No larger entry is kept or read.
_ROOM_BYTES = 64 << 20
# A file takes up whole blocks of the disk.
_BLOCK_BYTES = 4096
# This file has a byte for each block that any process has written since the last sweep.
_TALLY = "tally"
# The layers that turn a graph into code. Those above them only make the graph, whose text is in the key.
_COMPILER_LAYERS = ("backends", "compiler", "core")


def cache_folder() -> Path:
    """Return this user's part of the folder that `PULLBACK_CACHE_DIR` names, or of the default one."""
    parent = os.environ.get("PULLBACK_CACHE_DIR") or platformdirs.user_cache_dir("pullback")
    return Path(parent, f"user-{os.geteuid()}")


@cache
def _compiler_digest(package: Path = Path(__file__).parent.parent) -> bytes:
    sources = sorted(path for layer in _COMPILER_LAYERS for path in (package / layer).rglob("*.py"))
    versions = llvmlite.__version__, np.__version__, sys.version, sys.platform, os.uname().machine
    texts = [repr(versions).encode(), *[path.read_bytes() for path in sources]]
    # After an upgrade under a running process, the files do not tell which compiler that process has.
    if not sources or any(IMPORTED_AT < path.stat().st_ctime <= time.time() for path in sources):
        return secrets.token_bytes(_DIGEST_BYTES)
    return hashlib.sha256(b"\0".join(texts)).digest()


def key_of(*parts: str) -> str:
    """Return the name of the entry for the code that this compiler makes of `parts`."""
    return hashlib.sha256(_compiler_digest() + "\0".join(parts).encode()).hexdigest()


def look_up(key: str) -> bytes | None:
    """Return an entry, or None if it is absent, damaged or not the user's alone."""
    # Without these flags a link could lead anywhere, and a pipe would wait for a writer.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), _private_folder() as folder, _opened(key, flags, folder) as entry:
        status = os.fstat(entry)
        if stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= _ROOM_BYTES:
            checksum, contents = os.read(entry, _DIGEST_BYTES), os.read(entry, status.st_size)
            if checksum == _checksum(key, contents):
                with contextlib.suppress(OSError):
                    os.utime(entry)
                return contents
    return None


def keep(key: str, contents: bytes) -> bytes:
    """Store an entry and return it. A disk that fails costs only time."""
    if (size := _DIGEST_BYTES + len(contents)) <= _ROOM_BYTES:
        with contextlib.suppress(OSError):
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            with _private_folder() as folder:
                _make_room(folder, _blocks(size))
                _store(folder, key, _checksum(key, contents) + contents)
    return contents


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """Return an entry, which is made if need be."""
    return look_up(key) or keep(key, make())


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextlib.contextmanager
def _opened(name: str | Path, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _private_folder() -> Iterator[int]:
    path = cache_folder()
    with _opened(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as folder:
        if not _is_private(os.fstat(folder)):
            _warn_once(path)
            raise PermissionError(path)
        yield folder


@cache
def _warn_once(path: Path) -> None:
    warnings.warn(
        f"pullback keeps no compiled code in {path}, because another user owns it or can write to it. "
        "Delete it, or set PULLBACK_CACHE_DIR to a folder of your own.",
        stacklevel=1,
    )


def _store(folder: int, key: str, contents: bytes) -> None:
    # What a killed writer leaves is never read, and goes in a sweep like any entry.
    unfinished = f"{key}.{secrets.token_hex(8)}"
    try:
        with _opened(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as descriptor:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(contents)
        os.replace(unfinished, key, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(unfinished, dir_fd=folder)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


def _make_room(folder: int, blocks: int) -> None:
    """Count blocks that are about to be written, and sweep if they do not fit."""
    # Appending is atomic, so writers need no lock that a stopped or killed one could be holding.
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    with _opened(_TALLY, flags, folder) as tally:
        os.write(tally, bytes(blocks))
        if os.fstat(tally).st_size > _blocks(_ROOM_BYTES):
            _sweep(folder)
            os.ftruncate(tally, blocks)


def _sweep(folder: int) -> None:
    """Delete the entries that were used longest ago until there is room."""
    entries = []
    for name in set(os.listdir(folder)) - {_TALLY}:
        with contextlib.suppress(FileNotFoundError):  # Another process may be sweeping too.
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            entries.append((status.st_mtime_ns, _blocks(status.st_size), name))
    total = 0
    for _, blocks, name in sorted(entries, reverse=True):
        total += blocks
        if total > _blocks(_MOST_BYTES - _ROOM_BYTES):
            with contextlib.suppress(OSError):
                os.unlink(name, dir_fd=folder)
