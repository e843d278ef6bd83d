"""Calls back into Python: their order, their batching, their errors and their re-entry."""

import numpy as np
import pytest
from transform_checks import WRAPPERS, assert_close, normal

import pullback
import pullback.numpy as jnp
from pullback import debug, grad, jit, lax, pure_callback, vmap
from pullback.errors import JaxRuntimeError
from pullback.experimental import io_callback

X = normal(2, 3)
SCALAR = pullback.ShapeDtypeStruct((), np.float32)
every_wrapper = pytest.mark.parametrize("wrapper", WRAPPERS)


def sine(x):
    return pure_callback(np.sin, x, x, vmap_method="sequential")


class Log(list):
    def __call__(self, label, x):
        debug.callback(lambda label, x: self.append((label, np.asarray(x).tolist())), label, x)


@every_wrapper
def test_trees_and_keywords_pass_through(wrapper):
    def host(pair, *, scale):
        assert isinstance(scale, pullback.Array)
        return {
            "y": np.asarray(pair[0]) * scale,
            "flags": np.asarray(pair[1]) > 0,
            "empty": np.zeros((0, 2), int),
        }

    def function(x):
        shapes = {"y": x, "flags": x > 0, "empty": pullback.ShapeDtypeStruct((0, 2), np.int32)}
        return pure_callback(host, shapes, (x, x, x[:0]), scale=2.0, vmap_method="sequential")

    assert_close(
        WRAPPERS[wrapper](function)(X.T), {"y": 2 * X.T, "flags": X.T > 0, "empty": np.zeros((0, 2))}
    )


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float16, jnp.bfloat16, np.complex64])
def test_every_kind_of_dtype_passes_through(dtype):
    x = jnp.arange(5).astype(dtype)
    assert_close(
        jit(lambda x: pure_callback(lambda x: np.asarray(x)[::-1], x, x))(x).astype(complex),
        x[::-1].astype(complex),
    )


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "method, calls",
    [
        ("sequential", [((2,), (2,))] * 3),
        ("sequential_unrolled", [((2,), (2,))] * 3),
        ("expand_dims", [((3, 2), (1, 2))]),
        ("broadcast_all", [((3, 2), (3, 2))]),
        ("legacy_vectorized", [((3, 2), (2,))]),
    ],
)
def test_every_vmap_method(method, calls, compiled):
    seen = []

    def host(x, y):
        seen.append((x.shape, y.shape))
        return np.subtract(x, y)

    mapped = vmap(lambda x, y: pure_callback(host, x, x, y, vmap_method=method), (1, None))
    assert_close((jit(mapped) if compiled else mapped)(X, X[:, 0]), X.T - X[:, 0])
    assert seen == calls


def test_effects_keep_their_order_in_loops_and_branches():
    log = Log()

    def step(total, x):
        log("before", total)
        total = lax.cond(x > 1, lambda: log("taken", x) or total + x, lambda: total)
        lax.while_loop(lambda n: log("test", n) or n < 1, lambda n: log("body", n) or n + 1, x)
        log("constant", 0)
        return total, None

    def function(xs):
        log("start", xs.sum())
        lax.scan(step, 0, xs, reverse=True)
        lax.map(lambda x: log("map", x), xs)

    with pullback.disable_jit():
        function(jnp.arange(3))
    expected = list(log)
    assert len(expected) == 16
    for each in (function, jit(function)):
        log.clear()
        each(jnp.arange(3))
        assert log == expected


def test_io_callbacks_run_in_order_even_if_unused():
    counts = iter(range(100))
    draw = lambda: io_callback(lambda: np.float32(next(counts)), SCALAR)
    function = jit(lambda: (draw(), lax.map(lambda _: (draw(), draw())[1], jnp.arange(2)), draw())[:0:-1])
    assert_close(function(), (5, np.array([2, 4])))
    assert_close(function(), (11, np.array([8, 10])))


def test_an_unused_pure_callback_and_one_in_an_untaken_branch_do_not_run():
    def fail(x):
        raise ValueError("ran")

    @jit
    def function(x):
        pure_callback(fail, x, x)
        return lax.fori_loop(
            0, 3, lambda _, y: lax.cond(x > 0, lambda: y + 1, lambda: pure_callback(fail, x, x)), x
        )

    assert function(1.0) == 4
    with pytest.raises(JaxRuntimeError, match="ValueError: ran"):
        function(-1.0)


@pytest.mark.parametrize(
    "wrapper, repeats", [("plain", 1), ("jit", 1), ("cond", 1), ("scan", 2), ("vmap", 2)]
)
def test_differentiation_repeats_no_effect(wrapper, repeats):
    log = Log()
    function = WRAPPERS[wrapper](lambda x: log("x", x) or x**3)
    for transformed in (grad(function), jit(grad(grad(function))), pullback.jacfwd(function)):
        log.clear()
        assert transformed(2.0) == 12
        assert log == [("x", 2)] * repeats


@pytest.mark.parametrize("wrapper", ["plain", "jit", "cond"])
def test_a_linearized_while_loop_repeats_no_effect(wrapper):
    log = Log()
    body = WRAPPERS[wrapper](lambda x: log("x", x) or 2 * x)
    out, push = pullback.linearize(lambda x: lax.while_loop(lambda x: x < 3, body, x), 1.0)
    assert (out, push(1.0), push(2.0)) == (4, 4, 8)
    assert log == [("x", 1), ("x", 2)]


def test_effects_of_a_backward_rule_run_in_reverse_order():
    log, watched = Log(), pullback.custom_vjp(lambda x: x)
    watched.defvjp(lambda x: (x, x), lambda x, cotangent: log("x", x) or (cotangent,))
    assert jit(grad(lambda x: lax.fori_loop(0, 3, lambda _, x: 2 * watched(x), x)))(1.0) == 8
    assert log == [("x", 4), ("x", 2), ("x", 1)]


def test_under_vmap_only_members_that_are_there_have_effects():
    log = Log()

    def function(x):
        lax.cond(x > 1, lambda: log("large", x), lambda: log("small", 0))
        return lax.while_loop(lambda x: x < 3, lambda x: log("step", x) or x + 1, x)

    jit(vmap(function))(jnp.array([1, 2, 3]))
    assert log == [("small", 0), ("large", 2), ("large", 3), ("step", 1), ("step", 2), ("step", 2)]


def test_debug_print(capsys):
    jit(vmap(lambda x: debug.print("{} and {y:.1f}", x, y=x / 2)))(jnp.arange(2))
    assert capsys.readouterr().out == "0 and 0.0\n1 and 0.5\n"


@every_wrapper
def test_a_callback_with_a_custom_derivative(wrapper):
    function = pullback.custom_jvp(sine)
    function.defjvps(lambda dx, out, x: dx * function(x + np.pi / 2))
    assert_close(jit(vmap(grad(grad(WRAPPERS[wrapper](function)))))(X[0]), -np.sin(X[0]))


@pytest.mark.parametrize("wrapper", ["plain", "jit", "scan"])
def test_an_exception_leaves_the_function_usable(wrapper):
    def picky(x):
        if x < 0:
            raise KeyError("negative")
        return x

    function = WRAPPERS[wrapper](lambda x: pure_callback(picky, SCALAR, x) + 1)
    for _ in range(4):
        with pytest.raises(JaxRuntimeError, match="(?s)picky.*KeyError: 'negative'") as caught:
            function(-1.0)
        assert type(caught.value.__cause__) is KeyError
        assert function(1.0) == 2


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "result, complaint",
    [
        (np.ones(2), "shape"),
        (np.int32(1), "dtype"),
        ((1.0, 2.0), "2 arrays"),
        (None, "0 arrays"),
        ("text", "dtype"),
    ],
)
def test_a_wrong_result_is_an_error_that_names_the_callback(result, complaint, compiled):
    def careless():
        return result

    function = lambda: pure_callback(careless, SCALAR)
    with pytest.raises(JaxRuntimeError, match=f"(?s)careless.*{complaint}"):
        (jit(function) if compiled else function)()


def test_a_callback_may_call_the_function_that_called_it():
    @jit
    def factorial(n):
        # This array is alive in the call's memory while the inner calls run.
        copies = jnp.cumsum(jnp.full(50_000, n))
        lower = lambda: pure_callback(lambda n, _: factorial(n - 1), SCALAR, n, copies)
        return lax.cond(n > 1, lower, lambda: jnp.float32(1)) * copies[n.astype(int)] / (n + 1)

    assert factorial(jnp.float32(5)) == 120


def test_a_callback_may_transform_and_compile():
    host = lambda x: jit(vmap(grad(jnp.sin)))(x)
    assert_close(jit(lambda xs: lax.map(lambda x: pure_callback(host, x, x), xs))(X), np.cos(X))


def test_arguments_that_a_callback_keeps_and_results_that_it_reuses_stay_as_they_were():
    kept, buffer = [], np.zeros(100, np.float32)

    def host(x):
        kept.append(x)
        return np.add(np.asarray(x), 1, out=buffer)

    step = lambda x: io_callback(host, x, x)
    first = step(jnp.zeros(100))
    lax.fori_loop(0, 3, lambda _, x: step(x), first)
    assert [float(x[0]) for x in (first, *kept)] == [1, 0, 1, 2, 3]
