"""Times single primitives and library functions on JAX and on pullback, and lists the worst ratio first.

The two processes compile a case at the same time, then take turns to time it. Results are not compared.
"""

import argparse
import fnmatch
import itertools
import json
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path

from peers import Peer

MODES = ("eager", "jit", "grad", "vmap", "scan")
SIZES = ("small", "large")
COMPILE_PATIENCE_SECONDS = 30


def measure(peers: dict[str, Peer], case: tuple[str, str, str]) -> dict[str, dict]:
    for peer in peers.values():
        peer.send("prepare", *case)
    row = {side: peer.read(COMPILE_PATIENCE_SECONDS) for side, peer in peers.items()}
    for side, peer in peers.items():
        if "error" not in row[side]:
            peer.send("time")
            row[side] |= peer.read()
    return row


def ratios(rows: dict[str, dict]) -> dict[str, float]:
    """Return JAX's time over pullback's for the cases that both ran, the lowest first."""
    both = {label: row for label, row in rows.items() if all("seconds" in side for side in row.values())}
    found = {label: row["jax"]["seconds"] / row["pullback"]["seconds"] for label, row in both.items()}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def failures(rows: dict[str, dict]) -> dict[str, str]:
    """Return pullback's error for each case that only JAX ran."""
    ran = {label: row["pullback"] for label, row in rows.items() if "seconds" in row["jax"]}
    return {label: ours["error"] for label, ours in ran.items() if "error" in ours}


def means(rows: dict[str, dict]) -> dict[str, float]:
    """Return the geometric mean of the ratios for each mode and size."""
    groups: dict[str, list[float]] = {f"{mode} {size}": [] for mode in MODES for size in SIZES}
    for label, ratio in ratios(rows).items():
        groups[label.partition(" ")[2]].append(ratio)
    return {group: statistics.geometric_mean(values) for group, values in groups.items() if values}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'lax.cum*' or '*.sort'")
    parser.add_argument("--mode", action="append", choices=MODES, help="may be repeated; all by default")
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("--json", type=Path, help="write all figures here")
    parser.add_argument("--reuse", type=Path, help="take JAX's figures from this earlier --json file")
    options = parser.parse_args()

    stored = json.loads(options.reuse.read_text()) if options.reuse else {}
    rows = {}
    with ExitStack() as stack:
        peers = {side: stack.enter_context(Peer(side, "sweep_worker.py")) for side in ("jax", "pullback")}
        names = peers["pullback"].ask("names")["names"].split()
        names = [name for name in names if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
        if not names:
            parser.error(f"no case matches {options.patterns}; the names are in sweep_cases.py")
        for case in itertools.product(names, options.mode or MODES, options.size or SIZES):
            label = " ".join(case)
            known = {"jax": stored[label]["jax"]} if label in stored else {}
            rows[label] = known | measure({s: peer for s, peer in peers.items() if s not in known}, case)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))

    print(f"{'':48}{'jax us':>10}{'ours us':>10}{'ratio':>8}")
    for label, error in failures(rows).items():
        print(f"{label:48}FAILED: {error}")
    for label, ratio in (found := ratios(rows)).items():
        peer, ours = (rows[label][side]["seconds"] * 1e6 for side in ("jax", "pullback"))
        print(f"{label:48}{peer:10.1f}{ours:10.1f}{ratio:8.2f}")
    for label, row in rows.items():
        if (error := row["jax"].get("error", "no gradient")) != "no gradient":
            print(f"{label:48}not on JAX: {error}")
    print(*(f"{group} {mean:.2f}x" for group, mean in means(rows).items()), sep="; ")
    print(f"{len(found)} timed, {sum(r < 1 for r in found.values())} behind, {len(failures(rows))} failed")
    return bool(failures(rows))


if __name__ == "__main__":
    sys.exit(main())
