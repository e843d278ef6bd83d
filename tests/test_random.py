"""Keys and samplers: JAX's streams, SciPy's distributions, and behaviour under transformations."""

from math import inf, nan

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from random_streams import EXACT, OLDER_LAYOUT, ROUNDED, WIDE
from scipy import stats

import pullback
from pullback import grad, jit, random, vmap
from pullback.core.config import override
from pullback.primitives.threefry import threefry2x32_p

COUNT = 20_000
# The seeds are fixed, so this only has to leave room for the number of tests.
SIGNIFICANCE = 1e-4


@pytest.fixture
def key():
    return random.key(42)


def words(keys):
    return np.asarray(random.key_data(keys)).tolist()


def both_kinds():
    return random.key(42), random.PRNGKey(42)


def assert_draws(draw, dtype, values):
    for key in both_kinds():
        np.testing.assert_array_equal(np.asarray(draw(key)), np.array(values, dtype), strict=True)


@pytest.mark.parametrize(
    ("block", "expected"),
    # The known answers that come with Random123, the authors' library.
    [
        ([0, 0, 0, 0], [0x6B200159, 0x99BA4EFE]),
        ([0xFFFFFFFF] * 4, [0x1CB996FC, 0xBB002BE7]),
        ([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3], [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_threefry_gives_the_known_answers(block, expected):
    for function in (threefry2x32_p.bind, jit(threefry2x32_p.bind)):
        assert [int(word) for word in function(*np.array(block, np.uint32))] == expected


@pytest.mark.parametrize(("draw", "dtype", "values"), EXACT)
def test_streams_are_those_of_jax(draw, dtype, values):
    assert_draws(draw, dtype, values)
    assert_draws(jit(draw), dtype, values)


@pytest.mark.parametrize(("draw", "dtype", "values"), WIDE)
def test_wide_streams_are_those_of_jax(draw, dtype, values):
    with pullback.enable_x64(True):
        assert_draws(draw, dtype, values)


@pytest.mark.parametrize(("draw", "dtype", "values"), OLDER_LAYOUT)
def test_older_streams_are_those_of_jax(draw, dtype, values):
    with override("threefry_partitionable", False):
        assert_draws(draw, dtype, values)


@pytest.mark.parametrize(("draw", "dtype", "values"), ROUNDED)
def test_samplers_follow_jax_to_rounding(draw, dtype, values):
    typed, raw = map(draw, both_kinds())
    assert (typed.dtype, typed.weak_type) == (dtype, False)
    np.testing.assert_array_equal(typed, raw)
    np.testing.assert_allclose(typed, np.array(values, dtype), 8 * finfo(dtype).eps, 2 * finfo(dtype).eps)


@pytest.mark.parametrize("draw", [row[0] for row in EXACT + ROUNDED])
def test_mapping_over_keys_matches_a_loop(draw):
    keys = [random.PRNGKey(seed) for seed in range(3)]
    expected = np.stack([draw(key) for key in keys])
    mapped = np.asarray(vmap(draw)(random.wrap_key_data(np.stack(keys))))
    np.testing.assert_array_equal(mapped, expected, strict=True)


@pytest.mark.parametrize(
    ("seed", "narrow", "wide"),
    [
        (7, [0, 7], [0, 7]),
        (-1, [0, 2**32 - 1], [2**32 - 1, 2**32 - 1]),
        (2**40 + 5, [0, 5], [256, 5]),
        (np.int32(-3), [0, 2**32 - 3], [0, 2**32 - 3]),
        (np.uint64(2**63 + 5), [0, 5], [2**31, 5]),
    ],
)
def test_a_seed_fills_the_words_of_its_key(seed, narrow, wide):
    for enabled, expected in [(False, narrow), (True, wide)]:
        with pullback.enable_x64(enabled):
            assert words(random.key(seed)) == words(random.PRNGKey(seed)) == expected


def test_fold_in_reads_the_lower_word_of_a_wide_integer(key):
    assert random.fold_in(key, np.int64(2**40 + 5)) == random.fold_in(key, 5)


def test_keys_keep_their_kind(key):
    raw = random.PRNGKey(42)
    assert (key.shape, str(key.dtype), raw.shape, raw.dtype) == ((), "key<fry>", (2,), np.uint32)
    assert (random.split(key, (2, 3)).shape, random.split(raw, (2, 3)).shape) == ((2, 3), (2, 3, 2))
    assert random.fold_in(key, 1).dtype is random.clone(key).dtype is random.key_dtype()
    assert random.wrap_key_data(raw) == key and random.key_impl(raw) == "threefry2x32"


def test_seeds_and_folded_data_may_be_traced(key):
    numbers = np.arange(3)
    assert words(jit(vmap(random.key))(numbers)) == [[0, 0], [0, 1], [0, 2]]
    folded = vmap(random.fold_in, (None, 0))(key, numbers)
    assert words(folded) == [words(random.fold_in(key, number)) for number in range(3)]


def test_split_keys_unpack(key):
    first, second = random.split(key)
    assert [words(first), words(second)] == words(random.split(key))


def test_a_longer_draw_extends_a_shorter_one(key):
    longer = np.asarray(random.bits(key, (1000, 100))).ravel()
    np.testing.assert_array_equal(longer[:17], random.bits(key, (17,)))


CONTINUOUS = [
    (random.uniform, {"minval": -1, "maxval": 3}, stats.uniform(-1, 4)),
    *[(random.normal, {"mode": mode}, stats.norm) for mode in ("low", "high", "highest")],
    *[(random.gumbel, {"mode": mode}, stats.gumbel_r) for mode in ("low", "high", "highest")],
    (random.truncated_normal, {"lower": -1, "upper": 2}, stats.truncnorm(-1, 2)),
    *[
        (random.truncated_normal, {"lower": low, "upper": high, "mode": "high"}, stats.truncnorm(low, high))
        for low, high in [(-1, 2), (8.0, inf), (-7, -6.5), (-inf, inf)]
    ],
    (random.exponential, {}, stats.expon),
    (random.cauchy, {}, stats.cauchy),
    (random.laplace, {}, stats.laplace),
    (random.logistic, {}, stats.logistic),
    (random.maxwell, {}, stats.maxwell),
    (random.lognormal, {"sigma": 0.5}, stats.lognorm(0.5)),
    (random.pareto, {"b": 3}, stats.pareto(3)),
    (random.rayleigh, {"scale": 2}, stats.rayleigh(scale=2)),
    (random.triangular, {"left": 1, "mode": 2, "right": 5}, stats.triang(0.25, 1, 4)),
    *[(random.wald, {"mean": mean}, stats.invgauss(mean)) for mean in (0.5, 1e4)],
    (random.weibull_min, {"scale": 2, "concentration": 1.5}, stats.weibull_min(1.5, scale=2)),
]
DISCRETE = [
    (random.randint, {"minval": -3, "maxval": 14}, stats.randint(-3, 14)),
    (random.bernoulli, {"p": 0.3}, stats.bernoulli(0.3)),
    (random.geometric, {"p": 0.2}, stats.geom(0.2)),
    (random.categorical, {"logits": stats.binom(5, 0.4).logpmf(range(6))}, stats.binom(5, 0.4)),
    *[
        (random.binomial, {"n": n, "p": p}, stats.binom(n, p))
        for n, p in [(9, 0.3), (50, 0.7), (10**6, 0.01)]
    ],
]


@pytest.mark.parametrize(("sampler", "parameters", "distribution"), CONTINUOUS)
def test_continuous_distributions(key, sampler, parameters, distribution):
    x = np.asarray(sampler(key, shape=(COUNT,), **parameters), float)
    assert np.isfinite(x).all()
    assert stats.kstest(x, distribution.cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(("sampler", "parameters", "distribution"), DISCRETE)
def test_discrete_distributions(key, sampler, parameters, distribution):
    x = np.asarray(sampler(key, shape=(COUNT,), **parameters), float)
    # Spreading each value over its step of the distribution function makes it uniform.
    spread = distribution.cdf(x) - np.random.default_rng(0).random(COUNT) * distribution.pmf(x)
    assert stats.kstest(spread, stats.uniform.cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_the_coarsest_floats_stay_in_range(key, dtype):
    def drawn(sampler, **parameters):
        return np.asarray(sampler(key, shape=(COUNT,), dtype=dtype, **parameters)).astype(float)

    u, x = drawn(random.uniform), drawn(random.truncated_normal, lower=-1, upper=1)
    assert u.min() == 0 and u.max() < 1 and abs(x).max() < 1
    for x in (drawn(random.normal), drawn(random.gumbel), drawn(random.rayleigh, scale=1)):
        assert np.isfinite(x).all()


def test_draws_without_replacement_are_distinct_and_favour_likely_categories(key):
    logits = np.broadcast_to([np.log(3), 0, -inf, -inf], (2000, 4))
    drawn = np.asarray(random.categorical(key, logits, shape=(4, 2000), replace=False))
    assert (np.sort(drawn, 0).T == range(4)).all() and (drawn[:2] < 2).all()
    assert stats.binomtest(int((drawn[0] == 0).sum()), 2000, 0.75).pvalue > SIGNIFICANCE


def test_multinomial_counts_add_up(key):
    p = np.array([0.2, 0.0, 0.3, 0.5])
    counts = np.asarray(random.multinomial(key, 40, p, shape=(2000,), dtype="int32"))
    assert (counts.sum(1) == 40).all() and counts.dtype == np.int32
    np.testing.assert_allclose(counts.mean(0), 40 * p, rtol=0.03)


def test_binomial_ends_for_degenerate_parameters(key):
    n, p, expected = np.array(
        [(5, 0, 0), (5, -0.0, 0), (5.5, 1, 5), (0, 0.5, 0), (inf, 0.5, inf)]
        + [(-1, 0.5, nan), (nan, 0.5, nan), (5, nan, nan), (5, -1, nan), (5, 2, nan)]
    ).T
    np.testing.assert_array_equal(random.binomial(key, n, p), expected)
    assert 0 < random.binomial(key, 10_000, np.float16(0.0005)) < 20


def test_gradients_flow_to_parameters(key):
    u = float(random.uniform(key))
    slopes = grad(lambda low, high: random.uniform(key, (), None, low, high), (0, 1))(1.0, 3.0)
    np.testing.assert_allclose(slopes, [1 - u, u], rtol=1e-6)
    with pullback.enable_x64(True):
        for draw in (
            lambda x: random.truncated_normal(key, x, 2.0),
            lambda x: random.truncated_normal(key, x, 2.0, mode="high"),
            lambda x: random.triangular(key, 0.0, x, 1.0),
            lambda x: random.wald(key, x),
        ):
            assert float(grad(draw)(0.3)) == pytest.approx(
                float(draw(0.3 + 1e-6) - draw(0.3 - 1e-6)) / 2e-6, 1e-5
            )


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), [2, 3], 3])
def test_shapes(key, shape):
    for x in (
        random.normal(key, shape),
        random.randint(key, shape, 0, 5),
        random.binomial(key, 30, 0.5, shape),
    ):
        assert x.shape == np.empty(shape).shape


def test_parameters_broadcast_under_the_strictest_settings(key):
    row = np.array([0.25, 0.5, 0.75], np.float32)
    with pullback.numpy_rank_promotion("raise"), pullback.numpy_dtype_promotion("strict"):
        for x in (
            random.uniform(key, (2, 3), maxval=row),
            random.truncated_normal(key, row, 2, (2, 3), mode="high"),
            random.randint(key, (2, 3), np.arange(3), 9),
            random.bernoulli(key, row, (2, 3)),
            random.geometric(key, row, (2, 3)),
            random.wald(key, row, (2, 3)),
            random.binomial(key, 40, row, (2, 3)),
            random.multinomial(key, 40, row, shape=(2,)),
        ):
            assert x.shape == (2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda key: random.key(1.0), TypeError, "key: a PRNG key seed must be an integer"),
        (lambda key: random.key(np.arange(2)), TypeError, "key accepts a scalar seed"),
        (lambda key: random.PRNGKey(2**63), OverflowError, "PRNGKey: the seed .* does not fit"),
        (lambda key: random.key(0, impl="rbg"), ValueError, "'rbg'. pullback has only"),
        (lambda key: random.normal(0), TypeError, "normal needs a PRNG key .* jax.random.key"),
        (lambda key: random.split(np.zeros(3, np.uint32)), TypeError, r"split needs .* uint32\[3\]"),
        (lambda key: random.normal(random.split(key)), ValueError, "normal accepts a single key.*vmap"),
        (lambda key: random.wrap_key_data(key), TypeError, "typed already"),
        (lambda key: random.fold_in(key, -1), OverflowError, "fold_in: -1 is out of bounds"),
        (lambda key: random.fold_in(key, np.arange(2)), TypeError, "fold_in accepts a scalar"),
        (lambda key: random.normal(key, (-1,)), ValueError, "normal: the shape .* negative"),
        (lambda key: jit(random.normal)(key, (2,)), TypeError, "static_argnums"),
        (lambda key: random.normal(key, (), int), ValueError, "`normal` must be a float or complex"),
        (lambda key: random.bits(key, (), "int32"), ValueError, "`bits` must be an unsigned int"),
        (lambda key: random.bits(key, num_streams=3), ValueError, "cannot draw 3 streams"),
        (lambda key: random.randint(key, (), 0, 1, float), TypeError, "only accepts integer dtypes"),
        (lambda key: random.gumbel(key, mode="best"), ValueError, "gumbel: there is no mode 'best'"),
        (
            lambda key: random.uniform(key, (), minval=np.zeros(3)),
            ValueError,
            "uniform: parameters of shapes",
        ),
        (
            lambda key: random.uniform(key, (2,), minval=np.zeros(3)),
            ValueError,
            "uniform: parameters of shapes",
        ),
        (lambda key: random.bernoulli(key, 1), TypeError, "must have a floating dtype"),
        (
            lambda key: random.categorical(key, np.zeros(2), shape=(3,), replace=False),
            ValueError,
            "at most 2",
        ),
        (lambda key: random.multinomial(key, 3, 0.5), ValueError, "multinomial: p is a scalar"),
    ],
)
def test_errors_name_the_call(key, call, error, message):
    with pytest.raises(error, match=message):
        call(key)
