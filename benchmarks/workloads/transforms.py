"""The cost of leaving compiled code for Python, and of tracing and differentiating a long function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def callback_in_loop(rng):
    """A scan of 1,000 steps, each of which calls NumPy on eight elements."""

    def step(state, kick):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((8,), np.float32), 0.5 * state + kick), None

    kicks = rng.standard_normal((1000, 8), dtype=np.float32)
    return jax.jit(lambda kicks: lax.scan(step, kicks[0], kicks)[0]), (kicks,)


def trace_gradient(rng):
    """Tracing the gradient of an unrolled recurrence, to a jaxpr of 5,000 equations. Nothing is compiled."""

    def fn(x, weights):
        def loss(x, weights):  # A new function each time, so that no cache has its trace.
            for _ in range(556):  # Nine equations a step.
                x = jnp.sin(x * weights) + x
            return jnp.sum(x)

        jaxpr = jax.make_jaxpr(jax.grad(loss, (0, 1)))(x, weights)
        return jnp.asarray(round(len(jaxpr.eqns), -2))

    return fn, tuple(rng.standard_normal((2, 8), dtype=np.float32))
