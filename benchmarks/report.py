"""Regenerates docs/performance.md and its chart, from new runs of run.py or from stored ones."""

import argparse
import html
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import growth
import sweep
from growth import table
from run import HERE, workloads

AVX2 = {"PULLBACK_CPU": "haswell", "XLA_FLAGS": "--xla_cpu_max_isa=AVX2"}
FIGURES = {
    "steady": "Steady state",
    "worst": "Steady state, the worst workload",
    "first": "First call, empty cache",
    "warm": "First call, both disk caches filled",
    "memory": "Peak size of the process",
}
METHOD = """\
Each ratio is JAX's figure over pullback's, so above 1 pullback is ahead. Averages are geometric means, and
the overall ones leave out the groups `calls` and `eager`, which time Python.

Each workload runs in one process on JAX and in another on pullback, and the results must agree to a relative
error of 1e-3 (1e-8 in float64). For the steady state the processes take turns, and the best median counts.
The first call includes tracing and compilation. The AVX2 figures set `PULLBACK_CPU=haswell` and
`XLA_FLAGS=--xla_cpu_max_isa=AVX2`; that flag barely slows JAX's matrix products.

`python benchmarks/report.py` regenerates this page: see [the benchmarks](../benchmarks/README.md)."""


def run(patterns: list[str], flag: str, variables: dict[str, str]) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "figures.json")
        # A failed workload sets the exit status, and the page lists it.
        command = [sys.executable, HERE / "run.py", *patterns, flag, "--json", path]
        subprocess.run(command, env=os.environ | variables, check=False)
        return json.loads(path.read_text())


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    if (listing := Path("/proc/cpuinfo")).exists():
        lines = (line.partition(":") for line in listing.read_text().splitlines())
        facts = {key.strip(): value.strip() for key, _, value in lines}
        processor = facts.get("model name", processor) + " with AVX-512" * (
            "avx512f" in facts.get("flags", "")
        )
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "llvmlite"))
    system = f"{platform.system()}; Python {platform.python_version()}"
    return f"{processor}, {os.cpu_count()} CPUs, {system}, {packages}."


def ratio(results: dict, name: str, figure: str) -> float:
    row = results["workloads"].get(name)
    return row[0][figure] / row[-1][figure] if row else math.nan


def chart(ratios: dict[str, float]) -> str:
    """Return an SVG with a bar for each ratio, on a logarithmic axis that starts from equal speed."""
    powers = {name: math.log2(value) for name, value in sorted(ratios.items(), key=lambda item: -item[1])}
    low, high = min(-1, math.floor(min(powers.values()))), max(1, math.ceil(max(powers.values())))
    x = lambda power: round(340 + 480 * (power - low) / (high - low), 1)
    height = 55 + 15 * len(powers)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="880" height="{height}" font-family="sans-serif" '
        'font-size="11"><rect width="100%" height="100%" fill="white"/>',
        '<text x="340" y="15">Steady state: time on JAX over time on pullback</text>',
    ]
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(power)} 40V{height - 5}" stroke="{"#ddd" if power else "#333"}"/>')
        parts.append(f'<text x="{x(power)}" y="35" text-anchor="middle">{2.0**power:g}</text>')
    for row, (name, power) in enumerate(powers.items()):
        y, colour = 54 + 15 * row, "#2b6cb0" if power >= 0 else "#dd6b20"
        parts.append(f'<text x="330" y="{y}" text-anchor="end">{html.escape(name)}</text>')
        parts.append(f'<path d="M{x(0)} {y - 4}H{x(power)}" stroke="{colour}" stroke-width="10"/>')
        parts.append(f'<text x="{x(max(power, 0)) + 4}" y="{y}">{ratios[name]:.2f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def workload_sections(native: dict, avx2: dict, names: list[str]) -> list[str]:
    summary = [
        {"Figure": FIGURES.get(key, f"Steady state, `{key}`"), "Ratio": native["summary"][key]}
        | {"With AVX2": avx2["summary"].get(key, math.nan)}
        for key in [*FIGURES, *(key for key in native["summary"] if key not in FIGURES)]
        if key in native["summary"]
    ]
    columns = {"Steady": "steady", "First call": "first", "Warm": "warm", "Memory": "memory"}
    rows = [
        {"Workload": f"`{name}`", "JAX ms": row[0]["steady"] * 1e3, "pullback ms": row[-1]["steady"] * 1e3}
        | {title: ratio(native, name, figure) for title, figure in columns.items()}
        | {"Steady, AVX2": ratio(avx2, name, "steady")}
        for name, row in native["workloads"].items()
    ]
    behind = [f"{row['Workload']} ({row['Steady']:.2f})" for row in rows if row["Steady"] < 1]
    sections = ["## Summary", table(summary), f"Slower than JAX: {', '.join(behind) or 'none'}."]
    if missing := [f"`{name}`" for name in names if name not in native["workloads"]]:
        sections.append(f"Failed or not run, and so in no average: {', '.join(missing)}.")
    return [*sections, "## Workloads", "![The ratio of each workload](performance.svg)", table(rows)]


def sweep_sections(rows: dict[str, dict]) -> list[str]:
    ratios = sweep.ratios(rows)
    behind = [
        {
            "Case": f"`{label}`",
            **{f"{side} µs": rows[label][side]["seconds"] * 1e6 for side in rows[label]},
            "Ratio": r,
        }
        for label, r in ratios.items()
        if r < 1
    ]
    return [
        "## Single operations",
        f"`benchmarks/sweep.py` timed {len(ratios)} cases. pullback is behind JAX in {len(behind)} of them.",
        table([{"Mode and size": group, "Ratio": mean} for group, mean in sweep.means(rows).items()]),
        *([table(behind)] if behind else []),
        *(f"`{label}` fails on pullback." for label in sweep.failures(rows)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the workloads, as for run.py")
    parser.add_argument("--native", type=Path, help="read this --json file of run.py --warm; do not run it")
    parser.add_argument("--avx2", type=Path, help="the same for the run that is held to AVX2")
    parser.add_argument("--no-avx2", action="store_true", help="for a processor without AVX2")
    parser.add_argument("--sweep", type=Path, help="include this --json file of sweep.py")
    parser.add_argument("--growth", type=Path, help="include this --json file of growth.py")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "docs", help="where the page goes")
    options = parser.parse_args()

    # Stored files are read first, so that a wrong path costs no run.
    paths = options.native, options.avx2, options.sweep, options.growth
    native, avx2, swept, grown = (path and json.loads(path.read_text()) for path in paths)
    options.folder.mkdir(parents=True, exist_ok=True)
    native = native or run(options.patterns, "--warm", {})
    if not native["workloads"]:
        parser.error("no workload ran, so the page is left as it is; check the patterns with run.py")
    avx2 = avx2 or (
        {"workloads": {}, "summary": {}} if options.no_avx2 else run(options.patterns, "--quick", AVX2)
    )

    names = [f"{module.stem}.{name}" for module, name in workloads(HERE / "workloads", options.patterns)]
    sections = ["# Performance", "## Method", METHOD, f"Hardware: {hardware()}"]
    sections += workload_sections(native, avx2, names) + (sweep_sections(swept) if swept else [])
    for part, rows in (grown or {}).items():
        sections += [f"## Growth: {part}", f"From `benchmarks/growth.py`. {growth.NOTES[part]}", table(rows)]
    steady = {name: ratio(native, name, "steady") for name in native["workloads"]}
    (options.folder / "performance.svg").write_text(chart(steady), encoding="utf-8")
    (options.folder / "performance.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
