"""Carries that the compiler stores in its own way: stencils, which swap two buffers, and arrays of points."""

import numpy as np
import pytest
from transform_checks import assert_close, normal

import pullback
import pullback.numpy as jnp
from pullback import jit, lax, tree


@pytest.fixture(autouse=True)
def verified():
    with pullback.enable_checks():
        yield


def with_fixed_counts(step):
    return jit(lambda carry, count: lax.fori_loop(0, count, lambda _, x: step(x), carry), static_argnums=1)


def with_any_count(step):
    def run(carry, count):
        return lax.while_loop(lambda x: x[0] < count, lambda x: (x[0] + 1, step(x[1])), (0, carry))[1]

    return jit(run)


each_loop = pytest.mark.parametrize(
    "loop, counts", [(with_fixed_counts, (4, 5)), (with_any_count, (0, 1, 2, 5))], ids=["fori", "while"]
)


def check(loop, counts, step, start):
    """Compare a compiled loop with a Python loop over NumPy arrays. It must leave its argument as it was."""
    compiled, carry, expected = loop(step), tree.map(jnp.asarray, start), [start]
    for _ in range(max(counts)):
        expected.append(step(expected[-1]))
    for count in counts:
        assert_close(compiled(carry, count), expected[count], 1e-4)
    assert_close(carry, start, 0)


def replaced(x, where, values):
    if not isinstance(x, np.ndarray):
        return x.at[where].set(values)
    x = x.copy()
    x[where] = values
    return x


def inside(u):
    return (slice(1, -1),) * u.ndim


def neighbours(u):
    """Return a weighted mean of each inner point's neighbours. Unequal weights show a mixed-up side."""
    sides = [(slice(2, None), 0.75), (slice(None, -2), 0.25)]
    box = inside(u)
    terms = [u[(*box[:axis], side, *box[axis + 1 :])] * by for axis in range(u.ndim) for side, by in sides]
    return sum(terms) / u.ndim


def diffuse(u):
    return replaced(u, inside(u), neighbours(u))


@each_loop
@pytest.mark.parametrize("shape", [(19,), (4099,), (37, 45), (301, 263), (13, 17, 21)], ids=str)
def test_a_stencil(loop, counts, shape):
    check(loop, counts, diffuse, normal(*shape))


def wave(before, now):
    return now, replaced(now, inside(now), neighbours(now) * 2 - before[inside(now)])


PAIRS_OF_FIELDS = {
    "wave": wave,
    "exchanged": lambda u, v: (diffuse(v), diffuse(u)),
    "one passes through": lambda u, v: (v, diffuse(u)),
    "the old field is kept": lambda u, v: (diffuse(u), u),
    "both are one field": lambda u, v: (diffuse(u + v),) * 2,
    "two sweeps": lambda u, v: (diffuse(diffuse(u)), v + u),
    "a moving edge": lambda u, v: (replaced(diffuse(u), 0, u[1] + v[0]), v),
}


@each_loop
@pytest.mark.parametrize("name", PAIRS_OF_FIELDS)
def test_stencils_on_two_fields(loop, counts, name):
    check(
        loop, counts, lambda fields: PAIRS_OF_FIELDS[name](*fields), (normal(37, 45), normal(37, 45, seed=1))
    )


@each_loop
def test_three_rotating_fields(loop, counts):
    start = tuple(normal(1001, seed=seed) for seed in range(3))
    check(loop, counts, lambda fields: (*fields[1:], diffuse(fields[0])), start)


def test_a_stencil_loop_of_odd_length_inside_another():
    u = expected = normal(37, 45)
    for _ in range(3):
        expected = diffuse(diffuse(diffuse(expected))) * 0.5
    outer = with_any_count(lambda u: with_fixed_counts(diffuse)(u, 3) * 0.5)
    assert_close(outer(u, 3), expected)


def orbit(positions, velocities):
    pull = positions / (1 + (positions**2).sum(-1, keepdims=True))
    return positions + 0.1 * velocities, velocities - 0.1 * pull


POINTS = {
    "orbit": orbit,
    "rotation": lambda x, v: (x @ normal(3, 3) / 2, v[:, ::-1] + x),
    "one coordinate": lambda x, v: (replaced(x, np.s_[:, 1], x[:, 0] * v[:, 2]), v - x.mean(0)),
    "chain": lambda x, v: (replaced(v, np.s_[1:], x[:-1]), x),
}


@each_loop
@pytest.mark.parametrize("count", [5, 1003])
@pytest.mark.parametrize("name", POINTS)
def test_points_as_carries(loop, counts, name, count):
    check(loop, counts, lambda pair: POINTS[name](*pair), (normal(count, 3), normal(count, 3, seed=1)))


MATRICES = {
    "product": lambda a, b: (a @ b / 2, b),
    "transposed": lambda a, b: (b.mT, a - b @ normal(4, 4) / 4),
    "one column": lambda a, b: (replaced(a, np.s_[:, :3, 3], b[:, 0, :3] + a[:, 3, 1:]), a),
}


@each_loop
@pytest.mark.parametrize("name", MATRICES)
def test_small_matrices_as_carries(loop, counts, name):
    check(loop, counts, lambda pair: MATRICES[name](*pair), (normal(259, 4, 4), normal(259, 4, 4, seed=1)))


def test_an_empty_carry_of_points():
    def grow(x, steps):
        return lax.while_loop(lambda state: state[0] < steps, lambda s: (s[0] + 1, s[1] * 2), (0, x))[1]

    assert jit(lambda x, steps: grow(x[:0], steps))(np.ones((1, 50, 2), np.float32), 3).shape == (0, 50, 2)


@pytest.mark.parametrize("shapes", [None, ["(n, _, _)"]])
def test_a_carry_in_a_threads_own_memory_trades_places_for_outlined_kernels_too(shapes):
    def flipped(x):
        steps = x[0].astype(int) % 4
        return lax.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, s[1][::-1]), (0, x))[1]

    x = np.arange(700 * 9 * 7, dtype=np.float32).reshape(700, 9, 7)
    found = jit(pullback.vmap(pullback.vmap(flipped)), shapes=shapes)(x)
    np.testing.assert_array_equal(found, np.where(x[..., :1] % 2, x[..., ::-1], x))
