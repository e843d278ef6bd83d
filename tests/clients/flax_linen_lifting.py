"""flax.linen: lifted scan, remat and vmap, a recurrent network, cached attention and serialisation."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization

key = jax.random.key(0)
tokens = jax.random.randint(key, (2, 5), 0, 7)
embedded, _ = nn.Embed(7, 4).init_with_output(key, tokens)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        self.sow("intermediates", "size", jnp.abs(x).mean())
        return x + jnp.tanh(nn.Dense(4)(x)), None


axes = {"params": 0, "intermediates": 0}
stack = nn.scan(nn.remat(Block), variable_axes=axes, split_rngs={"params": True}, length=3)()
params = stack.init(key, embedded, None)["params"]


def by_hand(params):
    x = embedded
    for kernel, bias in zip(params["Dense_0"]["kernel"], params["Dense_0"]["bias"], strict=True):
        x = x + jnp.tanh(x @ kernel + bias)
    return x.sum()


lifted = jax.jit(jax.grad(lambda params: stack.apply({"params": params}, embedded, None)[0].sum()))
jax.tree.map(
    lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), lifted(params), jax.grad(by_hand)(params)
)
_, sown = stack.apply({"params": params}, embedded, None, mutable="intermediates")
assert sown["intermediates"]["size"][0].shape == (3,)
restored = serialization.from_bytes(params, serialization.to_bytes(params))
jax.tree.map(np.testing.assert_array_equal, restored, params)

heads = nn.vmap(nn.Dense, in_axes=None, variable_axes={"params": 0}, split_rngs={"params": True}, axis_size=3)
outputs, variables = heads(2).init_with_output(key, embedded)
np.testing.assert_allclose(outputs[1], embedded @ variables["params"]["kernel"][1], atol=1e-6)

recurrent = nn.RNN(nn.OptimizedLSTMCell(3), return_carry=True)
((_, last), states), _ = recurrent.init_with_output(key, embedded, seq_lengths=jnp.array([5, 2]))
np.testing.assert_array_equal(last, jnp.stack([states[0, 4], states[1, 1]]))

decoder = nn.MultiHeadDotProductAttention(num_heads=2, decode=True)
variables = decoder.init(key, embedded)
whole = decoder.clone(decode=False).apply(variables, embedded, mask=nn.make_causal_mask(tokens))
decode = jax.jit(lambda variables, x: decoder.apply(variables, x, mutable=["cache"]))
for position in range(5):
    output, cache = decode(variables, embedded[:, position : position + 1])
    variables = {**variables, **cache}
    np.testing.assert_allclose(output[:, 0], whole[:, position], atol=1e-5)
print("ok")
