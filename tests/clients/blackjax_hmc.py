"""Tune HMC with window adaptation, run eight chains, and recover a correlated Gaussian."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

MEAN = np.array([1.0, -2.0, 0.5, 3.0])
SCALE = np.array([0.5, 1.0, 2.0, 4.0])
CORRELATION = 0.6 ** np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
COVARIANCE = CORRELATION * np.outer(SCALE, SCALE)


def log_density(position):
    point = jnp.concatenate([position["narrow"], position["wide"]])
    return jax.scipy.stats.multivariate_normal.logpdf(point, MEAN, COVARIANCE)


tune_key, run_key = jax.random.split(jax.random.key(0))
warmup = blackjax.window_adaptation(blackjax.hmc, log_density, num_integration_steps=3)
(start, settings), _ = warmup.run(tune_key, {"narrow": jnp.zeros(2), "wide": jnp.zeros(2)}, num_steps=600)
kernel = blackjax.hmc(log_density, **settings)


def chain(key):
    def advance(state, key):
        state, info = kernel.step(key, state)
        return state, (
            jnp.concatenate([state.position["narrow"], state.position["wide"]]),
            info.acceptance_rate,
        )

    return jax.lax.scan(advance, start, jax.random.split(key, 3000))[1]


draws, acceptance = jax.jit(jax.vmap(chain))(jax.random.split(run_key, 8))
assert float(acceptance.mean()) > 0.6
assert float(blackjax.diagnostics.potential_scale_reduction(draws).max()) < 1.02

standard = (np.asarray(draws).reshape(-1, 4) - MEAN) / SCALE
error = max(np.abs(standard.mean(0)).max(), np.abs(np.cov(standard.T) - CORRELATION).max())
assert error < 0.12, error
print(f"ok {error:.4f}")
