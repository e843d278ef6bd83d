"""Bad input to a transformation raises JAX's class of exception, with the cause and a remedy."""

import re
from functools import partial

import numpy as np
import pytest

import pullback
import pullback.numpy as jnp
from pullback import custom_jvp, custom_vjp, errors, grad, jit, jvp, lax, pure_callback, vjp, vmap

V = np.ones(3, np.float32)


def with_jvp(rule):
    function = custom_jvp(jnp.sin)
    function.defjvp(rule)
    return function


def with_vjp(forward=lambda x: (x, None), backward=lambda _, cotangent: (cotangent,)):
    function = custom_vjp(lambda x: x)
    function.defvjp(forward, backward)
    return function


def solve(solver, **options):
    return lambda b: lax.custom_linear_solve(lambda x: 2 * x, b, solver, **options)


# The call, the class, and pieces of the message in their order.
BAD_CALLS = {
    "not callable": (lambda: jit(3), TypeError, "jit", "callable", "Pass the function"),
    "text": (lambda: jit(lambda name: 1)({"k": "a"}), TypeError, "name['k']", "str", "static"),
    "result": (lambda: jit(lambda: [1, "a"])(), TypeError, "result of <lambda>[1]", "str"),
    "unhashable": (
        lambda: jit(len, static_argnums=0)([]),
        ValueError,
        "Non-hashable",
        "list",
        "pass a tuple",
    ),
    "static number": (lambda: jit(lambda x: x, static_argnums=1), ValueError, "static_argnums", "only 1"),
    "static name": (lambda: jit(lambda x: x, static_argnames="y"), ValueError, "static_argnames", "'y'"),
    "shapes": (lambda: jit(jnp.add)(V, V[:2]), TypeError, "3", "2"),
    "vector loss": (lambda: grad(jnp.sin)(V), TypeError, "scalar-output", "(3,)", "Sum the result"),
    "pair loss": (lambda: grad(lambda x: (x, x))(1.0), TypeError, "tuple", "has_aux=True"),
    "integer input": (lambda: grad(jnp.sin)(1), TypeError, "int32", "2.0 rather than 2", "allow_int"),
    "complex loss": (lambda: grad(jnp.sin)(1j), TypeError, "complex64", "holomorphic=True"),
    "no aux": (lambda: grad(jnp.sin, has_aux=True)(1.0), TypeError, "pair", "leave has_aux out"),
    "argnums": (lambda: grad(jnp.sin, 1)(1.0), TypeError, "argnums=1", "at least 2", "only 1"),
    "bare primals": (lambda: jvp(jnp.sin, 1.0, 1.0), TypeError, "tuples", "jvp(f, (x,), (dx,))"),
    "tangent dtype": (lambda: jvp(jnp.sin, (1.0,), (1,)), TypeError, "float32[]", "int32[]"),
    "tangent shape": (lambda: jvp(jnp.sin, (V,), (1.0,)), ValueError, "float32[3]", "float32[]"),
    "cotangent": (lambda: vjp(jnp.sin, V)[1](1.0), ValueError, "float32[3]", "Shapes must be equal"),
    "product": (
        lambda: pullback.linear_transpose(lambda x: x @ x, V)(1.0),
        TypeError,
        "not linear",
        "jax.vjp",
    ),
    "quotient": (
        lambda: pullback.linear_transpose(lambda x: 1 / x, V)(V),
        TypeError,
        "not linear",
        "jax.vjp",
    ),
    "batch sizes": (
        lambda: vmap(lambda a, b: a)(V, V[:2]),
        ValueError,
        "of a",
        "3",
        "of b",
        "2",
        "Give None",
    ),
    "batch rank": (lambda: vmap(lambda a: a)(1.0), ValueError, "argument a", "rank", "Give None"),
    "no batch": (lambda: vmap(jnp.sin, None)(V), ValueError, "non-None", "axis_size"),
    "in_axes": (lambda: vmap(jnp.add, (0,))(V, V), ValueError, "1 entries", "2 arguments"),
    "out_axes": (lambda: vmap(jnp.sin, out_axes=None)(V), ValueError, "out_axes", "Give it an axis"),
    "axis name": (lambda: vmap(lambda x: lax.psum(x, "i"))(V), NameError, "unbound", "axis_name='i'"),
    "carry type": (
        lambda: lax.scan(lambda c, x: ({"n": V}, x), {"n": 0.0}, V),
        TypeError,
        "carry['n']",
        "Start it as float32[3]",
    ),
    "carry tree": (
        lambda: lax.while_loop(lambda c: True, list, (1,)),
        TypeError,
        "structure",
        "same containers",
    ),
    "no pair": (lambda: lax.scan(lambda c, x: c, 0.0, V), TypeError, "pair", "Return None"),
    "lengths": (lambda: lax.scan(lambda c, x: (c, x), 0, (V, V[:2])), ValueError, "float32[3], float32[2]"),
    "no length": (lambda: lax.scan(lambda c, x: (c, x), 0), ValueError, "length", "Give one"),
    "vector test": (lambda: lax.while_loop(lambda x: x > 0, jnp.sin, V), TypeError, "bool[3]", "jnp.any"),
    "bounds": (lambda: lax.fori_loop(np.int8(0), np.int32(2), max, 0), TypeError, "int8", "int32", "Convert"),
    "vector predicate": (lambda: lax.cond(V > 0, int, int), TypeError, "bool[3]", "jnp.where"),
    "branch types": (
        lambda: lax.cond(True, lambda: 1, lambda: V),
        TypeError,
        "float32[3]",
        "int32[]",
        "Convert",
    ),
    "branch trees": (lambda: lax.switch(0, [tuple, list]), TypeError, "branch 1", "same containers"),
    "float index": (lambda: lax.switch(0.0, [int]), TypeError, "integer", "float32"),
    "no rule": (lambda: custom_jvp(jnp.sin)(1.0), AttributeError, "sin", "defjvp"),
    "rule's pair": (lambda: grad(with_jvp(lambda x, dx: dx[0]))(1.0), TypeError, "sin", "pair"),
    "rule's tangent": (lambda: grad(with_jvp(lambda x, dx: (x[0], V)))(1.0), TypeError, "sin", "float32[3]"),
    "rule's square": (
        lambda: grad(with_jvp(lambda x, dx: (x[0], dx[0] * dx[0])))(1.0),
        TypeError,
        __file__,
        "linear in its tangents",
    ),
    "forward's type": (
        lambda: vjp(jit(with_vjp(lambda x: (x * V, None))), 1.0),
        TypeError,
        "float32[]",
        "float32[3]",
        "reshape",
    ),
    "backward's tuple": (lambda: grad(with_vjp(backward=lambda _, dy: dy))(1.0), TypeError, "tuple"),
    "backward's shape": (lambda: grad(with_vjp(backward=lambda *_: (V,)))(1.0), ValueError, "float32[3]"),
    "forward mode": (lambda: jvp(with_vjp(), (1.0,), (1.0,)), TypeError, "custom_vjp", "Use reverse mode"),
    "compiled forward mode": (lambda: jit(pullback.jacfwd(with_vjp()))(V), TypeError, "Use reverse mode"),
    "solver's shape": (lambda: solve(lambda _, b: b[:2])(V), ValueError, "solve", "float32[3]", "float32[2]"),
    "no transpose": (lambda: grad(solve(lambda _, b: b / 2))(1.0), TypeError, "transpose_solve"),
    "callback's slope": (
        lambda: grad(lambda x: pure_callback(abs, x, x))(1.0),
        ValueError,
        "abs",
        "custom_jvp",
    ),
    "callback's batch": (
        lambda: vmap(lambda x: pure_callback(abs, x, x))(V),
        NotImplementedError,
        "abs",
        "'sequential'",
    ),
    "vmap_method": (lambda: pure_callback(abs, V, V, vmap_method="all"), ValueError, "'sequential'", "'all'"),
    "result_shape_dtypes": (
        lambda: pure_callback(abs, (3,), V),
        ValueError,
        "result_shape_dtypes",
        "ShapeDtypeStruct",
    ),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call(name):
    call, error, *pieces = BAD_CALLS[name]
    with pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, pieces))):
        call()


def branches(speed):
    return 1 if speed > 0 else 0


def counts(speed):
    return [0, 1][speed.astype(int)]


def uses_numpy(speed):
    return np.asarray(speed)


def converts(speed):
    return float(speed)


TRACINGS = {
    "jit": lambda function: jit(function)(1.0),
    "vmap": lambda function: vmap(function)(V),
    "map": lambda function: lax.map(function, V),
    "grad of jit": lambda function: grad(jit(function))(1.0),
}


@pytest.mark.parametrize("tracing", TRACINGS)
@pytest.mark.parametrize(
    "function, error, remedy",
    [
        (branches, errors.TracerBoolConversionError, "lax.cond"),
        (counts, errors.TracerIntegerConversionError, "Index a jax array"),
        (uses_numpy, errors.TracerArrayConversionError, "jax.numpy"),
        (converts, errors.ConcretizationTypeError, "astype"),
    ],
)
def test_needing_a_traced_value_names_the_users_line(tracing, function, error, remedy):
    with pytest.raises(error) as caught:
        TRACINGS[tracing](function)
    message = str(caught.value)
    assert f"{__file__}:{function.__code__.co_firstlineno + 1} " in message and remedy in message
    assert "jit" not in tracing or f"argument speed in jit of {function.__name__}" in message


def warm(function):
    for _ in range(4):
        function(1.0)
    return function


@pytest.mark.parametrize("tracing", [*TRACINGS.values(), lambda function: grad(function)(1.0)])
@pytest.mark.parametrize(
    "use", [jnp.sin, grad(jnp.sin), lambda x: warm(jit(jnp.sin))(x), partial(jnp.add, V)]
)
def test_an_escaped_tracer(tracing, use):
    leaked = []
    tracing(lambda x: leaked.append(2 * x) or x)
    with pytest.raises(
        errors.UnexpectedTracerError, match=f"(?s)escaped.*{re.escape(__file__)}.*Return the value"
    ):
        use(leaked[0])


def test_a_failed_trace_leaves_no_state_behind():
    def fail(x):
        raise KeyError

    with pytest.raises(KeyError):
        jit(vmap(grad(lambda x: lax.cond(x > 0, fail, fail, x)), axis_name="i"))(V)
    assert np.asarray(jnp.sin(0.0)) == 0
    with pytest.raises(NameError):
        lax.axis_index("i")
