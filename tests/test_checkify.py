"""A checked program returns its plain result, and the failure that plain Python would have met first."""

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import lax
from pullback.experimental import checkify


def halved(x):
    checkify.check(x > 1, "{} is small", x)
    return x / 2


def capped(x):
    checkify.check(x < 20, "{pair[0]} exceeds {limit}", pair=(x, jnp.ones(2)), limit=20)
    return x


@jax.custom_jvp
def steep(x):
    return halved(x)


steep.defjvp(lambda primals, tangents: (steep(*primals), 7 * tangents[0]))

PROGRAMS = {
    "sequence": lambda x: halved(halved(capped(x))),
    "jit": lambda x: jax.jit(halved)(jax.jit(halved)(capped(x))),
    "checkpoint": lambda x: jax.checkpoint(halved)(capped(x)),
    "cond": lambda x: lax.cond(x > 4, capped, halved, x),
    "scan": lambda x: lax.scan(lambda c, k: (halved(c), capped(c * k)), x, jnp.arange(3.0))[1].sum(),
    "while": lambda x: lax.while_loop(lambda c: capped(c) > 0.9, halved, x),
    "custom_jvp": lambda x: steep(steep(x)),
}
INPUTS = np.array([0.5, 2, 3, 16, 24], np.float32)


def first_failure(program, x):
    try:
        with jax.disable_jit():
            program(x)
    except checkify.JaxRuntimeError as error:
        return str(error)


@pytest.mark.parametrize("name", PROGRAMS)
def test_returns_the_first_failure(name):
    program = PROGRAMS[name]
    expected = [first_failure(program, x) for x in INPUTS]
    assert None in expected and any(expected)
    unchecked, checked = checkify.checkify(program, frozenset()), checkify.checkify(program)
    for x, text in zip(INPUTS, expected):
        for error, result in (checked(x), jax.jit(checked)(x)):
            assert error.get() == text and result == unchecked(x)[1]
        pair = np.array([INPUTS[expected.index(None)], x])
        assert checkify.checkify(jax.vmap(program))(pair)[0].get() == text
    lines = [f"at mapped index {at}: {text}" for at, text in enumerate(expected) if text]
    assert jax.vmap(checked)(INPUTS)[0].get() == "\n".join(lines)


@pytest.mark.parametrize("name, slope", [("jit", 0.25), ("checkpoint", 0.5), ("scan", 1), ("custom_jvp", 49)])
def test_composes_with_differentiation(name, slope):
    program = PROGRAMS[name]
    inside = checkify.checkify(jax.grad(program))
    outside = jax.grad(lambda x: checkify.checkify(program)(x)[::-1], has_aux=True)
    for error, found in (jax.jit(inside)(0.5), jax.jit(outside)(0.5)[::-1]):
        assert error.get() == "0.5 is small (`check` failed)" and found == slope


def test_an_error_can_be_raised_or_passed_on():
    error, _ = jax.jit(checkify.checkify(halved))(0.0)
    for raiser in (error.throw, lambda: checkify.check_error(jax.device_get(error))):
        with pytest.raises(ValueError, match="0.0 is small"):
            raiser()
    nested = lambda xs: checkify.check_error(jax.vmap(checkify.checkify(halved))(xs)[0])
    assert jax.jit(checkify.checkify(nested))(jnp.array([2.0, -1.0]))[0].get().startswith("-1.0 is small")
    assert checkify.init_error.get_exception() is None and "is small" in str(error.get_exception())


def test_a_message_shows_trees_and_keys_as_arrays():
    f = checkify.checkify(lambda x: checkify.check(False, "{:.1f} {} {.dtype}", x, [x], jax.random.key(0)))
    assert f(np.float32(2))[0].get() == "2.0 [Array(2., dtype=float32)] key<fry> (`check` failed)"


def test_debug_checks_count_only_under_checkify():
    f = lambda x: checkify.debug_check(x > 0, "negative") or x
    assert f(-1) == jax.jit(f)(-1) == -1
    assert checkify.checkify(jax.jit(f))(-1)[0].get().startswith("negative")


@pytest.mark.parametrize(
    "call, error, text",
    [
        (lambda: jax.jit(halved)(2.0), ValueError, "not functionalized"),
        (lambda: checkify.check(jnp.ones(2) > 0, ""), TypeError, "scalar pred"),
        (lambda: checkify.check(1, ""), TypeError, "scalar pred"),
        (lambda: checkify.check(True, "{}", "text"), TypeError, "formatting argument 'text'"),
        (lambda: checkify.check_error(3), TypeError, "takes an Error"),
    ],
)
def test_refuses(call, error, text):
    with pytest.raises(error, match=text):
        call()
