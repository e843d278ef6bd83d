"""A quick slice of the random programs, and the tools that report their failures."""

import os
import signal

import pytest
from random_programs import Child, Program, Step, generate, report, shrink

SEEDS = range(5000 if os.environ.get("PULLBACK_WHOLE_TABLES") else 300)


@pytest.fixture(scope="module")
def child():
    child = Child()
    yield child
    child.close()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_compiled_program_agrees_with_numpy(child, seed):
    failure = report(child, seed, attempts=40)
    assert failure is None, failure


def test_a_crash_is_reported_and_the_next_program_runs(child):
    program = Program("jit", "", (((3,), "float32"),), (Step(1, "reverse", 0, ((0, 0),)),), ((1, 0),))
    os.kill(child.pool(program.threads).submit(os.getpid).result(), signal.SIGKILL)
    assert "crashed" in child.failure(program)
    assert child.failure(program) is None


def test_shrinking_keeps_only_what_a_failure_needs():
    fails = lambda program: any(step.operation == "product" for step in program.steps)
    large = next(
        program for program in map(generate, range(200)) if fails(program) and len(program.steps) > 10
    )
    small = shrink(large, fails, attempts=1000)
    assert [step.operation for step in small.steps if step.operation != "same"] == ["product"]
