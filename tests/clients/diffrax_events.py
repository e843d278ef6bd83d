"""diffrax: a stiff solver, an event, dense output, a stochastic equation, and three kinds of adjoint."""

import diffrax as dx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import scipy.integrate

jax.config.update("jax_enable_x64", True)
controller = dx.PIDController(rtol=1e-8, atol=1e-10)


def robertson(t, y, args=None):
    made, used = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return jnp.stack([-made, made - used, used])


start = jnp.array([1.0, 0, 0])
stiff = dx.diffeqsolve(
    dx.ODETerm(robertson), dx.Kvaerno5(), 0, 40, 1e-4, start, stepsize_controller=controller
)
reference = scipy.integrate.solve_ivp(jax.jit(robertson), (0, 40), start, "Radau", rtol=1e-9, atol=1e-12)
np.testing.assert_allclose(stiff.ys[0], reference.y[:, -1], rtol=1e-5)

landing = dx.Event(lambda t, y, args, **_: y[0], optimistix.Newton(1e-9, 1e-9))
falling = dx.ODETerm(lambda t, y, args: jnp.array([y[1], -8.0]))
saved = dx.SaveAt(t1=True, dense=True)
fall = dx.diffeqsolve(falling, dx.Dopri5(), 0, 9, 0.3, jnp.array([4.0, 0]), event=landing, saveat=saved)
np.testing.assert_allclose([fall.ts[0], fall.evaluate(0.5)[0]], [1, 3], rtol=1e-6)


def wander(key):
    noise = dx.VirtualBrownianTree(0, 1, 1e-2, (), key)
    terms = dx.MultiTerm(dx.ODETerm(lambda t, y, _: 0.0 * y), dx.ControlTerm(lambda t, y, _: 0.5 * y, noise))
    return dx.diffeqsolve(terms, dx.Heun(), 0, 1, 1 / 64, 1.0).ys[0], jnp.exp(0.5 * noise.evaluate(0.0, 1.0))


np.testing.assert_allclose(*jax.vmap(wander)(jax.random.split(jax.random.key(0), 5)), rtol=1e-2)


def decayed(rate, adjoint):
    term = dx.ODETerm(lambda t, y, rate: -rate * y)
    return dx.diffeqsolve(term, dx.Bosh3(), 0, 2, 0.01, 1.0, rate, adjoint=adjoint, max_steps=256).ys[0]


for derivative, adjoint in [
    (jax.grad, dx.BacksolveAdjoint()),
    (jax.jacfwd, dx.ForwardMode()),
    (jax.grad, dx.DirectAdjoint()),
]:
    np.testing.assert_allclose(derivative(decayed)(0.7, adjoint), -2 * np.exp(-1.4), rtol=1e-5)
print("ok")
