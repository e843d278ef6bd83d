"""numpyro: variational inference with three guides, prediction, effect handlers and dependency tracking."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.stats
from numpyro import handlers, optim
from numpyro.infer import SVI, Predictive, Trace_ELBO, TraceGraph_ELBO, autoguide, log_likelihood
from numpyro.infer.inspect import get_dependencies

key = jax.random.key(0)
data = np.random.default_rng(0).normal([1.0, -2.0], size=(15, 2))
mean, deviation = data.sum(0) / 16, 0.25


def model(data=None):
    centre = numpyro.sample("centre", dist.Normal().expand([2]).to_event())
    with numpyro.plate("rows", 15):
        numpyro.sample("data", dist.Normal(centre).to_event(1), obs=data)


for guide, optimizer, steps in [
    (autoguide.AutoNormal(model), optim.Adam(lambda step: 0.05 * 0.997**step), 1500),
    (autoguide.AutoIAFNormal(model, num_flows=1), optim.RMSProp(lambda step: 0.02 * 0.998**step), 2000),
    (autoguide.AutoLaplaceApproximation(model), optim.Minimize(), 1),
]:
    fit = SVI(model, guide, optimizer, Trace_ELBO(8)).run(key, steps, data, progress_bar=False)
    draws = guide.sample_posterior(key, fit.params, sample_shape=(2000,))
    np.testing.assert_allclose(draws["centre"].mean(0), mean, atol=0.06)
    np.testing.assert_allclose(draws["centre"].std(0), deviation, rtol=0.2)

predicted = Predictive(model, draws)(key)["data"]
np.testing.assert_allclose(predicted.std((0, 1)), np.hypot(1, deviation), rtol=0.05)
expected = scipy.stats.norm.logpdf(data, np.asarray(draws["centre"][0])).sum(1)
np.testing.assert_allclose(log_likelihood(model, draws, data)["data"][0], expected, rtol=1e-5)
trace = handlers.trace(handlers.seed(handlers.condition(model, {"centre": jnp.full(2, 50.0)}), 0)).get_trace()
assert abs(trace["data"]["value"].mean() - 50) < 1
assert set(get_dependencies(model, (data,))["prior_dependencies"]["data"]) == {"centre", "data"}


def coin():
    numpyro.sample("reading", dist.Normal(numpyro.sample("side", dist.Bernoulli(0.5))), obs=1.5)


def coin_guide():
    numpyro.sample("side", dist.Bernoulli(logits=numpyro.param("odds", 0.0)))


fit = SVI(coin, coin_guide, optim.Adagrad(0.3), TraceGraph_ELBO(200)).run(key, 400, progress_bar=False)
np.testing.assert_allclose(fit.params["odds"], 1.0, atol=0.15)
print("ok")
