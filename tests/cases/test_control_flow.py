"""Loops and branches, alone and under vmap and grad."""

import numpy as np

import pullback
import pullback.numpy as jnp
from cases.support import check, f32, run_script
from pullback import lax


def test_loops_that_run_no_step():
    check(lambda a: lax.fori_loop(5, 2, lambda i, c: c + 1, a, unroll=True), [7], 7)
    check(lambda a, n: lax.fori_loop(0, n, lambda i, c: c + 1, a), [7, -3], 7)
    check(lambda xs: lax.scan(lambda c, x: (c + x, c), 1.0, xs)[1], [f32()], f32())
    with pullback.disable_jit():
        assert lax.fori_loop(0, 0, lambda i, c: c + 1, 7) == 7


def test_carries_that_trade_places():
    """Each carry is read after the other one has been replaced."""

    def fun(a, b, n):
        return jnp.stack(lax.fori_loop(0, n, lambda _, c: (c[1][::-1], c[0]), (a, b)))

    a, b = np.arange(33), 100 + np.arange(33)
    check(fun, [a, b, 3], np.stack([b, a[::-1]]))


def test_batched_while_leaves_finished_members_alone():
    """Each member must stop at its own trip count."""

    def collatz_steps(n):
        def step(c):
            return jnp.where(c[0] % 2 == 0, c[0] // 2, 3 * c[0] + 1), c[1] + 1

        return lax.while_loop(lambda c: c[0] != 1, step, (n, 0))[1]

    check(pullback.vmap(collatz_steps), [np.array([1, 6, 27, 2])], [0, 8, 111, 1])


def test_untaken_branch_does_not_poison_a_batched_gradient():
    def root(x):
        return lax.cond(x > 0, jnp.sqrt, lambda v: 2 * v, x)

    check(pullback.grad(lambda x: pullback.vmap(root)(x).sum()), [f32(-1, 0, 4)], [2, 2, 0.25], rtol=1e-6)


def test_batched_cond_does_not_enter_a_loop_it_guards(tmp_path):
    """In JAX 0.12.2 both branches run for every member, so the loop never ends."""
    run_script(
        tmp_path,
        """
        def doublings(n):
            return lax.while_loop(lambda c: c[0] < 100, lambda c: (2 * c[0], c[1] + 1), (n, 0))[1]

        guarded = pullback.jit(pullback.vmap(lambda n: lax.cond(n > 0, doublings, lambda n: -1, n)))
        assert guarded(np.array([1, 50, 100])).tolist() == [7, 1, 0]
        watchdog()
        assert guarded(np.array([1, 0, 50])).tolist() == [7, -1, 1]
    """,
    )


def test_batched_matvec_then_sum_just_past_a_block_size():
    x = (np.arange(3 * 32771) % 101).astype(np.float32).reshape(-1, 3)
    m = f32([1, 2, 0], [0, 1, 0], [1, 0, 1])
    check(pullback.vmap(lambda row: jnp.sum((m @ row) ** 2)), [x], ((x @ m.T) ** 2).sum(axis=1), rtol=1e-6)
