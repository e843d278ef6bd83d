"""Separate two spirals with an NNX network whose state is updated in place."""

import jax
import numpy as np
import optax
from flax import nnx

rng = np.random.default_rng(6)


def spirals(count):
    labels = rng.integers(2, size=count)
    radius = rng.uniform(0.3, 2.0, size=count)
    angle = 2.5 * radius + np.pi * labels
    points = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    return (points + 0.04 * rng.normal(size=points.shape)).astype(np.float32), labels


class Network(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(2, 48, rngs=rngs)
        self.norm = nnx.BatchNorm(48, momentum=0.9, rngs=rngs)
        self.drop = nnx.Dropout(0.05, rngs=rngs)
        self.second = nnx.Linear(48, 48, rngs=rngs)
        self.head = nnx.Linear(48, 2, rngs=rngs)

    def __call__(self, x):
        x = self.drop(nnx.relu(self.norm(self.first(x))))
        return self.head(nnx.tanh(self.second(x)))


@nnx.jit
def train(model, optimiser, average, points, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(points), labels).mean()

    value, grads = nnx.value_and_grad(loss)(model)
    optimiser.update(model, grads)
    average.update(values=value)


model = Network(nnx.Rngs(0))
optimiser = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
average = nnx.metrics.Average()
for _ in range(400):
    train(model, optimiser, average, *spirals(128))
assert int(optimiser.step[...]) == 400 and float(average.compute()) < 0.3

model.eval()
structure, state = nnx.split(model)
points, labels = spirals(500)
logits = jax.jit(lambda state, x: nnx.merge(structure, state)(x))(state, points)
accuracy = float(np.mean(logits.argmax(-1) == labels))
assert accuracy > 0.97, accuracy
print(f"ok {accuracy:.4f}")
