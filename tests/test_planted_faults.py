"""The random programs can fail: they catch each of these faults, planted in a copy of the compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pullback

# The file, its right text and the wrong one.
FAULTS = {
    "the last vector of a loop is not masked": (
        "backends/cpu/emitter.py", "self._body(loop, whole, True)", "self._body(loop, whole, False)",
    ),
    "a load out of bounds is neither masked nor clamped": (
        "backends/cpu/access.py",
        "if guard is None and not index.is_within(offset, tensor.size):", "if False:",
    ),
    "memory is reused one step too soon": (
        "compiler/memory.py",
        "Demand(first, last, sizes[tensor])", "Demand(first, max(first, last - 1), sizes[tensor])",
    ),
    "bounds settle a comparison that is off by one": (
        "compiler/index.py", 'limit = 0 if op == "le" else -1', "limit = 0",
    ),
    "a swapped carry is not copied home after an odd number of steps": (
        "backends/cpu/frames.py", "        if swaps:\n", "        if False:\n",
    ),
    "threads leave out the end of their share": (
        "backends/cpu/emitter.py",
        "(_steps_of(statement) + (unit - 1)) // unit", "_steps_of(statement) // unit",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, tmp_path):
    file, right, wrong = FAULTS[name]
    path = shutil.copytree(Path(pullback.__file__).parent, tmp_path / "pullback") / file
    assert path.read_text().count(right) == 1
    path.write_text(path.read_text().replace(right, wrong))
    command = [sys.executable, Path(__file__).parent / "random_programs.py", "0", "100"]
    done = subprocess.run(
        [*command, "--attempts=0", "--first-failure"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith("Seed ")
    assert "AssertionError in assert_" in done.stdout or "crashed" in done.stdout
