"""Sorting, searching, sets, histograms, quantiles and random orders."""

import numpy as np
import pytest
from call_checks import checks_of, each, raises, table, without_a_row
from primitive_examples import Operand, edge_values

import pullback
import pullback.numpy as jnp
from pullback import lax, random
from pullback.core import dtypes
from pullback.numpy import histograms, quantiles, searching, sets, sorting

CALLS = table(
    each("sort({})", "v t long z i u b n edges m[:0] m[:,:0]"),
    each("argsort({}) => argsort({}, stable=True)", "v long z u b n edges"),
    each(
        "quantile(m, array([0, .33, .95, 1]), 1, method='{}')",
        "linear lower higher midpoint nearest inverted_cdf",
    ),
    each("{}(n, 1)", "median nanmedian"),
    each(
        "{}(n, .4, 1); {}(t, array([.2, .7]), (0, 2), keepdims=True)",
        "quantile percentile nanquantile nanpercentile",
    ),
    each("searchsorted(sort({}), {}); searchsorted(sort({}), {}, 'right')", "i u edges z[0] long[0]"),
    """
    sort(t, 0); sort(m, None); sort(long.T, 0); sort(v, descending=True) => sort(v)[::-1]; sort_complex(z)
    argsort(i, descending=True) => argsort(-i, stable=True); argsort(t, 1, dtype=int8) => argsort(t, 1)
    argsort(i, descending=True, stable=False) => argsort(i, stable=True)[::-1]; sort_complex(v); m.argsort(0)
    lexsort(j); lexsort([i % 2, i]); lexsort([j, j % 2], 0); lexsort(i); lexsort([long[0], long[1] > 0])
    partition(m, 2, 0) => sort(m, 0)[[0, 1, 2, 4, 3]]; partition(v, -1) => sort(v)
    argpartition(m, 1) => hstack([argsort(m)[:, :2], sort(argsort(m)[:, 2:])])
    top_k(long, 3) => -sort(-long)[:, :3], argsort(-long)[:, :3]
    top_k(u, 5, mode="smallest") => sort(u)[:5], argsort(u, stable=True)[:5]
    top_k(m, 2, axis=0, mode="smallest") => sort(m, 0)[:2], argsort(m, 0)[:2]
    lax.top_k(i, 4) => -sort(-i)[:4], argsort(-i, stable=True)[:4]; lax.top_k(v, 0) => v[:0], arange(0)
    lax.approx_max_k(m, 2, 0) => -sort(-m, 0)[:2], argsort(-m, 0)[:2]
    lax.approx_min_k(edges, 10) => sort(edges), argsort(edges, stable=True)
    lax.sort_key_val(v, p) => sort(v), p[argsort(v)]; lax.sort(m, 0) => sort(m, 0)
    lax.sort([i % 2, i, v[:8]], num_keys=2)[2] => v[lexsort([i, i % 2])]
    searchsorted(v, m, sorter=argsort(v)); searchsorted(v[:0], w); searchsorted(sort(i), 2.5)
    digitize(m, sort(w)); digitize(i, array([7, 3, 0])); digitize(i, array([7, 3, 0]), True)
    digitize(v, w[:1]); interp(m, sort(v), p); interp(m, sort(w), w, -3, v[0])
    interp(5 * m, v, p, period=2.5); interp(w, v[:1], p[:1])
    interp(v, arange(6), z[0]); interp(arange(4), array([0, 1, 1, 2, 2]), v[:5]); interp(edges, sort(w), w)
    interp(m, array([0, 1]), w[:2], "extrapolate", "extrapolate") => w[0] + m * (w[1] - w[0])
    histogram(long, 7, weights=long); histogram(v, sort(w), density=True)
    histogram(m, 3, (-1, 1), weights=m * m, density=True)
    histogram(i, [-1, 3, 12])[0] => histogram(i, [-1, 3, 12])[0] * 1.0; histogram_bin_edges(v[:1], 2)
    histogram(edges, 2, (0, 4))[0] => array([4., 1.]); histogram(v[:0], 2)[1]
    histogram_bin_edges(i, 3, (0, 6))
    histogram2d(v, p, 3, weights=p); histogram2d(v, p, [2, 3], [(-1, 1), (0, 1)], density=True)
    histogram2d(v, p, [-3, 0, .5, 3], weights=v); histogramdd(m[:, :3], [2, 1, 3], density=True)
    histogramdd(m.T[:, :2], 2)[0] => histogramdd(m.T[:, :2], 2)[0].astype(int)
    median(t); median(m, 1, keepdims=True); median(u); nanmedian(t, (0, 2)); quantile(v, p); median(long, 1)
    quantile(v, linspace(0, 1, 7), method="inverted_cdf", weights=p); pad(m, 2, "median")
    quantile(m, .3, 0, method="inverted_cdf", weights=p[:5]); median(array([1, inf, inf]))
    nanquantile(n[::2], .6, 1, method="inverted_cdf", weights=j[:2] + 1); median(array([3e38, 3.2e38]))
    unique(i, True, True, True, size=5) => unique(i, True, True, True); unique(v, size=4) => unique(v)[:4]
    unique(i, size=7) => append(unique(i), [-1, -1]); unique(i, size=6, fill_value=9) => append(unique(i), 9)
    unique(i, return_counts=True, size=7)[1] => append(unique_counts(i)[1], [0, 0])
    unique(j, True, True, True, 1, size=3) => unique(j, True, True, True, 1)
    unique(j, axis=0, size=3, fill_value=arange(4)) => vstack([unique(j, axis=0), arange(4)])
    isin(j, i); isin(i, u, invert=True); isin(edges, tile(edges, 2)); isin(i, i[:0]); isin(z, z[1:, 1:].T)
    union1d(i, j, size=9) => append(union1d(i, j), -1); setdiff1d(i, j, size=3) => append(setdiff1d(i, j), 0)
    intersect1d(i, j, size=4) => append(intersect1d(i, j), 0); setxor1d(v, w, size=13) => setxor1d(v, w)
    intersect1d(i, j, False, True, size=3) => intersect1d(i, j, False, True)
    intersect1d(i, j[:0], False, True, size=1, fill_value=5) => array([5]), array([8]), array([0])
    insert(v, i % 9, p[:8])
    """,
)
EAGER = table(
    each("unique({}, True, True, True)", "j u b edges z long i[:0]"),
    each("{}(i, j); {}(i[:0], j); {}(i, j[:0]); {}(u, i * 1.0)", "union1d intersect1d setdiff1d setxor1d"),
    """
    unique(edges, equal_nan=False); unique(t.astype(int32), axis=2); tuple(unique_all(j))
    tuple(unique_counts(n)); tuple(unique_inverse(j)); unique_values(i) => unique(i)
    setdiff1d(v, v[2:5], True)
    """,
)


@checks_of(CALLS, EAGER)
def test_matches_numpy(check, call):
    check(call)


def test_every_function_has_a_row():
    names = [name for module in (histograms, quantiles, searching, sets, sorting) for name in module.__all__]
    assert not without_a_row(names, CALLS + EAGER)


def full_of_ties(dtype, shape):
    generator = np.random.default_rng(0)
    edges = edge_values(dtype)
    edges = np.append(edges, -edges[edges != edges]).astype(dtype) if dtype in dtypes.FLOATING else edges
    return np.where(
        generator.random(shape) < 0.3, generator.choice(edges, shape), Operand(shape).draw(generator, dtype)
    )


@pytest.mark.parametrize("dtype", sorted(dtypes.ANY, key=str), ids=str)
def test_long_and_short_sorts_are_stable_and_keep_every_bit(dtype):
    xs = [full_of_ties(dtype, shape) for shape in [(3, 1500), (40, 7)]]

    def function(xs):
        return [(jnp.sort(x), jnp.argsort(x), jnp.searchsorted(jnp.sort(x[0]), x)) for x in xs]

    with pullback.enable_x64():
        for results in function(xs), pullback.jit(function)(xs):
            for x, (values, order, places) in zip(xs, results):
                wide = x.astype(np.float32) if dtype in dtypes.HALF else x
                expected = np.argsort(wide, stable=True)
                np.testing.assert_array_equal(order, expected)
                assert values.tobytes() == np.take_along_axis(x, expected, -1).tobytes()
                np.testing.assert_array_equal(places, np.searchsorted(np.sort(wide[0]), wide))


@pytest.mark.parametrize("shape", [(3, 1501), (300, 100), (40, 7)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int32", "bool"])
@pytest.mark.parametrize("with_nan", [False, True])
def test_top_k_follows_the_total_order_and_prefers_the_first(shape, dtype, with_nan):
    x = full_of_ties(np.dtype(dtype), shape)
    x = x if with_nan else np.where(x != x, np.zeros_like(x), x)
    signs = np.where(np.signbit(x.astype(float)), -1, 1)
    keys = [-signs, -np.where(x != x, 0, x.astype(float)), -signs * (x != x)]
    with pullback.enable_x64():
        for function in lax.top_k, pullback.jit(lax.top_k, static_argnums=1):
            np.testing.assert_array_equal(function(x, 5)[1], np.lexsort(keys)[:, :5])


def test_search_finds_every_place_in_tables_of_awkward_lengths():
    tables, values = (
        [2.0 * np.arange(length) for length in (1, 32, 33, 34, 66, 67, 257, 1000)],
        np.arange(-1, 2002.0),
    )
    for found, each_table in zip(
        pullback.jit(lambda ts: [jnp.searchsorted(t, values) for t in ts])(tables), tables
    ):
        np.testing.assert_array_equal(found, np.searchsorted(each_table, values))


def test_sorts_of_each_size_run_inside_a_compiled_loop_and_its_gradient():
    def loss(xs):
        def step(total, x):
            return total + jnp.sort(x)[-2] + 2 * lax.top_k(x, 1)[0][0] + 4 * jnp.sort(x[:5])[0], None

        return lax.scan(step, 0.0, xs)[0]

    xs = np.random.default_rng(0).normal(size=(3, 2000)).astype(np.float32)
    ones, order = np.eye(2000), xs.argsort()
    expected = ones[order[:, -2]] + 2 * ones[order[:, -1]] + 4 * ones[xs[:, :5].argmin(1)]
    np.testing.assert_array_equal(pullback.jit(pullback.grad(loss))(xs), expected)


def test_the_derivative_of_a_quantile_between_equal_samples_is_shared():
    np.testing.assert_allclose(pullback.grad(jnp.quantile)(jnp.ones(2), 0.25), [0.75, 0.25])


def test_a_histogram_counts_past_the_last_consecutive_float():
    counts = pullback.jit(lambda x: jnp.histogram(jnp.full(2**24 + 8, x), 1, (0, 1))[0])(0.5)
    assert counts.item() == 2**24 + 8


WEIGHTS = np.float32([0, 3, 1, 0.5, 2, 0])
# The values are those of JAX 0.12.2 for `key(7)`.
DRAWS = [
    (lambda key: random.permutation(key, 6), [4, 2, 3, 5, 0, 1]),
    (lambda key: random.permutation(key, 5000)[:4], [801, 2388, 2559, 1874]),
    (lambda key: random.permutation(key, np.arange(6).reshape(2, 3), 1), [[2, 0, 1], [5, 3, 4]]),
    (
        lambda key: random.permutation(key, np.arange(2000).reshape(2, -1), 1, True)[:, :2],
        [[17, 122], [1774, 1039]],
    ),
    (lambda key: random.choice(key, 100, (2, 2)), [[99, 22], [0, 37]]),
    (lambda key: random.choice(key, 100, (3,), False), [45, 53, 10]),
    (lambda key: random.choice(key, 6, (8,), p=WEIGHTS), [1, 1, 4, 2, 1, 1, 2, 2]),
    (lambda key: random.choice(key, 6, (4,), False, WEIGHTS), [1, 4, 2, 3]),
    (lambda key: random.choice(key, 6, (4,), False, WEIGHTS, mode="high"), [2, 4, 3, 1]),
    (lambda key: random.choice(key, np.arange(6).reshape(2, 3), axis=1), [1, 4]),
]


@pytest.mark.parametrize(("draw", "expected"), DRAWS)
def test_random_orders_are_those_of_jax(draw, expected):
    assert draw(random.key(7)).tolist() == expected
    assert (
        pullback.jit(pullback.vmap(draw))(jnp.stack([random.PRNGKey(1), random.PRNGKey(7)]))[1].tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((3, (4,), False), ValueError, "larger sample"),
        ((0,), ValueError, "greater than 0"),
        ((3, (), True, WEIGHTS), ValueError, "3 weights"),
        ((3, 2), TypeError, "sequence"),
        ((2.5,), TypeError, "integer"),
    ],
)
def test_choice_refuses(arguments, error, words):
    with pytest.raises(error, match=words):
        random.choice(random.key(0), *arguments)


@raises(
    ("sort(v, kind='heapsort')", TypeError, "'kind'"),
    ("argsort(long, dtype=uint8)", ValueError, "cannot hold"),
    ("lax.sort([v, w])", TypeError, "equal shapes"),
    ("lax.sort([v], num_keys=2)", ValueError, "num_keys"),
    ("lax.top_k(w, 5)", ValueError, "no larger"),
    ("top_k(z, 1)", ValueError, "complex"),
    ("partition(w, 4)", ValueError, "kth=4"),
    ("searchsorted(m, 1)", ValueError, "1-dimensional"),
    ("interp(v, w, v)", ValueError, "one length"),
    ("histogram(v, 'auto')", NotImplementedError, "'auto'"),
    ("histogram(v, weights=w)", ValueError, "weights"),
    ("quantile(v, .5, weights=v)", NotImplementedError, "inverted_cdf"),
    ("median(v[:0])", ValueError, "non-empty"),
    ("unique(v[:0], size=1)", ValueError, "fill_value"),
)
def test_refuses(call, error, words):
    with pytest.raises(error, match=words):
        call.ours(*call.operands)


def test_a_set_of_unknown_size_asks_for_one():
    with pytest.raises(pullback.errors.ConcretizationTypeError, match="unique without a static size="):
        pullback.jit(jnp.unique)(WEIGHTS)
