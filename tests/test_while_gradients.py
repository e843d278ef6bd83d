"""Reverse mode through loops of unknown length agrees with the same loops run by Python."""

import subprocess
import sys

import numpy as np
import pytest

import pullback as pb
import pullback.numpy as jnp
from pullback import lax, nn
from pullback.experimental import io_callback


def python_while(test, body, value):
    while test(value):
        value = body(value)
    return value


def counted(loop, x, n):
    return loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + 0.01 * jnp.sin(s[1] * x + s[0])), (0, x))[
        1
    ].sum()


def until_large(loop, x, n):
    return loop(lambda y: y.sum() < n, lambda y: y * 1.05 + 0.1 * nn.softplus(x), abs(x)).prod()


def nested(loop, x, n):
    def step(state):
        i, y, unused = state
        return i + 1, 0.5 * y + jnp.cos(counted(loop, y, i % 3)) * x, unused * 2

    return loop(lambda s: s[0] < n, step, (0, jnp.ones(3), x))[1].sum()


@pb.custom_vjp
def doubled_gradient(x):
    return x


doubled_gradient.defvjp(lambda x: (x, None), lambda _, g: (1.01 * g,))


def with_rules(loop, x, n):
    def step(state):
        i, y = state
        y = lax.cond(i % 2 == 0, jnp.tanh, doubled_gradient, y + x)
        return i + 1, lax.scan(lambda c, z: (c + z, jnp.sin(c)), 0.0, y)[1] + y.at[i % 3].set(x[0])

    return loop(lambda s: s[0] < n, step, (0, x))[1].sum()


X = np.array([0.3, -0.7, 1.1], np.float32)


@pytest.mark.parametrize("function", [counted, until_large, nested, with_rules])
def test_gradients_agree_with_a_python_loop(function):
    gradient = pb.grad(lambda x, n: function(lax.while_loop, x, n))
    counts = [0, 1, 2, 9, 21]
    expected = [pb.grad(lambda x: function(python_while, x, n))(X) for n in counts]  # noqa: B023
    ways = [
        [gradient(X, n) for n in counts],
        [pb.jit(gradient)(X, n) for n in counts],
        pb.jit(pb.vmap(gradient, (None, 0)))(X, np.array(counts)),
        pb.grad(lambda xs: pb.vmap(lambda x, n: function(lax.while_loop, x, n))(xs, np.array(counts)).sum())(
            np.tile(X, (5, 1))
        ),
    ]
    for found in ways:
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("size", [3, 2000], ids=["small state", "large state"])
def test_every_length_visits_each_step_once(size):
    def total(x, n):
        return lax.fori_loop(0, n, lambda i, y: y + jnp.cos(x) * i * (y[0] < np.inf), jnp.zeros(size)).mean()

    with pb.enable_x64():
        gradient = pb.jit(pb.grad(total))
        for n in [*range(70), 127, 128, 129, 2145, 2146, 5000]:
            np.testing.assert_allclose(gradient(0.5, n), -np.sin(0.5) * n * (n - 1) / 2, rtol=1e-10)


@pytest.mark.parametrize("outer", [pb.jacfwd, pb.jacrev])
def test_second_derivatives(outer):
    expected = pb.jacfwd(pb.jacfwd(lambda x: counted(lax.while_loop, x, 80)))(X)
    hessian = pb.jit(outer(pb.grad(lambda x, n: counted(lax.while_loop, x, n))))
    np.testing.assert_allclose(hessian(X, 80), expected, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(
        pb.vmap(hessian, (None, 0))(X, np.array([3, 80]))[1], expected, rtol=1e-3, atol=1e-4
    )


def test_a_symbolic_batch_of_loops():
    def total(x):
        return pb.vmap(lambda y: lax.while_loop(lambda z: z < 100, lambda z: z * y, y))(x).sum()

    gradient = pb.jit(pb.grad(total), shapes=["(n,)"])
    for n in (1, 70):
        x = np.linspace(1.5, 9, n)
        power = np.ceil(np.log(100) / np.log(x))
        np.testing.assert_allclose(gradient(x), power * x ** (power - 1), rtol=1e-4)


def test_effects_happen_once():
    seen = []

    def step(i, y):
        pb.debug.callback(lambda i: seen.append(int(i)), i)
        return jnp.sin(y)

    pb.jit(pb.value_and_grad(lambda x, n: lax.fori_loop(0, n, step, x)))(1.0, 100)
    assert seen == list(range(100))


def test_a_callback_with_results_is_not_repeated():
    def step(_, y):
        return y * io_callback(lambda: np.float32(2), pb.ShapeDtypeStruct((), np.float32))

    with pytest.raises(NotImplementedError, match="io_callback, which must not be repeated"):
        pb.jit(pb.grad(lambda x, n: lax.fori_loop(0, n, step, x)))(1.0, 3)


def test_memory_grows_with_the_logarithm():
    script = """
import resource, pullback as pb, pullback.numpy as jnp
gradient = pb.jit(pb.grad(lambda x, n: pb.lax.fori_loop(0, n, lambda _, y: y - 1e-3 * y * y, x).sum()))
for n in (1, 1000):
    gradient(jnp.ones(2**19), n)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    short, long = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert (long - short) / 2048 < 20  # in states of 2 MB
