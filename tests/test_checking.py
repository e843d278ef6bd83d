"""Checks name the user's line, eagerly and in compiled code, and raise no false alarm."""

import inspect
import re

import numpy as np
import pytest

import pullback as pb
import pullback.numpy as jnp
from pullback import lax, nn, random
from pullback.experimental import checkify
from pullback.scipy import special


def logarithm(x):
    y = x - 2
    z = jnp.log(y)  # guilty
    return z * 3


def root(x):
    y = x * 0
    z = jnp.sqrt(y * y)  # guilty
    return z.sum()


def library_nan(x):
    return jnp.linalg.cholesky(-jnp.eye(3) * x[0]).sum() + 1  # guilty


def lookup(x, i):
    return x[i] + 1  # guilty


def guilty(function):
    lines, first = inspect.getsourcelines(function)
    number = first + next(at for at, line in enumerate(lines) if "# guilty" in line)
    return re.escape(f"test_checking.py:{number} ({function.__name__})")


def in_scan(f):
    return lambda *xs: lax.scan(lambda c, _: (c, f(*xs) * c), 1.0, length=3)[1]


def in_while(f):
    return lambda *xs: lax.while_loop(lambda s: ~(s >= 1e9), lambda s: s + abs(f(*xs)).sum() + 1e8, 0.0)


def in_cond(f):
    return lambda *xs: lax.cond(xs[0][0] > 0, lambda: f(*xs).sum(), lambda: 0.0)


def batched(f):
    return lambda *xs: pb.vmap(f)(*[jnp.stack([x] * 200) for x in xs])


def symbolic(f):
    return pb.jit(f, shapes=["(n,)"])


WAYS = {
    "eager": lambda f: f,
    "jit": pb.jit,
    "nested": lambda f: pb.jit(lambda *xs: pb.jit(f)(*xs) + 1),
    "vmap": batched,
    "jit of vmap": lambda f: pb.jit(batched(f)),
    "scan": in_scan,
    "jit of while": lambda f: pb.jit(in_while(f)),
    "jit of cond": lambda f: pb.jit(in_cond(f)),
    "checkpoint": lambda f: pb.jit(pb.checkpoint(f)),
    "symbolic": symbolic,
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=list(WAYS))
X = np.array([3, 1, 4], np.float32)


@every_way
@pytest.mark.parametrize("function", [logarithm, library_nan])
def test_a_nan_names_its_line(way, function):
    with pb.checking("nan"), pytest.raises(FloatingPointError, match=guilty(function)) as caught:
        way(function)(jnp.asarray(X))
    assert "derivative" not in str(caught.value)


@every_way
def test_a_nan_in_the_backward_pass_names_the_forward_line(way):
    with (
        pb.checking("nan"),
        pytest.raises(FloatingPointError, match="derivative of the operation at .*" + guilty(root)),
    ):
        way(pb.grad(root))(jnp.asarray(X))


@every_way
@pytest.mark.parametrize("index", [3, -4])
def test_a_bad_index_is_named_with_the_size_and_the_line(way, index):
    pattern = f"index {index} is out of bounds for axis 0 with size 3 at .*{guilty(lookup)}"
    with pb.checking("index"):
        np.testing.assert_array_equal(
            way(lookup)(jnp.asarray(X), jnp.array(-3)),
            way(lambda x, i: x[0] + 1)(jnp.asarray(X), jnp.array(0)),
        )
        with pytest.raises(IndexError, match=pattern):
            way(lookup)(jnp.asarray(X), jnp.array(index))


def test_a_function_that_is_already_compiled_is_checked_only_within_the_block():
    function = pb.jit(logarithm)
    compiled = function.lower(X).compile()
    for each in (function, compiled):
        assert all(np.isnan(each(X)[1]) for _ in range(4))
        with pb.checking():
            assert all(np.isfinite(each(X + 2)).all() for _ in range(4))
            with pytest.raises(FloatingPointError):
                each(X)
        assert np.isnan(each(X)[1])


INNOCENT = {
    "median": jnp.median,
    "nanmean": lambda x: jnp.nanmean(jnp.where(x > 2, x, jnp.nan)),
    "sinc": lambda x: pb.grad(lambda x: jnp.sinc(x - 1).sum())(x),
    "xlogy": lambda x: special.xlogy(x - 1, x - 1),
    "masked softmax": lambda x: nn.softmax(x, where=x > 2),
    "gamma": lambda x: random.gamma(random.key(0), x),
    "poisson": lambda x: random.poisson(random.key(0), x - 1),
    "bincount": lambda x: jnp.bincount(x.astype(int), length=2),
    "unique": lambda x: jnp.unique(x, size=5, fill_value=0),
    "interp": lambda x: jnp.interp(x * 5, jnp.arange(3.0), x),
    "modes": lambda x: x.at[x.astype(int)].set(0, mode="drop") + jnp.take(x, x.astype(int), mode="clip"),
    "branch": pb.vmap(pb.grad(lambda x: lax.cond(x > 2, lambda: jnp.log(x - 2), lambda: x))),
    "branch that none takes": pb.vmap(lambda x: lax.cond(x > 9, lambda: jnp.log(x - 9), lambda: x)),
    "index in a branch": lambda x: pb.vmap(lambda i: lax.cond(i < 3, lambda: x[i], lambda: 0.0))(
        x.astype(int)
    ),
    "finished loop": pb.vmap(lambda x: lax.while_loop(lambda y: y > 0, lambda y: y - 1 - jnp.sqrt(y), x)),
    "gradient of a loop": pb.vmap(
        pb.grad(lambda x: lax.while_loop(lambda y: y > 0, lambda y: y - 1 - jnp.sqrt(y), x))
    ),
}


@pytest.mark.parametrize("way", [lambda f: f, pb.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", INNOCENT)
def test_placeholders_raise_nothing(name, way):
    with pb.checking("nan", "index"):
        found = way(INNOCENT[name])(jnp.asarray(X))
    np.testing.assert_allclose(found, INNOCENT[name](jnp.asarray(X)), rtol=1e-5, atol=1e-6)


def masked(x):
    return jnp.where(x > 2, jnp.log(x - 2), 0)  # guilty


def test_a_nan_that_is_discarded_fails_checking_but_not_debug_nans():
    with pb.debug_nans():
        assert pb.jit(masked)(X)[1] == 0
    with pb.checking("nan"), pytest.raises(FloatingPointError, match=guilty(masked)):
        pb.jit(masked)(X)


def test_missing_data_hides_no_new_nan():
    function, data = pb.jit(logarithm), np.array([np.nan, 3, 4], np.float32)
    with pb.checking("nan"):
        assert np.isnan(function(data)).sum() == 1
        with pytest.raises(FloatingPointError, match=guilty(logarithm)):
            function(data - 1.5)


def test_effects_happen_once_under_checks():
    seen = []

    @pb.jit
    def function(x):
        pb.debug.callback(seen.append, x)
        return logarithm(x)

    for context in (pb.checking("nan"), pb.debug_nans()):
        with context, pytest.raises(FloatingPointError, match=guilty(logarithm)):
            function(X)
    assert len(seen) == 2


def test_a_failure_in_a_worker_thread_is_reported():
    x = np.full(3_000_000, 3, np.float32)
    function = pb.jit(lambda x: logarithm(x) > 0)
    with pb.checking("nan"):
        assert not function(x).any()
        x[-5] = 0
        with pytest.raises(FloatingPointError, match=guilty(logarithm)):
            function(x)


@pytest.mark.parametrize("way", [lambda f: f, pb.jit, in_scan], ids=["eager", "jit", "scan"])
def test_the_debugging_options(way):
    with (
        pb.debug_nans(),
        pytest.raises(FloatingPointError, match=r"\(nan\) encountered in log at .*" + guilty(logarithm)),
    ):
        way(logarithm)(jnp.asarray(X))
    with (
        pb.debug_infs(),
        pytest.raises(FloatingPointError, match=r"\(inf\) encountered in log at .*" + guilty(logarithm)),
    ):
        way(logarithm)(jnp.asarray(X + 1))
    with pb.debug_nans(), pytest.raises(FloatingPointError):
        way(logarithm)(jnp.asarray(X * np.nan))


NUMBERS = lax.GatherDimensionNumbers((), (0,), (0,)), lax.ScatterDimensionNumbers((), (0,), (0,))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.at[i].add(1),
        lambda x, i: x[jnp.stack([0, i])],
        lambda x, i: jnp.take(x, i),
        lambda x, i: jnp.take_along_axis(x, i[None], 0),
        lambda x, i: lax.dynamic_slice(x, [i], [1]),
        lambda x, i: lax.dynamic_update_index_in_dim(x, 1.0, i, 0),
        lambda x, i: lax.gather(x, i[None, None], NUMBERS[0], (1,)),
        lambda x, i: lax.scatter_add(x, i[None, None], x[:1], NUMBERS[1]),
        lambda x, i: lax.fori_loop(0, i + 1, lambda j, total: total + x[j], 0.0),
        lambda x, i: pb.grad(lambda x: x[i])(x),
    ],
)
def test_each_kind_of_indexing_is_checked(function):
    x, checked = jnp.asarray(X), pb.jit(checkify.checkify(function, checkify.index_checks))
    assert checked(x, 2)[0].get() is None
    assert (
        checked(x, 3)[0]
        .get()
        .startswith("out-of-bounds indexing: index 3 is out of bounds for axis 0 with size 3")
    )
    for way in (function, pb.jit(function)):
        with pb.checking("index"), pytest.raises(IndexError, match="index 3 .* size 3 at .*test_checking"):
            way(x, jnp.array(3))


def test_checkify_returns_the_same_failures():
    for name in WAYS.keys() - {"jit of while"}:  # That loop never ends on a NaN.
        error, _ = checkify.checkify(WAYS[name](logarithm), checkify.float_checks)(jnp.asarray(X))
        assert re.match("nan generated by primitive: log at .*" + guilty(logarithm), error.get())
    errors, _ = pb.vmap(checkify.checkify(lambda x: 1 // x, checkify.div_checks))(np.array([1, 0]))
    assert errors.get().startswith("at mapped index 1: division by zero")
    assert checkify.checkify(jnp.sinc, checkify.all_checks)(0.0)[0].get() is None


def test_an_unknown_check_is_refused():
    with pytest.raises(ValueError, match="no check for 'nans'"):
        pb.checking("nans")
