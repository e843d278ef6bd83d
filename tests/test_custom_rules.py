"""Derivatives and batched forms that a function's author supplies."""

import itertools
from functools import partial

import numpy as np
import pytest
from transform_checks import WRAPPERS, assert_close, differences, normal, stacked

import pullback
import pullback.numpy as jnp
from pullback import custom_jvp, custom_vjp, grad, jacfwd, jacrev, jit, jvp, lax, vmap
from pullback.custom_batching import custom_vmap, sequential_vmap
from pullback.custom_derivatives import SymbolicZero, linear_call

XS = np.array([1.0, 2.0, 3.0], np.float32)


def with_slope(kind, function, slope):
    """Return the elementwise `function` with the derivative `slope`, which is wrong so that its use shows."""
    wrapped = kind(function)
    if kind is custom_jvp:
        wrapped.defjvp(lambda xs, dxs: (wrapped(*xs), slope(*xs) * dxs[0]))
    else:
        wrapped.defvjp(lambda x: (wrapped(x), x), lambda x, cotangent: (slope(x) * cotangent,))
    return wrapped


both_kinds = pytest.mark.parametrize("kind", [custom_jvp, custom_vjp])
every_wrapper = pytest.mark.parametrize("wrapper", WRAPPERS)


@both_kinds
@pytest.mark.parametrize("outer, inner", list(itertools.combinations_with_replacement(WRAPPERS, 2)))
def test_a_rule_survives_other_transformations(kind, outer, inner):
    function = WRAPPERS[outer](WRAPPERS[inner](with_slope(kind, jnp.sin, lambda x: x**3)))
    assert_close((function(2.0), grad(function)(2.0), grad(grad(function))(2.0)), (np.sin(2), 8, 12))


@both_kinds
@every_wrapper
def test_a_rule_in_a_loop_is_still_there_for_the_second_derivative(kind, wrapper):
    function = WRAPPERS[wrapper](with_slope(kind, jnp.sin, lambda x: x**3))
    step = lambda _, x: function(x) ** 2
    looped, written_out = lambda x: lax.fori_loop(0, 2, step, x), lambda x: step(1, step(0, x))
    assert_close(grad(grad(looped))(2.0), grad(grad(written_out))(2.0))


@every_wrapper
def test_forward_mode_passes_over_the_reverse_mode_of_a_custom_vjp(wrapper):
    function = custom_vjp(jnp.sin)
    function.defvjp(lambda x: (jnp.sin(x), x), lambda x, cotangent: (x**3 * cotangent,))
    assert pullback.hessian(WRAPPERS[wrapper](function))(2.0) == 12


@both_kinds
def test_python_control_flow_in_a_function_and_its_rule(kind):
    function = with_slope(kind, lambda x: x if x > 0 else 0 * x, lambda x: 2.0 if x > 0 else 3.0)
    assert [pullback.value_and_grad(function)(x) for x in (1.0, -1.0)] == [(1, 2), (0, 3)]


@every_wrapper
def test_trees_keywords_and_arguments_that_are_not_differentiated(wrapper):
    def function(act, pair, scale=2.0):
        return {"y": act(pair["a"]) * pair["b"] * scale, "count": jnp.int32(1)}

    forward, reverse = custom_jvp(function, (0,)), custom_vjp(function, nondiff_argnames=["act"])

    @forward.defjvp
    def _(act, primals, tangents):
        tangent = 5 * tangents[0]["a"] + act(primals[1]) * tangents[1]
        return function(act, *primals), {"y": tangent, "count": np.zeros((), pullback.float0)}

    reverse.defvjp(
        lambda act, pair, scale: (function(act, pair, scale), scale),
        lambda act, scale, cotangent: ({"a": 5 * cotangent["y"], "b": None}, act(scale) * cotangent["y"]),
    )
    for custom in (forward, reverse):
        loss = WRAPPERS[wrapper](lambda pair, scale: custom(jnp.square, pair, scale=scale)["y"])  # noqa: B023
        assert grad(loss, (0, 1))({"a": 1.0, "b": 2.0}, 3.0) == ({"a": 5, "b": 0}, 9)
        assert grad(lambda a: custom(jnp.square, {"a": a, "b": 1.0})["y"])(1.0) == 5  # noqa: B023


def carried(function):
    return lambda x, y: lax.fori_loop(0, 2, lambda _, pair: (function(*pair), pair[1] + 1), (x, y))[0]


def carried_by_while(function):
    advance = lambda state: (state[0] + 1, function(*state[1:]), state[2] + 1)
    return lambda x, y: lax.while_loop(lambda state: state[0] < 2, advance, (0, x, y))[1]


@pytest.mark.parametrize("wrap", [*WRAPPERS.values(), carried, carried_by_while])
def test_a_jvp_rule_sees_symbolic_zeros(wrap):
    seen, function = set(), custom_jvp(jnp.multiply)

    def rule(primals, tangents):
        seen.add(tuple(type(tangent) is SymbolicZero for tangent in tangents))
        assert tangents[1].shape == ()
        return function(*primals), tangents[0] * primals[1]

    function.defjvp(rule, symbolic_zeros=True)
    expected = 12 if wrap in (carried, carried_by_while) else 3
    assert jacfwd(wrap(function))(2.0, 3.0) == expected
    assert seen == {(False, True)}


@pytest.mark.parametrize("wrap", [*WRAPPERS.values(), carried])
def test_a_vjp_rule_sees_what_is_perturbed_and_what_is_used(wrap):
    seen, function = set(), custom_vjp(lambda x, y: (x * y, x + y))

    def forward(x, y):
        seen.add(("perturbed", x.perturbed, y.perturbed))
        return function(x.value, y.value), y.value

    def backward(y, cotangents):
        seen.add(("zero", *[type(each) is SymbolicZero for each in cotangents]))
        return cotangents[0] * y, None

    function.defvjp(forward, backward, symbolic_zeros=True)
    assert grad(wrap(lambda x, y: function(x, y)[0]))(2.0, 3.0) == (12 if wrap is carried else 3)
    assert seen == {("perturbed", True, False), ("zero", False, True)}


@every_wrapper
def test_a_tangent_written_as_zeros_may_reach_a_custom_vjp(wrapper):
    rounded = custom_jvp(lambda x: jnp.round(x))
    rounded.defjvp(lambda xs, _: (jnp.round(*xs), jnp.zeros_like(*xs)))
    sine = with_slope(custom_vjp, jnp.sin, jnp.cos)
    for inner in (sine, jit(sine)):
        function = WRAPPERS[wrapper](lambda x: x * inner(rounded(x)))  # noqa: B023
        assert_close((grad(function)(1.2), jit(grad(function))(1.2)), (np.sin(1), np.sin(1)))


@both_kinds
def test_rules_close_over_tracers(kind):
    scaled = lambda x, factor: with_slope(kind, lambda x: x * factor, lambda x: 2 * factor)(x)
    assert jit(grad(scaled))(1.0, 3.0) == 6
    assert_close(vmap(grad(scaled), (None, 0))(1.0, XS), 2 * XS)
    assert_close(grad(lambda xs: vmap(scaled)(xs, XS).sum())(XS), 2 * XS)
    with pytest.raises(
        pullback.errors.UnexpectedTracerError, match="closes over.*Pass the value as an argument"
    ):
        grad(scaled, 1)(1.0, 3.0)


def test_closure_convert_makes_closed_over_values_differentiable():
    @partial(custom_vjp, nondiff_argnums=(0,))
    def call(function, *args):
        return function(*args)

    call.defvjp(lambda function, *args: pullback.vjp(function, *args), lambda _, pull, dy: pull(2 * dy))

    def outer(x, factor):
        converted, values = pullback.closure_convert(lambda x: x * jnp.sin(factor), x)
        return call(converted, x, *values)

    for function in (outer, jit(outer)):
        assert_close(grad(function, (0, 1))(2.0, 3.0), (2 * np.sin(3), 4 * np.cos(3)))


@every_wrapper
def test_custom_gradient(wrapper):
    function = pullback.custom_gradient(lambda x, y: (x * y, lambda dz: (dz * x, dz * y)))
    assert grad(WRAPPERS[wrapper](function), (0, 1))(2.0, 3.0) == (2, 3)


@pytest.mark.parametrize("wrapper", ["plain", "jit"])
@pytest.mark.parametrize("size", [0, 3])
def test_a_custom_vjp_with_a_result_that_the_batch_shares(wrapper, size):
    function = custom_vjp(lambda x, y: (2 * x, 3 * y))
    function.defvjp(lambda x, y: (function(x, y), None), lambda _, pair: (2 * pair[0], 3 * pair[1]))
    loss = lambda xs, y: sum((each * XS[:size]).sum() for each in vmap(function, (0, None))(xs, y))
    assert_close(grad(WRAPPERS[wrapper](loss), (0, 1))(XS[:size], 1.0), (2 * XS[:size], 3 * XS[:size].sum()))


@pytest.mark.parametrize("wrapper", ["jit", "scan", "cond"])
@pytest.mark.parametrize("name", [None, "i"])
def test_a_backward_rule_gets_each_members_cotangent_or_is_refused(wrapper, name):
    clipped = custom_vjp(lambda bound, x: x)
    clipped.defvjp(lambda bound, x: (x, bound), lambda bound, g: (None, jnp.clip(g, -bound, bound)))
    weights = np.array([5.0, 0.5, -1.0], np.float32)
    loss = lambda x: (vmap(clipped, (0, None), axis_name=name)(XS, x) * weights).sum()
    expected = np.clip(weights, -XS, XS).sum()
    assert_close(grad(loss)(1.0), expected)
    with pytest.raises(ValueError, match="whole batch shares.*Give all its arguments a batch axis"):
        grad(WRAPPERS[wrapper](loss))(1.0)
    remedied = lambda x: (vmap(clipped, axis_name=name)(XS, jnp.full(3, x)) * weights).sum()
    assert_close(grad(WRAPPERS[wrapper](remedied))(1.0), expected)
    assert jit(vmap(clipped, (0, None), None))(XS, 1.0) == 1


@pytest.mark.parametrize("generic_batching", [False, True])
def test_a_true_derivative_serves_a_shared_result_beside_a_batched_one(generic_batching):
    plain = lambda x, y: (x * y, y * y)
    function = custom_vjp(plain)
    apart = lambda saved, g: (saved[1] * g[0], saved[0] * g[0] + 2 * saved[1] * g[1])
    together = lambda saved, g: (saved[1] * g[0], jnp.stack([saved[0], 2 * saved[1]]) @ jnp.stack(g))
    function.defvjp(
        lambda *args: (plain(*args), args),
        together if generic_batching else apart,
        generic_batching=generic_batching,
    )
    loss = lambda f: lambda xs, y: sum((each * XS**2).sum() for each in vmap(f, (0, None))(xs, y))
    assert_close(grad(jit(loss(function)), (0, 1))(XS, 1.5), grad(loss(plain), (0, 1))(XS, 1.5))


def test_a_rule_that_sends_a_gradient_to_an_argument_that_its_function_ignores():
    reverse, forward = custom_vjp(lambda x, y: y), custom_jvp(lambda x, y: y)
    reverse.defvjp(lambda x, y: (y, x), lambda x, cotangent: (x * cotangent, cotangent))
    forward.defjvps(lambda dx, out, x, y: x * dx, None)
    loss = lambda function: lambda xs: vmap(function, (0, None))(xs, 2.0).sum()
    for function in (loss(reverse), jit(loss(reverse)), loss(forward)):
        assert_close(grad(function)(XS), XS)
    with pytest.raises(ValueError, match="whole batch shares.*Give all its arguments a batch axis"):
        grad(jit(loss(forward)))(XS)


@pytest.mark.parametrize("wrapper", ["plain", "jit", "scan", "cond", "checkpoint"])
def test_custom_vmap(wrapper):
    seen, function = set(), custom_vmap(lambda x, y: jnp.sin(x) * y)

    @function.def_vmap
    def _(size, batched, x, y):
        seen.add((size, *batched))
        return 2 * jnp.sin(x) * y, True

    function = WRAPPERS[wrapper](function)
    assert_close(function(1.0, 2.0), 2 * np.sin(1))
    assert_close(vmap(function, (0, None))(XS, 2.0), 4 * np.sin(XS))
    assert seen == {(3, True, False)}
    assert_close(vmap(lambda x: jvp(function, (x, 2.0), (1.0, 0.0))[1])(XS), 4 * np.cos(XS))
    assert_close(grad(lambda xs: vmap(function)(xs, XS).sum())(XS), 2 * np.cos(XS) * XS)
    assert_close(grad(function)(1.0, 2.0), 2 * np.cos(1))


def test_a_batching_rule_in_a_loop_survives_differentiation():
    doubled = custom_vmap(lambda x: x)
    doubled.def_vmap(lambda size, batched, x: (2 * x, True))
    step = lambda _, x: x + doubled(lax.stop_gradient(x))
    assert_close(vmap(pullback.value_and_grad(lambda x: lax.fori_loop(0, 2, step, x)))(XS)[0], 9 * XS)


@pytest.mark.parametrize("starts", [[3.0, -1.0, 8.0], [-1.0, -2.0], [2.0]])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_loop_with_a_batching_rule_ends_in_a_branch_that_a_member_did_not_select(starts, is_shared):
    doubled = sequential_vmap(lambda x: lax.while_loop(lambda x: x < 10, lambda x: 2 * x, x))
    starts = np.array(starts, np.float32)
    function = lambda x, last: lax.cond(x > 0, doubled, lambda x: x, last if is_shared else x)
    expected = [function(x, starts[-1]) for x in starts]
    assert_close(jit(vmap(function, (0, None)))(starts, starts[-1]), np.array(expected))
    slopes = [jvp(function, (x, starts[-1]), (np.float32(1), np.float32(1)))[1] for x in starts]
    batch = vmap(function, (0, None))
    assert_close(jvp(batch, (starts, starts[-1]), (starts * 0 + 1, np.float32(1)))[1], np.array(slopes))


def test_sequential_vmap_loops():
    function, matrix = lambda x, y: {"z": jnp.sin(x) * y}, normal(2, 3)
    mapped = vmap(vmap(sequential_vmap(function), (0, None)), (1, 0))
    assert_close(mapped(matrix, XS), {"z": (np.sin(matrix) * XS).T})
    assert [eqn.primitive.name for eqn in pullback.make_jaxpr(mapped)(matrix, XS).eqns].count("scan") == 1


def iterate(matvec, b):
    """Solves by a loop that reverse mode cannot pass through."""
    advance = lambda state: (state[0] + 1, state[1] + (b - matvec(state[1])) / 4)
    return lax.while_loop(lambda state: state[0] < 60, advance, (0, b))[1]


@every_wrapper
@pytest.mark.parametrize("symmetric", [False, True])
def test_custom_linear_solve(wrapper, symmetric):
    def system(packed):
        return 4 * np.eye(3, dtype=np.float32) + (packed[:3] + symmetric * packed[:3].T) / 4, packed[3]

    def solve(packed):
        matrix, b = system(packed)
        return lax.custom_linear_solve(
            lambda x: matrix @ x, b, iterate, None if symmetric else iterate, symmetric
        )

    reference = lambda packed: np.linalg.solve(*system(np.asarray(packed)))
    solve, packed = WRAPPERS[wrapper](solve), normal(4, 3)
    expected = differences(reference, packed)
    assert_close(
        (solve(packed), jacfwd(solve)(packed), jacrev(solve)(packed)), (reference(packed), expected, expected)
    )


def test_custom_linear_solve_to_second_order_in_a_batch_and_with_aux():
    def solve(a, b):
        divide = lambda _, b: ({"x": b["x"] / lax.stop_gradient(a)}, 7)
        x, aux = lax.custom_linear_solve(lambda x: {"x": a * x["x"]}, {"x": b}, divide, divide, has_aux=True)
        return x["x"] * aux

    assert_close(vmap(grad(grad(solve)), (0, None))(XS, 2.0), 28 / XS**3)
    assert_close(grad(lambda b: vmap(solve, (0, None))(XS, b).sum())(2.0), 7 * (1 / XS).sum())


@every_wrapper
def test_custom_root(wrapper):
    def newton(function, x):
        advance = lambda x: x - function(x) / grad(function)(x)
        return lax.while_loop(lambda x: abs(function(x)) > 1e-5, advance, x), 1

    def cube_root(a):
        return lax.custom_root(lambda x: x**3 - a, a, newton, lambda g, y: y / g(1.0), has_aux=True)[0]

    root = WRAPPERS[wrapper](cube_root)
    found = [vmap(each)(XS) for each in (root, grad(root), jacfwd(grad(root)))]
    assert_close(found, [XS ** (1 / 3), XS ** (-2 / 3) / 3, -2 / 9 * XS ** (-5 / 3)], 1e-4)


@every_wrapper
def test_linear_call_uses_the_given_transpose(wrapper):
    function = WRAPPERS[wrapper](lambda x, r: linear_call(lambda r, x: x / r, lambda r, dy: dy * r, r, x))
    assert_close((function(6.0, 2.0), jacfwd(function)(6.0, 2.0), grad(function)(6.0, 2.0)), (3, 0.5, 2))
    assert_close(vmap(grad(function), (None, 0))(1.0, XS), stacked(float, XS))
