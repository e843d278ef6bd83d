"""A user's own primitives under every transformation, interpreters of jaxprs, and partial evaluation."""

from itertools import product

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import api_util, lax
from pullback.extend import core, linear_util
from pullback.interpreters import ad, batching, mlir
from pullback.interpreters import partial_eval as pe
from pullback.test_util import check_grads

RANDOM = np.random.default_rng(0)
X, Y, Z = RANDOM.standard_normal((3, 4), dtype=np.float32)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def primitive(name, function, multiple_results=False):
    """Return a primitive that is evaluated and compiled as `function`, and has no other rule."""
    new = core.Primitive(name)
    new.multiple_results = multiple_results
    new.def_impl(function)

    @new.def_abstract_eval
    def result_type(*avals, **params):
        shapes = jax.eval_shape(lambda *xs: function(*xs, **params), *avals)
        return jax.tree.map(lambda x: core.ShapedArray(x.shape, x.dtype), shapes)

    mlir.register_lowering(new, mlir.lower_fun(function, multiple_results))
    return new


def names(jaxpr):
    """Return the names of the primitives of a program and of those inside it."""
    return [eqn.primitive.name for eqn in jaxpr.eqns] + [n for j in core.subjaxprs(jaxpr) for n in names(j)]


# x * y + z with every rule written out. Its param is named like the argument of our own batching rules.
fma_p = primitive("fma", lambda x, y, z, axis: x * y + z)
fma_p.def_impl(lambda x, y, z, axis: np.asarray(x) * np.asarray(y) + np.asarray(z))
fma = lambda x, y, z: fma_p.bind(x, y, z, axis=None)


def fma_jvp(primals, tangents, axis):
    assert type(primals) is type(tangents) is tuple
    (x, y, z), (dx, dy, dz) = primals, map(ad.instantiate_zeros, tangents)
    return fma(x, y, z), fma(dx, y, fma(x, dy, dz))


def fma_transpose(cotangent, x, y, z, axis):
    nothing = jnp.zeros_like(cotangent)
    if ad.is_undefined_primal(x):
        return fma(cotangent, y, nothing), None, cotangent
    return None, fma(x, cotangent, nothing), cotangent


def fma_batch(xs, dims, axis):
    size = next(x.shape[dim] for x, dim in zip(xs, dims) if dim is not None)
    return fma(*(batching.bdim_at_front(x, dim, size) for x, dim in zip(xs, dims))), 0


ad.primitive_jvps[fma_p], ad.primitive_transposes[fma_p] = fma_jvp, fma_transpose
batching.primitive_batchers[fma_p] = fma_batch

TRANSFORMATIONS = {
    "jit": jax.jit,
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (jnp.cos(x),))[1],
    "grad": lambda f: jax.grad(lambda x: jnp.sum(jnp.sin(f(x)))),
    "linearize": lambda f: lambda x: jax.linearize(f, x)[1](x),
    "vmap": lambda f: lambda x: jax.vmap(f, 1, 1)(jnp.stack([x, x / 2], 1)).sum(1),
    "checkpoint": jax.checkpoint,
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (f(c) / 4, None), x, length=2)[0],
    "cond": lambda f: lambda x: lax.cond(x[0] > 0.1, f, lambda x: -f(x), x),
}
PAIRS = list(product(["jit", "jvp", "grad", "vmap"], TRANSFORMATIONS))
PAIRS += product(["jit", "jvp", "vmap"], ["while"])
TRANSFORMATIONS["while"] = lambda f: (
    lambda x: lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, f(c[1]) / 4), (0, x))[1]
)


@pytest.mark.parametrize("outer, inner", PAIRS)
def test_users_primitive_agrees_with_its_definition(outer, inner):
    transformed = lambda f: TRANSFORMATIONS[outer](TRANSFORMATIONS[inner](f))(jnp.asarray(X))
    close(transformed(lambda x: fma(x, jnp.sin(x), Z)), transformed(lambda x: x * jnp.sin(x) + Z))


def test_users_primitive_agrees_with_differences():
    close(fma(X, Y, Z), X * Y + Z)
    check_grads(fma, (X, Y, Z), 3)
    assert names(jax.make_jaxpr(jax.vmap(fma))(X, Y, Z)) == ["fma"]


@pytest.mark.parametrize(
    "call, remedy",
    [
        (lambda p: p.bind(1.0), "def_impl"),
        (lambda p: jax.jit(p.bind)(1.0), "def_abstract_eval"),
        (lambda p: (p.def_abstract_eval(lambda x: x), jax.jit(p.bind)(1.0)), "register_lowering"),
        (lambda p: jax.grad(p.bind)(1.0), "primitive_jvps"),
        (lambda p: jax.vmap(p.bind)(X), "primitive_batchers"),
        (lambda p: (p.def_abstract_eval(lambda x: x), jax.linear_transpose(p.bind, X)(X)), "transposes"),
    ],
)
def test_missing_rule_names_the_primitive_and_the_table(call, remedy):
    with pytest.raises(NotImplementedError, match=f"'bare'.*{remedy}"):
        call(core.Primitive("bare"))


def test_rule_helpers():
    power, growth = primitive("power", lambda x, y: x**y), primitive("growth", jnp.exp)
    ad.defjvp(power, lambda dx, x, y: dx * y * x ** (y - 1), lambda dy, x, y: dy * jnp.log(x) * x**y)
    ad.defjvp2(growth, lambda dx, out, x: dx * out)
    running = primitive("running", lambda x, *, scale: scale * jnp.cumsum(x))
    ad.deflinear(running, lambda cotangent, *, scale: [running.bind(cotangent[::-1], scale=scale)[::-1]])
    difference = primitive("difference", lambda x, y: x - y)
    ad.deflinear2(difference, lambda cotangent, x, y: [cotangent, -cotangent])
    outer = primitive("outer", jnp.outer)
    ad.defbilinear(outer, lambda cotangent, x, y: cotangent @ y, lambda cotangent, x, y: x @ cotangent)

    def f(x, y):
        return outer.bind(running.bind(power.bind(growth.bind(x), y), scale=0.5), difference.bind(x, Z))

    check_grads(f, (X, Y), 2)
    with pytest.raises(TypeError, match="outer is not linear in both"):
        jax.linear_transpose(outer.bind, X, Y)(np.outer(X, Y))


@pytest.mark.parametrize("define", [batching.defbroadcasting, batching.defvectorized])
@pytest.mark.parametrize("axes", [(0, 0), (1, 0), (None, 1), (1, None)])
def test_batching_helpers(define, axes):
    both = primitive("both", lambda x, y: [x - y, x * y], multiple_results=True)
    define(both)
    x, y = (RANDOM.standard_normal(3 if axis is None else (3, 3), dtype=np.float32) for axis in axes)
    member = lambda x, axis, i: x if axis is None else x.take(i, axis)
    pairs = [(member(x, axes[0], i), member(y, axes[1], i)) for i in range(3)]
    close(jax.vmap(both.bind, axes)(x, y), [[a - b for a, b in pairs], [a * b for a, b in pairs]])


def test_only_axis_rules_are_called_when_nothing_is_batched():
    calls, identity = [], primitive("identity", lambda x: x)
    run = lambda: jax.vmap(lambda x: identity.bind(1.0) + x, axis_name="i")(X)
    batching.primitive_batchers[identity] = lambda xs, dims: calls.append("plain")
    close(run(), X + 1)
    batching.axis_primitive_batchers[identity] = lambda *args: (
        calls.append(args[:3] + args[4:]) or 2.0,
        None,
    )
    close(run(), X + 2)
    batching.fancy_primitive_batchers[identity] = lambda axis, xs, dims: (jnp.arange(axis.size) * xs[0], 0)
    close(run(), X + np.arange(4))
    assert calls == [(4, "i", None, (None,))]


def test_tables_are_views_of_builtin_rules(monkeypatch):
    assert core.primitives.sin_p in ad.primitive_jvps and core.primitives.sin_p not in ad.primitive_transposes
    monkeypatch.setitem(ad.primitive_jvps, core.primitives.sin_p, lambda xs, dxs: (lax.sin(*xs), 7 * dxs[0]))
    assert jax.grad(lax.sin)(1.0) == 7


def test_params_reach_the_rules_unhashed_and_uncopied():
    log = []
    scaled = primitive("scaled", lambda x, log: (log.append("ran"), 2 * x)[1])
    close(jax.jit(lambda x: scaled.bind(x, log=log))(X), 2 * X)
    assert log == ["ran", "ran"]  # The type rule, and the lowering.


def test_lowering_for_the_cpu_wins_and_may_be_written_by_hand():
    marked = primitive("marked", lambda x: x)
    mlir.register_lowering(marked, lambda context, x: [x + context.avals_out[0].size], platform="cpu")
    mlir.register_lowering(marked, mlir.lower_fun(jnp.sin, False), platform="cuda")
    mlir.register_lowering(marked, mlir.lower_fun(jnp.cos, False))
    close(jax.jit(marked.bind)(X), X + 4)


@pytest.mark.parametrize(
    "rule, message",
    [
        (mlir.lower_fun(lambda x: x[:2], False), r"gives float32\[2\].*gave float32\[4\]"),
        (mlir.lower_fun(lambda x: x > 0, False), r"gives bool\[4\]"),
        (mlir.lower_fun(lambda x: x), "multiple_results=False"),
        (mlir.lower_fun(lambda x: [x, x]), "2 results"),
    ],
)
def test_lowering_that_contradicts_the_type_rule(rule, message):
    wrong = primitive("wrong", lambda x: x)
    mlir.register_lowering(wrong, rule)
    with pytest.raises(TypeError, match=message):
        jax.jit(wrong.bind)(X)


def test_effectful_primitive_is_not_dead_code():
    logged = core.Primitive("logged")
    logged.def_effectful_abstract_eval(lambda x: (x, {core.Effect()}))
    jaxpr = jax.make_jaxpr(lambda x: (logged.bind(x), jnp.sin(x))[1])(X)
    assert names(pe.dce_jaxpr(jaxpr, [False])[0]) == ["logged"]


def varied(x):
    x = jax.jit(jax.nn.relu)(x) + jax.checkpoint(jnp.sin)(x * Y)
    x = lax.cond(x[0] > 0, jnp.cos, jnp.tanh, x)
    return lax.scan(lambda total, each: (total * each + 1, total), 1.0, x)[1]


def rebind(jaxpr, *args):
    values = dict(zip(jaxpr.constvars + jaxpr.invars, [*jaxpr.consts, *args]))
    read = lambda atom: atom.val if isinstance(atom, core.Literal) else values[atom]
    for eqn in jaxpr.eqns:
        out = eqn.primitive.bind(*map(read, eqn.invars), **eqn.primitive.get_bind_params(eqn.params))
        values.update(zip(eqn.outvars, out if eqn.primitive.multiple_results else [out]))
    return list(map(read, jaxpr.outvars))


@pytest.mark.parametrize("name", ["jit", "grad", "vmap"])
@pytest.mark.parametrize(
    "run",
    [
        rebind,
        lambda jaxpr, x: core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, x),
        lambda jaxpr, x: core.jaxpr_as_fun(core.ClosedJaxpr(pe.convert_constvars_jaxpr(jaxpr), jaxpr.consts))(
            x
        ),
        lambda jaxpr, x: core.primitives.closed_call_p.bind(x, call_jaxpr=jaxpr),
    ],
)
def test_interpreters_can_be_transformed(run, name):
    jaxpr = jax.make_jaxpr(varied)(X)
    close(TRANSFORMATIONS[name](lambda x: run(jaxpr, x)[0])(X), TRANSFORMATIONS[name](varied)(X))


def test_jaxpr_built_by_hand():
    x, y = (core.gensym()(jax.typeof(X)) for _ in range(2))
    eqn = core.new_jaxpr_eqn(
        [x, core.Literal(2, jax.typeof(X[0]))], [y], core.primitives.mul_p, {}, core.no_effects
    )
    jaxpr = core.Jaxpr([], [x], [y], [eqn])
    core.check_jaxpr(jaxpr)
    close(jax.jit(core.jaxpr_as_fun(jaxpr))(X), [2 * X])
    with pytest.raises(core.JaxprTypeError, match="not defined"):
        core.check_jaxpr(jaxpr.replace(invars=[]))
    with pytest.raises(AttributeError, match="no_such_p"):
        _ = core.primitives.no_such_p


def test_partial_evaluation_splits_nested_jit():
    inner = jax.jit(lambda known, unknown: (jnp.sin(known) * unknown, jnp.cos(known)))
    outer = jax.jit(lambda known, unknown: [*inner(jnp.exp(known), unknown), unknown])
    pvals = [pe.PartialVal.known(X), pe.PartialVal.unknown(jax.typeof(Y))]
    jaxpr, results, consts = pe.trace_to_jaxpr_nounits(linear_util.wrap_init(outer), pvals)
    assert [result.is_known() for result in results] == [False, True, False]
    assert [result.get_aval() for result in results] == [jax.typeof(X)] * 3
    assert names(jaxpr) == ["jit", "jit", "mul"]
    close(results[1].get_known(), np.cos(np.exp(X)))
    close(consts, [np.sin(np.exp(X))])
    close(core.eval_jaxpr(jaxpr, consts, Y), [np.sin(np.exp(X)) * Y, Y])

    jaxpr, results, consts = pe.trace_to_jaxpr_nounits(linear_util.wrap_init(outer), pvals, instantiate=True)
    assert not any(result.is_known() for result in results)
    close(core.eval_jaxpr(jaxpr, consts, Y), outer(X, Y))


@pytest.mark.parametrize("name", ["jit", "grad", "vmap"])
def test_partial_evaluation_with_traced_known_values(name):
    def f(known, unknown):
        step = lambda carry, _: ((jnp.sin(carry[0]), carry[0] * carry[1]), None)
        return jax.jit(lambda *start: lax.scan(step, start, length=3)[0])(known, unknown)

    def in_two_halves(x):
        pvals = [pe.PartialVal.known(x), pe.PartialVal.unknown(jax.typeof(Y))]
        jaxpr, (first, _), consts = pe.trace_to_jaxpr_nounits(linear_util.wrap_init(f), pvals)
        assert "sin" not in names(jaxpr)
        return first.get_known() + core.eval_jaxpr(jaxpr, consts, Y)[0]

    close(TRANSFORMATIONS[name](in_two_halves)(X), TRANSFORMATIONS[name](lambda x: sum(f(x, Y)))(X))


def test_dead_code_elimination_is_exact_inside_calls_and_loops():
    @jax.jit
    def f(tree):
        step = jax.checkpoint(lambda carry, _: ((jnp.sin(carry[0]), carry[0] * carry[1]), None))
        first, second = lax.scan(step, (tree["a"], tree["b"]), length=2)[0]
        return {"first": first, "second": second}

    args = ({"a": X, "b": Y},)
    wrapped = linear_util.wrap_init(lambda tree, shift: f(tree) | {"third": Z + shift}, {"shift": 1})
    flat, out_tree = api_util.flatten_fun_nokwargs(wrapped, jax.tree.structure(args))
    with pytest.raises(linear_util.StoreException):
        out_tree()
    jaxpr, avals, consts = pe.trace_to_jaxpr_dynamic(flat, [api_util.shaped_abstractify(X)] * 2)
    assert out_tree().unflatten(avals) == dict.fromkeys(["first", "second", "third"], jax.typeof(X))
    close(consts, [Z + 1])
    pruned, used = pe.dce_jaxpr(jaxpr, [True, False, False])
    assert used == [False, True, False] and "mul" not in names(pruned)
    close(core.eval_jaxpr(pruned, [], X), [np.sin(np.sin(X))])


def test_debug_info_names_arguments_in_errors():
    def f(count, tree, *, flag):
        return [1.0 if tree["w"] > 0 else 0.0]

    info = api_util.debug_info("mine", f, (3, {"w": 1.0}), {"flag": True}, static_argnums=[0])
    assert info.arg_names == ("tree['w']", "flag")
    flat, _ = api_util.flatten_fun(
        linear_util.wrap_init(f, debug_info=info), jax.tree.structure(((None, {"w": 0}), {"flag": 0}))
    )
    with pytest.raises(jax.errors.TracerBoolConversionError, match=r"tree\['w'\] in mine of f"):
        pe.trace_to_jaxpr_dynamic(flat, [jax.typeof(1.0), jax.typeof(True)])
    assert api_util.flatten_axes("axes", jax.tree.structure((1, [2, 3])), (None, 0)) == [None, 0, 0]


def test_a_trace_can_be_entered_by_hand():
    with core.take_current_trace() as parent:
        trace = ad.JVPTrace(parent, core.TraceTag())
        with core.set_current_trace(trace):
            assert core.find_top_trace(()) is trace
            out = jnp.sin(ad.JVPTracer(trace, jnp.asarray(X), jnp.asarray(Y)))
    close(out.tangent, np.cos(X) * Y)
    assert core.find_top_trace(()) is parent


def test_opaque_trace_states_are_equal_within_one_trace():
    outside, seen = core.get_opaque_trace_state(), []
    jax.jit(lambda: seen.extend([core.get_opaque_trace_state(), core.get_opaque_trace_state()]))()
    assert seen[0] == seen[1] != outside == core.get_opaque_trace_state()
