"""Compiled code as a part of a process: threads, the disk cache, Ctrl-C, forks and memory."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import hashlib, os, signal, threading, time
import numpy as np
import pullback, pullback.numpy as jnp
from pullback import jit, lax, vmap
x = jnp.asarray(np.random.default_rng(0).normal(size=(700, 515)), jnp.float32)
digest = lambda arrays: hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in arrays)).hexdigest()
"""
SUMS = """
@jit
def sums(x):
    spread = jnp.zeros(7).at[jnp.arange(x.size) % 7].add(x.ravel())
    rows = lax.map(lambda row: jnp.cumsum(jnp.tanh(row)), x)
    slope = pullback.grad(lambda x: (pullback.nn.softmax(x) * x).sum())(x)
    return x.sum(), x.sum(0), x.var(1), x.T @ x, x @ x[0], jnp.cumsum(x.ravel()), spread, rows, slope

print(*{digest([*sums(x), jnp.exp(x), x.T @ x, x.sum(0)]) for _ in range(20)})
"""
SMALL = "print(digest([jit(lambda x: jnp.exp(x).sum(0))(x)]))"


def run(script, **environment):
    """Return the words that a script prints in a new process."""
    finished = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()


def entries(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_the_same_bits_on_any_number_of_threads_and_from_a_cold_or_a_warm_cache(tmp_path):
    [cold] = run(SUMS, PULLBACK_THREADS=2, PULLBACK_CACHE_DIR=tmp_path / "shared")
    written = entries(tmp_path / "shared")
    for threads in (1, 2, 5):
        assert run(SUMS, PULLBACK_THREADS=threads, PULLBACK_CACHE_DIR=tmp_path / "shared") == [cold]
    assert written and entries(tmp_path / "shared") == written
    assert run(SUMS, PULLBACK_THREADS=5, PULLBACK_CACHE_DIR=tmp_path / "fresh", PYTHONHASHSEED=1) == [cold]


def test_damaged_cache_entries_are_made_again(tmp_path):
    expected = run(SMALL, PULLBACK_CACHE_DIR=tmp_path)
    sound = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for damage in (
        lambda contents: contents[: len(contents) // 2],
        lambda contents: contents[:-200] + bytes(byte ^ 1 for byte in contents[-200:]),
        lambda contents: next(other for other in sound.values() if other != contents),
    ):
        for path, contents in sound.items():
            path.write_bytes(damage(contents))
        assert run(SMALL, PULLBACK_CACHE_DIR=tmp_path) == expected
        assert all(path.read_bytes() != damage(contents) for path, contents in sound.items())


def test_a_cache_folder_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert run(SMALL, PULLBACK_CACHE_DIR=tmp_path / "file" / "cache") == run(SMALL)


def test_ctrl_c_stops_long_loops_and_leaves_them_usable():
    printed = run(
        """
        forever = lambda x, more: lax.while_loop(lambda x: more, jnp.cos, x)
        many = lambda step, x: lax.fori_loop(0, 2**31 - 1, lambda _, x: step(x), x)
        short = lambda y: lax.while_loop(lambda z: z < 3e5, lambda z: z + 1, y) - 3e5
        pairs = lambda y: jnp.cos(y[:, None] * y).sum()
        loops = {
            "while": lambda more: forever(1.0, more),
            "threaded": lambda more: forever(x, more),
            "counted": lambda more: lax.cond(more, lambda: many(jnp.cos, 1.0), lambda: 1.0),
            "nested": lambda more: lax.map(lambda y: forever(y, more), x),
            "short inner loops": lambda more: lax.while_loop(lambda y: more, short, 0.0),
            "short loops in threads": lambda more: lax.while_loop(
                lambda ys: more, lambda ys: lax.map(short, ys), jnp.zeros(1000)
            ),
            "one nest": lambda more: lax.cond(more, pairs, jnp.sum, x.ravel()),
            "tiled": lambda more: vmap(lambda y: forever(y, more & (y > 3)))(x.ravel()),
        }
        for name, loop in loops.items():
            loop = jit(loop)
            expected, start = digest([loop(False)]), time.monotonic()
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                loop(True)
            except KeyboardInterrupt:
                print(time.monotonic() - start < 5 and digest([loop(False)]) == expected or name)
        """,
        PULLBACK_THREADS=2,
    )
    assert printed == ["True"] * 8


def test_a_forked_child_runs_and_compiles_while_its_parents_threads_are_busy():
    printed = run(
        """
        function = jit(lambda x: jnp.tanh(x).sum(1))
        expected, is_done = digest([function(x)]), False

        def keep_busy():
            while not is_done:
                function(x), jit(lambda x, shift=time.time() % 1: x + shift)(1.0)

        thread = threading.Thread(target=keep_busy)
        thread.start()
        for shift in range(4):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(not (digest([function(x)]) == expected and jit(lambda x: x + shift)(1) == 1 + shift))
            print(os.waitpid(child, 0)[1])
        is_done = True
        thread.join()
        """,
        PULLBACK_THREADS=3,
    )
    assert printed == ["0"] * 4


@pytest.mark.parametrize(
    "result", ["jnp.full(2**46, y)", "jnp.cumsum(jnp.full((2**23, 2**23), y), 0)[::2**22].sum()"]
)
def test_a_failed_allocation_is_a_memory_error(result):
    script = f"""
        try:
            jit(lambda y: {result})(1.0)
        except MemoryError:
            print(jit(lambda y: y + 1)(1))
        """
    assert run(script) == ["2"]
