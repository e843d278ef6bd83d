"""The array library gives the same results for symbolic sizes as for fixed ones, or refuses clearly."""

import os

import numpy as np

import pullback as pb
import pullback.numpy as jnp
from pullback.tree import leaves

WHOLE = os.environ.get("PULLBACK_WHOLE_TABLES") == "1"
ERRORS = TypeError, ValueError, IndexError, RuntimeError


def specification(operands, least):
    """The shapes, in a symbol `n` that is 1 at the size `least`."""
    pairs = zip(operands(least), operands(least + 1))
    sizes = [[f"{b - a}*n + {2 * a - b}," for a, b in zip(x.shape, y.shape)] for x, y in pairs]
    return [f"({' '.join(each)})" for each in sizes]


def as_it_is(function, operands):
    return function, operands


def differentiated(function, operands):
    def score(*args):
        floats = [x.ravel() for x in leaves(function(*args)) if jnp.result_type(x).kind in "fc"]
        return sum([((x.real + x.imag) * jnp.cos(jnp.arange(x.size))).sum() for x in floats], 0.0)

    varied = [at for at, x in enumerate(operands(3)) if x.dtype.kind == "f"]
    return pb.grad(score, varied), operands


def batched(function, operands):
    """The batch is symbolic too."""
    return pb.vmap(function), lambda size: [
        np.stack([x * (0.9**member if x.dtype.kind == "f" else 1) for member in range(size)]).astype(x.dtype)
        for x in operands(size)
    ]


def with_fixed_shapes(function, args):
    """The results, or None if the call is wrong for these shapes."""
    try:
        return leaves(function(*map(jnp.asarray, args)))
    except ERRORS:
        return None


def assert_agree(found, expected, size):
    for x, y in zip(leaves(found), map(jnp.asarray, expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype), size
        scale = np.abs(np.asarray(y, complex)[np.isfinite(y)]).max(initial=1) * (x.dtype.kind in "fc")
        np.testing.assert_allclose(x, y, rtol=0, atol=5e-4 * scale, err_msg=f"at the size {size}")
