"""`checkpoint` changes what is stored and how much memory is used, and no value."""

import tracemalloc

import numpy as np
import pytest
from transform_checks import assert_close, normal

import pullback
import pullback.numpy as jnp
from pullback import checkpoint, grad, jit, lax, tree, vmap
from pullback import checkpoint_policies as policies
from pullback.ad_checkpoint import checkpoint_name
from pullback.backends.cpu.buffers import release_free_blocks

X = normal(2, 3)
# Each stage of `network` has a width of its own, by which its stored values can be told apart.
FIRST, SECOND, THIRD = normal(3, 4), normal(2, 4, 5), normal(5, 6)


def network(x):
    hidden = jnp.sin(checkpoint_name(x @ FIRST, "first"))
    hidden = jit(lambda hidden: jnp.sin(checkpoint_name(jnp.einsum("bi,bij->bj", hidden, SECOND), "second")))(
        hidden
    )
    return jnp.sin(2 * (hidden @ THIRD)).sum()


POLICIES = {
    "default": (None, set()),
    "nothing": (policies.nothing_saveable, set()),
    "everything": (policies.everything_saveable, {4, 5, 6}),
    "dots": (policies.dots_saveable, {4, 5, 6}),
    "unbatched dots": (policies.dots_with_no_batch_dims_saveable, {4, 6}),
    "only": (policies.save_only_these_names("second"), {5}),
    "other names": (policies.save_any_names_but_these("second"), {4}),
    "both": (
        policies.save_from_both_policies(*map(policies.save_only_these_names, ["first", "second"])),
        {4, 5},
    ),
}


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_decides_what_is_stored(name):
    policy, widths = POLICIES[name]
    function = checkpoint(network, policy=policy)
    residuals = tree.leaves(pullback.vjp(function, X)[1])
    assert {x.shape[1] for x in residuals if x.shape[:-1] == (2,)} - {3} == widths
    for transform in (grad, pullback.hessian, lambda f: jit(lambda x: vmap(grad(f))(jnp.stack([x, -x])))):
        assert_close(transform(function)(X), transform(network)(X), 1e-3)


def block(x):
    for _ in range(6):
        x = jnp.sin(jnp.cumsum(x, 0))
    return x


def chained(block):
    return lambda x: block(block(block(block(block(block(x)))))).sum()


def scanned(block):
    return lambda x: lax.fori_loop(0, 6, lambda _, x: block(x), x).sum()


def peak_bytes(function, x):
    function(x)
    release_free_blocks()
    tracemalloc.start()
    try:
        function(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", [chained, scanned])
@pytest.mark.parametrize("compiled", [True, False])
def test_checkpoints_lower_peak_memory(model, compiled):
    x = jnp.asarray(normal(8, 20_000))
    plain, sparing = (
        peak_bytes((jit if compiled else lambda f: f)(grad(model(each))), x)
        for each in (block, checkpoint(block))
    )
    assert plain >= 30 * x.nbytes
    assert sparing <= 0.6 * plain


def test_static_arguments_closures_and_nesting():
    def function(x, factor):
        inner = checkpoint(lambda x, powers: jnp.sin(x * factor) ** powers[0], static_argnums=1)
        return checkpoint(lambda *, x: inner(x, [2]))(x=x)

    assert_close(grad(function, (0, 1))(2.0, 3.0), (3 * np.sin(12), 2 * np.sin(12)))


def test_recomputation_repeats_no_effect():
    seen = []

    @checkpoint
    def function(x):
        pullback.debug.callback(lambda x: seen.append(float(x)), x)
        return jnp.sin(x)

    assert_close((grad(function)(1.0), jit(grad(function))(2.0)), (np.cos(1), np.cos(2)))
    assert seen == [1, 2]
