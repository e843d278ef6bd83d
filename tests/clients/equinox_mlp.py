"""Fit a smooth surface with an Equinox MLP, save and reload it, and guard its input at run time."""

import io
import logging

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float


class Surface(eqx.Module):
    body: eqx.nn.MLP
    bound: float = eqx.field(static=True)

    def __init__(self, key):
        self.body = eqx.nn.MLP(2, "scalar", 32, 2, activation=jax.nn.gelu, key=key)
        self.bound = 2.0

    def __call__(self, point: Float[Array, "2"]) -> Float[Array, ""]:
        return self.body(point)


def truth(points):
    return np.sin(2 * points[:, 0]) * np.cos(points[:, 1])


rng = np.random.default_rng(3)
train, test = rng.uniform(-1.5, 1.5, size=(2, 256, 2)).astype(np.float32)
optimiser = optax.adamw(optax.cosine_decay_schedule(2e-2, 1000), weight_decay=1e-5)


@eqx.filter_jit
def step(model, state, x, y):
    loss, grads = eqx.filter_value_and_grad(lambda m: jnp.mean((jax.vmap(m)(x) - y) ** 2))(model)
    updates, state = optimiser.update(grads, state, eqx.filter(model, eqx.is_array))
    return eqx.apply_updates(model, updates), state, loss


@eqx.filter_jit
def predict(model, points):
    points = eqx.error_if(points, jnp.abs(points).max() > model.bound, "outside the fitted region")
    return eqx.filter_vmap(model)(points)


model = Surface(jax.random.key(0))
state = optimiser.init(eqx.filter(model, eqx.is_array))
for _ in range(1000):
    model, state, loss = step(model, state, train, truth(train))

saved = io.BytesIO()
eqx.tree_serialise_leaves(saved, model)
saved.seek(0)
reloaded = eqx.tree_deserialise_leaves(saved, eqx.filter_eval_shape(Surface, jax.random.key(9)))
assert eqx.tree_equal(model, reloaded)

error = float(np.mean((predict(reloaded, test) - truth(test)) ** 2))
logging.disable(logging.CRITICAL)
try:
    predict(reloaded, 10 * test)
except eqx.EquinoxRuntimeError as problem:
    assert "outside the fitted region" in str(problem)
else:
    raise AssertionError("the run-time guard did not fire")
assert error < 1e-3, error
print(f"ok {error:.2e}")
