"""Reductions, running totals and reductions by a user's function, against NumPy."""

from functools import reduce

import numpy as np
import pytest
from lax_checks import assert_close, check_derivatives, check_values, integers, normal

import pullback as jax
from pullback import lax

REDUCTIONS = [
    (lax.reduce_sum, lax.add, np.add, 0, normal),
    (lax.reduce_prod, lax.mul, np.multiply, 1, normal),
    (lax.reduce_max, lax.max, np.maximum, -np.inf, normal),
    (lax.reduce_min, lax.min, np.minimum, np.inf, normal),
    (lax.reduce_and, lax.bitwise_and, np.bitwise_and, -1, integers),
    (lax.reduce_or, lax.bitwise_or, np.bitwise_or, 0, integers),
    (lax.reduce_xor, lax.bitwise_xor, np.bitwise_xor, 0, integers),
]
RUNNING = [
    (lax.cumsum, np.add),
    (lax.cumprod, np.multiply),
    (lax.cummax, np.maximum),
    (lax.cummin, np.minimum),
    (lax.cumlogsumexp, np.logaddexp),
]


@pytest.mark.parametrize("shape", [(3, 4, 2), (0, 4, 2)], ids=str)
@pytest.mark.parametrize(("function", "operation", "ufunc", "identity", "make"), REDUCTIONS)
def test_reductions(function, operation, ufunc, identity, make, shape):
    expected = lambda x: ufunc.reduce(x, (0, 2), initial=identity)
    check_values(lambda x: function(x, (0, 2)), expected, make(*shape))
    for computation in (operation, lambda a, b: operation(b, a)):
        reduced = lambda x, computation=computation: lax.reduce(x, identity, computation, (2, 0))
        assert_close(reduced(make(*shape)), expected(make(*shape)))
        assert len(jax.make_jaxpr(reduced)(make(*shape)).eqns) == 1


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_positions(name):
    function = lambda x: getattr(lax, name)(x, 1, np.int16)
    check_values(function, lambda x: getattr(np, name)(x, 1), integers(3, 20))
    assert function(integers(3, 20)).dtype == np.int16


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("function", "ufunc"), RUNNING)
def test_running_totals(function, ufunc, reverse):
    step = -1 if reverse else 1
    running = lambda x: function(x, 1, reverse)
    check_values(running, lambda x: ufunc.accumulate(x[:, ::step], 1)[:, ::step], normal(2, 7))
    check_derivatives(running, normal(2, 7), order=2)


@pytest.mark.parametrize(
    "x", [[-np.inf, -np.inf, 1, np.inf, np.inf, 2], [1, np.nan, 2], [-900, -901, 900, -900, 901], [], [3]]
)
def test_cumlogsumexp_at_the_extremes(x):
    with np.errstate(invalid="ignore"):
        check_values(lax.cumlogsumexp, np.logaddexp.accumulate, np.array(x, np.float32))


def test_cumlogsumexp_has_no_gradient_where_nothing_contributes():
    gradient = jax.grad(lambda x: lax.cumlogsumexp(x)[-1])(np.array([-np.inf, -np.inf, 0.0, 0.0]))
    assert_close(gradient, np.array([0, 0, 0.5, 0.5]))


@pytest.mark.parametrize("length", [0, 1, 2, 7])
def test_reduce_keeps_the_order_of_a_pytree(length):
    def compose(first, second):
        return {
            "scale": first["scale"] * second["scale"],
            "shift": first["shift"] * second["scale"] + second["shift"],
        }

    def function(scale, shift):
        return lax.reduce({"scale": scale, "shift": shift}, {"scale": 1.0, "shift": 2.0}, compose, (1,))[
            "shift"
        ]

    expected = lambda scale, shift: reduce(
        lambda x, row: x * row[0] + row[1], zip(scale.T, shift.T), np.full(3, 2.0)
    )
    operands = normal(3, length), normal(3, length, seed=1)
    check_values(function, expected, *operands)
    check_derivatives(function, *operands)


def test_reduce_differentiates_its_start_and_its_closure():
    check_derivatives(lambda x, start: lax.reduce(x, start, lax.add, (0,)), normal(4, 3), normal())
    check_derivatives(
        lambda x, c: lax.reduce(x, 0.0, lambda a, b: a + b + c * a * b, (0, 1)), normal(2, 3), normal()
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (((normal(3), normal(3)), 0.0, lax.add, (0,)), ValueError, "one initial value for each"),
        ((normal(3), normal(3), lax.add, (0,)), ValueError, "scalar values"),
        ((integers(3), 1.5, lax.add, (0,)), TypeError, "does not have the dtype of the operand"),
        ((normal(3), 0.0, lax.gt, (0,)), TypeError, "must return what it takes"),
        ((normal(3), 0.0, lax.add, (1,)), ValueError, "not distinct axes"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        lax.reduce(*arguments)
