"""Hangs, crashes and leaks. Each case has a process to itself."""

import sys

import pytest

from cases.support import run_script


def test_ctrl_c_stops_a_compiled_loop(tmp_path):
    """In JAX 0.12.2 the loop goes on running and the process cannot finish."""
    run_script(
        tmp_path,
        """
        spin = pullback.jit(lambda x: lax.while_loop(lambda c: c > 0, lambda c: jnp.sin(c) + 1, x))
        assert spin(-1.0) == -1
        try:
            watchdog()
            print("spinning", flush=True)
            spin(1.0).block_until_ready()
        except KeyboardInterrupt:
            assert spin(-2.0) == -2
        else:
            sys.exit("the loop returned a value")
    """,
        interrupt_after="spinning",
    )


def test_forked_child_can_compile_and_compute(tmp_path):
    """In JAX 0.12.2 the child waits for threads that it did not inherit."""
    run_script(
        tmp_path,
        """
        x = jnp.ones((512, 512))
        assert float((x @ x)[0, 0]) == 512
        pid = os.fork()
        if pid == 0:
            watchdog()
            value = float(pullback.jit(lambda a: (a @ a + 1).max())(x))
            os._exit(0 if value == 513 else 1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
    """,
    )


def test_threads_trace_compile_and_run_at_once(tmp_path):
    run_script(
        tmp_path,
        """
        from concurrent.futures import ThreadPoolExecutor

        common = pullback.jit(lambda x: jnp.cumsum(x * x)[-1])

        def work(k):
            own = pullback.jit(pullback.grad(lambda x: k * (x ** 2).sum()))
            x = np.full(20_000, k, np.float32)
            for _ in range(30):
                assert float(common(x)) == 20_000 * k * k
                assert (np.asarray(own(x)) == 2 * k * k).all()

        sys.setswitchinterval(1e-4)
        watchdog()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(1, 5)))
    """,
    )


def test_integer_division_traps_and_bad_matrices_do_not_end_the_process(tmp_path):
    run_script(
        tmp_path,
        """
        watchdog()
        low = np.array([-2**31, 7], np.int32)
        quotient, rest = pullback.jit(jnp.divmod)(low, np.array([-1, -1], np.int32))
        assert quotient.tolist() == [-2**31, -7] and rest.tolist() == [0, 0]
        assert pullback.jit(jnp.remainder)(low, np.zeros(2, np.int32)).tolist() == [0, 0]
        pullback.jit(jnp.floor_divide)(low, np.zeros(2, np.int32)).block_until_ready()
        assert np.isnan(jnp.linalg.eigvals(np.full((3, 3), np.nan, np.float32))).all()
        pullback.random.poisson(pullback.random.key(0), np.nan).block_until_ready()
    """,
    )


def test_gcd_of_the_most_negative_integer(tmp_path):
    run_script(
        tmp_path,
        """
        watchdog()
        lowest = np.full(2, -32768, np.int16)
        assert jnp.gcd(lowest, np.array([12, 7], np.int16)).tolist() == [4, 1]
    """,
    )


def test_a_program_longer_than_the_recursion_limit(tmp_path):
    """Each value is used twice, so naive inlining is exponential."""
    run_script(
        tmp_path,
        """
        def chain(x):
            for _ in range(600):
                x = jnp.maximum(x, -x) + 1
            return x

        watchdog()
        assert pullback.jit(chain)(3.0) == 603
    """,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size the Linux way")
def test_memory_stays_flat_across_throwaway_compilations(tmp_path):
    """Keeping every constant would take 240 MB."""
    run_script(
        tmp_path,
        """
        import gc

        def resident_mb():
            gc.collect()
            with open("/proc/self/statm") as stats:
                return int(stats.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

        def once(k):
            table = np.arange(4_000_000, dtype=np.float32) + k
            assert pullback.jit(lambda i: jnp.asarray(table)[i])(5) == 5 + k

        watchdog()
        for k in range(3):
            once(k)
        before = resident_mb()
        for k in range(3, 18):
            once(k)
            if k % 3 == 0:
                gc.collect()
        growth = resident_mb() - before
        assert growth < 120, growth
    """,
    )
