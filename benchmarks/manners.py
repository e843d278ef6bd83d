"""Measures how pullback behaves in a process: `python benchmarks/manners.py [PATTERN ...]`.

`ctrl_c.*` gives the longest wait for Ctrl-C, by the clock and in the caller's own processor time, which other
processes do not lengthen. `memory.*` gives the growth of the resident size, and `chain.*` the time of a first
call. Each runs in a new process with an empty cache. tests/test_process.py runs the same programs, smaller.
"""

import contextlib
import fnmatch
import gc
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pullback
import pullback.numpy as jnp
from pullback import jit, lax, vmap

_TICK_SECONDS = 0.005


def _ones(*shape: int, dtype: Any = np.float32) -> Any:
    return jnp.asarray(np.ones(shape, dtype))


def _forever(x: Any) -> Any:
    return lax.while_loop(lambda x: jnp.ravel(x)[0] < 2, jnp.cos, x)


def _counted(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: lax.scan(lambda x, _: (step(x), None), x, length=2**31 - 1)[0]


def _count_up(x: Any) -> Any:
    return lax.while_loop(lambda x: x < 3e5, lambda x: x + 1, x) - 3e5


def _on_devices(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    mesh = pullback.sharding.Mesh(np.array(pullback.devices()), ("i",))
    split = pullback.sharding.PartitionSpec("i")
    return pullback.shard_map(function, mesh=mesh, in_specs=split, out_specs=split)


# Calls that take seconds or for ever, each with the shape of its argument.
LONG_CALLS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "while": (_forever, ()),
    "threaded_while": (_forever, (700, 515)),
    "nested_while": (lambda x: lax.map(_forever, x), (700, 515)),
    "batched_while": (vmap(_forever), (100_000,)),
    "short_inner_loops": (_counted(_count_up), ()),
    "short_loops_in_threads": (_counted(lambda x: lax.map(_count_up, x)), (1000,)),
    "scan": (_counted(jnp.cos), ()),
    "scan_of_products": (_counted(lambda x: jnp.tanh(x @ x)), (200, 200)),
    "scan_of_gathers": (
        _counted(lambda x: x[x.astype(int) * jnp.arange(x.size) * 7919 % x.size]),
        (1 << 22,),
    ),
    "scan_of_solves": (_counted(lambda x: jnp.linalg.inv(x + jnp.eye(len(x)))), (30, 30)),
    "scan_of_eigenvalues": (_counted(lambda x: jnp.linalg.eigh(x + jnp.cos(jnp.diag(x[0])))[1]), (12, 12)),
    "scan_of_sorts": (_counted(lambda x: jnp.sort(jnp.cos(x * jnp.arange(x.size)))), (1000,)),
    "pairs": (lambda x: jnp.cos(x[:, None] * x).sum(), (400_000,)),
    "pairs_of_powers": (lambda x: (x[:, None] ** x).sum(1), (400_000,)),
    "product": (lambda x: x @ x, (7000, 7000)),
    "deep_product": (lambda x: x @ x.T, (2000, 30_000)),
    "integer_product": (lambda x: x.astype(int) @ x.astype(int), (5000, 5000)),
    "batched_product": (lambda x: x @ x, (4, 4000, 4000)),
    "complex_product": (lambda x: (x + 1j) @ (x - 1j), (4000, 4000)),
    "convolution": (lambda x: lax.conv(x, x[:, :, :9, :9], (1, 1), "SAME"), (128, 128, 64, 64)),
    "long_convolution": (lambda x: jnp.convolve(x, x), (1_000_000,)),
    "window": (lambda x: lax.reduce_window(x, -np.inf, lax.max, (500, 500), (1, 1), "SAME"), (2000, 2000)),
    "devices": (lambda x: _on_devices(_forever)(x), (2, 1000)),
    "collectives": (lambda x: _on_devices(_counted(lambda x: jnp.cos(x + lax.psum(x, "i"))))(x), (2, 1000)),
    "one_busy_device": (lambda x: _on_devices(lambda x: _forever(x + 5 - 5 * lax.axis_index("i")))(x), (2,)),
}
EAGER_CALLS = [name for name in LONG_CALLS if name.endswith(("product", "convolution", "window"))]


def switched(name: str) -> Callable[[bool], Any]:
    """Return one compiled function that makes a long call if given True, and gives 7 if given False."""
    function, shape = LONG_CALLS[name]
    total = lambda x: jnp.real(function(x)).sum().astype(x.dtype)
    return partial(jit(lambda x, is_long: lax.cond(is_long, total, lambda x: 7 * x.min(), x)), _ones(*shape))


def chain(equations: int, x: Any) -> Any:
    """Apply this many equations, each to the result of the last."""
    for step in range(equations // 2):
        x = jnp.sin(x) + 1 / (step + 1) ** 3  # Equal steps would share their code.
    return x


def longest_wait(call: Callable[[], object], seconds: float) -> str:
    """Interrupt a call after some seconds. Until then, note how long signals wait for their handler."""
    marks = [(time.perf_counter(), time.thread_time())]

    def handle(*_: object) -> None:
        marks.append((time.perf_counter(), time.thread_time()))
        if marks[-1][0] - marks[0][0] > seconds:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    with contextlib.suppress(KeyboardInterrupt):
        call()
    marks.append((time.perf_counter(), time.thread_time()))
    signal.setitimer(signal.ITIMER_REAL, 0)
    clock, own = np.diff(marks, axis=0).max(axis=0)
    return f"{clock:.3f} s ({own:.3f} s of its own)"


def growth(step: Callable[[int], object], count: int, warm_up: int) -> float:
    """Return the megabytes by which the resident size grows over `count` steps, after a warm-up."""
    sizes = []
    for steps in (range(warm_up), range(warm_up, warm_up + count)):
        for number in steps:
            step(number)
        gc.collect()
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    return (sizes[1] - sizes[0]) / 1e6


def throwaway_compilation(number: int) -> None:
    """Compile, call and drop a program that no earlier step has had."""
    assert jit(lambda x: x + number)(1) == number + 1


def varied_calls() -> Callable[[int], object]:
    """Return a step that calls one function with an array, a NumPy array, a number and a tree by turns."""
    function = jit(lambda tree: (pullback.tree.map(jnp.sin, tree), jnp.ones(9000)))
    arguments = [_ones(3), np.ones(3, np.float32), 1.0, {"a": _ones(2, 2).T, "b": [1]}]
    return lambda number: function(arguments[number % 4])


def _compiled_wait(name: str) -> str:
    call = switched(name)
    call(False)
    return longest_wait(partial(call, True), 0.5)


def _eager_wait(name: str) -> str:
    function, shape = LONG_CALLS[name]
    return longest_wait(partial(function, _ones(*shape)), 0.8)


def _compilation_wait(equations: int) -> str:
    return longest_wait(lambda: jit(pullback.grad(partial(chain, equations)))(1.0), np.inf)


def _first_call(function: Callable[[Any], Any]) -> str:
    start = time.perf_counter()
    jit(function)(1.0)
    return f"{time.perf_counter() - start:.1f} s"


MEASUREMENTS: dict[str, Callable[[], str]] = {
    **{f"ctrl_c.jit.{name}": partial(_compiled_wait, name) for name in LONG_CALLS},
    **{f"ctrl_c.eager.{name}": partial(_eager_wait, name) for name in EAGER_CALLS},
    "ctrl_c.compiling": partial(_compilation_wait, 10_000),
    "memory.compilations": lambda: f"{growth(throwaway_compilation, 10_000, 300):.1f} MB over 10,000",
    "memory.calls": lambda: f"{growth(varied_calls(), 1_000_000, 1000):.1f} MB over 1,000,000",
    "chain.value": partial(_first_call, partial(chain, 100_000)),
    "chain.gradient": partial(_first_call, pullback.grad(partial(chain, 100_000))),
}


def main(patterns: list[str]) -> None:
    """Print the measurements whose names match, or all."""
    for name in MEASUREMENTS:
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns or ["*"]):
            print(f"{name:36}", end="", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run(
                    [sys.executable, "-c", f"import manners; print(manners.MEASUREMENTS[{name!r}]())"],
                    cwd=Path(__file__).parent,
                    env=os.environ | {"PULLBACK_CACHE_DIR": folder, "JAX_NUM_CPU_DEVICES": "2"},
                    check=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:])
