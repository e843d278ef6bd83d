"""Rearrangements and matrix products, against NumPy."""

import numpy as np
import pytest
from lax_checks import assert_close, check_derivatives, check_values, normal

from pullback import lax

X = normal(2, 3, 4)
CASES = {
    "broadcast": (lambda x: lax.broadcast(x, (2,)), lambda x: np.stack([x, x])),
    "broadcast_in_dim": (
        lambda x: lax.broadcast_in_dim(x, (4, 1, 2, 3), (2, 3, 0)),
        lambda x: x.transpose(2, 0, 1)[:, None],
    ),
    "broadcast_like": (lambda x: lax.broadcast_like(x[0, :, :1], x), lambda x: x[0, :, :1] + 0 * x),
    "broadcast_to_rank": (lambda x: lax.broadcast_to_rank(x, 5), lambda x: x[None, None]),
    "reshape": (lambda x: lax.reshape(x, (4, 6), (2, 1, 0)), lambda x: x.T.reshape(4, 6)),
    "collapse": (lambda x: lax.collapse(x, -3, 2), lambda x: x.reshape(6, 4)),
    "expand_dims": (lambda x: lax.expand_dims(x, (-1, 1)), lambda x: x[:, None, ..., None]),
    "squeeze": (lambda x: lax.squeeze(x[:1, :, :1], (-1, 0)), lambda x: x[0, :, 0]),
    "transpose": (lambda x: lax.transpose(x, (1, 2, 0)), lambda x: x.transpose(1, 2, 0)),
    "rev": (lambda x: lax.rev(x, (0, 2)), lambda x: x[::-1, :, ::-1]),
    "tile": (lambda x: lax.tile(x, (2, 1, 3)), lambda x: np.tile(x, (2, 1, 3))),
    "pad": (
        lambda x: lax.pad(x[0, 0], x[1, 0, 0], [(1, -2, 1)]),
        lambda x: np.insert(x[0, 0, :3], [0, 1, 2], x[1, 0, 0]),
    ),
    "concatenate": (lambda x: lax.concatenate([x, x[:, :1]], 1), lambda x: x[:, [0, 1, 2, 0]]),
    "stack": (lambda x: lax.stack(lax.unstack(x, 1), -1), lambda x: x.swapaxes(1, 2)),
    "split": (lambda x: lax.split(x, (1, 0, 3), -1)[2], lambda x: x[..., 1:]),
    "dot": (lambda x: lax.dot(x[0], x[1, 0], precision="highest"), lambda x: x[0] @ x[1, 0]),
    "dot with axes": (
        lambda x: lax.dot(x[0], x[1], dimension_numbers=(((0,), (0,)), ((), ()))),
        lambda x: x[0].T @ x[1],
    ),
    "dot_general": (
        lambda x: lax.dot_general(x, x.T, (([2], [0]), ([1], [1]))),
        lambda x: np.einsum("abc,dbc->bad", x, x),
    ),
    "batch_matmul": (lambda x: lax.batch_matmul(x, x.swapaxes(1, 2)), lambda x: x @ x.swapaxes(1, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    check_values(*CASES[name], X)
    check_derivatives(CASES[name][0], X, compiled=False)


def test_preferred_element_type():
    assert_close(lax.dot(np.int8([100, 100]), np.int8([100, 100]), preferred_element_type=np.int32), 20000)
    assert_close(lax.dot(np.float32([0.5, 0.75]), np.float32([3, 3]), preferred_element_type=np.int32), 3)


@pytest.mark.parametrize(
    ("compute", "error", "message"),
    [
        (lambda: lax.broadcast_like(X, X[0]), ValueError, "larger than the shape"),
        (lambda: lax.broadcast_shapes((2,), (3,)), ValueError, "Incompatible shapes"),
        (lambda: lax.collapse(X, 2, 1), ValueError, "run backwards"),
        (lambda: lax.expand_dims(X, (0, -5)), ValueError, "repeated axis"),
        (lambda: lax.rev(X, (1, 1)), TypeError, "not distinct axes"),
        (lambda: lax.tile(X, (2,)), TypeError, "one count for each axis"),
        (lambda: lax.concatenate([], 0), ValueError, "non-empty"),
        (lambda: lax.concatenate([X, X], -1), TypeError, "has no axis -1"),
        (lambda: lax.stack([X, X[0]]), ValueError, "differ"),
        (lambda: lax.split(X, (1, 2)), ValueError, "must add up to 2"),
        (lambda: lax.dot(X[0], X[0]), ValueError, "same inner size"),
        (lambda: lax.dot(X[0], X[0].T, precision="exact"), ValueError, "precision 'exact' is not supported"),
        (lambda: lax.batch_matmul(X, X[0].T), ValueError, "same rank"),
    ],
)
def test_errors(compute, error, message):
    with pytest.raises(error, match=message):
        compute()
