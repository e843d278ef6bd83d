"""Loops and branches, alone and under the other transformations, against Python's own."""

import numpy as np
import pytest
from transform_checks import WRAPPERS, assert_close, differences, normal, stacked

import pullback
import pullback.numpy as jnp
from pullback import grad, jit, jvp, lax, tree, vmap
from pullback.core.pruning import dce_jaxpr

XS = normal(5, 3)


def python_scan(step, carry, xs, reverse=False):
    ys = {}
    for at in sorted(range(len(xs)), reverse=reverse):
        carry, ys[at] = step(carry, xs[at])
    return carry, tree.map(lambda *ys: jnp.stack(ys), *[ys[at] for at in range(len(xs))])


def recurrence(scan, weight, start, xs, **options):
    def step(carry, x):
        count, first, second = carry
        return (count + 2, second, jnp.sin(first * weight + x) * count), {"y": first * x, "constant": weight}

    return scan(step, (1, start, jnp.ones_like(start)), xs, **options)


@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"unroll": 2}, {"unroll": True, "reverse": True}])
def test_scan_and_its_gradient(options):
    reference = lambda *args: recurrence(python_scan, *args, reverse=options.get("reverse", False))
    function = lambda *args: recurrence(lax.scan, *args, **options)
    args = jnp.float32(0.5), jnp.asarray(XS[0]), jnp.asarray(XS)
    assert_close(function(*args), reference(*args), 1e-4)
    for at in range(3):
        loss = lambda f: lambda x: sum(map(jnp.sum, tree.leaves(f(*args[:at], x, *args[at + 1 :]))))  # noqa: B023
        assert_close(grad(loss(function))(args[at]), grad(loss(reference))(args[at]), 1e-4)


@pytest.mark.parametrize(
    "in_axes", [(0, None, None), (None, 1, None), (None, None, 0), (0, 0, 1), (None, 0, 2)]
)
def test_scan_under_vmap(in_axes):
    members = [normal(4), normal(4, 3), normal(4, 5, 3)]
    members = [x if axis is not None else np.broadcast_to(x[0], x.shape) for x, axis in zip(members, in_axes)]
    args = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in zip(members, in_axes)]
    expected = stacked(lambda *args: recurrence(python_scan, *args), *members)
    assert_close(vmap(lambda *args: recurrence(lax.scan, *args), in_axes)(*args), expected, 1e-3)


def test_loops_of_no_steps():
    empty = lambda x: lax.scan(lambda carry, y: (carry * y.sum(), y[:2]), x, jnp.zeros((0, 3)))
    assert_close(empty(2.0), (2.0, np.zeros((0, 2))))
    assert grad(lambda x: empty(x)[0])(2.0) == 1
    for upper in (3, -1):
        assert lax.fori_loop(3, upper, lambda at, x: x + 1, 7) == 7
        assert jit(lambda upper: lax.fori_loop(3, upper, lambda at, x: x + 1, 7))(upper) == 7


def test_weak_carries_settle_to_a_fixed_point():
    shift = lambda carry: (carry[1], carry[2], carry[2] + jnp.float16(0.5))
    scanned = lax.scan(lambda carry, _: (shift(carry), None), (0, 0, 0), length=3)[0]
    looped = lax.while_loop(lambda carry: carry[2] < 1.5, shift, (0, 0, 0))
    for carry in (scanned, looped):
        assert [(float(x), x.dtype) for x in carry] == [(value, np.float16) for value in (0.5, 1, 1.5)]
    assert lax.fori_loop(0, 2, lambda at, x: x + 1.0, 0.0).weak_type


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_counters_wrap_as_their_dtype_does(dtype):
    start = dtype(np.iinfo(dtype).max - 7)
    last, counts = lax.scan(lambda count, _: (count + 5, count > 9), start, length=300)
    expected = (int(start) + 5 * np.arange(301)).astype(dtype)
    assert_close((last, counts), (expected[-1], expected[:-1] > 9), 0)


def halvings(x, limit):
    return lax.while_loop(lambda s: s[1] > limit, lambda s: (s[0] + 1, s[1] / 2, s[2] + s[1]), (0, x, 0.0))


def python_halvings(x, limit):
    count, total = 0, 0.0
    while x > limit:
        count, x, total = count + 1, x / 2, total + x
    return count, x, total


@pytest.mark.parametrize("size", [1, 3, 127, 128, 131, 1000])
@pytest.mark.parametrize("batched", ["carry", "test", "both"])
def test_each_member_of_a_batch_leaves_a_while_loop_in_its_own_time(size, batched):
    xs = np.exp(3 * normal(size)) if batched != "test" else np.full(size, 40, np.float32)
    limits = np.exp(normal(size, seed=1)) if batched != "carry" else np.ones(size, np.float32)
    in_axes = None if batched == "test" else 0, None if batched == "carry" else 0
    args = [x[0] if axis is None else x for x, axis in zip((xs, limits), in_axes)]
    assert_close(vmap(halvings, in_axes)(*args), stacked(python_halvings, xs, limits))


def test_a_tiled_while_loop_nests_and_has_derivatives():
    xs = np.exp(2 * normal(2, 130))
    counts, _, totals = stacked(lambda row: stacked(python_halvings, row, [1] * 130), xs)
    for axis in (0, 1):
        mapped = vmap(vmap(lambda x: halvings(x, 1.0)[2]), axis, axis)
        assert_close(jvp(mapped, (xs,), (np.ones_like(xs),)), (totals, 2 - 2.0 ** (1 - counts)))


def test_while_loops_in_forward_mode():
    total = lambda x: halvings(x, 1.0)[2]
    assert jvp(total, (5.0,), (1.0,)) == (8.75, 1.75)
    out, push = pullback.linearize(total, 5.0)
    assert (out, push(2.0)) == (8.75, 3.5)
    assert grad(lambda x: x * total(lax.stop_gradient(x)))(5.0) == 8.75


def watched_countdown(seen, x):
    """Counts down to 0. From a negative number it gives up after a while, so that a failing test ends."""

    def advance(x):
        pullback.debug.callback(lambda x: seen.append(float(x)), x)
        return x - 1

    return lax.while_loop(lambda x: (x != 0) & (x > -9), advance, x)


def in_a_solve(loop):
    solve = lambda _, b: b + 0 * loop(b)
    return lambda x: lax.custom_linear_solve(lambda x: x, x, solve, symmetric=True)


def in_a_custom_jvp(loop):
    function = pullback.custom_jvp(loop)
    function.defjvps(lambda dx, out, x: dx)
    return function


@pytest.mark.parametrize(
    "wrap", [*map(WRAPPERS.get, ["plain", "jit", "cond", "checkpoint"]), in_a_solve, in_a_custom_jvp]
)
def test_a_member_takes_no_step_in_a_branch_that_it_did_not_select(wrap):
    seen = []
    loop = wrap(lambda x: watched_countdown(seen, x))
    vmap(lambda x: lax.cond(x > 0, loop, jnp.negative, x))(jnp.array([2.0, -3.0, 1.0]))
    assert seen == [2, 1, 1]


def test_a_member_takes_no_step_in_the_backward_rule_of_another_branch():
    seen, function = [], pullback.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, x), lambda x, cotangent: (cotangent + watched_countdown(seen, x),))
    loss = lambda xs: vmap(lambda x: lax.cond(x > 0, function, jnp.negative, x))(xs).sum()
    assert_close(grad(loss)(jnp.array([2.0, -3.0])), np.array([1, -1]))
    assert seen == [2, 1]


def test_a_finished_member_takes_no_step_of_an_inner_loop():
    seen = []
    outer = lambda x: lax.while_loop(lambda x: x > 0, lambda x: x - 2 + watched_countdown(seen, x), x)
    assert_close(vmap(outer)(jnp.array([1.0, 3.0])), np.array([-1, -1]))
    assert sorted(seen) == [1, 1, 1, 2, 3]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_an_untaken_branch_puts_no_nan_in_a_gradient(wrapper):
    def function(weight, x):
        return lax.cond(x > 0, lambda: weight * jnp.sqrt(x), lambda: weight * jnp.log(-x))

    function, xs = WRAPPERS[wrapper](function), jnp.array([4.0, -1.0])
    assert_close(vmap(grad(function, (0, 1)), (None, 0))(3.0, xs), (np.array([2, 0]), np.array([0.75, -3])))
    loss = lambda weight, xs: vmap(function, (None, 0))(weight, xs).sum()
    assert_close(grad(loss, (0, 1))(3.0, xs), (2, np.array([0.75, -3])))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_switch_clamps_its_index(dtype):
    branches = [jnp.sin, lambda x: x * XS[1], lambda x: jnp.ones(3)]
    indices = np.array([np.iinfo(dtype).min, 0, 1, 2, 3, np.iinfo(dtype).max], dtype)
    function, reference = (
        lambda at, x: lax.switch(at, branches, x),
        lambda at, x: branches[np.clip(at, 0, 2)](x),
    )
    xs = normal(6, 3)
    for mapped in (lambda f: lambda *args: stacked(jit(f), *args), vmap):
        assert_close(mapped(function)(indices, xs), stacked(reference, indices, xs))
        slopes = lambda f: pullback.jacrev(f, 1)  # noqa: B023
        assert_close(mapped(slopes(function))(indices, xs), stacked(slopes(reference), indices, xs))


def test_a_shared_predicate_still_branches_under_vmap():
    function = lambda flag, x, y: lax.cond(flag, lambda: (x, y), lambda: (y, y))
    mapped = vmap(function, (None, 1, None), (0, None))
    assert_close(mapped(True, XS, XS[:, 0]), (XS.T, XS[:, 0]))
    assert_close(mapped(0.0, XS, XS[:, 0]), (np.tile(XS[:, 0], (3, 1)), XS[:, 0]))
    assert "cond" in [eqn.primitive.name for eqn in pullback.make_jaxpr(mapped)(True, XS, XS[:, 0]).eqns]


@pytest.mark.parametrize("batch_size", [None, 0, 1, 2, 5, 7])
def test_map(batch_size):
    function = lambda pair: {"y": pair[0] * pair[1], "sum": pair[0].sum()}
    assert_close(
        lax.map(function, (XS, XS[:, 0]), batch_size=batch_size), {"y": XS * XS[:, :1], "sum": XS.sum(1)}
    )


@pytest.mark.parametrize("length", [1, 2, 3, 8, 13])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_keeps_the_order_of_its_operands(length, reverse):
    matrices = normal(length, 2, 2)
    products = lambda xs: lax.associative_scan(jnp.matmul, xs, reverse)
    reference = lambda xs: python_scan(lambda total, x: (total @ x,) * 2, jnp.eye(2), xs, reverse)[1]
    assert_close(products(matrices), reference(matrices), 1e-4)
    loss = lambda function: lambda xs: function(xs).sum()
    assert_close(grad(loss(products))(matrices), differences(loss(reference), matrices), 1e-3)


def test_associative_scan_of_trees_along_another_axis():
    combine = lambda x, y: (x[0] + y[0], jnp.maximum(x[1], y[1]))
    found = jit(lambda x: lax.associative_scan(combine, (x, x), axis=-1))(XS.T)
    assert_close(found, (np.cumsum(XS.T, 1), np.maximum.accumulate(XS.T, 1)))


def shifted(carry):
    first, second, third, apart = carry
    return second, third, third + 1, apart * 2


SHIFTS = {
    "scan": lambda carry: lax.scan(lambda carry, _: (shifted(carry), None), carry, length=3)[0],
    "while": lambda carry: lax.while_loop(lambda carry: carry[2] < 3, shifted, carry),
    "cond": lambda carry: lax.cond(carry[2] > 0, shifted, lambda carry: carry, carry),
}


@pytest.mark.parametrize("wrapper", ["plain", "jit", "scan", "checkpoint"])
@pytest.mark.parametrize("loop", SHIFTS)
def test_dead_code_elimination_is_exact(loop, wrapper):
    jaxpr = pullback.make_jaxpr(WRAPPERS[wrapper](SHIFTS[loop]))((0.0,) * 4)
    needed = lambda result: dce_jaxpr(jaxpr, [at == result for at in range(4)])[1]
    assert needed(0) == [True, True, True, False]
    assert needed(2) == [False, False, True, False]
    assert needed(3) == [False, False, loop != "scan", True]


def test_nested_scans_store_once_what_the_outer_one_does_not_change():
    def loss(layers, x):
        through = lambda _, x: lax.scan(lambda x, layer: (jnp.exp(layer) @ x, None), x, layers)[0]
        return lax.fori_loop(0, 50, jit(through), x).sum()

    residuals = tree.leaves(pullback.vjp(loss, normal(2, 30, 30) - 5, normal(30))[1])
    assert sum(x.size for x in residuals) <= 2 * 2 * 30 * 30 + 50 * 2 * 30


def test_scan_stores_neither_constants_nor_slices_for_its_gradient():
    def loss(weights, xs):
        return lax.scan(lambda carry, x: (jnp.exp(weights) @ carry * x, None), xs[0], xs)[0].sum()

    residuals = tree.leaves(pullback.vjp(loss, normal(30, 30), normal(100, 30))[1])
    assert sum(x.size for x in residuals) <= 2 * 30 * 30 + 3 * 100 * 30
