"""Tell four stripe directions apart with a Linen CNN that uses batch norm and dropout."""

import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState

rng = np.random.default_rng(5)


def stripes(count):
    labels = rng.integers(4, size=count)
    angle = (labels * np.pi / 4)[:, None, None]
    row, col = np.mgrid[:12, :12]
    wave = np.sin(1.3 * (row * np.cos(angle) + col * np.sin(angle)) + rng.uniform(0, 7, (count, 1, 1)))
    return (wave + 0.5 * rng.normal(size=wave.shape))[..., None].astype(np.float32), labels


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        x = nn.Conv(8, (3, 3))(x)
        x = nn.relu(nn.BatchNorm(use_running_average=not training, momentum=0.9)(x))
        x = nn.max_pool(x, (2, 2), strides=(2, 2))
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x))
        x = nn.avg_pool(x, (2, 2), strides=(2, 2)).reshape(len(x), -1)
        return nn.Dense(4)(nn.Dropout(0.1, deterministic=not training)(x))


class State(TrainState):
    batch_stats: dict


@jax.jit
def train(state, images, labels):
    def loss(params):
        logits, changed = state.apply_fn(
            {"params": params, "batch_stats": state.batch_stats},
            images,
            True,
            mutable=["batch_stats"],
            rngs={"dropout": jax.random.fold_in(jax.random.key(1), state.step)},
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), changed

    grads, changed = jax.grad(loss, has_aux=True)(state.params)
    return state.apply_gradients(grads=grads, batch_stats=changed["batch_stats"])


model = Classifier()
variables = model.init(jax.random.key(0), jnp.zeros((1, 12, 12, 1)), False)
fresh = state = State.create(apply_fn=model.apply, tx=optax.adam(5e-3), **variables)
for _ in range(120):
    state = train(state, *stripes(32))

state = flax.serialization.from_bytes(fresh, flax.serialization.to_bytes(state))
images, labels = stripes(400)
logits = model.apply({"params": state.params, "batch_stats": state.batch_stats}, images, False)
accuracy = float(np.mean(logits.argmax(-1) == labels))
assert int(state.step) == 120 and accuracy > 0.97, accuracy
print(f"ok {accuracy:.4f}")
