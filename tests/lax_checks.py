"""Checks of a function against a reference, eagerly and under each transformation."""

import numpy as np

import pullback as jax
from pullback.core.config import override

_STEP = 1e-6


def normal(*shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng([seed, *shape])
    values = generator.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * generator.normal(size=shape)
    return np.asarray(values).astype(dtype)


def integers(*shape, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 2 if dtype is bool else 9, shape).astype(dtype)


def assert_close(actual, expected, tolerance=2e-5):
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    for one, wanted in zip(actual, expected, strict=True):
        wide = complex if np.iscomplexobj(wanted) else float
        one, wanted = np.asarray(one).astype(wide), np.asarray(wanted).astype(wide)
        np.testing.assert_allclose(one, wanted, tolerance, tolerance, strict=True)


def check_values(function, reference, *args, tolerance=2e-5):
    """Compare with `reference` eagerly and under jit, and under vmap along the first and the last axis."""
    expected = reference(*args)
    assert_close(function(*args), expected, tolerance)
    assert_close(jax.jit(function)(*args), expected, tolerance)
    others = [np.roll(arg, 1) for arg in args]
    for mapped in {(0,), (len(args) - 1,), tuple(range(len(args)))}:
        second = [others[at] if at in mapped else arg for at, arg in enumerate(args)]
        both = jax.tree.map(lambda *pair: np.stack(pair), expected, reference(*second))
        for axis in (0, -1):
            stacked = [
                np.stack([x, y], axis) if at in mapped else x for at, (x, y) in enumerate(zip(args, second))
            ]
            in_axes = tuple(axis if at in mapped else None for at in range(len(args)))
            assert_close(jax.vmap(function, in_axes)(*stacked), both, tolerance)


def _inner(xs, ys):
    return sum(np.sum(np.asarray(x) * y).real for x, y in zip(xs, ys, strict=True))


def check_derivatives(function, *args, order=1, compiled=True):
    """In double precision, compare forward mode with finite differences, and reverse mode with forward."""
    with override("enable_x64", True):
        args = [np.asarray(arg).astype(complex if np.iscomplexobj(arg) else float) for arg in args]
        directions = [normal(*arg.shape, dtype=arg.dtype, seed=7 + at) for at, arg in enumerate(args)]
        out, tangent = jax.jvp(function, args, directions)
        ahead, behind = (
            np.asarray(function(*[arg + step * direction for arg, direction in zip(args, directions)]))
            for step in (_STEP, -_STEP)
        )
        assert_close(tangent, (ahead - behind) / (2 * _STEP), 1e-6)

        cotangent = normal(*out.shape, dtype=out.dtype, seed=3)
        pull_back = lambda *xs: jax.vjp(function, *xs)[1](cotangent)
        gradients = pull_back(*args)
        assert_close(_inner(gradients, directions), _inner([tangent], [cotangent]), 1e-10)
        if compiled:
            assert_close(jax.jit(pull_back)(*args), gradients, 1e-10)
        if order > 1:
            check_derivatives(lambda *xs: pull_back(*xs)[0], *args, order=order - 1, compiled=False)
