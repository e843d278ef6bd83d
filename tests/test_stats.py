"""Distributions and sample statistics against SciPy."""

import importlib
import inspect
import os
import pickle
from functools import partial
from math import inf, nan
from types import ModuleType

import numpy as np
import pytest
import scipy.stats

import pullback
from pullback import grad, jit, random, vmap
from pullback.scipy import stats

WHOLE = os.environ.get("PULLBACK_WHOLE_TABLES") == "1"
# For each distribution, some values of its shape parameters.
SHAPES = {
    **dict.fromkeys("cauchy expon gumbel_l gumbel_r laplace logistic norm uniform".split(), [()]),
    **dict.fromkeys("chi2 gamma gennorm pareto t vonmises poisson".split(), [(2.5,), (0.7,), (1,), (2,)]),
    **dict.fromkeys("bernoulli geom wrapcauchy".split(), [(0.3,), (0.99,)]),
    "beta": [(2.5, 0.7), (1, 3), (0.5, 1)],
    "truncnorm": [(-1, 2.5), (-inf, 0.3), (1.1, inf), (-3, -1.5)],
    "binom": [(5, 0.3), (3, 0), (3, 1), (0, 0.5)],
    "nbinom": [(2.5, 0.3), (3, 1)],
    "betabinom": [(5, 2.5, 0.7), (0, 1, 1)],
}
POINTS = np.array([-inf, -30, -2, -0.4, 0, 1e-9, 0.2, 0.9, 1, 1.5, 2, 3, 5, 30, inf, nan])
CHANCES = np.array([-0.1, 0, 1e-6, 0.2, 0.5, 0.8, 1 - 1e-6, 1, 1.1, nan])


@pytest.fixture(autouse=True)
def double_precision():
    with pullback.enable_x64(True), np.errstate(all="ignore"):
        yield


def functions(name):
    return {kind: function for kind, function in vars(getattr(stats, name)).items() if kind[0] != "_"}


def placement(function):
    parameters = inspect.signature(function).parameters
    return {key: value for key, value in {"loc": -1, "scale": 2}.items() if key in parameters}


def assert_close(actual, expected, rtol=1e-9, atol=1e-300, note=""):
    assert np.shape(actual) == np.shape(expected), note
    np.testing.assert_allclose(np.asarray(actual), expected, rtol, atol, err_msg=note)


def test_every_distribution_has_a_row():
    modules = {name for name, value in vars(stats).items() if isinstance(value, ModuleType)}
    distributions = {name for name in modules if {"pdf", "pmf"} & set(vars(getattr(stats, name)))}
    assert distributions == {*SHAPES, "dirichlet", "multinomial", "multivariate_normal"}


@pytest.mark.parametrize("name", SHAPES)
def test_values(name):
    for kind, function in functions(name).items():
        for shapes in SHAPES[name]:
            for options in ({}, placement(function)):
                first = [] if kind == "entropy" else [CHANCES if kind in ("ppf", "isf") else POINTS]
                if kind in ("logpdf", "pdf", "logpmf", "pmf"):
                    first = [POINTS[1:-2]]  # SciPy gives NaN for some densities at infinity.
                    assert function(inf, *shapes) in (0, -inf) or name == "vonmises"
                expected = getattr(getattr(scipy.stats, name), kind)(*first, *shapes, **options)
                if (name, kind) == ("bernoulli", "ppf"):
                    expected = np.maximum(expected, 0)  # As in JAX, the quantile at 0 is in the support.
                # SciPy takes the logarithms of some probabilities after they have rounded to 1 or to 0.
                rounded = kind in ("logcdf", "logsf") and name.startswith("gumbel")
                result = np.asarray(function(*first, *shapes, **options))
                result = np.where(rounded & (expected == -inf), expected, result)
                assert_close(result, expected, atol=1e-15, note=f"{kind} {shapes} {options}")


@pytest.mark.parametrize("name", list(SHAPES)[:: 1 if WHOLE else 4])
def test_compiled_in_single_precision(name):
    x = np.array([0.1, 0.4, 0.9, 1, 2, 3], np.float32)
    calls = {kind: f for kind, f in functions(name).items() if kind != "entropy"}
    everything = lambda x: {kind: f(x, *SHAPES[name][0]) for kind, f in calls.items()}
    expected = everything(x.astype(float))
    with pullback.enable_x64(False):
        for kind, result in jit(vmap(everything))(x).items():
            assert result.dtype == np.float32
            assert_close(result, np.asarray(expected[kind]), 1e-5, 1e-6, kind)


@pytest.mark.parametrize("name", list(SHAPES)[:: 1 if WHOLE else 3])
def test_gradients(name):
    counted = "pmf" in functions(name)
    for kind, function in functions(name).items():
        first = (
            []
            if kind == "entropy"
            else [1.0 if counted else 0.4 if name != "pareto" or kind in ("ppf", "isf") else 1.7]
        )
        point = np.array(
            [*first, *SHAPES[name][0], *([] if counted else [0.1, 1.3][: len(placement(function))])]
        )
        slopes = grad(lambda point, function=function: function(*point))(point)
        for at in range(len(first) if counted else 0, len(point)):
            step = 1e-6 * np.eye(len(point))[at]
            difference = (function(*(point + step)) - function(*(point - step))) / 2e-6
            assert_close(slopes[at], np.asarray(difference), 1e-6, 1e-8, f"{kind} by {at}")


def test_gradients_stay_finite_outside_the_support_and_with_infinite_bounds():
    for name, shapes in [("gamma", [2.0]), ("beta", [2.0, 3.0]), ("pareto", [2.0]), ("poisson", [2.0])]:
        density = functions(name).get("pdf") or functions(name)["pmf"]
        assert grad(lambda xs, density=density: density(*xs))([-1.0, *shapes]) == [0] * (1 + len(shapes))
    assert np.isfinite(grad(stats.truncnorm.logpdf, (0, 1, 2))(0.5, 0.0, inf)).all()
    assert_close(grad(stats.laplace.cdf)(0.0), 0.5)
    assert_close(grad(stats.gennorm.cdf)(0.0, 2.0), 1 / np.sqrt(np.pi))


@pytest.mark.parametrize(
    ("name", "kind", "arguments"),
    [
        ("norm", "sf", (30,)),
        ("norm", "logcdf", (-1e5,)),
        ("cauchy", "cdf", (-1e30,)),
        ("cauchy", "logpdf", (1e200,)),
        ("expon", "cdf", (1e-30,)),
        ("gamma", "logcdf", (80, 2)),
        ("beta", "sf", (1e-20, 2, 1e21)),
        ("t", "logpdf", (2, 1e15)),
        ("t", "logpdf", (2, inf)),
        ("truncnorm", "logpdf", (50.1, 50, 60)),
        ("truncnorm", "ppf", (0.3, 50, 60)),
        ("truncnorm", "cdf", (-50.1, -60, -50)),
        ("vonmises", "logpdf", (0.01, 1e5)),
        ("poisson", "entropy", (99,)),
        ("poisson", "entropy", (101,)),
    ],
)
def test_tails(name, kind, arguments):
    assert_close(functions(name)[kind](*arguments), getattr(getattr(scipy.stats, name), kind)(*arguments))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("poisson", (1e5, 1e5)), ("gamma", (1e5, 1e5)), ("binom", (5e4, 1e5, 0.5)), ("nbinom", (1e5, 1e5, 0.5))],
)
def test_large_counts_in_single_precision(name, arguments):
    kind = "logpdf" if name == "gamma" else "logpmf"
    expected = getattr(getattr(scipy.stats, name), kind)(*arguments)
    with pullback.enable_x64(False):
        for function in functions(name)[kind], jit(functions(name)[kind]):
            assert_close(function(*arguments), expected, 1e-6)


def test_parameters_out_of_range_give_nan():
    calls = (
        stats.gamma.pdf(1, -1),
        stats.norm.cdf(1, 0, -1),
        stats.binom.pmf(1, 3, 2),
        stats.truncnorm.cdf(0, 1, -1),
    )
    assert np.isnan(calls).all()


def test_distributions_are_modules():
    assert importlib.import_module("pullback.scipy.stats.norm") is stats.norm
    assert pickle.loads(pickle.dumps(stats.norm.cdf)) is stats.norm.cdf
    assert stats.gamma.logpdf(scale=2, a=3, x=1) == stats.gamma.logpdf(1, 3, 0, 2)


def test_distributions_of_vectors():
    rng = np.random.default_rng(0)
    alpha, counts = np.array([0.5, 2, 3]), np.array([[1, 0, 3], [2, 2, 0], [1, 1, 1]])
    x = rng.dirichlet(alpha, 4).T
    for points in (x, x[:-1], x[:, 0], x[:-1, 0]):
        assert_close(jit(stats.dirichlet.pdf)(points, alpha), scipy.stats.dirichlet.pdf(points, alpha))
    assert stats.dirichlet.logpdf(np.array([0.7, 0.7]), alpha) == -inf
    assert_close(stats.multinomial.pmf(counts, 4, x[:, 0]), scipy.stats.multinomial.pmf(counts, 4, x[:, 0]))
    factors = rng.normal(size=(4, 3, 5))
    covs = factors @ factors.mT
    for mean, cov in [(alpha, covs[0]), (alpha, 2.0)]:
        assert_close(
            stats.multivariate_normal.pdf(x.T, mean, cov), scipy.stats.multivariate_normal.pdf(x.T, mean, cov)
        )
    assert_close(stats.multivariate_normal.pdf(alpha, 1.0, 4.0), scipy.stats.norm.pdf(alpha, 1, 2))
    expected = [scipy.stats.multivariate_normal.logpdf(x[:, 0], alpha, cov) for cov in covs]
    assert_close(jit(stats.multivariate_normal.logpdf)(x[:, 0], alpha, covs), expected)


@pytest.mark.filterwarnings("ignore:.*too small")
@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_summaries(axis, nan_policy):
    x = np.random.default_rng(0).integers(0, 4, (5, 9)).astype(float)
    x[1, :5] = nan
    options = {"axis": axis, "nan_policy": nan_policy}
    for keepdims in (False, True):
        assert_close(
            stats.mode(x, keepdims=keepdims, **options), scipy.stats.mode(x, keepdims=keepdims, **options)
        )
        assert_close(
            stats.sem(x, keepdims=keepdims, **options), scipy.stats.sem(x, keepdims=keepdims, **options)
        )
    for method in ("average", "min", "max", "dense", "ordinal"):
        assert_close(stats.rankdata(x, method, **options), scipy.stats.rankdata(x, method, **options))
    assert_close(jit(partial(stats.rankdata, **options))(x), scipy.stats.rankdata(x, **options))
    assert_close(stats.mode(x[:0, 0]), (nan, 0))


@pytest.mark.parametrize(
    ("size", "method"), [(1, None), (2, "silverman"), (3, 0.4), (1, lambda kde: 2 / kde.n)]
)
def test_kernel_density(size, method):
    rng = np.random.default_rng(0)
    data, weights, points = rng.normal(size=(size, 12)), rng.random(12), rng.normal(size=(size, 5))
    ours, theirs = (library.gaussian_kde(data, method, weights) for library in (stats, scipy.stats))
    assert_close(jit(lambda kde: kde(points))(ours), theirs(points))
    assert_close(ours.logpdf(50 + points[:, 0]), theirs.logpdf(50 + points[:, 0]))
    assert_close(ours.inv_cov, theirs.inv_cov)
    normal = points[:, 0], np.eye(size)
    assert_close(ours.integrate_gaussian(*normal), theirs.integrate_gaussian(*normal))
    assert_close(
        ours.integrate_kde(stats.gaussian_kde(points)), theirs.integrate_kde(scipy.stats.gaussian_kde(points))
    )
    if size == 1:
        assert_close(ours.integrate_box_1d(-0.5, 1), theirs.integrate_box_1d(-0.5, 1))
    if method is None:
        cdf = np.vectorize(partial(theirs.integrate_box_1d, -inf))
        assert scipy.stats.kstest(np.asarray(ours.resample(random.key(0), (500,)))[0], cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: stats.gamma.pdf(1), TypeError, "gamma.pdf.*missing"),
        (lambda: stats.norm.pdf([1]), TypeError, "norm.pdf requires ndarray"),
        (lambda: stats.dirichlet.pdf(np.ones(1), np.ones(3)), ValueError, "dirichlet: x has"),
        (lambda: stats.multinomial.pmf(np.ones(2), 2, np.ones(2)), ValueError, "integer type"),
        (
            lambda: stats.multivariate_normal.pdf(np.ones(2), np.ones(2), np.eye(3)),
            ValueError,
            "incompatible",
        ),
        (lambda: stats.rankdata(np.ones(2), "least"), ValueError, "rankdata: unknown method"),
        (lambda: stats.mode(np.ones(2), nan_policy="raise"), NotImplementedError, "mode: nan_policy"),
        (lambda: stats.gaussian_kde(np.arange(3), "wide"), ValueError, "bw_method"),
        (lambda: stats.gaussian_kde(np.arange(3))(np.ones((2, 2))), ValueError, "the points have the shape"),
    ],
)
def test_errors_name_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()
