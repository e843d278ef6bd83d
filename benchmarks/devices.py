"""Times programs on several devices: against one core, as threads and as MPI ranks, and against JAX.

A figure is the time of one step, in the best of 25 calls after the first.
"""

import argparse
import fnmatch
import os
import shutil
import subprocess
import sys
from pathlib import Path

from growth import table
from peers import COMMANDS

WORKER = Path(__file__).parent / "devices_worker.py"
PROGRAMS = ("oscillators", "training", "heat", "small_psum", "map_in_a_loop", "pmap_calls")


def microseconds(command: list, name: str, threads: int, **variables: str) -> float:
    output = subprocess.check_output([*command, WORKER, name, str(threads)], env=os.environ | variables)
    return float(output) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"among {', '.join(PROGRAMS)}")
    parser.add_argument("--devices", type=int, default=2)
    options, ours, rows = parser.parse_args(), COMMANDS["pullback"], []
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    for name in (name for name in PROGRAMS if any(fnmatch.fnmatch(name, each) for each in options.patterns)):
        times = {
            "one core µs": microseconds(ours, name, 1, PULLBACK_THREADS="1"),
            "threads µs": microseconds(ours, name, options.devices),
            "ranks µs": microseconds([mpiexec, "-n", str(options.devices), *ours], name, 0),
            "JAX's threads µs": microseconds(COMMANDS["jax"], name, options.devices),
        }
        alone, threads, ranks, peer = times.values()
        ratios = {"threads gain": alone / threads, "ranks gain": alone / ranks, "over JAX": peer / threads}
        rows.append({"program": name, **times, **ratios})
    if not rows:
        parser.error(f"nothing matches {options.patterns}")
    print(table(rows))


if __name__ == "__main__":
    main()
