"""Special functions against SciPy: values, edges, dtypes and derivatives, eagerly and transformed."""

import os
from functools import partial
from itertools import product
from math import inf, nan

import numpy as np
import pytest
import scipy.special

import pullback
from pullback import grad, jit, jvp, lax, vmap
from pullback import numpy as jnp
from pullback.scipy import special

WHOLE = os.environ.get("PULLBACK_WHOLE_TABLES") == "1"
ALL, POSITIVE, CHANCE, SHAPE = (-6, 6), (0.05, 9), (0.01, 0.99), (0.1, 30)
ORDER, SIGNED_ORDER = range(9), range(-6, 9)
# For each function, where each argument is drawn from. A range gives integers.
ROWS = {
    **dict.fromkeys(
        "cosm1 dawsn digamma erf erfc erfcx expi expit fresnel gamma gammaln gammasgn".split(), [ALL]
    ),
    **dict.fromkeys("i0 i0e i1 i1e log_ndtr ndtr sici wofz".split(), [ALL]),
    **dict.fromkeys("entr exp1 factorial loggamma spence".split(), [POSITIVE]),
    **dict.fromkeys("erfcinv erfinv logit ndtri".split(), [CHANCE]),
    **dict.fromkeys("beta betaln owens_t poch".split(), [ALL, ALL]),
    **dict.fromkeys("kl_div rel_entr xlog1py xlogy".split(), [POSITIVE, POSITIVE]),
    **dict.fromkeys(["boxcox", "boxcox1p"], [POSITIVE, (-2, 2)]),
    **dict.fromkeys(["gammainc", "gammaincc"], [SHAPE, SHAPE]),
    **dict.fromkeys(["gammaincinv", "gammainccinv"], [SHAPE, CHANCE]),
    **dict.fromkeys(["betainc", "betaincinv"], [SHAPE, SHAPE, CHANCE]),
    **dict.fromkeys(["jn", "iv"], [SIGNED_ORDER, (-80, 80)]),
    **dict.fromkeys(["yn", "kn"], [SIGNED_ORDER, (0.05, 50)]),
    "ndtri_exp": [(-900, -0.01)],
    "comb": [(9, 30), (0, 9)],
    "expn": [ORDER, (0.05, 4)],
    "polygamma": [ORDER, ALL],
    "zeta": [(1.1, 9), POSITIVE],
    "hyp1f1": [ALL, POSITIVE, (-30, 30)],
    "hyp2f1": [(-3, 3), (-3, 3), POSITIVE, (-2, 0.99)],
}
TESTED_ALONE = {"bernoulli", "log_softmax", "logsumexp", "multigammaln", "softmax", "sph_harm_y"}
COMPLEX = "erfcx expit gamma iv jn kn loggamma logit wofz xlog1py xlogy yn".split()
REFERENCES = {
    "jn": scipy.special.jv,
    "yn": lambda n, z: scipy.special.yv(n, z) if np.iscomplexobj(z) else scipy.special.yn(n, z),
    "kn": scipy.special.kv,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda x: np.log(x / (1 - x)),
    "factorial": lambda n: np.where(n < 0, 0, scipy.special.gamma(n + 1)),
}
EDGES = [-inf, -3, -2.5, -1, -0.0, 0.0, 0.5, 1, 2, inf, nan]


def some(names, every):
    return list(names) if WHOLE else list(names)[::every]


@pytest.fixture(autouse=True)
def double_precision():
    with pullback.enable_x64(True), np.errstate(all="ignore"):
        yield


def reference(name):
    return REFERENCES.get(name) or getattr(scipy.special, name)


def drawn(name, shape=(67,), dtype=np.float64):
    rng = np.random.default_rng(0)
    return [
        rng.integers(span.start, span.stop, shape, np.int8)
        if isinstance(span, range)
        else np.asarray(rng.uniform(*span, shape)).astype(dtype)
        for span in ROWS[name]
    ]


def assert_close(actual, expected, rtol=1e-11, atol=1e-14):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol, atol)


def test_every_function_has_a_row():
    public = {name for name, value in vars(special).items() if callable(value) and name[0] != "_"}
    assert public == set(ROWS) | TESTED_ALONE


@pytest.mark.parametrize("name", ROWS)
def test_values(name):
    function, arguments = getattr(special, name), drawn(name)
    expected = reference(name)(*arguments)
    assert_close(function(*arguments), expected)
    assert_close(jit(function)(*arguments), expected)


@pytest.mark.parametrize("name", some(ROWS, 6))
def test_single_precision_without_wide_types(name):
    function, arguments = getattr(special, name), drawn(name, (3, 5), np.float32)
    expected = np.asarray(reference(name)(*[x.astype(float) for x in arguments]))
    expected = expected.astype(np.complex64 if name == "wofz" else np.float32)
    with pullback.enable_x64(False):
        for result in function(*arguments), jit(vmap(function))(*arguments):
            assert np.asarray(result).dtype == expected.dtype
            assert_close(result, expected, 3e-6, 1e-6)


@pytest.mark.parametrize("name", ROWS)
def test_shapes_broadcast(name):
    for first, others in [((), ()), ((0, 2), (2,)), ((3, 1), (4,))]:
        arguments = [drawn(name, first)[0], *drawn(name, others)[1:]]
        assert_close(getattr(special, name)(*arguments), reference(name)(*arguments))


@pytest.mark.parametrize("name", some(COMPLEX, 3))
def test_complex_arguments(name):
    *others, x = drawn(name)
    rng = np.random.default_rng(1)
    z = x * rng.choice([-1, 1], x.shape) + 1j * rng.uniform(-5, 5, x.shape)
    for function in getattr(special, name), jit(getattr(special, name)):
        assert_close(function(*others, z), reference(name)(*others, z))


@pytest.mark.parametrize("name", some(sorted(set(ROWS) - {"hyp1f1", "hyp2f1", "wofz"}), 5))
def test_edges_are_the_same_under_jit(name):
    # With several arguments, SciPy's choices where two of them are not finite follow no rule.
    values = [[0, 1, 2] if isinstance(span, range) else EDGES for span in ROWS[name]]
    points = [point for point in product(*values) if len(point) == 1 or np.isfinite(point[:-1]).all()]
    if name in ("beta", "betaln", "poch"):  # Nor do its signs where both arguments are poles.
        points = [point for point in points if np.isfinite(point).all() and max(point) > 0]
    arguments = [np.array(column) for column in zip(*points)]
    eager, compiled = (
        np.asarray(f(*arguments)) for f in (getattr(special, name), jit(getattr(special, name)))
    )
    wrong = ~np.isclose(compiled, eager, 1e-11, 1e-14, equal_nan=True).reshape(-1, len(points)).all(0)
    assert not wrong.any(), [(points[at], eager[..., at], compiled[..., at]) for at in np.flatnonzero(wrong)]


@pytest.mark.parametrize("name", some(sorted(set(ROWS) - {"gammasgn", "wofz"}), 4))
def test_derivatives(name):
    """The gradient and its own derivative, by every argument, against differences."""
    arguments = drawn(name, (9,))
    varied = [at for at, span in enumerate(ROWS[name]) if not isinstance(span, range)]

    def total(xs):
        given = dict(zip(varied, xs))
        return jnp.asarray(
            getattr(special, name)(*[given.get(at, x) for at, x in enumerate(arguments)])
        ).sum()

    def exact(position, step):
        moved = [x + step if at == position else x for at, x in enumerate(arguments)]
        return np.reshape(reference(name)(*moved), (-1, 9)).sum(0)

    xs = [arguments[at] for at in varied]
    first, second = jit(lambda xs: jvp(grad(total), [xs], [[0 * x for x in xs[:-1]] + [1 + 0 * xs[-1]]]))(xs)
    for position, slope in zip(varied, first):
        assert_close(slope, (exact(position, 1e-6) - exact(position, -1e-6)) / 2e-6, 1e-5, 1e-6)
    curvature = (exact(varied[-1], 1e-4) - 2 * exact(varied[-1], 0) + exact(varied[-1], -1e-4)) / 1e-8
    assert_close(second[-1], curvature, 1e-3, 1e-3)


@pytest.mark.parametrize(
    ("name", "points"),
    [
        (
            "gammainc",
            [(1e6, 1e6 - 3e3), (1e12, 1e12), (3e4, 3e4), (1e-300, 1e-10), (1e300, 1e300), (2e5, 1.8e5)],
        ),
        ("gammaincc", [(1e-12, 0.5), (1e6, 1e6 + 2e4), (3, 600), (1e30, 1)]),
        ("gammaincinv", [(1e-3, 0.9), (1e8, 1e-3), (2, 1e-300), (1e-5, 0.5)]),
        ("betainc", [(0.5, 1e10, 1e-9), (1e7, 1e7, 0.5001), (1e-8, 1e-8, 0.3)]),
        ("zeta", [(3, -2.5), (2, -1000.25), (200, 1.5), (1.0001, 1e9)]),
        (
            "hyp1f1",
            [(-2, -3, 5), (1, 2000, -800), (0.5, 1.5, -1e9), (-30, 2, 20), (-10.5, 4.3, -666), (1, -2, 1)],
        ),
        (
            "hyp2f1",
            [
                (1, 1, 2, 1 - 1e-12),
                (1, 2, 3, -1e9),
                (1, 2, 4, 1),
                (-3, 2, 1.5, 7),
                (2, 3, 2, 0.999),
                (1, 2, 3, 2),
            ],
        ),
    ],
)
def test_hard_points(name, points):
    arguments = np.array(points, float).T
    assert_close(jit(getattr(special, name))(*arguments), reference(name)(*arguments), 1e-9, 0)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        # These loops end early at a whole parameter, but their derivatives do not.
        (
            lambda a: special.gammaincc(a, 5.0),
            2.0,
            np.exp(-5) * (6 * (np.log(5) - 1 + np.euler_gamma) + 1) + scipy.special.exp1(5),
        ),
        (lambda a: special.hyp2f1(a, 1.0, 1.0, -3.0), -2.0, -16 * np.log(4)),
        (grad(special.i0), 0.0, 0.5),
        (special.i1, 0.0, 0.5),
        (special.i1e, 0.0, 0.5),
        (special.log_ndtr, -1e6, 1e6),
        (grad(special.log_ndtr), -1e6, -1),
        (special.spence, 1.0, -1),
        (special.logit, 0.5, 4),
        (lambda y: special.xlogy(0.0, y), 0.0, 0),
        (lambda x: special.xlogy(x, 2.0), 0.0, np.log(2)),
        (lambda exponent: special.boxcox(np.e, exponent), 0.0, 0.5),
        (lambda z: special.poch(z, 3.0), -1.0, -1),
        (lambda x: special.gammainc(1.0, x), 0.0, 1),
        (lambda x: special.betainc(1.0, 3.0, x), 0.0, 3),
    ],
)
def test_derivatives_at_awkward_points(function, x, expected):
    assert_close(grad(function)(x), expected, 1e-8)


def test_the_lower_tail_of_a_huge_shape():
    """SciPy is wrong here, so the truth is the sum of the series."""
    a, x = 1e8, 1e8 - 6e4
    total = 1 + np.cumprod(x / (a + np.arange(1, 200_000))).sum()
    tail = total * np.exp(a * np.log1p((x - a) / a) - (x - a) - 1 / (12 * a)) / np.sqrt(2 * np.pi * a)
    for wrap in (jit, lambda function: function):
        assert_close(wrap(special.gammainc)(a, x), tail, 1e-9, 0)
        assert_close(wrap(special.gammaincinv)(a, tail), x, 1e-13)
        assert_close(wrap(special.gammainccinv)(a, 1 - tail), x, 1e-9)


def test_whole_numbers_are_exact_under_jit():
    n = np.arange(17.0)
    np.testing.assert_array_equal(jit(special.factorial)(n), np.cumprod(np.maximum(n, 1)))
    np.testing.assert_array_equal(jit(special.gammaln)(np.array([1.0, 2])), [0, 0])
    for repetition in (False, True):
        expected = [scipy.special.comb(12, k, exact=True, repetition=repetition) for k in range(17)]
        np.testing.assert_array_equal(jit(partial(special.comb, repetition=repetition))(12, n), expected)


def test_spherical_harmonics():
    n, m = np.array([(n, m) for n in (0, 1, 2, 7, 80) for m in range(-n - 1, n + 2)]).T
    theta = np.linspace(0, np.pi, len(n))
    expected = np.where(abs(m) > n, 0, scipy.special.sph_harm_y(n, m, theta, 0.7))
    assert_close(special.sph_harm_y(n, m, theta, 0.7), expected, atol=1e-12)
    assert_close(
        grad(lambda theta: special.sph_harm_y(1, 1, theta, 0.0).real)(0.0), -np.sqrt(3 / (8 * np.pi))
    )


def test_functions_that_are_not_elementwise():
    x = np.random.default_rng(0).uniform(2, 5, (3, 4))
    for name, axis in product(["softmax", "log_softmax", "logsumexp"], [None, 1]):
        assert_close(getattr(special, name)(x, axis=axis), reference(name)(x, axis=axis))
    assert_close(special.multigammaln(x, 3), scipy.special.multigammaln(x, 3))
    for n in (0, 1, 270):
        assert_close(special.bernoulli(n)[:250], scipy.special.bernoulli(n)[:250])
    for size, beta in [(0, 2), (1, 2), (2, 0), (9, 14.0)]:
        assert_close(jnp.kaiser(size, beta), np.kaiser(size, beta))
    assert jnp.kaiser(5, 2000.0).tolist()[::2] == [0, 1, 0]
    assert_close(jnp.i0(np.arange(-2, 3)), np.i0(np.arange(-2, 3)))


def test_lax_functions():
    a, x = drawn("gammainc")
    for name, theirs in [
        ("lgamma", "gammaln"),
        ("digamma", "psi"),
        ("bessel_i0e", "i0e"),
        ("bessel_i1e", "i1e"),
    ]:
        assert_close(getattr(lax, name)(x), reference(theirs)(x))
    for name, theirs in [("igamma", "gammainc"), ("igammac", "gammaincc"), ("zeta", "zeta")]:
        assert_close(getattr(lax, name)(a, x), reference(theirs)(a, x))
    assert_close(lax.polygamma(2.0, x), scipy.special.polygamma(2, x))
    assert_close(lax.betainc(a, x, 0.3), scipy.special.betainc(a, x, 0.3))
    slope = lambda function, y: (function(a + 1e-5, y) - function(a - 1e-5, y)) / 2e-5
    assert_close(lax.igamma_grad_a(a, x), slope(scipy.special.gammainc, x), 1e-6, 1e-9)
    quantiles = scipy.special.gammaincinv(a, 0.3)
    assert_close(lax.random_gamma_grad(a, quantiles), slope(scipy.special.gammaincinv, 0.3), 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: special.gammaln(1j), TypeError, "gammaln does not support complex"),
        (lambda: special.dawsn(1j), ValueError, "dawsn does not support complex"),
        (lambda: special.erf([1.0]), TypeError, "erf requires ndarray"),
        (lambda: special.polygamma(1.0, 2.0), ValueError, "polygamma: the order"),
        (lambda: special.jn(1.5, 2.0), TypeError, "jn: the order must be an integer"),
        (lambda: special.zeta(2.0), NotImplementedError, "zeta: Riemann"),
        (lambda: special.factorial(3, exact=True), NotImplementedError, "factorial: exact"),
        (lambda: special.bernoulli(-1), ValueError, "bernoulli: n must"),
        (lambda: special.log_ndtr(1.0, 31), ValueError, "log_ndtr: series_order"),
        (lambda: special.sph_harm_y(1, 1, 0.0, 0.0, diff_n=1), NotImplementedError, "diff_n"),
        (lambda: jnp.i0(1j), ValueError, "i0 does not accept"),
    ],
)
def test_errors_name_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()
