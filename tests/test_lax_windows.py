"""Reductions over windows, against a loop over every window's elements."""

import operator
from functools import reduce

import numpy as np
import pytest
from lax_checks import assert_close, check_derivatives, check_values, integers, normal

import pullback as jax
from pullback import lax


def reference(x, start, combine, sizes, strides, padding, base_dilation, dilation):
    sizes, strides, base_dilation, dilation = map(np.array, (sizes, strides, base_dilation, dilation))
    low, high = np.array(padding).T
    room = (np.array(x.shape) - 1) * base_dilation + 1 + low + high
    out = np.empty(np.maximum((room - (sizes - 1) * dilation - 1) // strides + 1, 0))
    for position in np.ndindex(out.shape):
        places = [
            np.divmod(position * strides + offset * dilation - low, base_dilation)
            for offset in np.ndindex(*sizes)
        ]
        inside = [
            at for at, between in places if not between.any() and (at >= 0).all() and (at < x.shape).all()
        ]
        out[position] = reduce(combine, [x[tuple(at)] for at in inside], start)
    return out


# Sizes, strides, padding, base dilation and window dilation, for an array of 7 by 8.
WINDOWS = [
    ((2, 2), (2, 2), [(0, 0), (0, 0)], (1, 1), (1, 1)),
    ((3, 3), (2, 1), [(1, 1), (1, 1)], (1, 1), (1, 1)),
    ((2, 5), (3, 2), [(-1, 2), (2, -1)], (2, 1), (1, 1)),
    ((3, 4), (1, 2), [(2, 1), (0, 3)], (1, 2), (2, 3)),
    ((7, 10), (1, 1), [(0, 1), (2, 2)], (1, 1), (1, 1)),
    ((9, 1), (1, 1), [(0, 0), (0, 0)], (1, 1), (1, 1)),
]
# The computation, the initial value and the same computation in Python.
COMPUTATIONS = {
    "sum": (lax.add, 0.0, operator.add),
    "max": (lax.max, -np.inf, max),
    "min from zero": (lambda a, b: lax.min(b, a), 0.0, min),
    "product": (lax.mul, 1.0, operator.mul),
    "general": (lambda a, b: a + b + 0.1 * a * b, 0.5, lambda a, b: a + b + 0.1 * a * b),
}


@pytest.mark.parametrize("window", WINDOWS, ids=lambda window: str(window[0]))
@pytest.mark.parametrize("name", COMPUTATIONS)
def test_values_and_derivatives(name, window):
    computation, start, combine = COMPUTATIONS[name]
    function = lambda x: lax.reduce_window(x, start, computation, *window)
    check_values(function, lambda x: reference(x, start, combine, *window), normal(7, 8))
    assert function(normal(7, 8)).shape == lax.reduce_window_shape_tuple((7, 8), *window)
    if np.isfinite(function(normal(7, 8))).all():
        check_derivatives(function, normal(7, 8), compiled=name in ("sum", "max"))


def test_second_derivative_of_pooling():
    check_derivatives(lambda x: lax.reduce_window(x**3, -np.inf, lax.max, *WINDOWS[1]), normal(7, 8), order=2)


def test_a_tie_sends_the_gradient_to_the_first_element():
    gradient = jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2)).sum())
    for run in (gradient, jax.jit(gradient)):
        assert_close(run(np.ones((2, 4))), np.array([[1, 0, 1, 0], [0, 0, 0, 0]]))


@pytest.mark.parametrize(
    ("x", "start", "computation", "combine"),
    [
        (integers(7, 8) - 9, -np.inf, lax.max, max),
        (integers(7, 8, dtype=np.uint8), 0, lax.add, operator.add),
        (integers(7, 8, dtype=bool), True, lax.bitwise_and, operator.and_),
        (normal(7, 8, dtype=np.float16), np.inf, lax.min, min),
    ],
)
def test_dtypes(x, start, computation, combine):
    function = lambda x: lax.reduce_window(x, start, computation, *WINDOWS[1])
    check_values(function, lambda x: reference(x, start, combine, *WINDOWS[1]), x)
    assert function(x).dtype == x.dtype


def test_pooling_with_positions():
    def greater(a, b):
        return jax.tree.map(lambda x, y: lax.select(a[0] >= b[0], x, y), a, b)

    x = np.array([3.0, 1.0, 4.0, 4.0, 2.0])
    pooled = lax.reduce_window((x, np.arange(5)), (-np.inf, -1), greater, (3,), (1,), "SAME")
    assert_close(pooled, (np.array([3, 4, 4, 4, 4]), np.array([0, 2, 2, 2, 3])))


@pytest.mark.parametrize(
    ("kind", "edges"),
    [("VALID", [(0, 0), (0, 0)]), ("SAME", [(0, 1), (1, 2)]), ("SAME_LOWER", [(1, 0), (2, 1)])],
)
def test_named_padding(kind, edges):
    assert lax.padtype_to_pads((5, 6), (2, 5), (1, 2), kind) == edges


def test_a_window_of_the_wrong_rank_is_refused():
    with pytest.raises(TypeError, match=r"reduce_window: a window of \(2,\).*one of each for every axis"):
        lax.reduce_window(normal(3, 3), 0.0, lax.add, (2,))
