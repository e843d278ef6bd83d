"""Ahead-of-time compilation, donation, devices, and the blocks that change tracing."""

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback.extend.core import Tracer

X = np.arange(3, dtype=np.float32)


def scaled(x, count, *, gain):
    return {"out": x * count * gain}


def test_each_stage_describes_and_runs_the_function():
    jitted = jax.jit(scaled, static_argnums=1, donate_argnames="x")
    traced = jitted.trace(jax.ShapeDtypeStruct((3,), np.float32), 2, gain=1.0)
    lowered = traced.lower()
    compiled = lowered.compile()
    assert isinstance(jitted, jax.stages.Wrapped) and not isinstance(scaled, jax.stages.Wrapped)
    assert [eqn.primitive.name for eqn in traced.jaxpr.eqns].count("mul") == 2
    for stage in traced, lowered, compiled:
        assert stage.in_tree == jax.tree.structure(((0,), {"gain": 0}))
        assert stage.in_avals == ((jax.typeof(X),), {"gain": jax.typeof(1.0)})
        assert stage.out_info == {"out": jax.ShapeDtypeStruct((3,), np.float32)}
        assert stage.donate_argnums == (0,) and stage.args_info[0][0].shape == (3,)
    for gain in 3.0, np.float32(3):
        np.testing.assert_array_equal(compiled(X, gain=gain)["out"], 6 * X)
    assert jax.grad(lambda gain: traced(X, gain=gain)["out"].sum())(1.0) == 6


def test_compiling_ahead_spares_the_call_its_trace():
    traces = []
    jitted = jax.jit(lambda x: (traces.append(1), x + 1)[1])
    compiled = jitted.lower(X).compile()
    np.testing.assert_array_equal(compiled(X), jitted(X))
    assert traces == [1]


@pytest.mark.parametrize(
    "dialect, expected", [(None, "inputs"), ("jaxpr", "mul"), ("scheduled", "for "), ("llvm", "fmul")]
)
def test_text_of_a_program_that_is_already_cached(dialect, expected, capsys):
    jitted, x = jax.jit(lambda x: x * x), np.ones(1000, np.float32)
    jitted(x)
    assert expected in jitted.lower(x).as_text(dialect)
    assert jitted.lower(x).compile().as_text() == jitted.lower(x).as_text("scheduled")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda lowered: lowered.compile()(X, 2, gain=1.0), TypeError, "leave out the static"),
        (lambda lowered: lowered.compile()(X[:2], gain=1.0), TypeError, r"args\[0\].*\[3\].*float32\[2\]"),
        (lambda lowered: lowered.compile()(X, gain=1), TypeError, r"kwargs\['gain'\].*int32"),
        (lambda lowered: jax.jit(lowered.compile())(X, gain=1.0), TypeError, "Cannot apply"),
        (lambda lowered: lowered.compile({"xla_x": True}), jax.errors.JaxRuntimeError, "xla_x"),
        (lambda lowered: lowered.as_text("stablehlo"), ValueError, "stablehlo"),
        (lambda _: jax.jit(jnp.sin).trace(X).lower(lowering_platforms=["tpu"]), ValueError, "tpu"),
        (lambda _: jax.jit(lambda x: jax.jit(lambda: x).lower())(X), TypeError, "closes over"),
    ],
)
def test_misused_stage(call, error, message):
    with pytest.raises(error, match=message):
        call(jax.jit(scaled, static_argnums=1).lower(X, 2, gain=1.0))


def test_donated_array_stays_valid():
    x, jitted = jnp.arange(4096.0), jax.jit(lambda x: x.at[0].add(1), donate_argnums=0)
    assert [jitted(x)[0] for _ in range(4)] == [1] * 4 and x[0] == 0 and not x.is_deleted()


def test_there_is_one_device():
    [device] = jax.devices("cpu")
    assert isinstance(device, jax.Device) and (str(device), device.platform) == (
        "cpu:0",
        jax.default_backend(),
    )
    assert jax.local_devices() == [device] and jax.process_index() == 0
    assert jax.device_count() == jax.local_device_count() == jax.process_count() == 1
    with jax.default_device(device):
        x = jnp.ones(2)
        assert jax.config.jax_default_device == x.device == x.to_device(device).device == device
    assert x.devices() == {device}


def test_device_put_copies_and_device_get_is_read_only():
    source = X.copy()
    tree = jax.device_put({"a": source, "b": 1.0}, jax.devices()[0], may_alias=True)
    source[0] = 9
    assert type(tree["a"]) is jax.Array and tree["b"].weak_type
    back = jax.device_get(tree | {"c": "text", "key": jax.random.key(0)})
    np.testing.assert_array_equal(back["a"], X, strict=True)
    assert type(back["a"]) is np.ndarray and not back["a"].flags.writeable and back["c"] == "text"
    assert jax.jit(jax.grad(lambda x: jax.device_put(x) ** 2))(3.0) == 6


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: jax.devices("tpu"), RuntimeError, "'tpu'"),
        (lambda: jax.local_devices(1), ValueError, "process_index 1"),
        (lambda: jax.device_put(X, "cpu"), ValueError, "jax.devices"),
        (lambda: jax.device_put(["text"]), TypeError, r"x\[0\]"),
        (lambda: jax.default_device("tpu").__enter__(), ValueError, "'tpu'"),
        (lambda: jax.jit(lambda x: x.devices())(X), jax.errors.ConcretizationTypeError, "devices"),
        (lambda: jax.named_scope(3).__enter__(), TypeError, "string"),
    ],
)
def test_bad_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_compile_time_evaluation():
    @jax.jit
    def f(x):
        with jax.ensure_compile_time_eval():
            total = jax.jit(jnp.sum)(jnp.arange(4)) + jax.lax.fori_loop(0, 2, jnp.add, 0)
            slope, doubled = jax.grad(jnp.square)(2.0), 2 * x
        assert isinstance(jnp.arange(4), Tracer) and isinstance(doubled, Tracer)
        return doubled + jnp.zeros(int(total)) + float(slope)

    np.testing.assert_array_equal(f(1.0), np.full(7, 6))


def test_names_and_disabled_jit_change_no_result():
    named = jax.named_scope("outer")(jax.named_call(scaled, name="inner"))
    assert named.__name__ == "scaled" and jax.jit(named)(2.0, 3, gain=4) == {"out": 24}
    with jax.disable_jit():
        assert jax.jit(lambda x: 1 if x > 0 else 0)(2.0) == 1
        with jax.disable_jit(disable=False):
            jax.jit(lambda x: isinstance(x, Tracer) or pytest.fail("not traced"))(2.0)
