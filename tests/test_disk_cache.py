"""The disk cache: whom it trusts, how large it grows, and what it survives."""

import ast
import errno
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from pullback.backends import cache
from pullback.backends.cpu import native

WHOLE = os.environ.get("PULLBACK_WHOLE_TABLES") == "1"
PACKAGE = Path(cache.__file__).parent.parent
KEY, OTHER_KEY = "a" * 64, "b" * 64


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / "cache"))
    return cache.cache_folder()


@pytest.fixture
def small_bound(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 800 << 10)
    monkeypatch.setattr(cache, "_ROOM_BYTES", 100 << 10)


def run(script):
    prelude = f"import os, resource, signal\nfrom pullback.backends import cache\nKEY = {KEY!r}\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.split()


def disk_bytes(folder):
    return sum(-(-path.stat().st_size // 4096) * 4096 for path in folder.iterdir() if path.name != "tally")


def test_files_are_private_whatever_the_umask_and_the_named_folder(folder):
    folder.parent.mkdir()
    folder.parent.chmod(0o1777)
    previous = os.umask(0)
    try:
        cache.keep(KEY, b"code")
    finally:
        os.umask(previous)
    assert cache.look_up(KEY) == b"code"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


@pytest.fixture(params=["group", "others", "owner"])
def expose(request, monkeypatch):
    """Return a function that lets another user change a file."""

    def give_away(path):
        inode, real = path.stat().st_ino, os.fstat

        def fstat(descriptor):
            status = real(descriptor)
            is_given = status.st_ino == inode
            return os.stat_result([*status[:4], status.st_uid + 1, *status[5:]]) if is_given else status

        monkeypatch.setattr(os, "fstat", fstat)

    bit = {"group": stat.S_IWGRP, "others": stat.S_IWOTH}.get(request.param)
    return (lambda path: path.chmod(path.stat().st_mode | bit)) if bit else give_away


def test_an_entry_that_another_user_can_change_is_replaced(folder, expose):
    cache.keep(KEY, b"theirs")
    expose(folder / KEY)
    assert cache.cached(KEY, lambda: b"ours") == b"ours"
    assert cache.look_up(KEY) == b"ours"


def test_a_folder_that_another_user_can_change_is_not_used(folder, expose):
    cache.keep(KEY, b"theirs")
    expose(folder)
    with pytest.warns(UserWarning, match="another user.*PULLBACK_CACHE_DIR") as caught:
        assert cache.cached(KEY, lambda: b"ours") == cache.cached(OTHER_KEY, lambda: b"ours") == b"ours"
    assert len(caught) == 1 and not (folder / OTHER_KEY).exists()


@pytest.mark.parametrize("name", [".", KEY, "tally"], ids=["folder", "entry", "tally"])
def test_links_are_not_followed(folder, tmp_path, name):
    cache.keep(KEY, b"theirs")
    shutil.copytree(folder, elsewhere := tmp_path / "elsewhere")
    before = {path: path.read_bytes() for path in elsewhere.iterdir()}
    (folder / KEY).unlink()
    shutil.rmtree(folder) if name == "." else (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(elsewhere / name)
    assert cache.cached(KEY, lambda: b"ours") == b"ours"
    assert {path: path.read_bytes() for path in elsewhere.iterdir()} == before


@pytest.mark.parametrize("largest", [10, 9000, 150_000])
def test_the_bound_holds_after_every_write_and_spares_what_is_in_use(folder, small_bound, largest):
    cache.keep(KEY, b"in use")
    (folder.parent / OTHER_KEY).write_bytes(b"the user's own")
    sizes, most = random.Random(largest), 0
    for number in range(260):
        cache.keep(f"{number:064x}", bytes(sizes.randint(1, largest)))
        assert cache.look_up(KEY) == b"in use"
        most = max(most, disk_bytes(folder))
    assert cache._MOST_BYTES - cache._ROOM_BYTES < most <= cache._MOST_BYTES
    assert (folder.parent / OTHER_KEY).exists()


def test_an_entry_over_the_limit_is_used_but_not_kept(folder, small_bound):
    fitting = bytes(cache._ROOM_BYTES - 32)
    assert cache.keep(KEY, fitting) == cache.look_up(KEY) == fitting
    assert cache.keep(OTHER_KEY, fitting + b"!") == fitting + b"!"
    assert not (folder / OTHER_KEY).exists()


def test_writers_and_sweepers_at_once_serve_only_whole_entries(folder, small_bound):
    script = """
        import random

        cache._MOST_BYTES, cache._ROOM_BYTES = 800 << 10, 100 << 10
        for writer in range(4):
            if not os.fork():
                numbers = random.Random(writer)
                for _ in range(400):
                    key = f"{numbers.randrange(120):064x}"
                    found = cache.look_up(key)
                    assert found in (None, *[key.encode() * (100 + other) for other in range(4)])
                    cache.keep(key, key.encode() * (100 + writer))
                os._exit(0)
        print(*[os.wait()[1] for _ in range(4)])
        """
    assert run(script) == ["0"] * 4
    assert disk_bytes(folder) <= cache._MOST_BYTES + 4 * 8192
    assert all(cache.look_up(path.name) for path in folder.iterdir() if path.name != "tally")


def test_a_writer_that_is_killed_or_runs_out_of_room_leaves_the_old_entry(folder, small_bound):
    cache.keep(KEY, b"old")
    script = """
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        print(len(cache.keep(KEY, bytes(50_000))), len(os.listdir(cache.cache_folder())), flush=True)
        if not os.fork():
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Now the write kills, part of the way through.
            cache.keep(KEY, bytes(50_000))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
    assert run(script) == ["50000", "2", str(-signal.SIGXFSZ)]
    assert cache.look_up(KEY) == b"old"
    [unfinished] = folder.glob(f"{KEY}.*")
    os.utime(unfinished, (0, 0))
    for number in range(20):
        cache.keep(f"{number:064x}", bytes(50_000))
    assert not unfinished.exists()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES], ids=errno.errorcode.get)
@pytest.mark.parametrize(
    "name", ["open", "mkdir", "write", "replace", "utime", "ftruncate", "unlink", "stat"]
)
def test_a_disk_that_fails_costs_only_time(small_bound, monkeypatch, name, code):
    def fail(*args, **options):
        raise OSError(code, os.strerror(code))

    cache.keep(KEY, b"old")
    with monkeypatch.context() as patch:
        patch.setattr(os, name, fail)
        assert cache.look_up(KEY) == (None if name == "open" else b"old")
        for number in range(3):
            assert cache.cached(f"{number:064x}", lambda: bytes(60_000)) == bytes(60_000)
    assert cache.look_up(KEY) == b"old"


def test_whatever_stands_in_for_an_entry_is_passed_over_within_little_memory_and_time():
    script = f"""
        import random, pullback

        pullback.jit(lambda x: x + 1)(1)
        folder, numbers = cache.cache_folder(), random.Random(0)
        sound = {{path: path.read_bytes() for path in folder.glob("?" * 64)}}
        held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, [held + (200 << 20)] * 2)
        signal.alarm(100)

        def spliced(path):
            contents = sound[path]
            start = numbers.randrange(numbers.choice([40, len(contents)]))
            end = start + numbers.choice([0, 1, 8, len(contents)])
            path.write_bytes(contents[:start] + numbers.randbytes(numbers.choice([0, 1, 8])) + contents[end:])

        def grown(path, size):
            path.write_bytes(sound[path])
            os.truncate(path, size)

        damages = [spliced] * {20_000 if WHOLE else 300} + [
            os.mkfifo,
            os.mkdir,
            lambda path: path.symlink_to("/dev/zero"),
            lambda path: path.symlink_to(path),
            lambda path: path.write_bytes(next(sound[other] for other in sound if other != path)),
            lambda path: grown(path, 0),
            lambda path: grown(path, cache._ROOM_BYTES),
            lambda path: grown(path, 1 << 40),
        ]
        for damage in damages:
            path = numbers.choice(sorted(sound))
            path.unlink()
            damage(path)
            assert cache.cached(path.name, lambda: sound[path][32:]) == sound[path][32:]
            if path.is_dir():
                path.rmdir()
                cache.keep(path.name, sound[path][32:])
            assert path.read_bytes() == sound[path]
        print(len(sound) > 1)
        """
    assert run(script) == ["True"]


def test_each_processor_has_its_own_entries(monkeypatch):
    text = "define i32 @one() {\n  ret i32 1\n}"
    monkeypatch.setattr(
        native, "object_codes", lambda modules, target: [repr(target).encode()] * len(modules)
    )
    targets = [native.Processor(name, features) for name in ("a", "b") for features in ("+avx2", "-avx2")]
    for target in targets * 2:
        monkeypatch.setattr(native, "processor", lambda target=target: target)
        assert native.kept_codes([text], 1) == [repr(target).encode()]


def test_the_digest_covers_every_module_that_the_compiler_imports():
    imported = {
        node.module.split(".")[1]
        for layer in ("backends", "compiler")
        for path in (PACKAGE / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pullback.")
    }
    assert imported == set(cache._COMPILER_LAYERS)


def test_each_version_of_the_compiler_has_its_own_entries(tmp_path, monkeypatch):
    digest = lambda: cache._compiler_digest.__wrapped__(tmp_path)
    assert digest() != digest()  # Without source, no version can be told from another.
    sources = [tmp_path / layer / "part" / "module.py" for layer in cache._COMPILER_LAYERS]
    for path in sources:
        path.parent.mkdir(parents=True)
        path.write_text("old")
    monkeypatch.setattr(cache, "IMPORTED_AT", time.time() + 1000)
    seen = [digest()]
    assert digest() == seen[0]
    for path in sources:
        path.write_text("new")
        seen.append(digest())
    for module, name in [(cache.llvmlite, "__version__"), (cache.np, "__version__"), (sys, "version")]:
        monkeypatch.setattr(module, name, "next")
        seen.append(digest())
    monkeypatch.setattr(cache, "IMPORTED_AT", 0)  # This process began before the files were replaced.
    seen += [digest(), digest()]
    assert len(set(seen)) == len(seen)
