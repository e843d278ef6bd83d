"""Keeps object code on disk, so that a program that was compiled once starts quickly ever after."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

_DIGEST_BYTES = 32
# When the entries outgrow this, the least recently used half goes.
_MOST_BYTES = 512 << 20
# The folder is measured after about one write in this many.
_WRITES_BETWEEN_SWEEPS = 256


def cache_folder() -> Path:
    """Return the folder that `PULLBACK_CACHE_DIR` names, or the user's cache folder."""
    return Path(os.environ.get("PULLBACK_CACHE_DIR") or platformdirs.user_cache_dir("pullback"))


@cache
def _compiler_digest() -> bytes:
    package = Path(__file__).parent.parent
    sources = sorted(path for folder in ("backends", "compiler") for path in (package / folder).rglob("*.py"))
    versions = f"{llvmlite.__version__} {sys.version}".encode()
    return hashlib.sha256(b"".join([versions, *[path.read_bytes() for path in sources]])).digest()


def key_of(*parts: str) -> str:
    """Return the name of the entry for the code that this compiler makes of `parts`."""
    return hashlib.sha256(_compiler_digest() + "\0".join(parts).encode()).hexdigest()


def look_up(key: str) -> bytes | None:
    """Return an entry, or None if it is absent or damaged."""
    path = cache_folder() / key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _checksum(key, stored[_DIGEST_BYTES:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return stored[_DIGEST_BYTES:]
    return None


def keep(key: str, contents: bytes) -> bytes:
    """Store an entry and return it. A disk that fails costs only time."""
    with contextlib.suppress(OSError):
        _store(cache_folder() / key, _checksum(key, contents) + contents)
        if int(key, 16) % _WRITES_BETWEEN_SWEEPS == 0:
            _sweep(cache_folder())
    return contents


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """Return an entry, which is made if need be."""
    return look_up(key) or keep(key, make())


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _store(path: Path, contents: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, unfinished = tempfile.mkstemp(prefix=path.name, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(contents)
        os.replace(unfinished, path)
    finally:
        Path(unfinished).unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    # Only names that start like a key are ours to delete; the user may have named a folder that is shared.
    entries = sorted(
        (path.stat().st_mtime, path.stat().st_size, path) for path in folder.glob("[0-9a-f]" * 64 + "*")
    )
    total = sum(size for _, size, _ in entries)
    for _, size, path in entries if total > _MOST_BYTES else ():
        if total > _MOST_BYTES // 2:
            path.unlink(missing_ok=True)
            total -= size
