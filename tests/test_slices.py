"""A slice of a result computes only what it needs, and has the same values."""

import numpy as np
import pytest

import pullback as pb
import pullback.numpy as jnp
from pullback import lax, nn
from pullback.runtime.narrowing import narrowed

SIZE = 400
TAPS = np.linspace(-1, 1, 7, dtype=np.float32)
MATRIX = np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32)

# Each takes an array of the shape (SIZE, 8), and has a result whose first axis is about as long.
FUNCTIONS = {
    "elementwise": lambda x: jnp.exp(x) * jnp.sin(x),
    "broadcast": lambda x: jnp.exp(x)[:, :, None] * jnp.cos(MATRIX),
    "transpose": lambda x: jnp.exp(jnp.sin(x).T).T,
    "reverse": lambda x: jnp.sin(x)[::-1],
    "reshape": lambda x: jnp.sin(x).reshape(-1, 4).sum(1),
    "pad": lambda x: jnp.pad(jnp.sin(x), [(102, 3), (1, 0)]),
    "concatenate": lambda x: jnp.concatenate([jnp.sin(x[:101]), jnp.cos(x)]),
    "reduction": lambda x: nn.softmax(x).max(1) + jnp.exp(x).argmax(1),
    "product": lambda x: jnp.tanh(jnp.tanh(x @ MATRIX) @ MATRIX),
    "batched_product": lambda x: jnp.einsum("ni,nj->nij", jnp.sin(x), jnp.cos(x)),
    "convolution": lambda x: jnp.convolve(jnp.convolve(jnp.sin(x[:, 0]), TAPS), TAPS, "same"),
    "pooling": lambda x: lax.reduce_window(jnp.sin(x), -jnp.inf, lax.max, (3, 2), (2, 1), "SAME"),
    "inner_jit": lambda x: pb.jit(nn.relu)(pb.jit(jnp.sin)(x) @ MATRIX),
    "gradient": pb.grad(lambda x: jnp.tanh(x @ MATRIX).sum()),
    "batched": pb.vmap(lambda row: jnp.sin(MATRIX @ row)),
}
X = np.random.default_rng(0).normal(size=(SIZE, 8)).astype(np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nothing_large_is_computed(name):
    jaxpr = narrowed(pb.make_jaxpr(lambda x: FUNCTIONS[name](x)[100:104])(X))
    computed = [eqn for eqn in jaxpr.eqns if eqn.primitive.name != "slice"]
    assert max(max(var.aval.shape, default=0) for eqn in computed for var in eqn.outvars) < 40


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_the_whole(name):
    parts = lambda y: [y[100:104], y[:2], y[-9::4]]
    for at in range(3):
        part = lambda x, at=at: parts(FUNCTIONS[name](x))[at]
        np.testing.assert_allclose(pb.jit(part)(X), part(X), rtol=1e-4, atol=1e-5)
    gradient = pb.grad(lambda x: part(x).sum())
    np.testing.assert_allclose(pb.jit(gradient)(X), gradient(X), rtol=1e-4, atol=1e-5)


def test_a_value_that_is_also_needed_whole_stays_whole():
    def function(x):
        y = jnp.sin(x) @ MATRIX
        return y[3:5], y.sum()

    for found, expected in zip(pb.jit(function)(X), function(X), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
