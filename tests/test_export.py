"""`pullback.export` as a user meets it. `test_export_loading.py` has the files that must not open."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import pytest
from export_files import Layer, Point, taken_apart
from numpy.testing import assert_allclose, assert_array_equal

import pullback
import pullback.numpy as jnp
from pullback import ShapeDtypeStruct, export, grad, jit, lax, vmap
from pullback.extend.core import Primitive
from pullback.interpreters import ad, mlir

X = np.linspace(-1, 2, 6, dtype=np.float32)


def floats(shape, **options):
    return ShapeDtypeStruct(export.symbolic_shape(shape, **options), np.float32)


def loaded(function, *args, vjp_order=0, **kwargs):
    return export.deserialize(export.export(jit(function))(*args, **kwargs).serialize(vjp_order))


def test_attributes_survive_storing():
    def outer(x, *, y):
        return {"product": x[:, None] * y}

    checks = export.DisabledSafetyCheck.platform(), export.DisabledSafetyCheck.custom_call("mine")
    exported = export.export(jit(outer), platforms=["cpu"], disabled_checks=checks)(floats("n"), y=X)
    blob = exported.serialize()
    for each in exported, export.deserialize(blob), export.deserialize(bytes(blob)):
        assert (each.fun_name, each.platforms, each.nr_devices) == ("outer", ("cpu",), 1)
        assert [str(x) for x in each.in_avals + each.out_avals] == [
            "float32[n]",
            "float32[6]",
            "float32[n,6]",
        ]
        assert each.in_tree == pullback.tree.structure(((0,), {"y": 0}))
        assert each.out_tree == pullback.tree.structure({"product": 0})
        assert each.disabled_safety_checks == checks
        assert each.serialize() == blob
    assert [check.is_custom_call() for check in checks] == [None, "mine"]


def test_a_file_holds_no_source_or_path():
    blob = export.export(jit(lambda hidden_name: jnp.sin(hidden_name)))(X).serialize()
    assert b"hidden_name" not in blob and b"test_export" not in blob


def test_a_loaded_function_does_not_depend_on_the_buffer():
    blob = export.export(jit(lambda: jnp.asarray(X)))().serialize()
    function = export.deserialize(blob)
    blob[:] = bytes(len(blob))
    assert_array_equal(function.call(), X)


def test_static_arguments_are_left_out_and_python_scalars_stay_weak():
    exported = export.export(jit(lambda x, power, s: x**power * s, static_argnums=1))(X.astype("f2"), 2, 1.0)
    result = export.deserialize(exported.serialize()).call(X.astype("f2"), 0.5)
    assert result.dtype == np.float16
    assert_allclose(result, X**2 / 2, 3e-3)


def test_random_keys():
    key = pullback.random.key(3)
    draw = loaded(lambda key, x: pullback.random.bits(key, x.shape), key, floats("n"))
    assert_array_equal(draw.call(key, X), pullback.random.bits(key, (6,)))


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [
        (lambda: export.export(jnp.sin.__call__), ValueError, "must be the result of `jit`"),
        (lambda: export.export(jit(jnp.sin), platforms=["cuda"]), NotImplementedError, "only \\['cpu'\\]"),
        (lambda: export.export(jit(jnp.sin), disabled_checks=["platform"]), TypeError, "DisabledSafetyCheck"),
        (lambda: export.export(jit(jnp.sin))(X).serialize(9), ValueError, "between 0 and 8"),
        (lambda: export.export(jit(jnp.sin))(X).mlir_module(), NotImplementedError, "no MLIR"),
        (lambda: export.deserialize("f.pullback"), TypeError, "takes bytes"),
        (lambda: loaded(jnp.sin, floats("n + m")), ValueError, "cannot be found from the arguments"),
        (lambda: loaded(lambda: jnp.zeros(floats("k").shape)), ValueError, "k, which is in no argument"),
        (
            lambda: loaded(lambda x, y: x, floats("n"), floats("m", constraints=["m >= 2"])),
            ValueError,
            "mixing",
        ),
        (lambda: grad(lambda x: loaded(lambda: x * 2).call())(1.0), TypeError, "closes over a traced value"),
        (lambda: export.symbolic_shape("n, 3", like=(2, 4)), ValueError, "size 3 in dimension 1"),
        (lambda: floats("n", constraints=["n >= 2"], scope=export.SymbolicScope()), ValueError, "both"),
        (lambda: export.symbolic_args_specs((X, X), ("n",)), ValueError, "does not fit args"),
    ],
)
def test_misuse(action, error, cause):
    with pytest.raises(error, match=cause):
        action()


def test_one_file_serves_all_sizes():
    def function(x, y):
        pairs = x.reshape(-1, 2, x.shape[1]).sum(1)
        return jnp.concatenate([pairs[1:] @ y, jnp.arange(y.shape[0]) / x.shape[0]])

    stored, rng = loaded(function, floats("2*n, m"), floats("m")), np.random.default_rng(0)
    assert str(stored.out_avals[0]) == "float32[m + n - 1]"
    for n, m in (1, 1), (2, 5), (19, 33):
        x, y = rng.random((2 * n, m), np.float32), rng.random(m, np.float32)
        assert_allclose(stored.call(x, y), np.r_[(x[2::2] + x[3::2]) @ y, np.arange(m) / (2 * n)], 1e-5)


def test_the_shapes_of_jit_are_exported():
    exported = export.export(jit(lambda x: x.sum(), shapes=["n"]))(X)
    assert export.deserialize(exported.serialize()).call(np.ones(9, np.float32)) == 9


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ([X[:5]], {"y": X[:5]}, r"args\[0\] has the shape \(5,\).*no whole n"),
        ([X[:0]], {"y": X[:0]}, "no whole n >= 1"),
        ([X], {"y": X[:2]}, r"kwargs\['y'\].*is 2, not 3 \(n = 3 from dimension 0 of args\[0\]\)"),
        ([X[:2]], {"y": X[:1]}, "do not obey the constraint 'n >= 2'"),
        ([X[None]], {"y": X[:3]}, "should have 1 dimensions"),
        ([X.astype(np.int32)], {"y": X[:3]}, r"Dtype mismatch for args\[0\]"),
        ([X, X[:3]], {}, "same pytree structure"),
    ],
)
def test_arguments_that_do_not_fit(args, kwargs, cause):
    scope = export.SymbolicScope(["n >= 2"])
    stored = loaded(lambda x, y: x[::2] + y, floats("2*n", scope=scope), y=floats("n", scope=scope))
    for call in stored.call, jit(stored.call):
        with pytest.raises(ValueError, match=cause):
            call(*args, **kwargs)


def test_symbolic_specs_and_bounds():
    args = {"a": np.ones((4, 3), np.int8), "b": [X, X]}, X
    first, second = export.symbolic_args_specs(args, ({"a": "n, _", "b": "m + 1"}, None), ["n <= 9"])
    n, m = first["a"].shape[0], first["b"][1].shape[0] - 1
    assert (str(first["a"].shape), first["a"].dtype, second.shape) == ("(n, 3)", np.int8, (6,))
    assert [export.is_symbolic_dim(size) for size in (n, n - n, 3)] == [True, False, False]
    bounds = [export.symbolic_dim_bounds(size) for size in (2 * n + 1, m, -m, m % 4, 5)]
    assert bounds == [(3, 19), (1, np.inf), (-np.inf, -1), (0, 3), (5, 5)]
    assert export.symbolic_shape("n", scope=n.scope) == (n,)


def test_pytrees():
    def function(tree, layer):
        return OrderedDict(z=Point(tree[2][0], None), a=[Layer(layer.weights + tree[1], layer.label), ()])

    args = {2: (X,), 1: np.float32(10)}, Layer(X, "größe")
    result = loaded(function, *args).call(*args)
    assert pullback.tree.structure(result) == pullback.tree.structure(function(*args))
    assert_array_equal(result["z"].x, X)
    assert_array_equal(result["a"][0].weights, X + 10)


def test_a_pytree_type_needs_one_registration():
    class Pair(NamedTuple):
        first: Any

    exported = export.export(jit(Pair))(X)
    with pytest.raises(ValueError, match="unregistered type.*Pair.*register_namedtuple_serialization"):
        exported.serialize()
    with pytest.raises(ValueError, match="Duplicate"):
        export.register_namedtuple_serialization(Pair, serialized_name="tests.Point")
    export.register_namedtuple_serialization(Pair, serialized_name="tests.Pair")
    assert type(export.deserialize(exported.serialize()).call(X)) is Pair
    with pytest.raises(ValueError, match="keys of a dict must be strings or integers"):
        loaded(lambda x: {(0, 1): x}, X)


def wave(x):
    return jnp.sin(x) * x.shape[0]


@pytest.fixture(scope="module", params=["6", "n"])
def stored_wave(request):
    return loaded(wave, floats(request.param)).call


WAVE, SLOPE = 6 * np.sin(X), 6 * np.cos(X)
COMPOSITIONS = {
    "jit": (lambda f: jit(lambda x: f(x) + 1)(X), WAVE + 1),
    "vmap": (lambda f: vmap(f, 1)(np.stack([X, -X], 1)), [WAVE, -WAVE]),
    "grad": (lambda f: grad(lambda x: f(x).sum())(X), SLOPE),
    "jvp": (lambda f: pullback.jvp(f, (X,), (X,))[1], SLOPE * X),
    "hessian": (lambda f: jit(pullback.hessian(lambda x: f(x).sum()))(X), np.diag(-WAVE)),
    "cond": (lambda f: lax.cond(X[0] < 0, f, jnp.negative, X), WAVE),
    "fori_loop": (lambda f: lax.fori_loop(0, 2, lambda _, x: f(x), X), 6 * np.sin(WAVE)),
    "grad of scan": (
        lambda f: grad(lambda x: lax.scan(lambda c, _: (f(c), None), x, length=2)[0].sum())(X),
        6 * np.cos(WAVE) * SLOPE,
    ),
    "export": (lambda f: loaded(vmap(f), floats("n, 6")).call(np.stack([X, -X])), [WAVE, -WAVE]),
}


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_a_loaded_function_composes(stored_wave, name):
    composition, expected = COMPOSITIONS[name]
    assert_allclose(composition(stored_wave), expected, atol=1e-4)


def test_symbols_of_caller_and_callee_are_apart():
    inner = loaded(wave, floats("n"))
    outer = loaded(lambda x: inner.call(jnp.tile(x, 2))[: x.shape[0]] + inner.call(x), floats("n"))
    assert_allclose(outer.call(X), 3 * WAVE, 1e-5)
    with pytest.raises(ValueError, match="constraint 'n >= 2'"):
        loaded(loaded(wave, floats("n", constraints=["n >= 2"])).call, floats("n"))


def doubled(x):
    return lax.while_loop(lambda y: y.sum() < 100, lambda y: 2 * y, x).sum()


def test_the_gradient_of_a_while_loop_before_and_after_storing():
    batch, expected = np.float32([[1, 2], [30, 30], [90, 20]]), [[64, 64], [2, 2], [1, 1]]
    assert_array_equal(vmap(grad(loaded(doubled, floats("n")).call))(batch), expected)
    gradient = loaded(grad(doubled), floats("n"))
    assert_array_equal(vmap(gradient.call)(batch), expected)
    assert taken_apart(gradient.serialize())[0]["functions"][0]["lost_rules"] is False


def test_vjp():
    stored = loaded(lambda x, count: (wave(x), count + 1), floats("n"), 1)
    nothing = np.zeros((), pullback.float0)
    assert stored.has_vjp()
    pulled, none = export.deserialize(stored.vjp().serialize()).call(X, 1, X, nothing)
    assert_allclose(pulled, SLOPE * X, 1e-5)
    assert none.dtype == pullback.float0


# Each of these is the identity, and has a rule that claims the derivative x**2.
by_jvp = pullback.custom_jvp(lambda x: x)
by_jvp.defjvp(lambda xs, tangents: (by_jvp(*xs), xs[0] ** 2 * tangents[0]))
by_vjp = pullback.custom_vjp(lambda x: x)
by_vjp.defvjp(lambda x: (by_vjp(x), x), lambda x, cotangent: (x**2 * cotangent,))
own_p = Primitive("own")
own_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(own_p, mlir.lower_fun(lambda x: x * 1, multiple_results=False))
ad.primitive_jvps[own_p] = lambda xs, tangents: (own_p.bind(*xs), xs[0] ** 2 * tangents[0])


@pytest.mark.parametrize(
    "function",
    [by_jvp, by_vjp, own_p.bind, lambda x: lax.map(jit(by_jvp), x)],
    ids=["custom_jvp", "custom_vjp", "primitive", "nested"],
)
def test_a_custom_derivative_is_used_or_missed_but_never_ignored(function):
    def slope(f):
        return grad(lambda x: f(x).sum())

    exported = export.export(jit(function))(floats("n"))
    without, once, twice = (export.deserialize(exported.serialize(order)) for order in range(3))
    assert [each.has_vjp() for each in (exported, without, once)] == [True, False, True]
    assert_array_equal(vmap(jit(without.call))(X[None]), [X])
    for call in exported.call, once.call, jit(once.call), loaded(once.call, floats("m"), vjp_order=1).call:
        assert_allclose(slope(call)(X), X**2, 1e-6)
    assert_allclose(vmap(slope(once.call))(X.reshape(2, 3)), X.reshape(2, 3) ** 2, 1e-6)
    assert_allclose(slope(slope(twice.call))(X), 2 * X, 1e-6)
    for call in without.call, jit(without.call), export.deserialize(once.serialize()).call:
        with pytest.raises(ValueError, match="No VJP is available.*vjp_order"):
            slope(call)(X)
    with pytest.raises(TypeError, match="forward-mode"):
        pullback.jvp(once.call, (X,), (X,))


def test_one_derivative_more_than_was_stored():
    once = loaded(lambda x: by_jvp(x) ** 2, 1.0, vjp_order=1)
    assert grad(once.call)(3.0) == 2 * 3 * 9
    with pytest.raises(ValueError, match="No VJP is available for the VJP"):
        grad(grad(once.call))(3.0)


def test_a_custom_batching_rule_is_used_or_missed_but_never_ignored():
    function = pullback.custom_batching.custom_vmap(jnp.sin)
    function.def_vmap(lambda size, is_batched, x: (jnp.cos(x), True))
    exported = export.export(jit(function))(floats("n"))
    assert_allclose(vmap(exported.call)(X[None]), [np.cos(X)], 1e-6)
    stored = export.deserialize(exported.serialize())
    assert_allclose(lax.map(stored.call, X[None]), [np.sin(X)], 1e-6)
    assert_allclose(grad(lambda x: stored.call(x).sum())(X), np.cos(X), 1e-6)
    for call in stored.call, jit(stored.call):
        with pytest.raises(NotImplementedError, match="custom_vmap, whose rule is Python"):
            vmap(call)(X[None])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pullback.pure_callback(np.sin, x, x),
        lambda x: pullback.experimental.io_callback(print, None, x),
        lambda x: pullback.debug.print("{}", x),
        lambda x: lax.map(lambda y: pullback.debug.callback(print, y), x),
        lambda x: lax.cond(x[0] > 0, lambda: pullback.pure_callback(np.sin, x, x), lambda: x),
    ],
)
def test_callbacks_are_refused(function):
    with pytest.raises(NotImplementedError, match=r"uses \w+_callback at .*test_export.py.*host callbacks"):
        export.export(jit(function))(X)


def test_a_primitive_with_only_python_behind_it_is_refused():
    sine_p = Primitive("sin")  # The name does not make it the one that a file can hold.
    sine_p.def_abstract_eval(lambda x: x)
    sine_p.def_impl(np.cos)
    with pytest.raises(NotImplementedError, match="not defined by primitives that can be stored"):
        export.export(jit(sine_p.bind))(X)


@pytest.mark.parametrize("shape", ["6", "n"])
def test_a_call_has_the_checks_that_are_in_force(shape):
    exported = export.export(jit(lambda x: jnp.log(x) + 1))(floats(shape))
    for call in exported.call, export.deserialize(exported.serialize()).call:
        for _ in range(2):
            assert np.isnan(call(X)[0])
            with pullback.checking("nan"), pytest.raises(FloatingPointError, match="nan"):
                call(X)


def test_index_checks_are_not_dropped():
    with pullback.checking("index"), pytest.raises(NotImplementedError, match="outside `checking`"):
        export.export(jit(lambda x, at: x[at]))(X, 0)
