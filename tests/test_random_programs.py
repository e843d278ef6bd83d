"""A quick slice of the random programs, and the tools that report their failures."""

import os
import signal

import pytest
from random_programs import Child, Program, Step, generate, report, shrink

SEEDS = range(5000 if os.environ.get("PULLBACK_WHOLE_TABLES") else 300)
# In these, LLVM widens an access so that it reaches past its buffer, unless it is kept from that.
WIDENED = [
    ("", ((17, 4097), "float16"), "arithmetic", 59570),
    ("x86-64-v3", ((257, 4), "float32"), "scatter", 28574),
    ("x86-64-v3", ((7, 100, 3), "int32"), "peak", 47354),
]


@pytest.fixture(scope="module")
def child():
    child = Child()
    yield child
    child.close()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_compiled_program_agrees_with_numpy(child, seed):
    failure = report(child, seed, attempts=40)
    assert failure is None, failure


@pytest.mark.parametrize(("cpu", "operand", "operation", "seed"), WIDENED)
def test_a_masked_access_stays_in_its_buffer(child, cpu, operand, operation, seed):
    steps = (Step(1, operation, seed, ((0, 0),)),)
    assert child.failure(Program("jit", cpu, (operand,), steps, ((1, 0),))) is None


def test_a_choice_between_scalars_reads_only_those(child):
    inputs, steps = (((2, 1), "float32"), ((), "float32")), (Step(2, "where", 32811, ((1, 0), (0, 0))),)
    for _ in range(2):  # A buffer ends at a guard only three times in four.
        assert child.failure(Program("jit", "x86-64-v3", inputs, steps, ((2, 0),), "sliced")) is None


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
