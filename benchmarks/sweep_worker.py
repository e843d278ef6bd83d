"""Compiles and times the cases that sweep.py asks for, on whichever package `import jax` names."""

import json
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from sweep_cases import CASES, operand
from worker import reply, timed

SIDES = {"small": 16, "large": 500}
COPIES = 4  # Mapped modes take four operands of half the side, which is the same amount of data.
BATCH_SECONDS = 5e-4
BATCHES = 5
SETTLING_SECONDS = 0.15


def prepare(name: str, mode: str, size: str) -> Callable[[], object] | None:
    """Return the call to time, already run once, or None for the gradient of a discrete function."""
    function, parameters = CASES[name]
    rng, side = np.random.default_rng(0), SIDES[size]
    if mode in ("vmap", "scan"):
        arrays = [np.stack([operand(p, side // 2, rng) for _ in range(COPIES)]) for p in parameters]
    else:
        arrays = [operand(p, side, rng) for p in parameters]
    arrays = [jnp.asarray(array) for array in arrays]

    def loss(*arrays: jax.Array) -> jax.Array:
        # Squaring keeps the gradient of a linear function from being a constant.
        return sum(jnp.sum(y * y) for y in jax.tree.leaves(function(*arrays)) if y.dtype == np.float32)

    if mode == "grad":
        floats = tuple(k for k, array in enumerate(arrays) if array.dtype == np.float32)
        results = jax.tree.leaves(jax.eval_shape(function, *arrays))
        if not floats or all(y.dtype != np.float32 for y in results):
            return None
        run = jax.jit(jax.grad(loss, floats))
    elif mode == "scan":
        run = jax.jit(lambda *xs: jax.lax.scan(lambda _, x: (None, function(*x)), None, xs)[1])
    elif mode == "vmap":
        run = jax.jit(jax.vmap(function))
    else:
        run = jax.jit(function) if mode == "jit" else function
    result = jax.block_until_ready(run(*arrays))
    wait = type(result).block_until_ready if isinstance(result, jax.Array) else jax.block_until_ready
    return lambda: wait(run(*arrays))


def settle(call: Callable[[], object]) -> None:
    """Reach the steady state of an eager call. JAX compiles at the first, and pullback once one is hot."""
    end = time.perf_counter() + SETTLING_SECONDS
    while time.perf_counter() < end:
        call()


def main() -> None:
    for line in sys.stdin:
        request, *case = json.loads(line)
        try:
            if request == "names":
                reply(names=" ".join(CASES))
            elif request == "prepare":
                start = time.perf_counter()
                call = prepare(*case)
                first = time.perf_counter() - start
                if call and "eager" in case:
                    settle(call)
                reply(**({"first": first} if call else {"error": "no gradient"}))
            else:
                repeats = max(1, int(BATCH_SECONDS / timed(call, 1)))
                reply(seconds=min(timed(call, repeats) for _ in range(BATCHES)))
        except Exception as error:  # The sweep reports a failing case and goes on.
            reply(error=f"{type(error).__name__}: {error}".splitlines()[0][:200])


if __name__ == "__main__":
    main()
