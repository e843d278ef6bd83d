"""Runs a seeded sample of a library's own tests on pullback, and then on JAX those that did not pass.

Use the Python of an environment that has pullback and tests/clients/requirements.txt, JAX included. The
tests are copied or downloaded into --folder, and their outcomes are left there as JSON.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple


class Suite(NamedTuple):
    """Where a library's tests are, and the arguments with which pytest finds them."""

    in_wheel: bool
    arguments: str


SUITES = {
    "blackjax": Suite(False, "tests --ignore=tests/test_benchmarks.py"),
    "chex": Suite(True, "chex"),
    "einops": Suite(True, "einops/tests"),
    "flax": Suite(False, "tests"),
    # Its pickling tests need funsor. Its examples download data, in interpreters that have no alias.
    "numpyro": Suite(False, "test --ignore-glob=*_pickle.py --ignore-glob=*_example*"),
    "optax": Suite(True, "optax"),
    "pennylane": Suite(True, "pennylane/devices/tests/test_gradients_jax.py"),
}
OPTIONS = {"chex": ["--chex-devices=2"], "pennylane": ["--device", "default.qubit"]}
# What pullback says when a test needs a feature that it is not meant to have yet.
SET_ASIDE = {
    "Ref or hijax variables": r"pullback does not support (mutable arrays|hijax)",
    "fp8": r"the dtype float8\w+ is not supported|Skipped: .*earray",
}
PULLBACK, JAX = ["-m", "pullback"], []
Outcomes = dict[str, tuple[str, str]]


def fetched(library: str, folder: Path) -> Path:
    """Return the folder to run the library's tests from."""
    version = importlib.metadata.version(library)
    root = folder / f"{library}-{version}"
    if root.exists():
        return root
    if SUITES[library].in_wheel:
        shutil.copytree(Path(importlib.util.find_spec(library).origin).parent, root / library)
        return root
    download = ["download", "--quiet", "--no-deps", "--no-binary", library, "--dest", folder]
    subprocess.run([sys.executable, "-m", "pip", *download, f"{library}=={version}"], check=True)
    shutil.unpack_archive(f"{root}.tar.gz", folder, filter="data")
    shutil.rmtree(root / library)  # So that the installed copy is the one under test.
    return root


def pytest(root: Path, launcher: list[str], arguments: list[str]) -> Outcomes:
    """Return the last outcome that one process gave each test."""
    events = root / "events.jsonl"
    events.write_text("")
    options = f"-p sampling_plugin --rootdir=. --outcomes={events.name} --continue-on-collection-errors"
    environment = {"PYTHONPATH": str(Path(__file__).parent.resolve()), "EINOPS_TEST_BACKENDS": "numpy,jax"}
    with (root / "pytest.log").open("a") as log:
        command = [sys.executable, *launcher, "-m", "pytest", *options.split(), "--tb=native", *arguments]
        subprocess.run(command, cwd=root, env=os.environ | environment, stdout=log, stderr=log)
    return {test: (outcome, why) for test, outcome, why in map(json.loads, events.read_text().splitlines())}


def run(root: Path, launcher: list[str], tests: list[str], options: list[str]) -> Outcomes:
    """Return each test's outcome, starting a new process whenever a test ends one."""
    outcomes: Outcomes = {}
    while left := [test for test in tests if test not in outcomes]:
        (root / "wanted.json").write_text(json.dumps(left))
        files = sorted({test.partition("::")[0] for test in left})
        found = pytest(root, launcher, [*files, "--wanted=wanted.json", *options])
        if found.keys().isdisjoint(left):
            found |= {test: ("failed", "The test was not collected.") for test in left}
        for test in left:
            if outcome := found.get(test) or found.get(test.partition("::")[0]):
                outcomes[test] = outcome
    return outcomes


def verdict(ours: tuple[str, str], theirs: tuple[str, str] | None) -> str:
    """Return how a test counts. JAX has no outcome for one that passed or was set aside."""
    if ours[0] == "passed":
        return "passed"
    for feature, pattern in SET_ASIDE.items():
        if re.search(pattern, ours[1]):
            return f"set aside: {feature}"
    return "failed" if theirs is None or theirs[0] == "passed" else "does not pass on JAX"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=SUITES)
    parser.add_argument("--sample", type=int, help="how many tests to draw (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="draw only tests whose names hold this pattern")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for each test")
    parser.add_argument("--again", action="store_true", help="run only what failed in this seed's last run")
    parser.add_argument("--no-baseline", action="store_true", help="do not run JAX; every failure counts")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "pullback-suites"))
    given = parser.parse_args()

    root = fetched(given.library, given.folder)
    options = [*OPTIONS.get(given.library, ()), f"--timeout={given.timeout}"]
    listing, record = root / "listing.json", root / f"outcomes-{given.seed}.json"
    if not listing.exists():
        found = pytest(root, JAX, [*SUITES[given.library].arguments.split(), "--collect-only", *options])
        listing.write_text(json.dumps([test for test in found if found[test][0] == "listed"]))
    listed = [test for test in json.loads(listing.read_text()) if re.search(given.match, test)]
    ours, theirs = json.loads(record.read_text()) if given.again else ({}, {})

    def failures() -> list[str]:
        return [test for test in ours if verdict(ours[test], theirs.get(test)) == "failed"]

    drawn = random.Random(given.seed).sample(listed, min(given.sample or len(listed), len(listed)))
    ours |= run(root, PULLBACK, failures() if given.again else drawn, options)
    if not given.no_baseline:
        theirs |= run(root, JAX, [test for test in failures() if test not in theirs], options)
    record.write_text(json.dumps([ours, theirs], indent=1))

    counts = Counter(verdict(ours[test], theirs.get(test)) for test in ours)
    by_cause = defaultdict(list)
    for test in sorted(failures()):
        lines = ours[test][1].strip().splitlines() or [ours[test][0]]
        errors = [line for line in lines if re.match(r"(E +)?[\w.]+(Error|Exception|Warning|Failed)\b", line)]
        cause = "skipped" if ours[test][0] == "skipped" else (errors or lines)[-1][:200]
        by_cause[re.sub("0x[0-9a-f]+", "", cause)].append(test)
    for cause, tests in by_cause.items():
        print(f"{len(tests)} x {cause}", *tests[:3], sep="\n    ")
    share = counts["passed"] / max(counts["passed"] + counts["failed"], 1)
    print(f"{root.name}: {len(ours)} of {len(listed)} tests, seed {given.seed}: {share:.1%}", dict(counts))


if __name__ == "__main__":
    main()
