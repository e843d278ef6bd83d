"""Measures how time and memory grow with the program, the data and the threads, and the import time.

Every figure comes from a fresh process with an empty compile cache.
"""

import argparse
import fnmatch
import json
import math
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from peers import COMMANDS, Peer

SHAPES = ("chain", "chain_grad", "leaves", "layers")
# Elements of data, or steps of a scan.
SIZES = {"elementwise": 10**6, "softmax": 10**6, "matmul": 10**5, "sort": 10**5}
SIZES |= {"scan": 10**4, "scan_grad": 10**4}
IMPORT_RUNS = 5
NOTES = {
    "equations": "The first call includes tracing. Growth is against the row above, a tenth as long.",
    "data": "Size counts elements, or a scan's steps. Memory is the peak above that of an idle process.",
    "threads": "Gain is the time on one thread over that on two. When busy, another process spins on a core.",
    "import": "The best of five fresh processes.",
}
Row = dict[str, str | float]


def measure(side: str, name: str, size: int, patience: float, **variables: str) -> dict[str, float]:
    with Peer(side, "growth_worker.py", **variables) as peer:
        peer.send(name, size)
        answer = peer.read(patience)
    if "error" in answer:
        print(f"{name} at {size} on {side}: {answer['error']}", file=sys.stderr)
        return dict.fromkeys(("trace", "first", "steady", "memory"), math.nan)
    return answer


def equations(name: str, options: argparse.Namespace) -> Iterator[Row]:
    before: dict[str, float] = {}
    given_up: dict[str, dict[str, float]] = {}  # A side that failed would fail again on a longer program.
    for size in (n for n in (1000, 10_000, 100_000) if n <= options.most_equations):
        both = {side: given_up.get(side) or measure(side, name, size, options.patience) for side in COMMANDS}
        given_up = {side: figures for side, figures in both.items() if math.isnan(figures["first"])}
        row: Row = {"program": name, "equations": size}
        for figure in ("trace", "first"):
            row |= {f"{figure} s, {side}": both[side][figure] for side in COMMANDS}
            row[f"{figure} growth"] = both["pullback"][figure] / before.get(figure, math.nan)
        before = both["pullback"]
        yield row


def data(name: str, options: argparse.Namespace) -> Iterator[Row]:
    for side in COMMANDS:
        small, large = (measure(side, name, SIZES[name] * k, options.patience) for k in (1, 10))
        times = {"ms": small["steady"] * 1e3, "ms at 10x": large["steady"] * 1e3}
        memory = {
            "growth": large["steady"] / small["steady"],
            "MB": small["memory"],
            "MB at 10x": large["memory"],
        }
        yield {"program": name, "side": side, "size": SIZES[name], **times, **memory}


def threads(name: str, options: argparse.Namespace) -> Iterator[Row]:
    def compare(size: int, machine: str) -> Row:
        one, two = (measure("pullback", name, size, options.patience, PULLBACK_THREADS=n) for n in "12")
        times = {"one thread ms": one["steady"] * 1e3, "two threads ms": two["steady"] * 1e3}
        return {
            "program": name,
            "size": size,
            "machine": machine,
            **times,
            "gain": one["steady"] / two["steady"],
        }

    for size in (SIZES[name] // 100, SIZES[name] * 4):
        yield compare(size, "quiet")
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
            try:
                row = compare(size, "busy")
            finally:
                spinner.kill()
        yield row


def imports(name: str, options: argparse.Namespace) -> Iterator[Row]:
    def seconds(side: str) -> float:
        code = f"import time; t = time.perf_counter(); import {side}.{name}; print(time.perf_counter() - t)"
        return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(IMPORT_RUNS))

    peer, ours = seconds("jax"), seconds("pullback")
    yield {"module": name, "jax ms": peer * 1e3, "pullback ms": ours * 1e3, "ratio": peer / ours}


PARTS = {
    "equations": (equations, SHAPES),
    "data": (data, SIZES),
    "threads": (threads, SIZES),
    "import": (imports, ["numpy"]),
}


def table(rows: list[Row]) -> str:
    """Return the rows as a Markdown table, with a dash for a figure that was not obtained."""

    def cell(value: str | float) -> str:
        if not isinstance(value, float):
            return str(value)
        return "-" if math.isnan(value) else f"{value:.0f}" if value >= 100 else f"{value:.3g}"

    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'threads.*' or 'equations.chain'")
    parser.add_argument("--most-equations", type=int, default=100_000, help="1000 or more")
    parser.add_argument("--patience", type=float, default=120, help="seconds that one measurement may take")
    parser.add_argument("--json", type=Path, help="write all figures here")
    options = parser.parse_args()

    results = {}
    for part, (rows_of, names) in PARTS.items():
        chosen = [n for n in names if any(fnmatch.fnmatch(f"{part}.{n}", p) for p in options.patterns)]
        if rows := [row for name in chosen for row in rows_of(name, options)]:
            results[part] = rows
            print(f"{part}: {NOTES[part]}\n{table(rows)}\n", flush=True)
    if not results:
        parser.error(
            f"nothing matches {options.patterns}; a name is PART.PROGRAM, with a part of {list(PARTS)}"
        )
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
