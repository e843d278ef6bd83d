"""Jobs of several real MPI processes, and the examples on those and on threads."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(MPIEXEC is None, reason="there is no mpiexec; pip install mpich")


def run(ranks, script, *arguments):
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, "-m", "pullback", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, stdin=subprocess.DEVNULL)


@needs_mpi
@pytest.mark.parametrize("ranks, part", [(4, "table"), (2, "flow"), (3, "flow")])
def test_processes_give_the_results_of_whole_arrays(ranks, part):
    done = run(ranks, TESTS / "ranks_program.py", part)
    assert done.returncode == 0, done.stderr


@needs_mpi
@pytest.mark.parametrize(
    "part, text",
    [
        ("exception_before", "KeyError: 'absent'\nThis happened in process 1 of 2"),
        ("exception_inside", "KeyError: 'absent'\nThis happened in process 1 of 2"),
        ("exception_caught", "An exception left a shard_map"),
        ("early_exit", "process 1 is at the end of the program"),
        ("other_shapes", r"process 0 is at .*float32\[2,1\].*\n.*process 1 is at .*float32\[2,2\]"),
        ("interrupt", "KeyboardInterrupt"),
    ],
)
def test_a_fault_in_one_process_ends_the_job(part, text):
    done = run(2, TESTS / "ranks_program.py", part)
    assert done.returncode and re.search(text, done.stderr), done.stderr


@pytest.mark.parametrize("ranks", [0, pytest.param(2, marks=needs_mpi)], ids=["threads", "mpi"])
@pytest.mark.parametrize("name", ["data_parallel", "heat_halo"])
def test_an_example_matches_one_device(name, ranks):
    done = run(ranks, TESTS.parent / "examples" / f"{name}.py", *["--threads", "2"] * (not ranks))
    assert re.fullmatch("On 2 devices .*, as on one.\n", done.stdout), done.stderr
