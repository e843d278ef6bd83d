"""What the tests of the transformations share."""

import numpy as np

import pullback
import pullback.numpy as jnp
from pullback import lax, tree


def assert_close(found, expected, tolerance=1e-5):
    """Compare two trees of arrays in structure, shapes and values."""
    assert tree.structure(found) == tree.structure(expected)
    for x, y in zip(tree.leaves(found), tree.leaves(expected)):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), tolerance, tolerance)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def differences(function, x, step=1e-6):
    """Return the Jacobian by central differences in double precision, with the result's axes first."""
    x = np.asarray(x, np.float64)
    with pullback.enable_x64():
        at = lambda point: np.asarray(function(jnp.asarray(point)))
        columns = [at(x + step * unit) - at(x - step * unit) for unit in np.eye(x.size).reshape(-1, *x.shape)]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape) / (2 * step)


def stacked(function, *batches):
    """What `vmap` must give, by a Python loop."""
    return tree.map(lambda *members: np.stack(members), *map(function, *batches))


def _in_a_loop(function):
    return lambda *args: tree.map(lambda y: y[1], lax.map(lambda _: function(*args), jnp.arange(2)))


def _in_a_branch(function):
    return lambda *args: lax.cond(jnp.array(True), function, function, *args)


def _in_a_batch(function):
    def batched(*args):
        results = pullback.vmap(function)(*tree.map(lambda x: jnp.stack([x, x]), args))
        return tree.map(lambda y: y[1], results)

    return batched


# Each of these leaves the meaning of a function as it is.
WRAPPERS = {
    "plain": lambda function: function,
    "jit": pullback.jit,
    "scan": _in_a_loop,
    "cond": _in_a_branch,
    "vmap": _in_a_batch,
    "checkpoint": pullback.checkpoint,
}
