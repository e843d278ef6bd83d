"""Sequential programs: integrators, filters, samplers and dynamic programming."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def _uniform(rng, low, high, *shape):
    return rng.uniform(low, high, shape).astype(np.float32)


def rk4_ode_grad(rng):
    """Gradient of a trajectory fit through 25000 RK4 steps of a predator-prey model."""
    dt = 0.002

    def rates(y, p):
        prey, predator = y
        growth = p[0] - p[1] * predator - 0.2 * prey
        return jnp.array([prey * growth, predator * (p[2] * prey - p[3])])

    def loss(p, y0, observed):
        def step(y, _):
            k1 = rates(y, p)
            k2 = rates(y + 0.5 * dt * k1, p)
            k3 = rates(y + 0.5 * dt * k2, p)
            k4 = rates(y + dt * k3, p)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, y

        _, path = lax.scan(step, y0, length=len(observed))
        return jnp.mean((path - observed) ** 2)

    p, y0 = _uniform(rng, 0.8, 1.2, 4), _uniform(rng, 1.5, 2.0, 2)
    return jax.jit(jax.value_and_grad(loss)), (p, y0, _uniform(rng, 1, 3, 25000, 2))


def kalman_likelihood_grad_f64(rng):
    """Gradient of a Kalman filter's likelihood: 4 states, 2 observations, 1000 steps."""

    def negative_log_likelihood(params, observations):
        a, h = params["transition"], params["emission"]
        q, r = jnp.diag(jnp.exp(params["log_q"])), jnp.diag(jnp.exp(params["log_r"]))

        def step(state, y):
            mean, cov = state
            mean, cov = a @ mean, a @ cov @ a.T + q
            error, s = y - h @ mean, h @ cov @ h.T + r
            gain = jnp.linalg.solve(s, h @ cov).T
            cost = error @ jnp.linalg.solve(s, error) + jnp.linalg.slogdet(s)[1]
            return (mean + gain @ error, cov - gain @ s @ gain.T), 0.5 * cost

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)[1].sum()

    params = {
        "transition": 0.7 * np.eye(4) + rng.uniform(-0.07, 0.07, (4, 4)),
        "emission": rng.standard_normal((2, 4)),
        "log_q": rng.uniform(-2, -1, 4),
        "log_r": rng.uniform(-1, 0, 2),
    }
    fn = jax.jit(jax.value_and_grad(negative_log_likelihood))
    return fn, (params, rng.standard_normal((1000, 2)))


def hmc_leapfrog(rng):
    """One 512-step leapfrog trajectory on a logistic regression with 2048 x 32 data."""

    def potential(w, x, y):
        logits = x @ w
        return jnp.sum(jax.nn.softplus(logits) - y * logits) + 0.5 * w @ w

    @jax.jit
    def fn(w, momentum, x, y, size):
        def step(_, state):
            w, momentum, slope = state
            momentum = momentum - 0.5 * size * slope
            w = w + size * momentum
            slope = jax.grad(potential)(w, x, y)
            return w, momentum - 0.5 * size * slope, slope

        start = w, momentum, jax.grad(potential)(w, x, y)
        w, momentum, _ = lax.fori_loop(0, 512, step, start)
        return w, momentum, potential(w, x, y) + 0.5 * momentum @ momentum

    x, truth = _normal(rng, 2048, 32), 0.2 * _normal(rng, 32)
    y = (x @ truth + rng.logistic(size=2048) > 0).astype(np.float32)
    return fn, (truth, _normal(rng, 32), x, y, np.array(0.002, np.float32))


def scalar_carries_grad(rng):
    """Gradient through 7300 days of a river model that carries 32 scalar reservoirs."""

    def loss(drain_rates, rain, gauged):
        def day(levels, inflow):
            updated = []
            for level, rate in zip(levels, drain_rates):
                outflow = rate * level * jnp.tanh(level)
                updated.append(level + inflow - outflow)
                inflow = outflow
            return updated, inflow

        _, discharge = lax.scan(day, [jnp.ones(())] * len(drain_rates), rain)
        return jnp.mean((discharge - gauged) ** 2)

    drain_rates = [_uniform(rng, 0.4, 0.7) for _ in range(32)]
    rain = rng.exponential(0.5, 7300).astype(np.float32)
    return jax.jit(jax.value_and_grad(loss)), (drain_rates, rain, _uniform(rng, 0, 1, 7300))


def newton_while_vmap(rng):
    """Kepler's equation for 262144 orbits by a vmapped Newton while_loop."""

    def solve(mean_anomaly, eccentricity):
        def residual(angle):
            return angle - eccentricity * jnp.sin(angle) - mean_anomaly

        def unfinished(state):
            _, change, count = state
            return (jnp.abs(change) > 1e-4) & (count < 30)

        def step(state):
            angle, _, count = state
            value, slope = jax.value_and_grad(residual)(angle)
            return angle - value / slope, value / slope, count + 1

        return lax.while_loop(unfinished, step, (mean_anomaly, jnp.inf, 0))[0]

    args = _uniform(rng, 0, 2 * np.pi, 262144), _uniform(rng, 0, 0.8, 262144)
    return jax.jit(jax.vmap(solve)), args


def edit_distance(rng):
    """The Levenshtein table of two 1024-letter strings by nested scans; its last row."""

    @jax.jit
    def fn(a, b):
        def next_row(row, letter):
            def cell(left, inputs):
                diagonal, above, other = inputs
                best = jnp.minimum(jnp.minimum(left, above) + 1, diagonal + (letter != other))
                return best, best

            first = row[0] + 1
            _, rest = lax.scan(cell, first, (row[:-1], row[1:], b))
            return jnp.concatenate([first[None], rest]), None

        return lax.scan(next_row, jnp.arange(len(b) + 1), a)[0]

    return fn, tuple(rng.integers(0, 4, 1024, dtype=np.int32) for _ in range(2))


def kinematic_chain(rng):
    """Tip position and Jacobian of 12 links unrolled in Python, for 1024 poses."""

    def link(angle, length, twist, offset):
        c, s, ct, st = jnp.cos(angle), jnp.sin(angle), jnp.cos(twist), jnp.sin(twist)
        return jnp.array(
            [
                [c, -s * ct, s * st, length * c],
                [s, c * ct, -c * st, length * s],
                [0.0, st, ct, offset],
                [0.0, 0.0, 0.0, 1.0],
            ]
        )

    def tip(angles, geometry):
        frame = jnp.eye(4)
        for angle, constants in zip(angles, geometry):
            frame = frame @ link(angle, *constants)
        return frame[:3, 3]

    def tip_and_jacobian(angles, geometry):
        return tip(angles, geometry), jax.jacrev(tip)(angles, geometry)

    fn = jax.jit(jax.vmap(tip_and_jacobian, in_axes=(0, None)))
    return fn, (_uniform(rng, -2, 2, 1024, 12), _uniform(rng, 0.2, 1.2, 12, 3))


def euler_maruyama(rng):
    """2048 paths of an overdamped particle over 500 steps, with noise drawn in the scan."""
    dt = 0.01

    @jax.jit
    def fn(seed, x0, noise):
        def step(state, _):
            x, key = state
            key, subkey = jax.random.split(key)
            kick = jax.random.normal(subkey, x.shape, jnp.float32)
            x = x - (x + 0.5 * x**3) * dt + noise * dt**0.5 * kick
            return (x, key), jnp.mean(x * x)

        (x, _), spread = lax.scan(step, (x0, jax.random.key(seed)), length=500)
        return x, spread

    seed = np.array(rng.integers(1 << 31), np.uint32)
    return fn, (seed, _normal(rng, 2048), np.array(0.8, np.float32))
