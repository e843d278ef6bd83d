"""Seeded random programs that stress the compiler, checked against their evaluation step by step in NumPy.

    python tests/random_programs.py FIRST_SEED COUNT

Programs run in a child process, so a crash or a hang is a failure like any other. A failing program is
shrunk and printed; `check(eval(text))` runs it again in this process.
"""

import argparse
import faulthandler
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from importlib import import_module
from itertools import count
from math import inf, prod
from random import Random
from typing import NamedTuple

import guard_pages
import numpy as np
import random_functions  # noqa: F401 (it adds operations)
from random_operations import MOST_ELEMENTS, OPERATIONS, at_least, fit, is_kind, ordered, scalar_index

import pullback
import pullback.numpy as jnp
from pullback import lax
from pullback.backends.cpu.native import processor
from pullback.primitives.structure import full

WIDE = ["float32"] * 8 + ["float64", "float64", "complex64", "complex128", "int32"]
NARROW = [
    "float16",
    "bfloat16",
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
SIZES = {
    "tiny": ([1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 0], 500),
    "medium": ([1, 2, 3, 4, 5, 6, 7, 8, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 129], 20_000),
    "points": ([2, 3, 3, 3, 4, 9, 24, 33, 100, 257], 20_000),
    "large": (
        [2, 3, 6, 17, 64, 65, 96, 127, 128, 200, 256, 257, 513, 1000, 2049, 4097, 16385, 70001], MOST_ELEMENTS
    ),
}  # fmt: skip
CONTROL = ["scan", "scan", "fori", "while", "cond", "cond", "map", "checkpoint"]
# These often give a value that can be a loop's next carry.
KEEP_SHAPE = (
    "arithmetic where stencil dynamic_update update_row update_part scatter roll reverse centre".split()
)
# Inputs and loop carries stay within these.
INPUT_BOUND, CARRY_BOUND = 4, 100
SECONDS_FOR_ONE = 180
# The others have two to four steps, and take a fifth as long.
SEEDS_FOR_A_LONG_ONE = 20


class Step(NamedTuple):
    """Defines the value `name` from earlier ones. In its own `body`, that name stands for the arguments.

    A reference is a name and a number that picks among the values of that name.
    """

    name: int
    operation: str
    seed: int
    references: tuple
    dtype: str | None = None
    body: tuple = ()


class Program(NamedTuple):
    """The first names are those of the inputs, which are given as pairs of a shape and a dtype."""

    mode: str
    cpu: str
    inputs: tuple
    steps: tuple
    results: tuple
    # "symbolic" maps the program over one or two axes of symbolic size, "sliced" keeps a corner of each
    # result, and "checked" compiles it with checks.
    twist: str = ""
    threads: int = 2
    # What runs the program instead of the CPU: a kind that `gpu_double.installed` takes.
    gpu: str = ""


class Bounded(NamedTuple):
    array: object
    bound: float


def generate(seed):
    rng = Random(seed)
    mode = rng.choice(["jit", "jit", "jit", "vjp", "vjp", "jvp", "vmap", "vmap"])
    dtypes = WIDE + NARROW * (mode in ("jit", "vmap") and rng.random() < 0.5)
    scale = rng.choice(["tiny"] * 3 + ["medium"] * 4 + ["points", "large"] * 2)
    sizes, most = SIZES[scale]
    if scale == "large" and mode in ("jvp", "vjp"):  # Their long sums are not exact, and may nearly cancel.
        dtypes = ["float64"] * 4 + ["complex128"]
    favourites, dtype = rng.choices(sizes, k=3), rng.choice(dtypes)

    def some_input():
        shape = [
            rng.choice(rng.choice([favourites, sizes])) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 4]))
        ]
        while prod(shape) > most:
            shape.pop(rng.randrange(len(shape)))
        return tuple(shape), dtype if rng.random() < 0.8 else rng.choice(dtypes)

    inputs = [some_input() for _ in range(rng.randint(0, 2))]
    inputs = (*inputs, max((some_input() for _ in range(4)), key=lambda each: prod(each[0])))
    names = count(len(inputs))
    # Programs that draw on few operations repeat and combine them more than those that draw on all.
    operations = [*rng.sample(sorted(OPERATIONS), rng.choice([2, 4, 8, len(OPERATIONS)])), "arithmetic"]
    operations += ["product", "product", "convolve"] * rng.choice([0, 0, 2])
    nesting, is_long = rng.choice([0, 0.15, 0.3]), seed % SEEDS_FOR_A_LONG_ONE == 0

    def reference(known):
        return known[-1 - min(int(rng.expovariate(0.6)), len(known) - 1)], rng.randrange(12)

    def block(known, length, depth):
        known, steps = list(known), []
        for _ in range(length):
            name, is_control = next(names), depth < 2 and rng.random() < nesting
            references = tuple(reference(known) for _ in range(rng.randint(1, 3) if is_control else 2))
            body = (
                block([*known, name, name, name], rng.randint(1, 6 if is_long else 2), depth + 1)
                if is_control
                else ()
            )
            cast = rng.choice(dtypes) if rng.random() < 0.06 else None
            kind = CONTROL if is_control else KEEP_SHAPE if depth and rng.random() < 0.5 else operations
            operation = rng.choice(kind)
            steps.append(Step(name, operation, rng.getrandbits(16), references, cast, body))
            known.append(name)
        return tuple(steps)

    steps = block(range(len(inputs)), rng.randint(3, 16) if is_long else rng.randint(2, 4), 0)
    used = {step.references[0][0] for step in steps}
    wanted = [step for step in steps if step.name not in used or step.body or rng.random() < 0.1]
    results = tuple((step.name, at) for step in wanted for at in range(rng.randint(1, 4) if step.body else 1))
    cpu = rng.choice(["", "", "", "x86-64-v3", "x86-64-v3", "x86-64-v2"])
    twists = ["", "", "", "sliced", "checked"] + ["symbolic"] * (scale != "large" and mode != "vmap")
    return Program(mode, cpu, inputs, steps, results, rng.choice(twists), rng.choice([1, 2, 2]))


def tamed(x):
    """Return small whole numbers that depend on all digits of those in `x`."""
    if is_kind(x, jnp.complexfloating):
        return lax.complex(tamed(x.real), tamed(x.imag))
    return x - 8 * jnp.round(x * 0.125) if is_kind(x, jnp.floating) else x % 5


def within(value, bound):
    exact = value.bound <= bound or not is_kind(value.array, jnp.inexact)
    return value if exact else Bounded(tamed(value.array), INPUT_BOUND)


def converted(value, dtype):
    x = value.array
    if x.dtype == dtype:
        return value
    if is_kind(x, jnp.integer) and jnp.issubdtype(dtype, jnp.inexact):
        return Bounded(tamed(x).astype(dtype), INPUT_BOUND)
    x, bound = within(value, CARRY_BOUND)
    x = x if jnp.issubdtype(dtype, jnp.complexfloating) else ordered(x)
    return Bounded(x.astype(dtype), 1 if x.dtype == bool else bound)


def look_up(values, reference):
    name, number = reference
    return values[name][number % len(values[name])]


def run_steps(steps, values):
    values = dict(values)
    for step in steps:
        operands = [look_up(values, reference) for reference in step.references]
        if step.dtype:
            operands[0] = converted(operands[0], step.dtype)
        if step.operation in CONTROL:
            values[step.name] = run_control(step, operands, values)
            continue
        function, growth = OPERATIONS[step.operation]
        x, y = operands[0], converted(operands[-1], operands[0].array.dtype)
        size = max(x.array.size, y.array.size)
        if growth(x.bound, y.bound, size) > (256 if x.array.dtype.itemsize == 2 else 2**23):
            x, y = within(x, INPUT_BOUND), within(y, INPUT_BOUND)
        result = function(Random(step.seed), x.array, y.array)
        values[step.name] = [Bounded(result, max(growth(x.bound, y.bound, size), 1))]
    return values


def run_control(step, operands, values):
    rng = Random(step.seed)
    carries = [within(operand, CARRY_BOUND).array for operand in operands]

    def body(carries, *others, variant=0):
        """Return new carries, which may be the old ones in another order, and one more value."""
        rng = Random(step.seed + variant)
        arguments = [Bounded(x, CARRY_BOUND) for x in (*carries, *others)]
        inside = run_steps(step.body[: len(step.body) - variant], values | {step.name: arguments})
        own = [value for name in inside if name >= step.name for value in inside[name]]
        last, results = own[-1], []
        for carry in carries:
            alike = [
                each for each in own if (each.array.shape, each.array.dtype) == (carry.shape, carry.dtype)
            ]
            outer = look_up(values, step.references[-1])
            chosen = rng.choice([*alike[-1:] * 8, *alike, last, last, outer])
            if rng.random() < 0.8:
                own = [each for each in own if each is not chosen]
            results.append(fit(rng, within(converted(chosen, carry.dtype), CARRY_BOUND).array, carry.shape))
        return results, within(rng.choice([last, last, arguments[0]]), CARRY_BOUND).array

    length, data, extra = rng.choice([1, 2, 3, 3, 5]), scalar_index(rng, carries[-1]), []
    xs = at_least(carries[-1], 1)[: rng.choice([2, 5, 9])]
    xs = xs if len(xs) else jnp.arange(3)
    if step.operation == "scan":
        carries, ys = lax.scan(body, carries, xs, reverse=rng.random() < 0.3)
        extra = [ys] if ys.size < MOST_ELEMENTS else []
    elif step.operation == "map":
        ys = lax.map(lambda x: body([x])[1], xs)
        carries = [ys if ys.size < MOST_ELEMENTS else ys[-1]]
    elif step.operation == "checkpoint":
        carries, *extra = pullback.checkpoint(body)(carries)
    elif step.operation == "cond":
        variants = rng.sample([0, 1, len(step.body)], rng.choice([2, 2, 3]))
        branches = [
            lambda carries, variant=variant: body(carries, variant=variant)[0] for variant in variants
        ]
        carries = lax.switch(data % len(branches), branches, carries)
    elif step.operation == "fori":
        carries = lax.fori_loop(0, length, lambda at, carries: body(carries, jnp.int32(at))[0], carries)
    else:
        advance = lambda state: (state[0] + 1, body(state[1], state[0])[0])
        _, carries = lax.while_loop(lambda state: state[0] < data % 4, advance, (jnp.int32(0), carries))
    return [Bounded(x, CARRY_BOUND) for x in (*extra, *carries)]


def as_function(program):
    def function(*inputs):
        values = {name: [Bounded(x, INPUT_BOUND)] for name, x in enumerate(inputs)}
        values = run_steps(program.steps, values)
        results = [look_up(values, reference).array for reference in program.results]
        return list(map(corner, results)) if program.twist == "sliced" else results

    return function


def corner(x):
    rng = Random(x.size)
    starts = [rng.randrange(size or 1) for size in x.shape]
    return x[
        tuple(
            rng.choice([slice(None), slice(at, at + rng.randint(1, 4)), slice(at, at + 5, 2)])
            for at in starts
        )
    ]


def with_symbolic_axes(function, inputs, specifications, rng):
    """Return the function mapped over new axes, and its inputs. The axes are added to `specifications`."""
    choices = Random(sum(x.size for x in inputs))
    for symbol in choices.choice(["n", "n", "nm"]):
        largest = max(x.size for x in inputs)
        size = choices.choice([1, 2, 3, 9, 17, 70, 600][: 7 if largest < 50 else 6 if largest < 500 else 3])
        axes = [choices.choice([0, x.ndim] + [None] * bool(at)) for at, x in enumerate(inputs)]
        for at, (x, axis) in enumerate(zip(inputs, axes)):
            if axis is not None:
                specifications[at].insert(axis, symbol)
                inputs[at] = jnp.moveaxis(random_array(rng, (size, *x.shape), x.dtype), 0, axis)
        function = pullback.vmap(function, axes, choices.choice([0, -1]))
    return function, inputs


def random_array(rng, shape, dtype):
    real, imaginary = rng.integers(-INPUT_BOUND, INPUT_BOUND + 1, (2, *shape))
    return jnp.asarray(np.asarray(real + 1j * imaginary if "complex" in str(dtype) else real).astype(dtype))


def transformed(program, specifications):
    """Return the function to compile, the one to run step by step, and their arguments."""
    function, rng = as_function(program), np.random.default_rng(0)
    inputs = [random_array(rng, shape, jnp.dtype(dtype)) for shape, dtype in program.inputs]
    if program.twist == "symbolic" and program.mode != "vmap":
        function, inputs = with_symbolic_axes(function, inputs, specifications, rng)
    if program.mode == "jit":
        return function, function, inputs
    if program.mode == "vmap":
        choices = Random(len(program.steps) + len(inputs[0].shape))
        largest = max(x.size for x in inputs)
        size = choices.choice([2, 3, 4, 17, 131][: 5 if largest < 100 else 4 if largest < 2000 else 1])
        axes = [choices.choice([0, x.ndim] + [None] * bool(at)) for at, x in enumerate(inputs)]
        batches = [
            x if axis is None else jnp.moveaxis(random_array(rng, (size, *x.shape), x.dtype), 0, axis)
            for x, axis in zip(inputs, axes)
        ]

        def looped(*batches):
            member = lambda at: [x if axis is None else x.take(at, axis) for x, axis in zip(batches, axes)]
            return list(map(np.stack, zip(*[function(*member(at)) for at in range(size)])))

        return pullback.vmap(function, axes), looped, batches

    def directions(arrays):
        rng = np.random.default_rng(1)
        zeros = lambda x: full(x.aval.to_tangent_aval(), 0)
        some = lambda x: (
            jnp.ones_like(x) if program.twist == "symbolic" else random_array(rng, x.shape, x.dtype)
        )
        return [some(x) if is_kind(x, jnp.inexact) else zeros(x) for x in arrays]

    def differentiated(*inputs):
        if program.mode == "jvp":
            results, derivatives = pullback.jvp(function, inputs, directions(inputs))
        else:
            results, pull = pullback.vjp(function, *inputs)
            derivatives = pull(directions(results))
        return [*results, *[x for x in derivatives if x.dtype != pullback.float0]]

    return differentiated, differentiated, inputs


def checked(function):
    def call(*inputs):
        try:
            with pullback.checking("nan"):
                return function(*inputs)
        except FloatingPointError:  # A derivative may be NaN.
            return function(*inputs)

    return call


def check(program):
    """Raise unless the compiled program gives NumPy's results, twice over, and leaves its inputs alone."""
    with pullback.enable_x64(), pullback.enable_checks():
        specifications = [["_"] * len(shape) for shape, _ in program.inputs]
        function, reference, inputs = transformed(program, specifications)
        with pullback.disable_jit():
            expected = list(map(np.array, reference(*inputs)))
        shapes = (
            list(map(",".join, specifications))
            if program.twist == "symbolic" and program.mode != "vmap"
            else None
        )
        inputs = list(map(guard_pages.guarded, inputs))
        before, compiled = (
            list(map(np.array, inputs)),
            pullback.jit(function, shapes=shapes, backend="gpu" if program.gpu else None),
        )
        if program.twist == "checked":
            compiled = checked(compiled)
        for _ in range(2):
            for at, (found, wanted) in enumerate(zip(compiled(*inputs), expected, strict=True)):
                assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), (
                    f"result {at} has another type"
                )
                found, wanted = (
                    x if x.dtype.kind in "biu" else x.astype(complex) for x in (np.array(found), wanted)
                )
                if at < len(program.results):
                    np.testing.assert_array_equal(found, wanted, f"result {at}")
                else:  # Derivatives are neither small nor whole.
                    scale = np.abs(wanted).max(initial=1, where=np.abs(wanted) < inf)
                    np.testing.assert_allclose(found, wanted, 0, 2e-4 * scale, err_msg=f"derivative {at}")
        assert all(map(np.array_equal, inputs, before)), "an input has changed"


def _failure_here(program):
    faulthandler.dump_traceback_later(SECONDS_FOR_ONE, exit=True)
    os.environ["PULLBACK_CPU"] = program.cpu
    try:
        processor()
    except ValueError:  # This machine cannot run that code, so it runs its own.
        del os.environ["PULLBACK_CPU"]
    try:
        with import_module("gpu_double").installed(program.gpu) if program.gpu else nullcontext():
            check(program)
    except Exception as error:
        if "is not supported on the GPU" in str(error):
            return None
        place = traceback.extract_tb(error.__traceback__)[-1].name
        return f"{type(error).__name__} in {place}\n{traceback.format_exc(-5)}"
    finally:
        faulthandler.cancel_dump_traceback_later()


def _start(threads):
    os.environ["PULLBACK_THREADS"] = str(threads)
    pullback.config.update("jax_traceback_filtering", "off")
    guard_pages.install()


class Child:
    """The processes that check programs, one for each number of threads. One that dies is replaced."""

    def __init__(self):
        self.pools = {}

    def pool(self, threads):
        if threads not in self.pools:
            self.pools[threads] = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), _start, [threads]
            )
        return self.pools[threads]

    def failure(self, program):
        """Return None, or a description whose first line tells the kind of failure."""
        try:
            return self.pool(program.threads).submit(_failure_here, program).result()
        except BrokenProcessPool:
            del self.pools[program.threads]
            return "The process crashed or hung.\n"

    def close(self):
        for pool in self.pools.values():
            pool.shutdown()


def _referenced(steps):
    return {name for step in steps for name in (*dict(step.references), *_referenced(step.body))}


def _without_dead_steps(program):
    live, steps = set(dict(program.results)), []
    for step in reversed(program.steps):
        if step.name in live:
            live |= _referenced([step])
            steps.insert(0, step)
    return program._replace(steps=tuple(steps))


def _simpler_steps(steps):
    for at, step in enumerate(steps):
        changed = [step._replace(body=body) for body in _simpler_steps(step.body)]
        if step.dtype:
            changed.append(step._replace(dtype=None))
        if len(step.references) > 1:
            changed += [
                step._replace(references=part) for part in (step.references[:-1], step.references[1:])
            ]
        if step.operation != "same":
            changed.insert(0, Step(step.name, "same", 0, step.references[:1]))
        yield from ((*steps[:at], each, *steps[at + 1 :]) for each in changed)


def simpler(program):
    """Yield programs that are a little smaller, the most promising first."""
    if program.mode != "jit":
        yield program._replace(mode="jit")
    if program.cpu:
        yield program._replace(cpu="")
    if len(program.results) > 1:
        for at in range(len(program.results)):
            yield program._replace(results=program.results[:at] + program.results[at + 1 :])
    else:
        yield from (program._replace(results=((step.name, 0),)) for step in program.steps[:-1])
    yield from (program._replace(steps=steps) for steps in _simpler_steps(program.steps))
    for at, (shape, dtype) in enumerate(program.inputs):
        types = [(shape, "float32")] * (dtype != "float32") + [
            ((*shape[:axis], size // 2, *shape[axis + 1 :]), dtype)
            for axis, size in enumerate(shape)
            if size > 1
        ]
        for each in types:
            yield program._replace(inputs=(*program.inputs[:at], each, *program.inputs[at + 1 :]))


def shrink(program, fails, attempts=150):
    """Return a small program of which `fails` is still true."""
    position = 0
    for _ in range(attempts):
        candidates = list(map(_without_dead_steps, simpler(program)))
        if position >= len(candidates):
            break
        if fails(candidates[position]):
            program, position = candidates[position], max(position - 2, 0)
        else:
            position += 1
    return program


def report(child, seed, attempts=150, gpu=""):
    """Return None if the program of this seed passes, or else a small one that fails, and how."""
    program = generate(seed)._replace(gpu=gpu)
    if (failure := child.failure(program)) is None:
        return None
    kind = failure.splitlines(keepends=True)[0]
    program = shrink(program, lambda each: (child.failure(each) or "").startswith(kind), attempts)
    return f"Seed {seed} fails. Shrunk, it is\n{program}\n{child.failure(program) or failure}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument(
        "--attempts", type=int, default=150, help="how many smaller programs to try for a failure"
    )
    parser.add_argument("--first-failure", action="store_true", help="stop at the first program that fails")
    parser.add_argument("--gpu", choices=["interpreter", "emulator", "hardware"], default="")
    options, child, failures = parser.parse_args(), Child(), 0
    for seed in range(options.first_seed, options.first_seed + options.count):
        if text := report(child, seed, options.attempts, options.gpu):
            failures += 1
            print(text, flush=True)
            if options.first_failure:
                break
    child.close()
    print(f"{failures} of {seed + 1 - options.first_seed} programs failed.")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
