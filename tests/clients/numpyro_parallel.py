"""Chains on devices of their own, for a normal mean whose posterior is known exactly."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

numpyro.set_host_device_count(4)
Y = np.random.default_rng(3).normal(2.0, 1.0, 99)


def model(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0.0, 1.0)), 1.0), obs=y)


mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=2000, num_chains=4, chain_method="parallel")
mcmc.run(jax.random.key(0), Y)
draws = mcmc.get_samples(group_by_chain=True)["mean"]
assert mcmc.chain_method == "parallel" and len(set(draws[:, -1].tolist())) == 4
np.testing.assert_allclose(draws.mean(1), Y.sum() / 100, atol=0.02)
np.testing.assert_allclose(draws.std(1), 0.1, atol=0.015)
