"""equinox: stateful layers, ensembles, run-time errors, serialisation, staging and the internal loops."""

import io
import unittest

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np

keys = jax.random.split(jax.random.key(0), 4)
images = jax.random.normal(keys[0], (8, 2, 6, 6))


class Net(eqx.Module):
    layers: eqx.nn.Sequential

    def __init__(self, key):
        convolution, pool = eqx.nn.Conv2d(2, 3, 3, key=key), eqx.nn.MaxPool2d(2, 2)
        self.layers = eqx.nn.Sequential([convolution, pool, eqx.nn.BatchNorm(3, "batch", mode="batch")])


net, state = eqx.nn.make_with_state(Net)(keys[1])
batched = jax.vmap(net.layers, (0, None), (0, None), axis_name="batch")
normalised, state = jax.jit(batched)(images, state)
np.testing.assert_allclose(np.std(normalised, (0, 2, 3)), 1, atol=1e-3)

file = io.BytesIO()
eqx.tree_serialise_leaves(file, net)
file.seek(0)
blank, _ = eqx.filter_eval_shape(eqx.nn.make_with_state(Net), keys[2])
assert eqx.tree_equal(eqx.tree_deserialise_leaves(file, blank).layers[0], net.layers[0])

ensemble = eqx.filter_vmap(lambda key: eqx.nn.GRUCell(2, 3, key=key))(keys)
hidden = eqx.filter_vmap(lambda cell: cell(jnp.ones(2), jnp.zeros(3)))(ensemble)
np.testing.assert_allclose(hidden[3], eqx.nn.GRUCell(2, 3, key=keys[3])(jnp.ones(2), jnp.zeros(3)), rtol=1e-5)
assert eqx.filter_pmap(lambda x, name: x + len(name))(jnp.ones(1), "ab").tolist() == [3]
compiled = eqx.filter_jit(lambda x, name: x * len(name)).lower(jnp.ones(()), "ab").compile()
assert compiled(jnp.full((), 4, float), "ab") == 8

root = eqx.filter_jit(eqx.filter_vmap(lambda x: jnp.sqrt(eqx.error_if(x, x < 0, "negative input"))))
assert root(jnp.array([4.0, 9.0])).tolist() == [2, 3]
with unittest.TestCase().assertRaisesRegex(eqx.EquinoxRuntimeError, "negative input"):
    root(jnp.array([4.0, -9.0]))


def doubled_until_large(x, kind):
    return eqxi.while_loop(lambda x: x < 10, lambda x: 2 * x, x, max_steps=16, kind=kind)


for kind in ("checkpointed", "bounded"):
    slopes = jax.jit(jax.vmap(jax.grad(doubled_until_large), (0, None)), static_argnums=1)
    assert slopes(jnp.array([1.0, 3.0, 20.0]), kind).tolist() == [16, 4, 1]

separate = eqxi.noinline(lambda x: jnp.sin(x) * x)
slopes = jax.jit(jax.vmap(jax.grad(separate)))(jnp.array([0.5, 2.0]))
np.testing.assert_allclose(slopes, np.sin([0.5, 2]) + np.cos([0.5, 2]) * [0.5, 2], rtol=1e-5)
finalised = eqxi.finalise_fn(lambda x: jax.nn.relu(eqxi.unvmap_max(x).astype(float)))
assert finalised(jnp.array([1, 5])) == 5
print("ok")
