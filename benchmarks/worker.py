"""Runs one workload in this process, on whichever package `import jax` names.

Started by run.py. Replies are JSON lines on stdout; each line on stdin asks for one timing.
"""

import importlib.util
import json
import os
import resource
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

SLICE_SECONDS = 0.1
BATCH_SECONDS = 1e-3


# Replies get a descriptor of their own, so that nothing a workload prints is taken for one.
REPLIES = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def reply(**figures: float | str) -> None:
    print(json.dumps(figures), file=REPLIES, flush=True)


def digest(leaves: list) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8)) for leaf in leaves]


def save(path: Path, leaves: list) -> None:
    """Stores each leaf under its position and dtype; npz cannot hold bfloat16, so that is widened."""
    arrays = map(np.asarray, leaves)
    np.savez(
        path, **{f"{i} {a.dtype}": a.astype("f4") if a.dtype.kind == "V" else a for i, a in enumerate(arrays)}
    )


def timed(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def median_call(call: Callable[[], object]) -> float:
    """Median time of a call over one slice; short calls are timed in batches."""
    repeats = max(1, int(BATCH_SECONDS / timed(call, 1)))
    deadline = time.perf_counter() + SLICE_SECONDS
    samples = [timed(call, repeats)]
    while time.perf_counter() < deadline:
        samples.append(timed(call, repeats))
    return statistics.median(samples)


def main(module_path: Path, name: str, results_path: Path) -> None:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", name.endswith("_f64"))
    spec = importlib.util.spec_from_file_location(f"workloads_{module_path.stem}", module_path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    # Start-up belongs to the import figure, not to each workload's first call.
    jax.block_until_ready(jax.jit(lambda x: x + 1)(jnp.asarray(np.zeros(3, np.float32))))

    fn, args = getattr(module, name)(np.random.default_rng(0))
    args = jax.tree.map(lambda a: jnp.asarray(a) if isinstance(a, np.ndarray) else a, args)
    if (device := jax.devices()[0]).platform == "gpu":
        args = jax.tree.map(lambda a: jax.device_put(a, device) if isinstance(a, jax.Array) else a, args)
    jax.block_until_ready(args)

    start = time.perf_counter()
    result = jax.block_until_ready(fn(*args))
    first = time.perf_counter() - start
    leaves = jax.tree.leaves(result)
    save(results_path, leaves)
    bits = digest(leaves)
    # Waiting on one leaf directly keeps the tree walk out of microsecond timings.
    wait = type(result).block_until_ready if leaves[0] is result else jax.block_until_ready
    del result, leaves
    reply(first=first, package="jaxlib" if "jaxlib" in sys.modules else "pullback")

    for _ in sys.stdin:
        steady = median_call(lambda: wait(fn(*args)))
        reply(steady=steady, memory=peak_megabytes(), same=digest(jax.tree.leaves(fn(*args))) == bits)


def peak_megabytes() -> float:
    # Linux carries ru_maxrss over from the parent process, so read this process's own peak.
    status = Path(f"/proc/{os.getpid()}/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
