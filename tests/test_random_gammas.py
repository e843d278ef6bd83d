"""The samplers that need gamma numbers, rejection or a factorization, against JAX and SciPy."""

from functools import partial
from math import inf, nan

import numpy as np
import pytest
from scipy import special, stats

import pullback
from pullback import grad, jacfwd, random, vmap

COUNT = 20_000
# The seeds are fixed, so this only has to leave room for the number of tests.
SIGNIFICANCE = 1e-4
KEY = random.key(42)
COV = np.array([[2, 0.5], [0.5, 1]], np.float32)
MEANS = np.array([0, 0.5, 4, 9.9, 10, 70, 3000])

# What JAX 0.12.2 draws from `KEY`.
STREAMS = [
    (lambda key: random.gamma(key, np.array([0.3, 1, 7.5])), [0.4362474, 0.3315841, 10.49015]),
    (
        lambda key: random.loggamma(key, np.array([1e-3, 4]), (2, 2)),
        [-537.9234, 1.021096, -260.2912, 1.052088],
    ),
    (lambda key: random.beta(key, 0.4, np.array([0.5, 3])), [0.809459, 0.04300253]),
    (lambda key: random.chisquare(key, 3, (2,)), [5.870714, 1.397851]),
    (lambda key: random.dirichlet(key, np.array([0.5, 1, 2])), [0.2068031, 0.06861007, 0.7245868]),
    (lambda key: random.f(key, 3, 5, (2,)), [0.7283635, 0.3569253]),
    (lambda key: random.t(key, 2.5, (2,)), [0.09307815, -2.269368]),
    (lambda key: random.generalized_normal(key, 3, (3,)), [-0.6937109, -0.2762445, 0.8334612]),
    (lambda key: random.ball(key, 3, 1.5), [0.343668, 0.05199319, 0.01791016]),
    (lambda key: random.poisson(key, MEANS), [0.0, 1.0, 2.0, 7.0, 5.0, 62.0, 2971.0]),
    (lambda key: random.poisson(key, MEANS, method="approximate"), [0.0, 1.0, 4.0, 10.0, 9.0, 72.0, 2921.0]),
    (
        lambda key: random.multivariate_normal(key, np.ones(2), COV, (2,)),
        [0.9599712, 1.426955, 1.418187, 1.248176],
    ),
    (
        lambda key: random.orthogonal(key, 2, m=3),
        [-0.08792734, 0.9185913, -0.3853038, 0.8722631, 0.2578021, 0.4155657],
    ),
]


@pytest.mark.parametrize(("draw", "values"), STREAMS)
def test_streams_are_those_of_jax(draw, values):
    np.testing.assert_allclose(np.ravel(draw(KEY)), values, 1e-5)


def test_raw_keys_and_batches_of_keys_draw_the_same():
    keys = random.split(KEY, 3)
    draw = lambda key: (random.gamma(key, 2.0), random.poisson(key, 12.0))
    np.testing.assert_array_equal(
        np.transpose(vmap(draw)(random.key_data(keys))), [draw(key) for key in keys]
    )


@pytest.mark.parametrize(
    ("sampler", "family", "cases"),
    [
        (random.gamma, stats.gamma, [(0.2,), (1,), (1e4,)]),
        (random.loggamma, stats.loggamma, [(1e-4,), (3,)]),
        (partial(random.gamma, method="approximate"), stats.gamma, [(0.2,), (50,)]),
        (partial(random.chisquare, method="approximate"), stats.chi2, [(3,)]),
        (partial(random.beta, method="approximate"), stats.beta, [(0.5, 2)]),
        (random.f, stats.f, [(3, 7)]),
        (random.t, stats.t, [(2.5,)]),
        (random.generalized_normal, stats.gennorm, [(0.7,), (50,)]),
    ],
)
def test_continuous_distributions(sampler, family, cases):
    for case in cases:
        samples = np.asarray(sampler(KEY, *map(float, case), shape=(COUNT,)), float)
        assert stats.kstest(samples, family(*case).cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_poisson_distribution(method):
    for mean in (0.3, 9.9, 10.0, 400.0, 5e6):
        counts = np.asarray(random.poisson(KEY, mean, (COUNT,), method=method))
        # Spreading each count over its step of the distribution function makes the samples uniform.
        spread = np.random.default_rng(0).random(COUNT) * stats.poisson.pmf(counts, mean)
        assert stats.kstest(stats.poisson.cdf(counts, mean) - spread, "uniform").pvalue > SIGNIFICANCE
    edges = random.poisson(KEY, np.array([nan, -1, inf, 0, 3e9, 3e38]), method=method)
    assert edges.tolist() == [-1, -1, -1, 0, 2**31 - 1, 2**31 - 1]


def test_gamma_ends_for_degenerate_shapes():
    np.testing.assert_array_equal(random.gamma(KEY, np.array([nan, -0.5, inf, 0])), [nan, nan, inf, 0])
    assert random.gamma(KEY, 1.0, (0, 3)).shape == (0, 3)


def test_gradients_keep_each_samples_probability():
    a = np.array([0.05, 0.7, 3, 200])
    with pullback.enable_x64(True):
        x = np.asarray(random.gamma(KEY, a))
        quantile = lambda step: special.gammaincinv(a + step, special.gammainc(a, x))
        slope = (quantile(1e-7) - quantile(-1e-7)) / 2e-7
        np.testing.assert_allclose(grad(lambda a: random.gamma(KEY, a).sum())(a), slope, 1e-5)
        np.testing.assert_allclose(np.diag(jacfwd(partial(random.loggamma, KEY))(a)), slope / x, 1e-5)


def test_distributions_of_vectors_and_matrices():
    cov = np.stack([COV, np.ones((2, 2))])
    for method in ("svd", "eigh"):
        samples = np.asarray(random.multivariate_normal(KEY, np.zeros(2), cov, (COUNT, 2), method=method))
        np.testing.assert_allclose(np.einsum("nbi,nbj->bij", samples, samples) / COUNT, cov, atol=0.06)
    norms = np.linalg.norm(random.ball(KEY, 3, 1, (COUNT,)), 1, axis=1)
    assert stats.kstest(norms**3, "uniform").pvalue > SIGNIFICANCE
    q = np.asarray(random.orthogonal(KEY, 3, (2000,), np.complex64))
    np.testing.assert_allclose(q @ q.mT.conj(), np.broadcast_to(np.eye(3), q.shape), atol=1e-5)
    assert stats.kstest(np.angle(q[:, 0, 0]), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.gamma(KEY, 1.0, method="fast"), "gamma: there is no method 'fast'"),
        (lambda: random.beta(KEY, np.ones(2), 1.0, (3,)), "beta: parameters of shapes"),
        (lambda: random.t(KEY, 1.0, dtype=int), "`t` must be a float"),
        (lambda: random.dirichlet(KEY, 1.0), "dirichlet requires alpha.ndim"),
        (lambda: random.multivariate_normal(KEY, np.ones(3), COV), "multivariate_normal: mean has"),
        (lambda: random.orthogonal(KEY, -1), "orthogonal: the shape"),
    ],
)
def test_errors_name_the_call(call, message):
    with pytest.raises(ValueError, match=message):
        call()
