"""The programs that features.py times, run on whichever package `import jax` names."""

import io
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from worker import median_call, reply

RANDOM = np.random.default_rng(0)


def _normal(*shape):
    return jnp.asarray(RANDOM.normal(size=shape).astype(np.float32) / np.float32(np.sqrt(shape[0])))


def _steady(function, *args):
    call = lambda: jax.block_until_ready(function(*args))
    call()
    return min(median_call(call) for _ in range(5))


def _network_loss(layers, x, labels):
    for w, b in layers[:-1]:
        x = jnp.tanh(x @ w + b)
    logits = x @ layers[-1][0] + layers[-1][1]
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1))


def _network(batch):
    layers = [(_normal(a, b), _normal(b)) for a, b in [(64, 128), (128, 128), (128, 10)]]
    return layers, _normal(batch, 64), jnp.asarray(RANDOM.integers(0, 10, batch, np.int32))


def _gradient(variant):
    options = {"shapes": [None, "(n, 64)", "(n,)"]} if variant == "symbolic" else {}
    return jax.jit(jax.grad(_network_loss), **options)


def hundred_sizes(variant):
    """The time until the gradient is known for each of 100 batch sizes."""
    jax.block_until_ready(jax.jit(lambda x: x + 1)(_normal(3)))
    batches, gradient = [_network(size) for size in range(1, 500, 5)], _gradient(variant)
    start = time.perf_counter()
    for batch in batches:
        jax.block_until_ready(gradient(*batch))
    return time.perf_counter() - start


def steady_sizes(variant):
    """The geometric mean of the steady times at several batch sizes."""
    gradient = _gradient(variant)
    return float(np.exp(np.mean([np.log(_steady(gradient, *_network(n))) for n in (7, 64, 301, 1000, 4099)])))


def adaptive_ode(variant):
    """The gradient of 16 Van der Pol oscillators, integrated by Bogacki and Shampine's adaptive pair."""
    if variant == "equinox":
        from equinox.internal import while_loop

        loop = lambda *args: while_loop(*args, max_steps=4096, kind="checkpointed")
    else:
        loop = jax.lax.while_loop

    def final_state(damping):
        slope = lambda y: jnp.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])

        def step(state):
            t, y, h = state
            h = jnp.minimum(h, 20 - t)
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + 3 * h / 4 * k2)
            new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            error = h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - slope(new) / 8)
            ratio = jax.lax.stop_gradient(jnp.sqrt(jnp.mean(error**2)) / 1e-5)
            factor = jnp.clip(0.9 * (ratio + 1e-9) ** (-1 / 3), 0.2, 5)
            return jnp.where(ratio < 1, t + h, t), jnp.where(ratio < 1, new, y), h * factor

        start = jnp.float32(0), jnp.ones((2, 16)), jnp.float32(0.01)
        return loop(lambda state: state[0] < 20, step, start)[1].sum()

    return _steady(jax.jit(jax.grad(final_state)), jnp.linspace(0.5, 2, 16))


def thousandth(variant):
    """A smoothed signal through two layers, whole or for a thousandth of its rows."""
    rows, taps, w, v = 100_000, _normal(9), _normal(32, 64), _normal(64, 16)

    def function(x):
        smooth = jax.vmap(lambda column: jnp.convolve(column, taps, "same"), 1, 1)(x)
        result = jax.nn.softmax(jnp.tanh(smooth @ w) @ v)
        return result[500 : 500 + rows // 1000] if variant == "part" else result

    return _steady(jax.jit(function), _normal(rows, 32))


def checked_network(variant):
    """The network's gradient for a batch of 256."""
    if variant == "off":
        return _steady(_gradient(variant), *_network(256))
    with jax.checking("nan", "index"):
        return _steady(_gradient(variant), *_network(256))


def _diffusion(x):
    return jax.lax.fori_loop(0, 200_000, lambda _, x: x + 0.1 * (jnp.roll(x, 1) - x) + 1e-6 * jnp.sin(x), x)


def checked_loop(variant):
    """200,000 steps on 512 values."""
    if variant == "off":
        return _steady(jax.jit(_diffusion), _normal(512))
    with jax.checking("nan", "index"):
        return _steady(jax.jit(_diffusion), _normal(512))


def watched_loop(variant):
    """The same steps, with a bar from the start."""
    if variant == "off":
        return _steady(jax.jit(_diffusion), _normal(512))
    with jax.progress(delay=0, file=io.StringIO()):
        return _steady(jax.jit(_diffusion), _normal(512))


if __name__ == "__main__":
    name, variant = json.loads(input())
    reply(seconds=globals()[name](variant))
    sys.stdin.read()
