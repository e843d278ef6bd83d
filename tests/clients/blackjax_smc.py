"""blackjax: tempered sequential Monte Carlo, elliptical slices, Pathfinder and the diagnostics."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc import extend_params, resampling
from jax.scipy import stats

# A standard normal prior and one observation with unit noise.
observed = np.array([2.0, -1.0])
mean, deviation = observed / 2, 0.5**0.5
keys = jax.random.split(jax.random.key(0), 5)


def log_prior(x):
    return stats.norm.logpdf(x).sum()


def log_likelihood(x):
    return stats.multivariate_normal.logpdf(observed, x, jnp.eye(2))


def check(draws):
    np.testing.assert_allclose(np.mean(draws, 0), mean, atol=0.08)
    np.testing.assert_allclose(np.std(draws, 0), deviation, atol=0.08)


smc = blackjax.adaptive_tempered_smc(
    log_prior,
    log_likelihood,
    blackjax.mala.build_kernel(),
    blackjax.mala.init,
    extend_params({"step_size": 0.3}),
    resampling.systematic,
    target_ess=0.7,
    num_mcmc_steps=10,
)
state, evidence = smc.init(jax.random.normal(keys[0], (3000, 2))), 0
for key in jax.random.split(keys[1], 6):
    state, info = jax.jit(smc.step)(key, state)
    evidence += info.log_likelihood_increment
assert state.tempering_param == 1
check(state.particles)
np.testing.assert_allclose(evidence, stats.norm.logpdf(observed, 0, 2**0.5).sum(), atol=0.1)

slices = blackjax.elliptical_slice(log_likelihood, mean=jnp.zeros(2), cov=jnp.eye(2))


def chain(key):
    _, (states, _) = blackjax.util.run_inference_algorithm(key, slices, 2000, initial_position=jnp.zeros(2))
    return states.position


chains = jax.vmap(chain)(jax.random.split(keys[2], 4))
check(chains.reshape(-1, 2))
assert blackjax.rhat(chains).max() < 1.02 and 500 < blackjax.ess(chains).min() < 8000

path, _ = blackjax.vi.pathfinder.approximate(keys[3], lambda x: log_prior(x) + log_likelihood(x), jnp.ones(2))
check(blackjax.vi.pathfinder.sample(keys[4], path, 3000)[0])
print("ok")
