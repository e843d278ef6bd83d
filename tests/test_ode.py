"""`odeint` against closed forms, SciPy and differences."""

import numpy as np
import pytest
import scipy.integrate

import pullback as jax
import pullback.numpy as jnp
from pullback.experimental.ode import odeint
from pullback.test_util import check_grads


def decay(y, t, rate=1.0):
    return -rate * y


def pendulum(y, t, friction, sin=jnp.sin):
    return [y[1], -friction * y[1] - sin(y[0]) + sin(2 * t)]


@pytest.mark.parametrize("x64, error", [(False, 2e-5), (True, 5e-7)])
def test_dense_output_agrees_with_scipy(x64, error):
    times, y0 = np.linspace(0, 10, 401), np.array([2.0, 0.0])
    expected = scipy.integrate.odeint(pendulum, y0, times, (0.2, np.sin), rtol=1e-12, atol=1e-12)
    with jax.enable_x64(x64):
        np.testing.assert_allclose(odeint(pendulum, y0, times, 0.2), expected, atol=error)


@pytest.mark.parametrize("times", [[0, 0, 1, 1], [0, -1, -2, -3], [5, 4, 4, 0], [1, 1, 1, 1], [2]])
def test_times_may_fall_and_repeat(times):
    times = np.array(times, np.float32)
    np.testing.assert_allclose(odeint(decay, 1, times), np.exp(times[0] - times), rtol=1e-5)


def test_tree_of_real_and_complex_leaves_under_vmap():
    def final(rate):
        field = lambda y, t: {"x": -rate * y["x"], "z": 1j * rate * y["z"]}
        return odeint(field, {"x": jnp.ones((2, 1)), "z": 1 + 0j}, jnp.array([0.0, 1.0]))

    rates = np.array([0.5, 3.0], np.float32)
    found = jax.jit(jax.vmap(final))(rates)
    assert (found["x"].shape, found["x"].dtype) == ((2, 2, 2, 1), np.float32)
    np.testing.assert_allclose(found["x"][:, 1, 0, 0], np.exp(-rates), rtol=1e-5)
    np.testing.assert_allclose(found["z"][:, 1], np.exp(1j * rates), atol=1e-5)
    slopes = jax.vmap(jax.grad(lambda rate: final(rate)["z"][1].real))(rates)
    np.testing.assert_allclose(slopes, -np.sin(rates), atol=1e-5)


def test_adjoint_gives_derivatives_by_state_times_arguments_and_closures():
    @jax.jit
    def f(y0, times, friction, gain):
        field = lambda y, t, friction, count: count * gain * jnp.stack(pendulum(y, t, friction))
        return odeint(field, y0, times, friction, 2, rtol=1e-11, atol=1e-11)

    with jax.enable_x64():
        check_grads(f, (np.array([1.0, 0.5]), np.array([0.1, 0.6, 1.0]), 0.3, 0.8), 1, ["rev"])


def test_second_derivative():
    final = lambda rate: odeint(decay, 1.0, jnp.array([0.0, 2.0]), rate)[1]
    assert jax.jit(jax.grad(jax.grad(final)))(0.5) == pytest.approx(4 * np.exp(-1), rel=1e-4)


def test_times_that_are_not_reached_give_nan():
    times = jnp.array([0.0, 0.5, 2.0])
    np.testing.assert_allclose(odeint(lambda y, t: y * y, 1.0, times), [1, 2, np.nan], rtol=1e-5)
    np.testing.assert_allclose(odeint(decay, 1.0, times, mxstep=1), [1, np.nan, np.nan])
    np.testing.assert_allclose(odeint(lambda y, t: jnp.sqrt(-y), 1.0, times), [1, np.nan, np.nan])
    unsorted = jax.jit(lambda times: odeint(decay, 1.0, times))(jnp.array([0.0, 2.0, 1.0, 3.0]))
    np.testing.assert_allclose(unsorted, np.exp([0, -2, np.nan, -3]), rtol=1e-5)


def test_hmax_keeps_a_short_pulse_from_being_stepped_over():
    pulse = lambda y, t: jnp.where(jnp.abs(t - 7) < 0.05, 10.0, 0.0)
    assert odeint(pulse, 0.0, jnp.array([0.0, 10.0]), hmax=0.05)[1] == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: odeint(decay, 1.0, jnp.arange(3)), TypeError, "array of floats"),
        (lambda: odeint(decay, 1.0, 1.0), ValueError, "must be a vector"),
        (lambda: odeint(decay, 1.0, [0.0, 2.0, 1.0]), ValueError, "rise and fall"),
        (lambda: odeint(decay, 1.0, [0.0, 1.0], "fast"), TypeError, r"args\[0\]"),
        (lambda: odeint(decay, 1.0, [0.0, 1.0], jnp.ones(2)), TypeError, "one rate for each"),
        (lambda: odeint(decay, 1.0, [0.0, 1.0], 1j), TypeError, "complex y0"),
        (lambda: odeint(decay, 1.0, [0.0, 1.0], hmax=0), ValueError, "positive hmax"),
    ],
)
def test_bad_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()
