"""The programs that growth.py scales up, run on whichever package `import jax` names."""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from worker import median_call, peak_megabytes, reply


def _data(*shape):
    return jnp.asarray(np.random.default_rng(0).random(shape, dtype=np.float32))


def _chain(equations):
    def function(x):
        for _ in range(equations // 4):
            x = jnp.sin(x) * 0.5 + x * 0.5
        return x

    return function, _data(64)


def _chain_grad(equations):
    function, x = _chain(equations * 2 // 5)  # The backward pass brings the rest.
    return jax.grad(lambda x: function(x).sum()), x


def _leaves(equations):
    leaves = [_data(8 + k % 5) for k in range(equations // 4)]
    return lambda leaves: [x - 0.1 * x / jnp.sum(x) for x in leaves], leaves


def _layers(equations):
    def function(w):
        x = w
        for _ in range(equations // 3):
            x = jnp.tanh(x @ w) - x
        return x

    return function, _data(16, 16)


def _recurrence(x):
    return jax.lax.scan(lambda state, row: (jnp.tanh(0.5 * state + row), None), x[0], x)[0].sum()


PROGRAMS = {
    "chain": _chain,
    "chain_grad": _chain_grad,
    "leaves": _leaves,
    "layers": _layers,
    "elementwise": lambda n: (lambda x: jnp.exp(jnp.sin(x)) * x, _data(n)),
    "softmax": lambda n: (jax.nn.softmax, _data(n // 500, 500)),
    "matmul": lambda n: (lambda pair: pair[0] @ pair[1], (_data(n // 200, 200), _data(200, 200))),
    "sort": lambda n: (jnp.sort, _data(n)),
    "scan": lambda n: (_recurrence, _data(n, 16)),
    "scan_grad": lambda n: (jax.grad(_recurrence), _data(n, 16)),
}


def measure(name: str, size: int) -> None:
    jax.block_until_ready(jax.jit(lambda x: x + 1)(_data(3)))
    idle = peak_megabytes()
    function, argument = PROGRAMS[name](size)
    start = time.perf_counter()
    jax.make_jaxpr(lambda x: function(x))(argument)  # The wrapper keeps jit from reusing this trace.
    traced = time.perf_counter()
    compiled = jax.jit(function)
    call = lambda: jax.block_until_ready(compiled(argument))
    call()
    first = time.perf_counter() - traced
    steady = min(median_call(call) for _ in range(3))
    reply(trace=traced - start, first=first, steady=steady, memory=peak_megabytes() - idle)


if __name__ == "__main__":
    measure(*json.loads(input()))
    sys.stdin.read()
