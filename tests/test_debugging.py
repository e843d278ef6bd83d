"""Printing, the breakpoint's prompt, the leak checker and the checks of derivatives."""

import io
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import lax
from pullback.experimental import io_callback
from pullback.test_util import check_grads, check_jvp, check_vjp

X = np.array([0.5, 1.5], np.float32)


def test_printing_is_in_order_under_every_transformation(capsys):
    def f(x):
        jax.debug.print("{{x}} {:.1f} {label} {}", x, "{}", label="a")
        lax.fori_loop(0, 2, lambda i, _: jax.debug.print(ordered=True)("step {i}", i=i), None)
        return x * x

    np.testing.assert_array_equal(jax.jit(jax.vmap(jax.grad(f)))(X), 2 * X)
    jax.effects_barrier()
    assert capsys.readouterr().out.splitlines() == ["{x} 0.5 a {}", "{x} 1.5 a {}", "step 0", "step 1"]


def test_format_is_checked_while_tracing(capsys):
    for args, kwargs, error in ((1, 2), {}, ValueError), ((1,), {"y": 2}, ValueError), ((), {}, IndexError):
        with pytest.raises(error):
            jax.make_jaxpr(partial(jax.debug.print, "{}", *args, **kwargs))()
    with pytest.raises(TypeError, match="no string"):
        jax.debug.print(X)
    jax.debug.print("{}", 1, 2, skip_format_check=True)
    assert capsys.readouterr().out == "1\n"


def test_callbacks_run_although_their_results_are_unused():
    seen = []
    jax.jit(lambda x: (jax.debug.callback(seen.append, x), io_callback(seen.append, None, x + 1))[0])(1)
    assert seen == [1, 2]


def test_breakpoint_shows_the_values_of_each_frame():
    script, screen = io.StringIO("tree['a'] + 1\np missing\nl\nup\np x\nbt\nd\ntree['b']\nc\n"), io.StringIO()

    def inner(tree):
        jax.debug.breakpoint(stdin=script, stdout=screen, num_frames=2)
        return tree["a"]

    assert jax.jit(lambda x: inner({"a": 2 * x, "b": "text"}))(10) == 20
    answers = screen.getvalue().split("\n(jdb) ")[1:]
    assert answers[0].startswith("Array(21") and answers[4].startswith("Array(10")
    assert answers[7] == "'text'"
    assert "NameError" in answers[1] and "->          jax.debug.breakpoint" in answers[2]
    assert answers[5].count("File") == 2


@pytest.mark.parametrize("is_used", [True, False])
def test_breakpoint_with_a_token_stops_only_if_that_is_used(is_used):
    screen = io.StringIO()

    def f(x):
        token = jax.debug.breakpoint(token=x, stdin=io.StringIO(), stdout=screen, num_frames=1)
        return (token if is_used else x) ** 2

    assert jax.jit(jax.grad(f))(3.0) == 6 and bool(screen.getvalue()) == is_used


TRANSFORMATIONS = {
    "jit": jax.jit,
    "grad": lambda f: jax.grad(lambda x: f(x).sum()),
    "vmap": jax.vmap,
    "scan": lambda f: partial(lax.map, f),
    "cond": lambda f: lambda x: lax.cond(x[0] > 0, f, jnp.sin, x),
    "checkpoint": jax.checkpoint,
}
_kept = {}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_leak_checker_names_the_holder(name):
    model = SimpleNamespace(history=[])
    with jax.checking_leaks(), pytest.raises(Exception, match=r"Leaked trace.* model\.history\[0\] holds"):
        TRANSFORMATIONS[name](lambda x: (model.history.append(x), x)[1])(jnp.asarray(X))


def test_leak_checker_looks_through_globals_and_closures():
    with jax.checking_leaks(), pytest.raises(Exception, match=r"_kept\['later'\] \(through a function\)"):
        jax.jit(lambda x: _kept.update(later=lambda: x))(1.0)
    _kept.clear()


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_leak_checker_accepts_rules_that_close_over_tracers(name):
    def f(x):
        scale = lax.stop_gradient(x)
        times = jax.custom_jvp(lambda y: y * scale)
        times.defjvps(lambda dy, out, y: dy * scale)
        return jax.grad(lambda y: (jax.jit(times)(y).sum(), y), has_aux=True)(x)[0] * x

    expected = TRANSFORMATIONS[name](f)(X)
    with jax.checking_leaks():
        np.testing.assert_array_equal(TRANSFORMATIONS[name](f)(X), expected)


def sine_that_is_wrong_at(order):
    """Return a sine whose derivative of this order is 5% too large."""
    if order == 1:
        slope = lambda x: 1.05 * jnp.cos(x)
    else:
        slope = lambda x: sine_that_is_wrong_at(order - 1)(x + np.pi / 2)
    sine = jax.custom_jvp(jnp.sin)
    sine.defjvps(lambda dx, out, x: dx * slope(x))
    return sine


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("mode", ["fwd", "rev"])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_check_grads_finds_a_fault_at_its_order_and_no_sooner(order, mode, x64):
    f = lambda x: 10 * sine_that_is_wrong_at(order)(x)
    with jax.enable_x64(x64):
        if order > 1:
            check_grads(f, (0.7,), order - 1, [mode])
        with pytest.raises(AssertionError, match=" of ".join(["JVP" if mode == "fwd" else "VJP"] * order)):
            check_grads(f, (0.7,), order, [mode])


def test_check_grads_takes_trees_integers_and_complex_numbers():
    def f(tree, count):
        return {"z": jnp.exp(tree["z"]) * jnp.abs(tree["z"]), "x": jnp.sin(tree["x"]) * count, "n": count + 1}

    args = ({"x": X, "z": np.complex64(0.3 + 0.4j)}, 2)
    check_grads(f, args, 2)
    check_jvp(f, partial(jax.jvp, f), args, eps=1e-2, atol={np.float32: 1e-2})
    check_vjp(f, partial(jax.vjp, f), args, eps=1e-2)
    with pytest.raises(AssertionError, match="mine primal"):
        check_jvp(jnp.sin, lambda xs, dxs: (xs[0], dxs[0] * np.cos(xs[0])), (X,), err_msg="mine")
    for order, modes in (0, ["fwd"]), (1, ["forward"]):
        with pytest.raises(ValueError, match="cannot be checked"):
            check_grads(jnp.sin, (X,), order, modes)
