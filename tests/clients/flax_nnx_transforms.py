"""flax.nnx: stacked layers, state through control flow, surgery, checks and a one-device mesh."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.experimental import checkify

x = jax.random.normal(jax.random.key(0), (3, 4))


@nnx.vmap
def make_layers(key):
    return nnx.Linear(4, 4, rngs=nnx.Rngs(key))


@nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
@nnx.remat
def forward(x, layer):
    return jnp.tanh(layer(x))


layers, expected = make_layers(jax.random.split(jax.random.key(1), 5)), np.asarray(x)
for kernel in np.asarray(layers.kernel[...]):
    expected = np.tanh(expected @ kernel)
np.testing.assert_allclose(forward(x, layers), expected, atol=1e-5)


class Counter(nnx.Module):
    def __init__(self):
        self.count = nnx.Variable(jnp.array(0))

    def add(self, amount):
        checkify.debug_check(amount > 0, "cannot add {}", amount)
        self.count[...] += amount


@nnx.jit
def count_up(counter, is_large):
    nnx.cond(is_large, lambda c: c.add(jnp.array(10)), lambda c: c.add(jnp.array(1)), counter)
    nnx.fori_loop(1, 4, lambda i, c: c.add(i) or c, counter)


counter = Counter()
count_up(counter, True)
count_up(counter, False)
assert counter.count[...] == 23
error, _ = nnx.checkify(Counter.add)(counter, jnp.array(-3))
assert "cannot add -3" in error.get() and counter.count[...] == 20

abstract = nnx.eval_shape(lambda: nnx.Linear(4, 2, rngs=nnx.Rngs(0)))
graph, state = nnx.split(abstract)
nnx.replace_by_pure_dict(state, {"kernel": jnp.ones((4, 2)), "bias": jnp.zeros(2)})
adapted = nnx.LoRA(4, 1, 2, base_module=nnx.merge(graph, state), rngs=nnx.Rngs(0))
np.testing.assert_allclose(adapted(x)[:, 0], np.sum(x, 1), rtol=1e-5)
grads = nnx.grad(lambda model: model(x).sum(), argnums=nnx.DiffState(0, nnx.LoRAParam))(adapted)
assert set(grads) == {"lora_a", "lora_b"}
np.testing.assert_allclose(grads["lora_b"][...][0, 0], np.sum(x @ adapted.lora_a[...]), rtol=1e-5)

mesh = jax.make_mesh((1,), ("model",), (jax.sharding.AxisType.Auto,))
with jax.set_mesh(mesh):
    initializer = nnx.with_partitioning(nnx.initializers.ones, (None, "model"))
    sharded = nnx.Linear(4, 2, kernel_init=initializer, rngs=nnx.Rngs(0))
    assert sharded.kernel[...].sharding.spec == jax.P(None, "model")
    np.testing.assert_allclose(nnx.jit(lambda model: model(x))(sharded), adapted(x), rtol=1e-5)
print("ok")
