"""NUTS on a conjugate regression (normal / inverse-gamma), whose posterior is known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import summary
from numpyro.infer import MCMC, NUTS, Predictive

ROWS, SHAPE, RATE = 60, 3.0, 2.0
rng = np.random.default_rng(7)
X = rng.normal(size=(ROWS, 3))
Y = X @ [1.0, -2.0, 0.5] + 0.6 * rng.normal(size=ROWS)


def model(x, y=None):
    variance = numpyro.sample("variance", dist.InverseGamma(SHAPE, RATE))
    slope = numpyro.sample("slope", dist.Normal(0.0, jnp.sqrt(variance)).expand([3]).to_event(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(x @ slope, jnp.sqrt(variance)), obs=y)


mcmc = MCMC(
    NUTS(model), num_warmup=400, num_samples=1500, num_chains=2, chain_method="vectorized", progress_bar=False
)
mcmc.run(jax.random.key(0), jnp.asarray(X), jnp.asarray(Y))
draws = mcmc.get_samples()
assert summary(mcmc.get_samples(group_by_chain=True))["slope"]["r_hat"].max() < 1.02

precision = X.T @ X + np.eye(3)
centre = np.linalg.solve(precision, X.T @ Y)
variance = (RATE + 0.5 * (Y @ Y - centre @ precision @ centre)) / (SHAPE + ROWS / 2 - 1)
spread = np.sqrt(variance * np.diag(np.linalg.inv(precision)))

error = np.abs((draws["slope"].mean(0) - centre) / spread).max()
np.testing.assert_allclose(draws["slope"].std(0), spread, rtol=0.1)
np.testing.assert_allclose(draws["variance"].mean(), variance, rtol=0.03)
forecast = Predictive(model, draws)(jax.random.key(1), jnp.eye(3))["y"]
np.testing.assert_allclose(forecast.mean(0), centre, atol=0.08)
assert error < 0.12, error
print(f"ok {error:.4f}")
