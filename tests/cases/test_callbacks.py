"""Python code called from compiled code."""

import numpy as np
import pytest

import pullback
import pullback.numpy as jnp
from cases.support import run_script
from pullback import lax
from pullback.experimental import io_callback


def test_debug_callback_runs_at_every_step_of_a_differentiated_scan():
    seen = []

    def step(c, _):
        pullback.debug.callback(lambda v: seen.append(float(v)), c, ordered=True)
        return 2 * c, None

    assert pullback.jit(pullback.grad(lambda x: lax.scan(step, x, length=4)[0]))(1.0) == 16
    pullback.effects_barrier()
    assert seen == [1, 2, 4, 8]


def test_unused_io_callbacks_all_run_and_keep_their_arguments():
    """The kept arrays must not be views of a buffer that the loop reuses."""
    kept = []

    def step(i, c):
        io_callback(kept.append, None, c, ordered=True)
        return c + 1

    pullback.jit(lambda x: lax.fori_loop(0, 3, step, x))(jnp.zeros(5000))
    pullback.effects_barrier()
    assert [float(np.asarray(v).mean()) for v in kept] == [0, 1, 2]


def test_a_raising_callback_leaves_the_function_usable(tmp_path):
    run_script(
        tmp_path,
        """
        from pullback.experimental import io_callback

        def picky(v):
            if v < 0:
                raise ValueError("negative input")
            return np.float32(v)

        fun = pullback.jit(lambda x: 2 * io_callback(picky, x, x))
        watchdog()
        for _ in range(2):
            try:
                fun(np.float32(-1)).block_until_ready()
            except Exception as error:
                assert "negative input" in str(error)
            else:
                sys.exit("the error was swallowed")
            assert fun(np.float32(4)) == 8
    """,
    )


def test_the_exception_from_a_callback_can_be_reached():
    """It may be raised itself or be the cause of what is raised.

    In JAX 0.12.2 only the text of the exception gets through.
    """
    original = KeyError("missing sample")

    def host(v):
        raise original

    with pytest.raises(Exception) as caught:
        pullback.jit(lambda x: io_callback(host, x, x))(np.float32(1)).block_until_ready()
    assert original in (caught.value, caught.value.__cause__)


def test_a_callback_may_call_pullback(tmp_path):
    run_script(
        tmp_path,
        """
        inner = pullback.jit(lambda v: v @ v)
        outer = pullback.jit(lambda x: pullback.pure_callback(lambda v: np.asarray(inner(v)), x, x @ x))
        x = jnp.eye(256) * 2
        inner(x).block_until_ready()
        watchdog()
        for _ in range(3):
            assert np.trace(np.asarray(outer(x))) == 256 * 16
    """,
    )


def test_python_keeps_subnormals_in_and_after_compiled_code():
    """Flushing to zero must not leak into the user's own arithmetic."""
    smallest_normal, seen = 2.2250738585072014e-308, []

    def host(v):
        seen.append((smallest_normal / 4).hex())
        return np.float32(0)

    fun = pullback.jit(
        lambda x: pullback.pure_callback(host, pullback.ShapeDtypeStruct((), np.float32), x @ x)
    )
    want = (smallest_normal / 4).hex()
    fun(jnp.ones((256, 256))).block_until_ready()
    assert seen == [want] and (smallest_normal / 4).hex() == want != (0.0).hex()
