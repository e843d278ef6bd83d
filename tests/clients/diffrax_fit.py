"""Recover the frequency and damping of an oscillator by differentiating an adaptive ODE solve."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_enable_x64", True)
TIMES = np.linspace(0.0, 4.0, 25)
TRUE = np.array([2.0, 0.3])


def closed_form(params):
    omega, gamma = params
    ring = np.sqrt(omega**2 - gamma**2)
    return np.exp(-gamma * TIMES) * (np.cos(ring * TIMES) + gamma / ring * np.sin(ring * TIMES))


def field(t, y, params):
    return jnp.stack([y[1], -(params[0] ** 2) * y[0] - 2 * params[1] * y[1]])


@jax.jit
@jax.value_and_grad
def misfit(params):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=0.0,
        t1=4.0,
        dt0=None,
        y0=jnp.array([1.0, 0.0]),
        args=params,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
    )
    return jnp.mean((solution.ys[:, 0] - closed_form(TRUE)) ** 2)


def exact_misfit(params):
    return np.mean((closed_form(params) - closed_form(TRUE)) ** 2)


guess = np.array([1.6, 0.6])
exact = [(exact_misfit(guess + h) - exact_misfit(guess - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
params = jnp.asarray(guess)
np.testing.assert_allclose(misfit(params)[1], exact, rtol=1e-5)

optimiser = optax.adam(0.03)
state = optimiser.init(params)
for _ in range(300):
    updates, state = optimiser.update(misfit(params)[1], state)
    params = optax.apply_updates(params, updates)
error = np.abs(params - TRUE).max()
assert error < 1e-4, error
print(f"ok {error:.2e}")
