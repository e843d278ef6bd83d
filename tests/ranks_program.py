"""What each process of the MPI tests runs: the function here that the command line names."""

import os
import signal
import sys

import numpy as np
import pytest
from spmd_cases import CASES, assert_close, on_mesh, operands, ring

import pullback as jax
import pullback.numpy as jnp
from pullback import NamedSharding, P, lax
from pullback.experimental import multihost_utils

jax.distributed.initialize()
RANK, SIZE = jax.process_index(), jax.process_count()
# The devices are not in the order of the ranks.
LINE = jax.make_mesh((SIZE,), ("i",), devices=jax.devices()[::-1])
ROWS = NamedSharding(LINE, P("i"))
X = np.arange(6.0 * SIZE, dtype="f").reshape(-1, 3)


def along(function, out_specs=P("i")):  # noqa: B008
    return jax.shard_map(function, mesh=LINE, in_specs=P("i"), out_specs=out_specs)


def fetched(tree):
    return multihost_utils.process_allgather(tree, tiled=True)


def table():
    sizes = 2, SIZE // 2
    mesh, (x, w) = jax.make_mesh(sizes, ("i", "j")), operands(*sizes)
    for case in CASES.values():
        mapped, placed = on_mesh(case, mesh), jax.device_put(x, NamedSharding(mesh, case.x_spec))
        expected, pull = jax.vjp(lambda x, w, case=case: case.whole(x, w, *sizes), x, w)

        def both_ways(x, w, cotangent, mapped=mapped):
            result, pull = jax.vjp(mapped, x, w)
            return result, *pull(cotangent)

        result, by_x, by_w = jax.jit(both_ways)(placed, w, jnp.cos(expected))
        by_x = fetched(by_x) if by_x.committed else by_x
        assert_close((fetched(result), by_x, by_w), (expected, *pull(jnp.cos(expected))))


def flow():
    x, shift = jax.device_put(X, ROWS), along(lambda x: lax.ppermute(x, "i", ring()))
    total = along(lambda x: lax.psum((x**2).sum(), "i"), P())
    [shard] = x.addressable_shards
    assert shard.device == jax.local_devices()[0] and not x.is_fully_addressable and x.shape == X.shape
    assert_close(shard.data, X[shard.index])
    for same in (
        jax.make_array_from_process_local_data(ROWS, shard.data),
        jax.make_array_from_process_local_data(ROWS, X, X.shape),
        jax.make_array_from_callback(X.shape, ROWS, X.__getitem__),
        multihost_utils.host_local_array_to_global_array(shard.data, LINE, P("i")),
        lax.fori_loop(0, SIZE, lambda _, x: shift(x), X),
        lax.while_loop(lambda s: s[0] < SIZE, lambda s: (s[0] + 1, shift(s[1])), (0, x))[1],
        jax.jit(lambda flag: lax.cond(flag, lambda: X, lambda: shift(x)))(True),
        jax.jit(jax.grad(lambda x: (total(x) + total(shift(x))) / 4))(x),
        jax.grad(
            lambda x: total(lax.scan(lambda x, _: (jax.checkpoint(shift)(x), None), x, length=3)[0]) / 2
        )(x),
    ):
        assert same.sharding == ROWS
        assert_close(fetched(same), X)
    assert float(total(x) + 1) == (X**2).sum() + 1
    for use in (
        np.asarray,
        jnp.sin,
        jax.jit(jnp.sum),
        jax.jit(lambda x: shift(x) + 1),
        lambda x: x[0],
        jax.device_get,
    ):
        with pytest.raises(RuntimeError, match="spans processes.*shard_map"):
            use(x)
    with pytest.raises(ValueError, match="Make the two agree"):
        jax.shard_map(jnp.sin, mesh=LINE, in_specs=P(), out_specs=P())(x)
    own = np.float32([RANK + 1])
    assert jax.pmap(lambda x: lax.psum(x, "i") + lax.axis_index("i"), "i")(own) == sum(range(SIZE + 1)) + RANK
    assert jax.grad(lambda x: jax.pmap(lambda x: x**2)(x).sum())(own) == 2 * own
    assert multihost_utils.process_allgather(RANK).tolist() == list(range(SIZE))
    assert multihost_utils.broadcast_one_to_all({"a": RANK}, RANK == 1) == {"a": 1}
    multihost_utils.sync_global_devices("end")
    jax.distributed.shutdown()
    assert jax.device_count() == 1


def talk(x=X, step=lambda x: x):
    return along(lambda x: lax.fori_loop(0, 10**9, lambda _, x: lax.pmean(step(x), "i"), x))(x)


def failing(x):
    return jax.pure_callback(lambda x: {}["absent"] if RANK else x, x, x)


def exception_before():
    talk({}["absent"] if RANK else X)


def exception_inside():
    talk(step=failing)


def exception_caught():
    with pytest.raises(jax.errors.JaxRuntimeError):
        talk(step=failing)


def early_exit():
    talk(sys.exit() if RANK else X)


def other_shapes():
    talk(X[:, : 1 + RANK])


def interrupt():
    talk(step=lambda x: jax.debug.callback(lambda: RANK and os.kill(os.getpid(), signal.SIGUSR1)) or x)


signal.signal(signal.SIGUSR1, signal.default_int_handler)
globals()[sys.argv[1]]()
