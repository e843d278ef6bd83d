"""Compiled code as a part of a process: threads, the disk cache, Ctrl-C, forks, memory and exit."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

WHOLE = os.environ.get("PULLBACK_WHOLE_TABLES") == "1"
BENCHMARKS = Path(__file__).parent.parent / "benchmarks"

PRELUDE = f"""
import hashlib, os, signal, sys, threading, time
sys.path.append({str(BENCHMARKS)!r})
import manners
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
# Code that does not look for signals has their handler run once, when it returns, which is too late for this.
INTERRUPTING = """
def is_stopped(call, set_up_seconds=0):
    start, looks = time.process_time(), []

    def handle(*_):
        looks.append(time.process_time() - start > set_up_seconds)
        if sum(looks) == 3:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
"""


def run(script, **environment):
    """Return the words that a script prints in a new process."""
    finished = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=1200 if WHOLE else 200,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.split()


def entries(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("*/" + "?" * 64)}


def test_the_same_bits_on_any_number_of_threads_and_from_a_cold_or_a_warm_cache(tmp_path):
    [cold] = run(SUMS, PULLBACK_THREADS=2, PULLBACK_CACHE_DIR=tmp_path / "shared")
    written = entries(tmp_path / "shared")
    for threads in (1, 2, 5):
        assert run(SUMS, PULLBACK_THREADS=threads, PULLBACK_CACHE_DIR=tmp_path / "shared") == [cold]
    assert written and entries(tmp_path / "shared") == written
    assert run(SUMS, PULLBACK_THREADS=5, PULLBACK_CACHE_DIR=tmp_path / "fresh", PYTHONHASHSEED=1) == [cold]


def test_damaged_cache_entries_are_made_again(tmp_path):
    expected = run(SMALL, PULLBACK_CACHE_DIR=tmp_path)
    sound = {path: path.read_bytes() for path in tmp_path.glob("*/" + "?" * 64)}
    assert len(sound) > 1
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


def test_ctrl_c_stops_long_calls_and_leaves_them_usable():
    script = f"""
        names = [name for name in manners.LONG_CALLS if {WHOLE} or not name.endswith("_product")]
        for name in names:
            call = manners.switched(name)
            assert call(False) == 7 and is_stopped(lambda: call(True)) and call(False) == 7, name
        for name in ["integer_product", "window"] + ["complex_product", "batched_product"] * {WHOLE}:
            function, shape = manners.LONG_CALLS[name]
            ones = jnp.asarray(np.ones(shape, np.float32))
            assert is_stopped(lambda: function(ones), 0.4), name
        print(len(names))
        """
    [count] = run(INTERRUPTING + textwrap.dedent(script), PULLBACK_THREADS=2, JAX_NUM_CPU_DEVICES=2)
    assert int(count) >= 20


def test_ctrl_c_at_any_stage_of_a_first_call_leaves_the_function_usable(tmp_path):
    script = """
        import gc, itertools

        def call_until(function, last_event, place):
            events = itertools.count()

            def watch(frame, event, _):
                if event == "call" and place in frame.f_code.co_filename and next(events) == last_event:
                    raise KeyboardInterrupt

            sys.setprofile(watch)
            try:
                function(1.0)
            except KeyboardInterrupt:
                pass
            sys.setprofile(None)
            return next(events)

        def cubic(scale):
            return jit(pullback.grad(lambda y: lax.fori_loop(0, 2, lambda _, z: z * y, y * scale)))

        limit, scales = sys.getrecursionlimit(), itertools.count(3)
        for place in ("", "llvmlite"):
            _, length = [call_until(cubic(next(scales)), -1, place) for _ in range(2)]
            for event, scale in zip(range(0, length, max(length // COUNT, 1)), scales):
                call_until(function := cubic(scale), event, place)
                assert function(1.0) == 3 * scale, event
                assert gc.isenabled() and sys.getrecursionlimit() == limit, event
        # Only another thread would notice a lock that is still held.
        thread = threading.Thread(target=lambda: print(cubic(2)(1.0)), daemon=True)
        thread.start()
        thread.join(30)
        """
    assert run(script.replace("COUNT", "500" if WHOLE else "20"), PULLBACK_CACHE_DIR=tmp_path) == ["6.0"]


def test_ctrl_c_does_not_wait_for_llvm(tmp_path):
    script = """
        from pullback.backends.cpu import native

        generate, may_go_on = native._object_code, threading.Event()
        function = jit(lambda y: manners.chain(10, y))

        def held_up(text, *options):
            if not may_go_on.is_set():
                assert threading.current_thread() is not threading.main_thread()
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                may_go_on.wait()
            return generate(text, *options)

        native._object_code = held_up
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            function(np.ones(5))
        except KeyboardInterrupt:
            may_go_on.set()
            print(np.allclose(function(np.ones(5)), manners.chain(10, np.ones(5)), rtol=1e-3))
        """
    assert run(script, PULLBACK_THREADS=1, PULLBACK_CACHE_DIR=tmp_path) == ["True"]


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


def test_forked_and_spawned_workers_compile_and_run():
    script = """
        import multiprocessing

        jit(jnp.tanh)(x)
        for method in ("fork", "spawn"):
            with multiprocessing.get_context(method).Pool(2) as pool:
                pool.map(manners.throwaway_compilation, range(4), 1)
                print(np.allclose(pool.map(jnp.tanh, [x, -x]), np.tanh([x, -x]), atol=1e-6))
        """
    assert run(script, PULLBACK_THREADS=2) == ["True", "True"]


def test_eight_threads_trace_compile_and_call_at_once(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        shared, start, rows = jit(lambda x, y: (x * y).sum(1)), threading.Barrier(8), np.asarray(x)

        def work(number):
            start.wait()
            for size in (3, 4 + number, 700):
                tripled = lambda y: lax.fori_loop(0, 2, lambda _, z: z + y, y)
                own = jit(vmap(pullback.grad(lambda y: tripled(y) @ y * number)))
                for _ in range(10):
                    part = x[:size]
                    np.testing.assert_allclose(own(part), 6 * number * rows[:size], rtol=1e-5)
                    np.testing.assert_allclose(shared(part, number), number * rows[:size].sum(1), atol=1e-3)
                    np.testing.assert_array_equal(part * number, rows[:size] * number)
            return number

        sys.setswitchinterval(1e-4)
        print(*ThreadPoolExecutor(8).map(work, range(8)))
        """
    assert run(script, PULLBACK_THREADS=2, PULLBACK_CACHE_DIR=tmp_path) == list("01234567")


def test_an_impossible_allocation_is_a_memory_error():
    script = """
        programs = {
            "result": lambda y, n: jnp.full((n, n, n), y) + 1,
            "temporary": lambda y, n: jnp.cumsum(jnp.full((n, n, n), y), 0)[:: n // 2, :: n // 2].sum(),
            "range": lambda y, n: jnp.arange(n**3, dtype=float),
            "padding": lambda y, n: jnp.pad(jnp.full((1, 1, 1), y), n),
            "scan": lambda y, n: lax.scan(lambda z, _: (z + 1, jnp.full((n, n), z)), y, length=n)[1],
            "product": lambda y, n: jnp.full((n * n, 1), y) @ jnp.full((1, n), y),
        }
        for name, program in programs.items():
            for n in (2**16, 2**20, 2**22):  # The last has more elements than 64 bits can count.
                for function in (program, jit(program, static_argnums=1)):
                    try:
                        function(1.0, n)
                        print(name, n)
                    except MemoryError:
                        pass
        print(jit(lambda y: y + 1)(1))
        """
    assert run(script) == ["2"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_memory_stays_flat_over_compilations_and_calls(tmp_path):
    compilations, calls = (10_000, 1_000_000) if WHOLE else (150, 40_000)
    script = f"""
        print(manners.growth(manners.throwaway_compilation, {compilations}, 50))
        print(manners.growth(manners.varied_calls(), {calls}, 1000))
        """
    compiling, calling = map(float, run(script, PULLBACK_CACHE_DIR=tmp_path))
    assert compiling < 1 + 0.002 * compilations  # llvmlite loses 1.5 kB with each module.
    assert calling < 1


def test_a_long_chain_and_its_gradient_meet_no_recursion_limit():
    equations = 100_000 if WHOLE else 3000
    script = f"""
        value, slope = 1.0, 1.0
        for step in range({equations} // 2):
            value, slope = np.sin(value) + 1 / (step + 1) ** 3, slope * np.cos(value)
        sys.setrecursionlimit(200)
        function = lambda y: manners.chain({equations}, y)
        print(jit(function)(1.0) / value, jit(pullback.grad(function))(1.0) / slope)
        """
    assert list(map(float, run(script, JAX_ENABLE_X64=1))) == pytest.approx([1, 1], rel=1e-8)


def test_exit_is_clean_while_daemon_threads_compute_and_compile():
    script = """
        import ctypes, itertools
        from functools import partial

        calls = [manners.switched(name) for name in ("threaded_while", "collectives")]
        assert [call(False) for call in calls] == [7, 7]
        decompose = lambda x: lax.fori_loop(0, 10**6, lambda _, x: jnp.linalg.eigh(x + x.T)[1], x)
        report = lambda y: lax.while_loop(lambda y: y < 2, lambda y: pullback.debug.callback(id, y) or y, y)
        works = [
            *[partial(call, True) for call in calls],
            partial(jit(decompose).lower(x[:515]).compile(), x[:515]),
            partial(jit(report).lower(1.0).compile(), 1.0),
            lambda: list(map(manners.throwaway_compilation, itertools.count())),
        ]
        for work in works:
            threading.Thread(target=work, daemon=True).start()
        # Libraries take time to shut down, in which a thread can find the interpreter gone.
        library = ctypes.CDLL(None)
        library.__cxa_atexit(library.usleep, ctypes.c_void_p(500_000), None)
        time.sleep(0.1)
        print("done")
        """
    assert run(script, PULLBACK_THREADS=2, JAX_NUM_CPU_DEVICES=2) == ["done"]
