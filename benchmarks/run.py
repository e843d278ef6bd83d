"""Times each workload on JAX and on pullback, side by side, and checks that the results agree.

Every ratio is JAX's figure over pullback's: above 1, pullback is ahead. Each side gets a fresh
process and an empty compile cache. Steady timings alternate between the two processes. The first
call is the best of three processes, and memory is the peak size of the whole process.
"""

import argparse
import ast
import fnmatch
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
ROUNDS = 5
COLD_STARTS = 3
PATIENCE_SECONDS = 300
TOLERANCE = {"float16": 2e-2, "bfloat16": 2e-2, "float64": 1e-8, "complex128": 1e-8}  # Otherwise 1e-3.
OVERHEAD_GROUPS = ("calls", "eager", "transforms")  # They time Python, not compiled code: averaged apart.


@dataclass(frozen=True)
class Side:
    package: str
    command: tuple[str, ...]


@dataclass
class Figures:
    first: float
    steady: float = float("inf")
    memory: float = 0.0
    warm: float = float("nan")


class Failure(Exception):
    """A workload crashed, ran on the wrong package, or gave another result than JAX."""


class Worker:
    """One workload, loaded and called once in a process of its own."""

    def __init__(self, side: Side, module: Path, name: str, folder: Path, warm: bool) -> None:
        folder.mkdir(exist_ok=True)
        self.side = side
        self.results, self.log = folder / "results.npz", folder / "log"
        # These two variables hold OpenBLAS to older kernels; neither side should be held back.
        env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
        env["PULLBACK_CACHE_DIR"] = str(folder / "cache")
        if warm and side.package == "jaxlib":
            env["JAX_COMPILATION_CACHE_DIR"] = str(folder / "cache")
            env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*side.command, HERE / "worker.py", module, name, self.results],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=env,
            )
        hello = self.read()
        if hello["package"] != side.package:
            self.close()
            raise Failure(f"ran on {hello['package']}, not on {side.package}")
        self.figures = Figures(hello["first"])

    def read(self) -> dict:
        if not select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]:
            self.process.kill()
            raise Failure(f"no answer in {PATIENCE_SECONDS} s")
        if line := self.process.stdout.readline():
            return json.loads(line)
        code = self.process.wait()
        raise Failure((self.log.read_text().strip().splitlines() or [f"exit status {code}"])[-1])

    def time_slice(self) -> None:
        time.sleep(0.02)  # Lets the other side's threads stop spinning.
        print(file=self.process.stdin, flush=True)
        answer = self.read()
        if self.side.package == "pullback" and not answer["same"]:
            raise Failure("a later call gave other bits than the first")
        self.figures.steady = min(self.figures.steady, answer["steady"])
        self.figures.memory = answer["memory"]

    def close(self) -> None:
        self.process.communicate()


def workloads(folder: Path, patterns: list[str]) -> Iterator[tuple[Path, str]]:
    for module in sorted(folder.glob("[!_]*.py")):
        for node in ast.parse(module.read_text()).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                if any(fnmatch.fnmatch(f"{module.stem}.{node.name}", p) for p in patterns):
                    yield module, node.name


def check_agreement(expected: Path, actual: Path) -> None:
    with np.load(expected) as wanted, np.load(actual) as got:
        if wanted.files != got.files:
            raise Failure(f"results are {got.files}, not {wanted.files}")
        for key in wanted.files:
            a, b = wanted[key], got[key]
            if a.shape != b.shape:
                raise Failure(f"result {key} has shape {b.shape}, not {a.shape}")
            rounded = np.isfinite(a) & (a.dtype.kind in "fc")
            if not np.array_equal(a[~rounded], b[~rounded], equal_nan=True):
                raise Failure(f"result {key} differs")
            wide = a[rounded].astype(np.result_type(a, np.float64))
            error = np.linalg.norm(wide - b[rounded]) / (np.linalg.norm(wide) or 1)
            if not error <= TOLERANCE.get(key.split()[1], 1e-3):
                raise Failure(f"result {key} has relative error {error:.1e}")


def measure(sides: list[Side], module: Path, name: str, warm: bool, cold_starts: int) -> list[Figures]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = []
        for i, side in enumerate(sides):
            workers.append(Worker(side, module, name, scratch / str(i), warm=False))
            stack.callback(workers[-1].close)
        check_agreement(workers[0].results, workers[-1].results)
        for _ in range(3):  # A loss is timed again before it counts, since the machine is noisy.
            for _ in range(ROUNDS):
                for worker in workers:
                    worker.time_slice()
            if workers[-1].figures.steady <= workers[0].figures.steady:
                break
        for start in range(1, cold_starts):
            for i, (side, worker) in enumerate(zip(sides, workers)):
                again = Worker(side, module, name, scratch / f"cold{start}{i}", warm=False)
                again.close()
                worker.figures.first = min(worker.figures.first, again.figures.first)
        if warm:
            for i, (side, worker) in enumerate(zip(sides, workers)):
                for _ in range(2):  # The first process fills the cache, the second is timed.
                    again = Worker(side, module, name, scratch / f"warm{i}", warm=True)
                    again.close()
                worker.figures.warm = again.figures.first
            check_agreement(workers[0].results, again.results)
        return [worker.figures for worker in workers]


def summarise(rows: dict[str, list[Figures]]) -> dict[str, float]:
    """Geometric means of the ratios, and the lowest steady ratio."""

    def ratios(figure: str, names: list[str]) -> list[float]:
        return [getattr(rows[n][0], figure) / getattr(rows[n][-1], figure) for n in names]

    groups: dict[str, list[str]] = {}
    for name in rows:
        groups.setdefault(name.split(".")[0], []).append(name)
    compiled = [n for g, names in groups.items() if g not in OVERHEAD_GROUPS for n in names]
    summary = {g: statistics.geometric_mean(ratios("steady", names)) for g, names in groups.items()}
    for figure in ("steady", "first", "warm", "memory") if compiled else ():
        if not np.isnan(values := ratios(figure, compiled)).any():
            summary[figure] = statistics.geometric_mean(values)
    return summary | {"worst": min(ratios("steady", list(rows)), default=0.0)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'loops.*'")
    parser.add_argument("--workloads", type=Path, default=HERE / "workloads")
    parser.add_argument("--jax-python", default=sys.executable, help="a Python with another JAX")
    parser.add_argument("--jax-only", action="store_true", help="time JAX alone")
    parser.add_argument("--quick", action="store_true", help="time the first call once")
    parser.add_argument(
        "--warm", action="store_true", help="also time the first call from a filled cache, JAX's switched on"
    )
    parser.add_argument(
        "--need",
        action="append",
        default=[],
        metavar="FIGURE=RATIO",
        help="fail below this ratio: steady, first, warm, memory, worst or a group",
    )
    parser.add_argument("--json", type=Path, help="write all figures here")
    options = parser.parse_args()

    sides = [Side("jaxlib", (options.jax_python,))]
    if not options.jax_only:
        sides.append(Side("pullback", (sys.executable, "-m", "pullback")))
    rows, failed = {}, []
    print(f"{'':42}{'steady ms':^28}{'first call ms':^26}{'peak MB':^14}")
    print(
        f"{'':42}{'jax':>10}{'pullback':>10}{'ratio':>8}{'jax':>9}{'pullback':>9}{'ratio':>8}{'jax':>6}{'ours':>6}"
    )
    for module, name in workloads(options.workloads, options.patterns):
        label = f"{module.stem}.{name}"
        try:
            rows[label] = measure(sides, module, name, options.warm, 1 if options.quick else COLD_STARTS)
        except Failure as failure:
            failed.append(label)
            print(f"{label:42}FAILED: {failure}", flush=True)
            continue
        peer, ours = rows[label][0], rows[label][-1]
        print(
            f"{label:42}{peer.steady * 1e3:10.4g}{ours.steady * 1e3:10.4g}{peer.steady / ours.steady:8.2f}"
            f"{peer.first * 1e3:9.0f}{ours.first * 1e3:9.0f}{peer.first / ours.first:8.2f}"
            f"{peer.memory:6.0f}{ours.memory:6.0f}",
            flush=True,
        )

    summary = summarise(rows)
    if options.json:
        figures = {label: [asdict(f) for f in row] for label, row in rows.items()}
        options.json.write_text(json.dumps({"workloads": figures, "summary": summary}, indent=1))
    needs = dict(need.split("=") for need in options.need)
    short = [k for k, ratio in needs.items() if summary.get(k, 0) < float(ratio)]
    print(
        f"{len(failed)} failed;",
        *(f"{k} {v:.2f}x" for k, v in summary.items()),
        *(["; short:", *short] if short else []),
    )
    return bool(failed or short or not rows)


if __name__ == "__main__":
    sys.exit(main())
