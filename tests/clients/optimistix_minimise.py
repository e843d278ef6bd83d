"""optimistix: minimisers, fixed points, bisection, a solver stepped by hand, and failure to converge."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
import scipy.special

jax.config.update("jax_enable_x64", True)


def valley(point, a):
    return (a - point["x"]) ** 2 + 10 * (point["y"] - point["x"] ** 2) ** 2


start = {"x": jnp.array(0.3), "y": jnp.array(-0.2)}
for solver in (optx.BFGS(1e-10, 1e-10), optx.LBFGS(1e-10, 1e-10), optx.NelderMead(1e-10, 1e-10)):
    best = optx.minimise(valley, solver, start, jnp.array(1.5), max_steps=2000).value
    np.testing.assert_allclose([best["x"], best["y"]], [1.5, 2.25], rtol=1e-4)


def lambert(z):
    iteration = optx.FixedPointIteration(1e-12, 1e-12)
    return optx.fixed_point(lambda w, z: z * jnp.exp(-w), iteration, jnp.array(0.0), z).value


z = np.array([0.2, 0.5, 1.0])
values, slopes = jax.vmap(jax.value_and_grad(lambert))(z)
w = scipy.special.lambertw(z).real
np.testing.assert_allclose([values, slopes], [w, w / (z * (1 + w))], rtol=1e-8)

bounds = {"lower": 0, "upper": 2}
root = optx.root_find(lambda x, _: jnp.cos(x), optx.Bisection(1e-9, 1e-9), jnp.array(1.0), options=bounds)
np.testing.assert_allclose(root.value, np.pi / 2)

solver, y, tags = optx.Dogleg(1e-9, 1e-9), jnp.array([3.0, 1.0]), frozenset()
residuals = lambda y, _: (jnp.array([y[0] ** 2 - 4, y[0] * y[1] - 1]), None)
state = solver.init(residuals, y, None, {}, jax.ShapeDtypeStruct((2,), float), None, tags)
step = eqx.filter_jit(solver.step)
while not solver.terminate(residuals, y, None, {}, state, tags)[0]:
    y, state, _ = step(residuals, y, None, {}, state, tags)
np.testing.assert_allclose(y, [2, 0.5])

stuck = optx.minimise(valley, optx.GradientDescent(1e-3, 1e-9, 1e-9), start, 1.5, max_steps=3, throw=False)
assert stuck.result == optx.RESULTS.nonlinear_max_steps_reached
print("ok")
