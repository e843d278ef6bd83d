"""Trains a small network with each batch split over the devices, and compares that with one device.

python -m pullback examples/data_parallel.py --threads 2
mpiexec -n 2 python -m pullback examples/data_parallel.py
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

WIDTHS = (32, 256, 256, 1)


def start(rows):
    """Return the first weights and the data, which are the same in every process."""
    normal = np.random.default_rng(0).standard_normal
    layers = [(normal((a, b), "f") / a**0.5, np.zeros(b, "f")) for a, b in zip(WIDTHS, WIDTHS[1:])]
    x = normal((rows, WIDTHS[0]), "f")
    return layers, x, np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3]


def loss(layers, x, y):
    for w, b in layers[:-1]:
        x = jnp.tanh(x @ w + b)
    return jnp.mean((x @ layers[-1][0] + layers[-1][1] - y) ** 2)


def train(loss, steps, layers, x, y):
    def step(layers, _):
        value, gradients = jax.value_and_grad(loss)(layers, x, y)
        return jax.tree.map(lambda w, gradient: w - 0.02 * gradient, layers, gradients), value

    return lax.scan(step, layers, length=steps)


def train_on(mesh, steps):
    """The weights are the same on all devices, so `grad` sums their gradients over those by itself."""
    shared_loss = lambda *args: lax.pmean(loss(*args), "batch")
    in_specs = P(), P("batch"), P("batch")
    on_one_device = lambda *args: train(shared_loss, steps, *args)
    return jax.jit(jax.shard_map(on_one_device, mesh=mesh, in_specs=in_specs, out_specs=P()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, help="so many devices in this process, instead of MPI")
    if threads := parser.parse_args().threads:
        jax.config.update("jax_num_cpu_devices", threads)
    else:
        jax.distributed.initialize()
    mesh = jax.make_mesh((jax.device_count(),), ("batch",))
    layers, x, y = start(rows=256 * mesh.size)
    batch = jax.device_put((x, y), jax.NamedSharding(mesh, P("batch")))
    _, losses = train_on(mesh, 100)(layers, *batch)
    _, alone = train(loss, 100, layers, x, y)
    np.testing.assert_allclose(losses, alone, rtol=1e-4)
    if jax.process_index() == 0:
        print(f"On {mesh.size} devices the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, as on one.")


if __name__ == "__main__":
    main()
