"""Meshes, shardings, pmap and shard_map on one device. Texts and attributes are JAX 0.12.2's."""

import copy
import pickle

import numpy as np
import pytest

import pullback as jax
import pullback.numpy as jnp
from pullback import P, lax
from pullback.compat.jax.experimental.pjit import pjit
from pullback.compat.jax.experimental.shard_map import shard_map
from pullback.experimental import mesh_utils, multihost_utils
from pullback.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, SingleDeviceSharding, auto_axes

MESH = Mesh(mesh_utils.create_device_mesh((1, 1)), ("a", "b"))
ROWS = NamedSharding(MESH, P("a", None))
WIDE = NamedSharding(AbstractMesh((2, 3), ("a", "b")), P(None, ("a", "b")))
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "value, text",
    [
        (P("a", ["b", "c"], None, (), ("d",)), "P('a', ('b', 'c'), None, None, 'd')"),
        (P("a") + ("b",) + P(P.UNCONSTRAINED), "P('a', 'b', UNCONSTRAINED)"),
        (MESH, "Mesh('a': 1, 'b': 1, axis_types=(Auto, Auto))"),
        (jax.typeof(X).sharding, "NamedSharding(mesh=AbstractMesh((), axis_types=()), spec=P(None, None))"),
        (jnp.ones(2).sharding, "SingleDeviceSharding(device=CpuDevice(id=0), memory_kind=device)"),
    ],
)
def test_prints_as_in_jax_and_survives_copying(value, text):
    assert str(value) == text
    for twin in (copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert twin == value and hash(twin) == hash(value)


def test_an_abstract_mesh_may_have_any_size():
    assert WIDE.shard_shape((5, 12, 7)) == (5, 2, 7) and not WIDE.is_fully_replicated
    assert WIDE.update(spec=[None]).is_fully_replicated and WIDE.num_devices == 6


def test_an_array_reports_where_it_was_placed():
    x = jnp.asarray(X)
    for placed in (
        jax.device_put({"x": x}, {"x": ROWS})["x"],
        lax.with_sharding_constraint(x, ROWS),
        jax.reshard(x, ROWS),
        jax.make_array_from_callback(X.shape, ROWS, X.__getitem__),
        auto_axes(jnp.abs)(x, out_sharding=ROWS),
        jax.jit(lambda x: (x, 1), out_shardings=(ROWS, None))(x)[0],
    ):
        assert placed.sharding == ROWS and placed.committed and placed.devices() == ROWS.device_set
        np.testing.assert_array_equal(jax.jit(jnp.negative)(placed), -X)
    assert x.sharding == SingleDeviceSharding(jax.devices()[0]) and not x.committed
    [shard] = x.addressable_shards
    np.testing.assert_array_equal(X[shard.index], shard.data)


def test_the_current_mesh_is_seen_by_traced_code():
    axes = jax.jit(lambda: len(jax.get_abstract_mesh().axis_names))
    assert axes() == 0
    with jax.set_mesh(jax.make_mesh((1,), ("data",))):
        assert axes() == 1 and jax.get_mesh().axis_types == (AxisType.Explicit,)
        assert jax.device_put(X, P("data")).sharding.spec == P("data")
    with MESH:
        assert lax.with_sharding_constraint(X, P("a", None)).sharding == ROWS
    assert axes() == 0 and jax.get_mesh().empty


def test_pmap_maps_over_one_device():
    def f(x, shared, power, scale):
        return lax.psum(x, "i") ** power * scale + shared + lax.axis_index("i"), shared

    mapped = jax.pmap(f, "i", in_axes=(1, None, None), out_axes=(0, None), static_broadcasted_argnums=2)
    found, shared = mapped(X[:, :1], 10.0, 2, scale=np.full(1, 2.0))
    assert found.tolist() == [[10, 28]] and shared == 10
    slopes = jax.grad(lambda x: jax.pmap(lambda x: lax.pmean(x**2, "i"), "i")(x).sum())(X[1:])
    np.testing.assert_array_equal(slopes, 2 * X[1:])


def test_shard_map_names_the_axes_of_the_mesh():
    @jax.shard_map(mesh=MESH, in_specs=(P("a", "b"), P()), out_specs=P("a", None))
    def f(x, scale):
        assert jax.get_abstract_mesh().manual_axes == ("a", "b")
        return lax.all_gather(lax.psum(x * x, ("a", "b")), "b", axis=1, tiled=True, to="invarying") * scale

    assert f(X, 2.0).sharding == ROWS
    np.testing.assert_array_equal(jax.jit(f)(X, 2.0), 2 * X * X)
    np.testing.assert_array_equal(jax.grad(lambda x: f(x, 2.0).sum())(X), 4 * X)


def test_the_older_spellings_work_and_warn():
    with pytest.deprecated_call():
        assert pjit(jnp.abs, None, ROWS)(X).sharding == ROWS
    with pytest.deprecated_call():
        assert shard_map(lambda x: lax.psum(x.sum(), "a"), MESH, P("a"), P())(X) == 15


def test_one_process_agrees_with_itself():
    assert multihost_utils.process_allgather(X).shape == (1, 2, 3)
    assert multihost_utils.process_allgather([X, 1.0], tiled=True)[1].shape == (1,)
    np.testing.assert_array_equal(multihost_utils.broadcast_one_to_all(jnp.asarray(X)), X)


SEVERAL = "devices, but has 1"


@pytest.mark.parametrize(
    "call, error, text",
    [
        (lambda: jax.pmap(jnp.sin)(X), ValueError, SEVERAL),
        (lambda: jax.make_mesh((2,), ("a",)), ValueError, SEVERAL),
        (lambda: Mesh(jax.devices() * 2, "a"), ValueError, "different devices"),
        (lambda: mesh_utils.create_device_mesh((1, 4)), ValueError, SEVERAL),
        (lambda: jax.device_put(np.ones((1, 6)), WIDE), ValueError, SEVERAL),
        (lambda: jax.shard_map(jnp.sin, mesh=WIDE.mesh, in_specs=P(), out_specs=P())(X), ValueError, SEVERAL),
        (lambda: Mesh(jax.devices(), ("a", "b")), ValueError, "a different name and a type for each axis"),
        (lambda: NamedSharding(MESH, P("c")), ValueError, "not found in mesh"),
        (lambda: NamedSharding(MESH, P("a", "a")), ValueError, "duplicate entries"),
        (lambda: WIDE.shard_shape((1, 5)), ValueError, "incompatible with its sharding"),
        (lambda: jax.device_put(1.0, ROWS), ValueError, "incompatible with its sharding"),
        (lambda: jax.make_array_from_single_device_arrays((4, 3), ROWS, [X, X]), ValueError, "one array"),
        (lambda: jax.device_put(X, "cpu"), ValueError, "accepts None, a Device"),
        (lambda: lax.with_sharding_constraint(X, P("a")), RuntimeError, "non-empty mesh"),
        (lambda: jax.shard_map(jnp.sin, out_specs=P())(X), ValueError, "needs a mesh"),
        (lambda: jax.pmap(jnp.sin, static_broadcasted_argnums=1)(X), ValueError, "positionally"),
    ],
)
def test_refuses(call, error, text):
    with pytest.raises(error, match=text):
        call()
