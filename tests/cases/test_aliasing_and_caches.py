"""Arrays that change behind the user's back, and caches that answer the wrong question."""

import gc
import weakref

import numpy as np

import pullback
import pullback.numpy as jnp
from cases.support import aligned_zeros, check, f32
from pullback import lax


def test_array_copies_its_numpy_source():
    source = aligned_zeros(4096)
    made = jnp.array(source).block_until_ready()
    source[:] = 1
    assert not np.asarray(made).any()


def test_device_put_copies_when_told_not_to_alias():
    """In JAX 0.12.2 may_alias=False is ignored for NumPy input."""
    source = aligned_zeros(4096)
    made = pullback.device_put(source, may_alias=False).block_until_ready()
    source[:] = 1
    assert not np.asarray(made).any()


def test_reshape_of_a_numpy_array_is_immutable():
    """In JAX 0.12.2 the result shares memory with the NumPy argument."""
    source = aligned_zeros(4096)
    made = pullback.block_until_ready(jnp.reshape(source, (64, 64)))
    source[:] = 1
    assert not np.asarray(made).any()


def test_numpy_argument_may_be_refilled_once_the_call_returns():
    """A data loader may have one batch buffer.

    In JAX 0.12.2 the computation is still reading the NumPy buffer after the call has returned.
    """
    fun = pullback.jit(lambda x, n: lax.fori_loop(0, n, lambda _, c: jnp.sin(c) + x, x))
    batch = aligned_zeros(4096)
    fun(batch, 1).block_until_ready()
    result = fun(batch, 3000)
    batch[:] = 1
    assert not np.asarray(result).any()


def test_numpy_scratch_buffer_reused_while_tracing():
    """The function is pure: the buffer is its own local.

    In JAX 0.12.2 every use of the buffer sees its last contents under jit.
    """

    def fun(x):
        scratch = np.zeros(3, np.float32)
        for k in range(3):
            scratch[:] = k
            x = x + scratch
        return x

    np.testing.assert_array_equal(pullback.jit(fun)(f32(0, 0, 0)), [3, 3, 3])


def test_donation_does_not_overwrite_a_numpy_view_or_a_copy():
    x = jnp.arange(4096.0) + 0
    view, copy = np.asarray(x), jnp.array(x, copy=True)
    result = pullback.jit(lambda a: a + 1, donate_argnums=0)(x)
    np.testing.assert_array_equal(result, np.arange(4096) + 1)
    np.testing.assert_array_equal(view, np.arange(4096))
    np.testing.assert_array_equal(copy, np.arange(4096))


def test_equal_static_arguments_of_different_types():
    fun = pullback.jit(lambda k: jnp.asarray(k), static_argnums=0)
    assert [fun(k).dtype.kind for k in (1, 1.0, True)] == ["i", "f", "b"]


def test_constants_that_compare_equal_are_not_merged():
    """Within one program too, although 0.0 == -0.0 in a Python dictionary."""
    check(lambda a: jnp.stack([1 / (a * 0.0), 1 / (a * -0.0)]), [np.float32(2)], [np.inf, -np.inf])


def test_static_negative_zero_is_its_own_cache_entry():
    """In JAX 0.12.2 the program compiled for 0.0 is reused."""
    fun = pullback.jit(lambda x, side: jnp.copysign(x, side), static_argnums=1)
    assert [float(fun(3.0, side)) for side in (0.0, -0.0)] == [3, -3]


def test_a_dropped_function_releases_what_it_closed_over():
    class Model:
        def step(self, i, c):
            return c + 1

    def use():
        model = Model()
        assert pullback.jit(lambda x: lax.fori_loop(0, 3, model.step, x))(1.0) == 4
        return weakref.ref(model)

    alive = use()
    gc.collect()
    assert alive() is None
