"""Seeded stacks of three transformations, over programs with loops, branches and custom rules.

The reference is NumPy with Python's loops and branches, and central differences for each derivative.
"""

import contextlib
import os
from random import Random
from typing import NamedTuple

import numpy as np
import pytest

import pullback
import pullback.numpy as jnp
from pullback import lax

SEEDS = range(600 if os.environ.get("PULLBACK_WHOLE_TABLES") else 60)
SIZE, STEP = 3, 1e-3


class Pair(NamedTuple):
    """One function of a vector and a scalar that gives a vector, written with pullback and with NumPy."""

    ours: object
    truth: object
    text: str


@pullback.custom_jvp
def forward_rule(x, scale):
    return lax.stop_gradient(jnp.sin(x * scale))


forward_rule.defjvps(
    lambda dx, out, x, scale: jnp.cos(x * scale) * scale * dx,
    lambda ds, out, x, scale: jnp.cos(x * scale) * x * ds,
)


@pullback.custom_vjp
def reverse_rule(x, scale):
    return lax.stop_gradient(jnp.sin(x) * scale)


reverse_rule.defvjp(
    lambda x, scale: (jnp.sin(x) * scale, (x, scale)),
    lambda saved, dy: (jnp.cos(saved[0]) * saved[1] * dy, jnp.sin(saved[0]) @ dy),
)


def implicit(x, scale):
    divide = lambda _, b: lax.stop_gradient(1 / (2 + scale**2)) * b
    return lax.custom_linear_solve(lambda y: (2 + scale**2) * y, x, divide, symmetric=True)


LEAVES = [
    Pair(lambda x, s: jnp.tanh(x[::-1] + s), lambda x, s: np.tanh(x[::-1] + s), "tanh"),
    Pair(lambda x, s: jnp.cos(x) * x[0] / 2, lambda x, s: np.cos(x) * x[0] / 2, "of x"),
    Pair(lambda x, s: jnp.full(SIZE, s / 2), lambda x, s: np.full(SIZE, s / 2), "of s"),
    Pair(forward_rule, lambda x, s: np.sin(x * s), "custom_jvp"),
    Pair(implicit, lambda x, s: x / (2 + s**2), "solve"),
]
REVERSE_ONLY = Pair(reverse_rule, lambda x, s: np.sin(x) * s, "custom_vjp")


def composed(f, g, rng):
    return lambda x, s: f.ours(g.ours(x, s), s), lambda x, s: f.truth(g.truth(x, s), s)


def scanned(f, g, rng):
    reverse = rng.random() < 0.5

    def ours(x, s):
        step = lambda pair, each: ((pair[1], f.ours(pair[0], each)), g.ours(pair[1], s)[0])
        (first, _), ys = lax.scan(step, (x, jnp.ones(SIZE)), x, reverse=reverse)
        return (first + ys) / 2

    def truth(x, s):
        first, second, ys = x, np.ones(SIZE), np.zeros(SIZE)
        for at in sorted(range(SIZE), reverse=reverse):
            first, second, ys[at] = second, f.truth(first, x[at]), g.truth(second, s)[0]
        return (first + ys) / 2

    return ours, truth


def is_positive(margin):
    """Decide a branch of the reference, unless differences might straddle it."""
    if abs(margin) < 5 * STEP:
        raise ArithmeticError("The point is too near a jump.")
    return margin > 0


def branched(f, g, rng):
    by_scalar = rng.random() < 0.5
    margin = lambda x, s: (s if by_scalar else x[1]) - 0.1
    return (
        lambda x, s: lax.cond(margin(x, s) > 0, f.ours, lambda x, _: g.ours(x, s), x, s),
        lambda x, s: (f if is_positive(margin(x, s)) else g).truth(x, s),
    )


def looped(f, g, rng):
    def ours(x, s):
        advance = lambda state: (state[0] + 0.7, f.ours(state[1], state[0]))
        return lax.while_loop(lambda state: state[0] < 1, advance, (s, x))[1]

    def truth(x, s):
        while is_positive(1 - s):
            s, x = s + 0.7, f.truth(x, s)
        return x

    return ours, truth


def program(rng, leaves, combinators, depth):
    if not depth:
        return rng.choice(leaves)
    f, g = (program(rng, leaves, combinators, each) for each in (depth - 1, rng.randrange(depth)))
    combinator = rng.choice(combinators)
    return Pair(*combinator(f, g, rng), f"{combinator.__name__}({f.text}, {g.text})")


def slope(function, step):
    """Return the derivative at 0, with an error of the fourth order in `step`."""
    return (8 * (function(step) - function(-step)) - function(2 * step) + function(-2 * step)) / (12 * step)


def forward(f, rng):
    dx, ds, linearizes = np.array([1.0, -0.5, 0.3]), rng.choice([0.0, 0.7]), rng.random() < 0.3

    def ours(x, s):
        function, primals, tangents = (
            (f.ours, (x, s), (dx, ds)) if ds else (lambda x: f.ours(x, s), (x,), (dx,))
        )
        if linearizes:
            return pullback.linearize(function, *primals)[1](*tangents)
        return pullback.jvp(function, primals, tangents)[1]

    return ours, lambda x, s: slope(lambda t: f.truth(x + t * dx, s + t * ds), STEP)


def reverse(f, rng):
    weights, by_scalar = np.array([0.5, 1.0, -0.7]), rng.random() < 0.4

    def truth(x, s):
        if by_scalar:
            return x * slope(lambda t: f.truth(x, s + t) @ weights, STEP)
        return np.array([slope(lambda t: f.truth(x + t * unit, s) @ weights, STEP) for unit in np.eye(SIZE)])  # noqa: B023

    gradient = pullback.grad(lambda x, s: f.ours(x, s) @ weights, int(by_scalar))
    return (lambda x, s: x * gradient(x, s)) if by_scalar else gradient, truth


def mapped(f, rng):
    x_axis, s_axis = rng.choice([(0, None), (1, 0), (None, 0)])
    factors, weights = np.array([1.0, -0.8]), np.array([0.6, 0.3])

    def ours(x, s):
        xs = x if x_axis is None else jnp.moveaxis(jnp.outer(factors, x), 0, x_axis)
        return pullback.vmap(f.ours, (x_axis, s_axis), 1)(xs, s if s_axis is None else s * factors) @ weights

    def truth(x, s):
        return weights @ [
            f.truth(x if x_axis is None else x * k, s if s_axis is None else s * k) for k in factors
        ]

    return ours, truth


def jitted(f, rng):
    return pullback.jit(f.ours), f.truth


def checkpointed(f, rng):
    policy = rng.choice([None, pullback.checkpoint_policies.everything_saveable])
    return pullback.checkpoint(f.ours, policy=policy), f.truth


def stack(rng):
    transforms = rng.choices([forward, reverse, reverse, mapped, mapped, jitted, checkpointed], k=3)
    derivatives = [each for each in transforms if each in (forward, reverse)]
    # A while loop has no reverse mode, and a custom VJP no forward mode.
    leaves = LEAVES + [REVERSE_ONLY] * 2 * (forward not in derivatives)
    combinators = [composed, scanned, branched] + [looped] * 2 * (reverse not in derivatives)
    f = program(rng, leaves, combinators, 2)
    for transform in transforms:
        f = Pair(*transform(f, rng), f"{transform.__name__}({f.text})")
    return f, len(derivatives)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stack_of_transformations_agrees_with_numpy(seed):
    f, order = stack(Random(seed))
    for *x, s in np.random.default_rng(seed).uniform(-1, 1, (100, SIZE + 1)):
        with contextlib.suppress(ArithmeticError):
            expected = f.truth(np.array(x), s)
            break
    with pullback.enable_x64(), pullback.enable_checks():
        found = f.ours(jnp.asarray(x), jnp.asarray(s))
    tolerance = [1e-12, 1e-9, 1e-7, 1e-5][order]
    np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=f.text)
