"""The core of `pullback.numpy` against NumPy, eagerly and under each transformation."""

import warnings

import numpy as np
import pytest
from numpy_tables import CALLS, OPERANDS, SMOOTH

import pullback
import pullback.numpy as jnp
from pullback.numpy.replay import CALLS_BEFORE_STAGING
from pullback.tree import leaves


def operands_of(call):
    return [name for name in OPERANDS if name in compile(call, call, "eval").co_names]


def function_of(call, library):
    return eval(f"lambda {', '.join(operands_of(call))}: {call}", dict(vars(library)))


def arguments_of(call):
    return [jnp.asarray(OPERANDS[name]) for name in operands_of(call)]


def by_numpy(call, *args):
    with warnings.catch_warnings(action="ignore"):
        return function_of(call, np)(*args)


def assert_close(got, expected, tolerance=2e-5):
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert isinstance(ours, pullback.Array)
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape
        assert ours.dtype.kind == theirs.dtype.kind
        if ours.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 10)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("call", CALLS)
def test_matches_numpy_eagerly_and_under_jit(call):
    expected = by_numpy(call, *[OPERANDS[name] for name in operands_of(call)])
    function, args = function_of(call, jnp), arguments_of(call)
    eager, staged = function(*args), pullback.jit(function)(*args)
    assert_close(eager, expected)
    assert_close(staged, expected)
    assert [x.aval for x in leaves(eager)] == [x.aval for x in leaves(staged)]


@pytest.mark.parametrize(
    "call", [call for call in CALLS if ".reduce" not in call and ".accumulate" not in call]
)
def test_repeated_calls_give_the_same_types_and_bits(call):
    function, args = function_of(call, jnp), arguments_of(call)
    results = [leaves(function(*args)) for _ in range(CALLS_BEFORE_STAGING + 2)]
    assert [(x.aval, x.tobytes()) for x in results[0]] == [(x.aval, x.tobytes()) for x in results[-1]]


@pytest.mark.parametrize("call", [call for call in CALLS if operands_of(call)])
def test_vmap_matches_a_loop(call):
    members = [[OPERANDS[name], np.flip(OPERANDS[name])] for name in operands_of(call)]
    expected = [leaves(by_numpy(call, *map(np.array, args))) for args in zip(*members)]
    got = pullback.vmap(function_of(call, jnp), -1)(*[jnp.stack(pair, -1) for pair in members])
    assert_close(got, [np.stack(pair) for pair in zip(*expected)])


def is_differentiable(call):
    names = set(operands_of(call))
    return names & SMOOTH and not names & {"n", "z"} and not any(word in call for word in ("view", "spacing"))


@pytest.mark.parametrize("call", [call for call in CALLS if is_differentiable(call)])
def test_gradient_matches_differences_of_numpy(call):
    random, names = np.random.default_rng(1), operands_of(call)
    point = {name: OPERANDS[name].astype(np.float64) for name in names if name in SMOOTH}
    direction = {name: random.normal(size=x.shape) for name, x in point.items()}

    def score(function, varied):
        results = leaves(function(*[varied.get(name, OPERANDS[name]) for name in names]))
        floats = [x for x in results if jnp.result_type(x).kind == "f"]
        return sum([(x * np.cos(np.arange(x.size)).reshape(x.shape)).sum() for x in floats], 0.0)

    def moved(step):
        varied = {name: x + step * direction[name] for name, x in point.items()}
        return score(lambda *args: by_numpy(call, *args), varied)

    with pullback.enable_x64():
        function = lambda *args: function_of(call, jnp)(*map(jnp.asarray, args))
        gradient = pullback.grad(lambda varied: score(function, varied))(point)
    slope = sum(np.vdot(gradient[name], direction[name]) for name in point)
    step = 1e-3 if "float32" in call else 1e-6
    np.testing.assert_allclose(slope, (moved(step) - moved(-step)) / (2 * step), rtol=step * 10, atol=1e-7)


@pytest.mark.parametrize(
    "call",
    [
        *["list(v)", "array([[v[0], 1], [2, v[1]]])", "trace(s)", "diag(s)", "diag(v)", "roll(t, 2, 1)"],
        *["repeat(m, 2)", "tile(m, 2)", "pad(m, 4, 'wrap')", "pad(m, 4, 'reflect')", "cross(m, y)"],
        *["einsum('ii->i', s)", "square(m)", "m ** 2", "var(m)", "linalg.norm(m)"],
    ],
)
def test_is_made_of_views_and_plain_arithmetic(call):
    jaxpr = pullback.make_jaxpr(function_of(call, jnp))(*arguments_of(call))
    assert not {eqn.primitive.name for eqn in jaxpr.eqns} & {"gather", "dynamic_slice", "scatter", "pow"}
