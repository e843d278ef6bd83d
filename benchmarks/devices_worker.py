"""The programs that devices.py times, on threads or under mpiexec. Process 0 prints a step's seconds."""

import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import data_parallel  # noqa: E402
import heat_halo  # noqa: E402


def _mesh(name):
    return jax.make_mesh((jax.device_count(),), (name,), (jax.sharding.AxisType.Auto,))


def _split(x, mesh):
    return jax.device_put(x, jax.NamedSharding(mesh, P(*mesh.axis_names)))


def training():
    """A batch of 2,048 in all."""
    (layers, *batch), mesh = data_parallel.start(2048), _mesh("batch")
    return data_parallel.train_on(mesh, 50), (layers, *_split(batch, mesh)), 50


def heat():
    """A plate of 512 by 512 in all."""
    mesh = _mesh("strips")
    return heat_halo.diffuse_on(mesh, 2000), (_split(heat_halo.start(512, 512), mesh), 0.2), 2000


def oscillators():
    """An ensemble of 8,192 pendulums, coupled through their mean."""

    def step(_, state):
        def swing(_, state):
            return state[0] + 0.01 * state[1], state[1] - 0.01 * jnp.sin(state[0] - centre)

        centre = lax.pmean(state[0].mean(), "i")
        return lax.fori_loop(0, 100, swing, state)

    mesh, run = _mesh("i"), lambda x: lax.fori_loop(0, 200, step, (x, x))[0]
    mapped = jax.shard_map(run, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    return jax.jit(mapped), (_split(np.linspace(0, 1, 8192, dtype="f"), mesh),), 200


def small_psum():
    """Four numbers a device, in a loop inside the map."""
    mesh, run = (
        _mesh("i"),
        lambda x: lax.fori_loop(0, 10_000, lambda _, x: 0.1 * lax.psum(x, "i") + 0.5 * x, x),
    )
    mapped = jax.shard_map(run, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    return jax.jit(mapped), (_split(np.ones(4 * mesh.size, "f"), mesh),), 10_000


def map_in_a_loop():
    """The same, with the loop outside the map."""
    mesh = _mesh("i")
    step = jax.shard_map(
        lambda x: 0.1 * lax.psum(x, "i") + 0.5 * x, mesh=mesh, in_specs=P("i"), out_specs=P("i")
    )
    run = jax.jit(lambda x: lax.fori_loop(0, 10_000, lambda _, x: step(x), x))
    return run, (_split(np.ones(4 * mesh.size, "f"), mesh),), 10_000


def pmap_calls():
    """The same, with a call from Python for each step."""
    step = jax.pmap(lambda x: 0.1 * lax.psum(x, "i") + 0.5 * x, "i")

    def run(x):
        for _ in range(1000):
            x = step(x)
        return x

    return run, (np.ones((jax.local_device_count(), 4), "f"),), 1000


def main(name, threads):
    if threads:
        jax.config.update("jax_num_cpu_devices", threads)
    else:
        jax.distributed.initialize()
    (function, args, steps), times = globals()[name](), []
    for _ in range(26):
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start)
    if jax.process_index() == 0:
        print(min(times) / steps)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
