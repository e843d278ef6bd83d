"""The smallest inputs of behaviours that libraries rely on, each as JAX 0.12.2 has it."""

import inspect
import logging
import sys

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import lax
from pullback.compat.jax.example_libraries import optimizers, stax


def test_python_scalars_among_residuals_reach_the_backward_rule_unchanged():
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, (True, x)), lambda saved, g: (g * saved[1] if saved[0] is True else None,))
    assert jax.grad(f)(3.0) == jax.grad(jax.jit(f))(3.0) == jax.jit(jax.grad(f))(3.0) == 3


def test_a_traced_function_may_return_a_shape_dtype_struct():
    struct = jax.ShapeDtypeStruct((2,), np.float32)
    assert jax.eval_shape(lambda: struct) == struct
    with pytest.raises(TypeError, match="no contents"):
        jax.jit(lambda: struct)()


def test_linear_transpose_takes_types():
    assert jax.linear_transpose(lambda x: 2 * x, jax.typeof(1.0))(4.0) == (8,)


def test_cond_takes_an_operand_for_each_branch():
    assert [lax.cond(pred, 1.0, jnp.negative, (2.0, 3.0), sum) for pred in (True, False)] == [-1, 5]


@pytest.mark.parametrize("pred", [True, False])
def test_the_false_branch_decides_weakness(pred):
    weak, strong = lambda: 1.0, lambda: jnp.float32(1)
    assert lax.cond(pred, strong, weak).weak_type and not lax.cond(pred, weak, strong).weak_type


def test_what_every_branch_passes_through_stays_unbatched():
    def f(pred, shared):
        return lax.cond(pred, lambda x: (x, 1), lambda x: (x, 2), shared)

    shared, own = jax.vmap(f, (0, None), (None, 0))(jnp.array([True, False]), 5)
    assert shared == 5 and own.tolist() == [1, 2]


def test_device_get_passes_tracers_through():
    assert jax.jit(jax.device_get)(2.0) == 2


def test_reshaping_numpy_data_under_jit_keeps_it_readable():
    assert jax.jit(lambda: 1 if jnp.reshape(np.ones(4), (2, 2)).all() else 0)() == 1


def test_a_jitted_function_has_an_argspec():
    assert inspect.getfullargspec(jax.jit(lambda x, y=1: x)).args == ["x", "y"]


def test_compilations_are_logged_on_request(caplog):
    f = jax.jit(lambda x: x + 1)
    with caplog.at_level(logging.WARNING, "jax"):
        f(1)
        with jax.log_compiles():
            f(2), f(2.0), f(3.0)
    assert caplog.messages == [
        "Compiling <lambda> again: the argument x was weakly typed int32[] and is now weakly typed "
        "float32[].",
        "Finished native compilation of <lambda> for [ShapedArray(float32[], weak_type=True)]",
    ]


def test_options_come_from_the_command_line(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program", "--jax_enable_custom_prng", "--other=1"])
    try:
        jax.config.parse_flags_with_absl()
        assert jax.random.PRNGKey(1) == jax.random.key(1) and sys.argv == ["program", "--other=1"]
    finally:
        jax.config.update("jax_enable_custom_prng", False)


def test_float8_is_refused_by_name():
    with pytest.raises(TypeError, match="float8_e5m2 is not supported"):
        jnp.ones(2, jnp.float8_e5m2)


def descend(optimizers, name):
    options = {"mass": 0.8} if name == "momentum" else {}
    init, update, params_of = getattr(optimizers, name)(lambda step: 0.1 / (step + 1), **options)
    state = init({"w": jnp.array([[1.0, -2.0], [0.0, 3.0]]), "b": jnp.float32(0.5)})
    for step in range(3):
        state = jax.jit(update)(step, jax.tree.map(lambda x: x**3, params_of(state)), state)
    return [float(params_of(state)["b"]), *params_of(state)["w"].ravel().tolist()]


# What `descend` gives on JAX.
DESCENTS = {
    "sgd": [0.477981, 0.842084, -1.067567, 0.0, 0.297762],
    "momentum": [0.46734, 0.764158, -0.560193, 0.0, -1.34217],
    "adagrad": [0.475495, 0.975355, -1.975287, 0.0, 2.975264],
    "rmsprop": [0.170456, 0.606049, -1.553884, 0.0, 2.536348],
    "rmsprop_momentum": [-0.371461, 0.042387, -0.955852, 0.0, 1.922766],
    "adam": [0.323838, 0.818913, -1.817444, 0.0, 2.817111],
    "sm3": [0.475495, 0.975355, -1.975287, 0.0, 2.975264],
}


@pytest.mark.parametrize("name", DESCENTS)
def test_example_optimizers(name):
    np.testing.assert_allclose(descend(optimizers, name), DESCENTS[name], rtol=2e-5)


def residual_block(stax):
    branches = stax.parallel(stax.serial(stax.Dense(2), stax.Elu), stax.Identity)
    init, apply = stax.serial(stax.FanOut(2), branches, stax.FanInSum, stax.Relu)
    shape, params = init(jax.random.key(0), (-1, 2))
    return [*shape, *apply(params, jnp.array([1.0, 2.0])).tolist()]


def test_example_layers():
    np.testing.assert_allclose(residual_block(stax), [-1, 2, 0.025779, 1.896783], atol=2e-6)
