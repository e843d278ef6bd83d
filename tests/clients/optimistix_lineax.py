"""Linear solves, a curve fit and an implicitly differentiated root, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
import scipy.optimize

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(4)
errors = []

# A direct solve and its gradient: d sum(A^-1 b) / dA = -(A^-T 1)(A^-1 b)^T.
root = rng.normal(size=(8, 8))
A, b = root @ root.T + 8 * np.eye(8), rng.normal(size=8)
x = np.linalg.solve(A, b)
total = lambda A: lx.linear_solve(lx.MatrixLinearOperator(A), jnp.asarray(b)).value.sum()
slope = -np.outer(np.linalg.solve(A.T, np.ones(8)), x)
errors.append(np.abs(jax.grad(total)(jnp.asarray(A)) - slope).max())

# The same system without a matrix, by conjugate gradients.
operator = lx.FunctionLinearOperator(
    lambda v: A @ v, jax.ShapeDtypeStruct((8,), jnp.float64), lx.positive_semidefinite_tag
)
errors.append(np.abs(lx.linear_solve(operator, jnp.asarray(b), lx.CG(1e-12, 1e-12)).value - x).max())

# A noisy exponential decay.
t = np.linspace(0, 3, 40)
y = 2.5 * np.exp(-1.3 * t) + 0.4 + 0.02 * rng.normal(size=40)
fit = optx.least_squares(
    lambda p, _: p[0] * jnp.exp(-p[1] * t) + p[2] - y,
    optx.LevenbergMarquardt(rtol=1e-9, atol=1e-9),
    jnp.array([1.0, 1.0, 0.0]),
)
reference = scipy.optimize.least_squares(
    lambda p: p[0] * np.exp(-p[1] * t) + p[2] - y, [1.0, 1.0, 0.0], xtol=1e-14, ftol=1e-14, gtol=1e-14
)
errors.append(np.abs(fit.value - reference.x).max())


# Kepler's equation E - e sin E = M, where dE/dM = 1 / (1 - e cos E).
def anomaly(mean):
    return optx.root_find(lambda E, M: E - 0.6 * jnp.sin(E) - M, optx.Newton(1e-12, 1e-12), mean, mean).value


means = np.linspace(0.3, 3.0, 6)
found, rates = jax.vmap(jax.value_and_grad(anomaly))(jnp.asarray(means))
wanted = [scipy.optimize.brentq(lambda E: E - 0.6 * np.sin(E) - M, 0, 4, xtol=1e-14) for M in means]
errors.append(np.abs(found - np.array(wanted)).max())
errors.append(np.abs(rates - 1 / (1 - 0.6 * np.cos(wanted))).max())

assert all(e < 1e-6 for e in errors), errors
print(f"ok {max(errors):.2e}")
