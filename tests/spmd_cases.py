"""Programs for a mesh with the axes `i` and `j`, each with the same function written on whole arrays."""

from typing import NamedTuple

import numpy as np

import pullback as jax
import pullback.numpy as jnp
from pullback import P, lax


class Case(NamedTuple):
    """`mapped` and `whole` take `x` and `w`. `whole` also gets the sizes of the two axes."""

    mapped: object
    whole: object
    x_spec: P = P("i", "j")
    out_spec: P = P("i", "j")


def operands(rows, columns):
    """An `x` whose axes divide by the square of either size, and a `w` that all devices share."""
    generator, length = np.random.default_rng(0), 2 * (rows * columns) ** 2
    return generator.normal(size=(length, length)).astype("f"), generator.normal(size=3).astype("f")


def blocks(x, rows, columns):
    return x.reshape(rows, -1, columns, x.shape[1] // columns)


def ring(step=1, name="i"):
    size = lax.axis_size(name)
    return [(at, (at + step) % size) for at in range(size)]


def halo_steps(x, w):
    def step(u, _):
        above, below = lax.ppermute(u[-1:], "i", ring()), lax.ppermute(u[:1], "i", ring(-1))
        return w[0] * jnp.concatenate([above, u[:-1]]) + jnp.sin(jnp.concatenate([u[1:], below])), None

    return lax.scan(step, x, length=3)[0]


def whole_steps(x, w, *_):
    for _ in range(3):
        x = w[0] * jnp.roll(x, 1, 0) + jnp.sin(jnp.roll(x, -1, 0))
    return x


def own_trip_count(x, w):
    # The carry starts out the same everywhere, and the devices along `j` talk within the loop.
    step = lambda s: (s[0] + 1, jnp.sin(s[1]) * w[0] + lax.pmean(x, "j").mean(1, keepdims=True))
    return lax.while_loop(lambda s: s[0] <= lax.axis_index("i"), step, (0, jnp.zeros(x.shape)))[1]


def whole_trip_count(x, w, rows, columns):
    y, owner = jnp.zeros(x.shape), jnp.arange(len(x))[:, None] // (len(x) // rows)
    for step in range(rows):
        y = jnp.where(step <= owner, jnp.sin(y) * w[0] + x.mean(1, keepdims=True), y)
    return y


def own_branch(x, w):
    looped = lambda: lax.scan(lambda y, each: (y * each, None), x, w)[0]
    return lax.cond(lax.axis_index("i") == 0, looped, lambda: jnp.full(x.shape, jnp.sin(w[1])))


@jax.custom_vjp
def scaled(w, x):
    return w * x


scaled.defvjp(lambda w, x: (w * x, (w, x)), lambda saved, g: ((saved[1] * g).sum(), saved[0] * g))


def first_rows(x, rows):
    return jnp.arange(len(x))[:, None] < len(x) // rows


CASES = {
    "elementwise": Case(lambda x, w: jnp.tanh(x * w[0]) + w[1], lambda x, w, *_: jnp.tanh(x * w[0]) + w[1]),
    "two_axes_on_one": Case(
        lambda x, w: x.cumsum(1) * w[0], lambda x, w, *_: x.cumsum(1) * w[0], *[P(("j", "i"))] * 2
    ),
    "index": Case(
        lambda x, w: x * (w[0] + lax.axis_index(("j", "i"))),
        lambda x, w, r, c: x * (w[0] + jnp.arange(len(x))[:, None] // (len(x) // (r * c))),
        *[P(("j", "i"))] * 2,
    ),
    "total": Case(
        lambda x, w: lax.psum(jnp.sin(x * w[0]).sum() + w[1], ("i", "j")),
        lambda x, w, r, c: jnp.sin(x * w[0]).sum() + r * c * w[1],
        out_spec=P(),
    ),
    "total_of_equals": Case(lambda x, w: lax.psum(w**2, "i"), lambda x, w, r, c: r * w**2, out_spec=P()),
    "equals_side_by_side": Case(lambda x, w: w**2, lambda x, w, r, c: jnp.tile(w**2, c), out_spec=P("j")),
    "large_total": Case(
        lambda x, w: lax.psum(jnp.outer(x.sum(0), jnp.arange(1001.0) / 1000 * w[0]), "i"),
        lambda x, w, *_: jnp.outer(x.sum(0), jnp.arange(1001.0) / 1000 * w[0]),
        out_spec=P("j"),
    ),
    "greatest": Case(
        lambda x, w: lax.pmax((x * w[0]).max(1), "j") - lax.pmin(x.min(1), "j"),
        lambda x, w, *_: (x * w[0]).max(1) - x.min(1),
        out_spec=P("i"),
    ),
    "gathered_product": Case(
        lambda x, w: lax.all_gather(x, "j", axis=1, tiled=True) @ lax.all_gather(x * w[0], "i", tiled=True),
        lambda x, w, *_: x @ (x * w[0]),
    ),
    "gathered_for_all": Case(
        lambda x, w: lax.all_gather(jnp.sin(x), "i", tiled=True, to="invarying") * w[0],
        lambda x, w, *_: jnp.sin(x) * w[0],
        out_spec=P(None, "j"),
    ),
    "scattered": Case(
        lambda x, w: lax.psum_scatter(x**2 * w[0], "j", scatter_dimension=1, tiled=True),
        lambda x, w, r, c: blocks(x**2 * w[0], 1, c)[0].sum(1),
    ),
    "dealt": Case(
        lambda x, w: lax.all_to_all(x * w[0], ("i", "j"), 1, 0, tiled=True).cumsum(0),
        lambda x, w, *_: (x * w[0]).cumsum(0),
        P(("i", "j")),
        P(None, ("i", "j")),
    ),
    "shifted": Case(
        lambda x, w: lax.ppermute(x**2, "i", ring()[:-1]),
        lambda x, w, r, c: jnp.where(first_rows(x, r), 0, jnp.roll(x**2, len(x) // r, 0)),
    ),
    "grouped": Case(
        lambda x, w: lax.psum(x**2, "i", axis_index_groups=[[at] for at in range(lax.axis_size("i"))]),
        lambda x, w, *_: x**2,
    ),
    "halo": Case(halo_steps, whole_steps),
    "own_trip_count": Case(own_trip_count, whole_trip_count),
    "own_branch": Case(
        own_branch, lambda x, w, r, c: jnp.where(first_rows(x, r), x * w.prod(), jnp.sin(w[1]))
    ),
    "inner_transformations": Case(
        lambda x, w: jax.checkpoint(jax.jit(jax.vmap(lambda row: lax.pmean(jnp.sin(row * w[0]), "j"))))(x),
        lambda x, w, r, c: blocks(jnp.sin(x * w[0]), 1, c)[0].mean(1),
        out_spec=P("i"),
    ),
    "sorted": Case(lambda x, w: jnp.sort(x * w[0]), lambda x, w, *_: jnp.sort(x * w[0]), P("i"), P("i")),
}  # fmt: skip
# A custom VJP has no forward mode.
CUSTOM = Case(lambda x, w: scaled(w[0], jnp.sin(x)), lambda x, w, *_: w[0] * jnp.sin(x))


def on_mesh(case, mesh, check_vma=True):
    specs = {"in_specs": (case.x_spec, P()), "out_specs": case.out_spec}
    return jax.shard_map(case.mapped, mesh=mesh, check_vma=check_vma, **specs)


def assert_close(found, expected):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert x.shape == y.shape
        np.testing.assert_allclose(x, y, rtol=0, atol=3e-4 * np.abs(y).max(initial=1))
