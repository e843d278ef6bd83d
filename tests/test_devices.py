"""`shard_map` and `pmap` on several threads, against the same functions on whole arrays."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from spmd_cases import CASES, CUSTOM, assert_close, on_mesh, operands, ring

import pullback as jax
import pullback.numpy as jnp
from pullback import NamedSharding, P, lax
from pullback.experimental import checkify
from pullback.sharding import AbstractMesh


@pytest.fixture(autouse=True)
def six_devices():
    jax.config.update("jax_num_cpu_devices", 6)
    with jax.enable_checks():
        yield
    jax.config.update("jax_num_cpu_devices", -1)


def line(size=4):
    return jax.make_mesh((size,), ("i",))


def along(function, in_specs=P("i"), out_specs=P("i"), size=4, **options):  # noqa: B008
    return jax.shard_map(function, mesh=line(size), in_specs=in_specs, out_specs=out_specs, **options)


def both(case, sizes=(3, 2), check_vma=True):
    mesh = jax.make_mesh(sizes, ("i", "j"))
    return on_mesh(case, mesh, check_vma), lambda x, w: case.whole(x, w, *sizes), operands(*sizes)


def score(function):
    return lambda x, w: jnp.sin(function(x, w) / 100).sum()


@pytest.mark.parametrize("sizes", [(3, 2), (1, 1)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_values(name, sizes):
    mapped, whole, args = both(CASES[name], sizes)
    assert_close(mapped(*args), whole(*args))


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_gradients_around_the_map(name, check_vma):
    mapped, whole, args = both(CASES[name], check_vma=check_vma)
    assert_close(jax.jit(jax.grad(score(mapped), (0, 1)))(*args), jax.grad(score(whole), (0, 1))(*args))


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("name", ["total", "equals_side_by_side", "gathered_product", "halo", "own_branch"])
def test_second_derivatives_forward_mode_and_batches(name, check_vma):
    def derived(function):
        def results(x, w):
            of_w = lambda w: score(function)(x, w)
            batch = jax.vmap(function, (1, None))(jnp.stack([x, -x], 1), w)
            return (
                jax.jvp(function, (x, w), (x, w)),
                jax.jacrev(jax.grad(of_w))(w),
                jax.hessian(of_w)(w),
                batch,
            )

        return results

    mapped, whole, args = both(CASES[name], (2, 2), check_vma)
    assert_close(jax.jit(derived(mapped))(*args), derived(whole)(*args))


@pytest.mark.parametrize("check_vma", [True, False])
def test_a_custom_rule_need_not_know_of_the_mesh(check_vma):
    mapped, whole, args = both(CUSTOM, check_vma=check_vma)
    assert_close(jax.grad(score(mapped), (0, 1))(*args), jax.grad(score(whole), (0, 1))(*args))


X, W = np.arange(8.0, dtype="f"), np.float32(2)
SHARES = X.reshape(4, 2).sum(1)


@pytest.mark.parametrize(
    "gradient, tracked, untracked",
    [
        # A shared parameter's gradient is summed over the devices, once, if types say that it is shared.
        (lambda w, x: jax.grad(lambda w: (w * x).sum())(w), [28] * 4, SHARES),
        (lambda w, x: jax.grad(lambda w: lax.psum((w * x).sum(), "i"))(w), [28] * 4, 4 * SHARES),
        (lambda w, x: jax.grad(lambda w: lax.pmean((w + x).sum(), "i"))(w), [2] * 4, [2] * 4),
        (lambda w, x: jax.grad(lambda w: w + x[0])(w), [4] * 4, [1] * 4),
        (lambda w, x: jax.grad(lambda w: (w * x).sum())(lax.pcast(w, "i", to="varying")), SHARES, SHARES),
        (lambda w, x: jax.grad(lambda w: (w * x).sum())(jnp.zeros_like(x[0])), SHARES, SHARES),
        (
            lambda w, x: jax.grad(lambda w: lax.scan(lambda s, y: (s + w * y, s), 0.0, x)[0])(w),
            [28] * 4,
            SHARES,
        ),
    ],
)
def test_gradients_inside_the_map(gradient, tracked, untracked):
    for check_vma, expected in (True, tracked), (False, untracked):
        found = along(lambda w, x: gradient(w, x)[None], (P(), P("i")), check_vma=check_vma)(W, X)
        np.testing.assert_array_equal(found, expected)


def test_types_say_what_varies():
    def function(x, w):
        values = (
            x,
            w,
            lax.psum(x, "i"),
            w * lax.axis_index("j"),
            lax.all_gather(w, "i"),
            lax.pmax(x, ("i", "j")),
        )
        assert [sorted(jax.typeof(each).mat.varying) for each in values] == [
            ["i", "j"],
            [],
            ["j"],
            ["j"],
            ["i"],
            [],
        ]
        assert str(jax.typeof(x)) == "float32[2]{V:(i,j)}" and lax.psum(1, "i") == 2
        return x

    specs = {"in_specs": (P(("i", "j")), P()), "out_specs": P(("i", "j"))}
    assert jax.eval_shape(
        jax.shard_map(function, mesh=AbstractMesh((2, 2), ("i", "j")), **specs), X, W
    ).shape == (8,)


def test_maps_nest_and_may_leave_axes_out():
    with jax.set_mesh(jax.make_mesh((2, 2), ("i", "j"))):
        inner = jax.shard_map(
            lambda x: lax.psum(x**2, ("i", "j")), in_specs=P("j"), out_specs=P(), axis_names={"j"}
        )
        outer = jax.shard_map(inner, in_specs=P("i"), out_specs=P(), axis_names={"i"})
        np.testing.assert_array_equal(outer(X), (X**2).reshape(4, 2).sum(0))
        np.testing.assert_array_equal(jax.grad(lambda x: outer(x).sum())(X), 2 * X)


def test_a_map_runs_inside_loops_and_for_symbolic_sizes():
    shift = along(lambda x: lax.ppermute(x, "i", ring()))
    np.testing.assert_array_equal(lax.fori_loop(0, 1001, lambda _, x: shift(x), X), np.roll(X, 2))
    np.testing.assert_array_equal(lax.map(shift, np.stack([X] * 300))[-1], np.roll(X, 2))
    np.testing.assert_array_equal(jax.jit(shift, shapes=["(4*n,)"])(X), np.roll(X, 2))


@pytest.mark.parametrize("dtype", [bool, "int8", "uint32", "bfloat16", "float16", "complex64"])
def test_collectives_take_every_dtype(dtype):
    x = (jnp.arange(8) % 3).astype(dtype)
    total, moved = along(lambda x: (lax.psum(x, "i"), lax.ppermute(x, "i", ring())), out_specs=(P(), P("i")))(
        x
    )
    assert total.tolist() == x.reshape(4, 2).sum(0).tolist() and moved.tolist() == jnp.roll(x, 2).tolist()


def test_keys_static_arguments_and_empty_blocks():
    keys = jax.random.split(jax.random.key(0), 4)
    draw = along(
        lambda key, shape, x: (jax.random.normal(key[0], shape), lax.psum(x, "i")), (P("i"), None, P())
    )
    found, nothing = draw(keys, (3,), jnp.ones(0))
    assert_close(found, jax.vmap(lambda key: jax.random.normal(key, (3,)))(keys).ravel())
    assert nothing.shape == (0,)


def test_arrays_know_their_shards():
    mesh = jax.make_mesh((2, 2), ("i", "j"))
    sharding, x = NamedSharding(mesh, P("j")), X.reshape(4, 2)
    identity = jax.shard_map(lambda x: x, mesh=mesh, in_specs=P("j"), out_specs=P("j"))
    placed = jax.device_put(x, sharding)
    for y in (
        placed,
        identity(x),
        jax.jit(identity)(x),
        jax.shard_map(lambda x: x, mesh=mesh, out_specs=P("j"))(placed),
        jax.make_array_from_callback(x.shape, sharding, x.__getitem__),
        jax.make_array_from_process_local_data(sharding, x),
        jax.make_array_from_single_device_arrays(
            x.shape, sharding, [s.data for s in placed.addressable_shards][::-1]
        ),
    ):
        assert y.sharding == sharding and y.devices() == set(jax.devices()[:4]) and not y.is_fully_replicated
        shards = [(each.device.id, each.replica_id, each.data.tolist()) for each in y.addressable_shards]
        assert shards == [(at, at // 2, x[at % 2 * 2 :][:2].tolist()) for at in range(4)]
        assert jax.jit(jnp.sum)(y) == 28


def test_pmap():
    def f(x, shared, power, scale):
        return lax.psum(x, "i") ** power * scale + shared + lax.axis_index("i"), shared

    mapped = jax.pmap(f, "i", in_axes=(1, None, None), out_axes=(-1, None), static_broadcasted_argnums=2)
    found, shared = mapped(X.reshape(2, 4), 10.0, 2, scale=np.full(4, 2.0))
    assert found.tolist() == [[82, 83, 84, 85], [978, 979, 980, 981]] and shared == 10
    assert [shard.data.shape for shard in found.addressable_shards] == [(2, 1)] * 4
    slopes = jax.grad(lambda x: jax.pmap(lambda x: lax.pmean(x**2, "i"), "i")(x).sum())(X[:5])
    assert_close(slopes, 2 * X[:5])
    nested = jax.pmap(jax.pmap(lambda x: lax.psum(x, ("i", "j")) + lax.axis_index("j"), "j"), "i")
    assert nested(X[:6].reshape(3, 2)).tolist() == [[15, 16]] * 3


def test_each_device_has_a_thread_and_calls_may_overlap():
    seen = set()
    along(lambda x: jax.debug.callback(lambda: seen.add(threading.get_ident())) or x)(X)
    assert len(seen) == 4
    total = jax.jit(along(lambda x: lax.fori_loop(0, 200, lambda _, x: lax.pmean(x, "i") + 1, x)))
    with ThreadPoolExecutor(3) as pool:
        assert [float(y[0]) for y in pool.map(total, [X + at for at in range(9)])] == [
            203 + at for at in range(9)
        ]


def test_a_failure_on_one_device_stops_all_and_leaves_the_function_usable():
    def look(x):
        if x[0] < 0:
            raise KeyError("negative")
        return x

    step = lambda _, x: lax.pmean(jax.pure_callback(look, x, x), "i")
    function = jax.jit(along(lambda x: lax.fori_loop(0, 3, step, x)))
    for device in 0, 3:
        with pytest.raises(jax.errors.JaxRuntimeError, match="negative") as caught:
            function(jnp.asarray(X).at[2 * device].set(-1))
        assert isinstance(caught.value.__cause__, KeyError)
        assert function(X).tolist() == [3, 4] * 4
    with jax.checking("nan"), pytest.raises(FloatingPointError, match=r"test_devices\.py"):
        along(lambda x: lax.psum(jnp.sqrt(5 - x), "i"))(X)


def test_checkify_callbacks_explain_and_export_work_through_a_map():
    def checked(x):
        checkify.check(x[0] < 3, "{} is too large", x[0])
        return x

    assert checkify.checkify(along(checked))(X)[0].get().startswith("4.0 is too large")
    assert checkify.checkify(along(checked))(X / 9)[0].get() is None
    with jax.enable_x64():
        assert along(lambda x: jax.pure_callback(np.exp, x, x))(np.arange(4.0)).dtype == np.float64
    mapped, whole, args = both(CASES["halo"])
    assert "map over devices" in [kernel.kind for kernel in jax.explain(mapped, *args).kernels]
    stored = jax.export.export(jax.jit(mapped))(*args).serialize()
    assert_close(jax.export.deserialize(stored).call(*args), whole(*args))


def test_ctrl_c_stops_devices_that_would_never_end():
    for running in 0, 3:
        test = lambda x, running=running: (lax.axis_index("i") == running) & (x[0] < 100)
        endless = jax.jit(along(lambda x, test=test: lax.psum(lax.while_loop(test, jnp.cos, x), "i")))
        endless(X + 100)
        # A process that a script starts in the background ignores SIGINT itself.
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            endless(X)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("other", [lambda x: x, lambda x: lax.psum(x[:1], "i") + x])
def test_devices_that_miss_a_collective_raise(other):
    with pytest.raises(RuntimeError, match="did not all reach the same collective"):
        along(lambda x: lax.cond(x[0] > 3, lambda x: lax.psum(x, "i"), other, x))(X)


@pytest.mark.parametrize(
    "call, error, text",
    [
        (
            lambda: along(jnp.sin)(X[:7]),
            ValueError,
            r"argument x .*axis 0 is not evenly divisible by the 4 devices",
        ),
        (lambda: along(jnp.sin, out_specs=P())(X), ValueError, "may differ between the devices along 'i'"),
        (lambda: along(jnp.sum)(X), ValueError, "too long"),
        (lambda: along(jnp.sin, P("k"))(X), ValueError, "Name only the axes"),
        (lambda: along(jnp.sin, "i")(X), TypeError, "no PartitionSpec"),
        (lambda: along(jnp.sin, (P(), P()))(X), ValueError, "tree prefix"),
        (
            lambda: jax.shard_map(jnp.sin, mesh=line(), out_specs=P())(X),
            TypeError,
            "needs an entry in in_specs",
        ),
        (lambda: along(lambda x: lax.psum(x, "k"))(X), NameError, "unbound axis name: k"),
        (lambda: along(lambda x: lax.pcast(x, "i", to="unreduced"))(X), NotImplementedError, "unreduced"),
        (lambda: line(7), ValueError, "requires 7 devices, but has 6"),
        (lambda: jax.pmap(jnp.sin)(X), ValueError, "requires 8 devices, but has 6"),
        (lambda: jax.pmap(jnp.add)(X[:2], X[:3]), ValueError, "pmap got inconsistent sizes"),
        (lambda: jax.pmap(jnp.sin, devices=jax.devices()[:2])(X[:3]), ValueError, "one member to each"),
    ],
)
def test_refuses(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_the_flag_of_xla_gives_devices_and_a_fork_keeps_them():
    program = """
import os, jax, numpy as np
total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
assert jax.device_count() == 40 and total(np.ones(40))[0] == 40
if not os.fork():
    os._exit(int(total(np.ones(40))[0]))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 40
"""
    variables = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=40"}
    subprocess.run([sys.executable, "-m", "pullback", "-c", program], env=variables, check=True, timeout=120)
