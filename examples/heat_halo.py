"""Solves the heat equation on strips of a plate, one for each device, and compares that with one device.

python -m pullback examples/heat_halo.py --threads 2
mpiexec -n 2 python -m pullback examples/heat_halo.py
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax.experimental import multihost_utils


def start(rows, columns):
    """Return a hot spot."""
    y, x = np.ogrid[-1 : 1 : rows * 1j, -1 : 1 : columns * 1j]
    return np.exp(-20 * (x**2 + (y - 0.1) ** 2)).astype("f")


def diffuse(halo, steps, u, rate):
    """Take explicit steps. `halo(u)` gives the rows above and below `u`; the plate's edges are cold."""

    def step(_, u):
        above, below = halo(u)
        tall, wide = jnp.concatenate([above, u, below]), jnp.pad(u, [(0, 0), (1, 1)])
        return u + rate * (tall[:-2] + tall[2:] + wide[:, :-2] + wide[:, 2:] - 4 * u)

    return lax.fori_loop(0, steps, step, u)


def cold_edges(u):
    return jnp.zeros_like(u[:1]), jnp.zeros_like(u[:1])


def neighbours(u):
    """The first and the last strip each lack a neighbour, and get zeros."""
    down = [(strip, strip + 1) for strip in range(lax.axis_size("strips") - 1)]
    return lax.ppermute(u[-1:], "strips", down), lax.ppermute(u[:1], "strips", [pair[::-1] for pair in down])


def diffuse_on(mesh, steps):
    on_one_device = lambda u, rate: diffuse(neighbours, steps, u, rate)
    return jax.jit(
        jax.shard_map(on_one_device, mesh=mesh, in_specs=(P("strips"), P()), out_specs=P("strips"))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, help="so many devices in this process, instead of MPI")
    if threads := parser.parse_args().threads:
        jax.config.update("jax_num_cpu_devices", threads)
    else:
        jax.distributed.initialize()
    mesh = jax.make_mesh((jax.device_count(),), ("strips",))
    whole, solve = start(64 * mesh.size, 100), diffuse_on(mesh, 200)
    strips = jax.device_put(whole, jax.NamedSharding(mesh, P("strips")))
    found = multihost_utils.process_allgather(solve(strips, 0.2), tiled=True)
    np.testing.assert_allclose(found, diffuse(cold_edges, 200, whole, 0.2), atol=1e-6)

    energy = jax.shard_map(
        lambda u: lax.psum((u**2).sum(), "strips"), mesh=mesh, in_specs=P("strips"), out_specs=P()
    )
    slope = jax.grad(lambda rate: energy(solve(strips, rate)))(0.2)
    alone = jax.grad(lambda rate: (diffuse(cold_edges, 200, whole, rate) ** 2).sum())(0.2)
    np.testing.assert_allclose(slope, alone, rtol=1e-3)
    if jax.process_index() == 0:
        print(f"On {mesh.size} devices the peak is {found.max():.4f} and the slope {slope:.1f}, as on one.")


if __name__ == "__main__":
    main()
