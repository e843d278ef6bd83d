"""Forward and reverse mode, Jacobians and transposition, and `vmap`, against differences and Python loops."""

import numpy as np
import pytest
from transform_checks import WRAPPERS, assert_close, differences, normal, stacked

import pullback
import pullback.numpy as jnp
from pullback import grad, jacfwd, jacrev, jit, jvp, lax, linear_transpose, linearize, vjp, vmap

X, WEIGHTS = normal(2, 3), normal(3, 4)


def layer(x):
    return jnp.tanh(x @ WEIGHTS) * x.sum(1, keepdims=True)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_form_of_derivative_gives_the_jacobian(wrapper):
    function, jacobian = WRAPPERS[wrapper](layer), differences(layer, X)
    tangent, cotangent = normal(2, 3, seed=1), normal(2, 4)
    pushed, pulled = np.tensordot(jacobian, tangent), np.tensordot(cotangent, jacobian)
    assert_close(jvp(function, (X,), (tangent,)), (layer(X), pushed))
    assert_close(vjp(function, X)[1](cotangent), (pulled,))
    out, push = linearize(function, X)
    assert_close((out, push(tangent), push(2 * tangent)), (layer(X), pushed, 2 * pushed))
    assert_close(linear_transpose(push, X)(cotangent), (pulled,))
    assert_close((jacfwd(function)(X), jacrev(function)(X)), (jacobian, jacobian))


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_second_derivatives(outer, inner):
    assert_close(outer(inner(layer))(X), differences(jacfwd(layer), X), 1e-4)


def test_nested_derivatives_keep_their_perturbations_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert jvp(lambda x: x * jvp(lambda y: x * y, (1.0,), (1.0,))[1], (3.0,), (1.0,))[1] == 6


def test_gradients_of_trees_several_arguments_and_auxiliary_results():
    def loss(params, x, scale=1.0):
        return scale * params["a"] * x * params["b"][0], {"twice": 2 * x, "note": "text"}

    both = pullback.value_and_grad(loss, (-1, 0), has_aux=True)
    (value, aux), gradients = both({"a": 2.0, "b": [3.0, 4.0]}, 5.0, scale=2.0)
    assert (value, aux, type(aux["twice"])) == (60, {"twice": 10, "note": "text"}, type(value))
    assert gradients == (12, {"a": 30, "b": [20, 0]})


@pytest.mark.parametrize("jacobian", [jacfwd, jacrev])
def test_a_jacobian_nests_the_arguments_tree_in_the_results(jacobian):
    function = lambda x, y: ({"sum": x.sum() * y, "same": x}, y + 1)
    found, aux = jacobian(function, (0, 1), has_aux=True)(jnp.array([1.0, 2.0]), 3.0)
    assert_close(found, {"sum": (np.full(2, 3), 3), "same": (np.eye(2), np.zeros(2))})
    assert aux == 4
    assert_close(pullback.hessian(lambda x: (x**3).sum())(X[0]), np.diag(6 * X[0]))


def test_complex_derivatives():
    assert_close(grad(jnp.sin, holomorphic=True)(1 + 2j), np.cos(1 + 2j))
    assert_close(jacfwd(jnp.exp, holomorphic=True)(1 + 2j), np.exp(1 + 2j))
    assert_close(grad(lambda z: jnp.abs(z) ** 2)(3 + 4j), 6 - 8j)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_integers_have_tangents_of_float0(wrapper):
    function = WRAPPERS[wrapper](lambda x, n: (x * n, n + 1))
    dx, dn = grad(lambda x, n: function(x, n)[0], (0, 1), allow_int=True)(2.0, 3)
    assert (dx, dn.dtype) == (3, pullback.float0)
    dy, dm = jvp(function, (2.0, 3), (1.0, np.zeros((), pullback.float0)))[1]
    assert (dy, dm.dtype) == (3, pullback.float0)


def test_python_control_flow_works_under_grad():
    function = lambda x: x**2 if x > 0 else -x
    assert (grad(function)(3.0), grad(function)(-3.0)) == (6, -1)


def test_a_pullback_is_a_tree_that_crosses_jit():
    pull = jit(lambda x: vjp(jnp.sin, x)[1])(X)
    assert_close(jit(lambda pull: pull(np.ones_like(X)))(pull), (np.cos(X),))


LINEAR = {
    "views": lambda x: jnp.concatenate([x[::-1], 2 * x[:1]]),
    "scan": lambda x: lax.scan(lambda total, each: (total / 2 + each, total), 0.0, x)[1],
    "counted": lambda x: lax.fori_loop(0, 3, lambda at, x: jnp.roll(x, 1) * at + x, x),
    "cond": lambda x: lax.cond(True, jnp.cumsum, jnp.negative, x),
    "unused": lambda x: jnp.zeros(2),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_transpose_gives_the_transposed_matrix(name):
    matrix = stacked(LINEAR[name], jnp.eye(3))
    cotangent = normal(matrix.shape[1])
    assert_close(linear_transpose(LINEAR[name], X[0])(cotangent), (matrix @ cotangent,))


@pytest.mark.parametrize("in_axes", [(0, 0), (1, None), (None, -1), (2, 1)])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_vmap_maps_over_any_axes(in_axes, out_axis):
    function, members = lambda x, y: jnp.sin(x @ y), (normal(5, 2, 3), normal(5, 3, 4))
    members = [x if axis is not None else np.broadcast_to(x[0], x.shape) for x, axis in zip(members, in_axes)]
    args = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in zip(members, in_axes)]
    assert_close(
        vmap(function, in_axes, out_axis)(*args), np.moveaxis(stacked(function, *members), 0, out_axis)
    )


def test_vmap_takes_trees_of_axes_and_keywords():
    function = lambda pair, *, scale: {"y": pair["a"] * pair["b"] * scale, "b": pair["b"], "one": 1}
    mapped = vmap(function, ({"a": 1, "b": None},), {"y": 1, "b": None, "one": 0})
    assert_close(mapped({"a": X, "b": 2.0}, scale=X[0]), {"y": 2 * X * X[0], "b": 2, "one": np.ones(3)})


@pytest.mark.parametrize("container", [tuple, list])
def test_vmap_takes_a_list_of_axes_for_any_sequence_of_results(container):
    assert_close(vmap(lambda x: container([x, x]), [0], [0, 1])(X), container([X, X.T]))


def test_vmap_nests_and_takes_empty_batches_or_a_size_alone():
    assert_close(vmap(vmap(jnp.multiply, (None, 0)), (0, None))(X[0], X[1]), np.outer(*X))
    assert_close(vmap(lambda x: vmap(lambda y: x - y)(X[1]))(X[0]), X[0][:, None] - X[1])
    assert vmap(layer)(jnp.zeros((0, 2, 3))).shape == (0, 2, 4)
    assert_close(vmap(lambda: 2.0, axis_size=3)(), np.full(3, 2))


BATCH, RING = normal(4, 4), [(0, 1), (1, 2), (2, 3), (3, 0)]
COLLECTIVES = {
    "psum": (lambda x: lax.psum(x, "i"), lambda xs: xs.sum(0) + 0 * xs),
    "constant": (lambda x: x * lax.psum(1, "i") + lax.axis_size("i"), lambda xs: 4 * xs + 4),
    "pmean": (lambda x: x - lax.pmean(x, "i"), lambda xs: xs - xs.mean(0)),
    "extremes": (lambda x: x * lax.pmax(x, "i") + lax.pmin(x, "i"), lambda xs: xs * xs.max(0) + xs.min(0)),
    "axis_index": (lambda x: x * lax.axis_index("i"), lambda xs: xs * np.arange(4)[:, None]),
    "all_gather": (lambda x: lax.all_gather(x, "i") @ x, lambda xs: xs @ xs.T),
    "ppermute": (lambda x: lax.ppermute(x, "i", RING), lambda xs: xs[[3, 0, 1, 2], :]),
    "all_to_all": (lambda x: lax.all_to_all(x, "i", 0, 0), lambda xs: xs.T),
    "psum_scatter": (lambda x: lax.psum_scatter(x, "i"), lambda xs: xs.sum(0)),
}  # fmt: skip


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", COLLECTIVES)
def test_collectives_under_vmap(name, wrapper):
    member, whole = COLLECTIVES[name]
    mapped = vmap(WRAPPERS[wrapper](member), axis_name="i")
    assert_close(mapped(BATCH), whole(BATCH))
    loss = lambda function: lambda xs: jnp.sin(function(xs)).sum()
    assert_close(grad(loss(mapped))(BATCH), differences(loss(whole), BATCH), 1e-4)


def test_collectives_over_two_axes_and_inside_a_gradient():
    sums = lambda x: (lax.psum(x, "i"), lax.psum(x, "j"), lax.psum(x, ("i", "j")))
    expected = tuple(np.broadcast_to(X.sum(axis, keepdims=True), X.shape) for axis in (0, 1, None))
    assert_close(vmap(vmap(sums, axis_name="j"), axis_name="i")(X), expected)
    assert_close(vmap(grad(lambda x: lax.psum(x**2, "i")), axis_name="i")(X[0]), 3 * 2 * X[0])


def test_one_jitted_function_serves_axes_of_different_sizes():
    share = jit(lambda x: x / lax.psum(1, "i"))
    assert [vmap(share, axis_name="i")(jnp.ones(size))[0] for size in (2, 4)] == [0.5, 0.25]
