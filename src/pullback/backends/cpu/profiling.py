"""Divides a scheduled program into kernels, and measures each in copies of the program that have meters."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from math import prod
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cpu.boundary import Interface
from pullback.backends.cpu.compilation import Loaded, translate
from pullback.backends.cpu.native import processor
from pullback.backends.cpu.schedule import schedule
from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, constant, node
from pullback.compiler.fusion import Fusion
from pullback.compiler.graph import Graph, Tensor
from pullback.compiler.passes import optimise
from pullback.compiler.statements import (
    Copy,
    Loop,
    Program,
    Statement,
    Store,
    Swap,
    Tile,
    is_control_flow,
)
from pullback.core import dtypes

# A step of a loop with less work than this is too brief to time in parts, so the loop counts as one kernel.
_SMALLEST_OPENED = 4000
_SECONDS = 0.1
_FREE = frozenset({"constant", "load", "select", "rarely", "convert", "bitcast", "complex", "real", "imag"})


@dataclass(eq=False)
class Measured:
    """Statements that are timed as one, with their totals for one call of the program."""

    statements: list[Statement]
    seconds: float = 0
    runs: int = 0
    flops: int = 0
    bytes: int = 0
    leaves: list[Statement] = field(default_factory=list)


def _is_opened(statement: Statement) -> bool:
    if not is_control_flow(statement) or (isinstance(statement, Loop) and statement.threaded):
        return False
    return sum(child.work for child in statement.children) >= _SMALLEST_OPENED


def _leaves(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield from _leaves(statement.children) if is_control_flow(statement) else [statement]


def _work_of(leaf: Statement, program: Program) -> tuple[int, int]:
    """Return the floating-point operations of one run of a statement, and the bytes that it moves."""
    flops, touched = 0, dict[tuple[Tensor, bool], int]()

    def visit(statement: Statement, loops: tuple[Loop, ...]) -> None:
        nonlocal flops

        def evaluations(expr: Expr | None) -> int:
            return prod(
                loop.steps for loop in loops if expr is None or loop.variable.variables & expr.variables
            )

        if isinstance(statement, Store):
            floats = [
                part for part in statement.parts if part.dtype in dtypes.FLOATING and part.op not in _FREE
            ]
            flops += sum(evaluations(part) * (1 + (part.op == "fma")) for part in floats)
            flops += evaluations(None) * bool(statement.combine and statement.value.dtype in dtypes.INEXACT)
        elif isinstance(statement, Tile) and statement.out.dtype in dtypes.FLOATING:
            flops += 2 * statement.out.size * prod(level.steps.high for level in statement.levels)
        for tensor, offset, is_write in statement.own_accesses():
            if tensor.storage not in program.private:
                size = tensor.nbytes if offset is None else evaluations(offset) * tensor.dtype.itemsize
                key = tensor.storage, is_write
                touched[key] = min(touched.get(key, 0) + size, tensor.nbytes)
        for child in statement.children:
            visit(child, (*loops, statement) if isinstance(statement, Loop) else loops)

    visit(leaf, ())
    return flops * (not isinstance(leaf, Swap)), sum(touched.values()) * (not isinstance(leaf, Swap))


class Profiler:
    """Compiles a graph with meters. It must be made within the graph's session, and may run after that."""

    def __init__(self, graph: Graph, fusion: Fusion, interface: Interface) -> None:
        self.program = program = schedule(optimise(graph, fusion), processor().machine)
        self.kernels: list[Measured] = []
        self._leaves = {leaf: (at, *_work_of(leaf, program)) for at, leaf in enumerate(_leaves(program.body))}
        # The last meter times nothing, which tells what a meter costs.
        self._readings: NDArray[Any] = np.zeros(len(self._leaves) + 1, np.int64)
        self._meters = Tensor(graph.body.block, self._readings.shape, dtypes.INT64)
        timed = [*self._between(-1, []), *self._timed(program.body)]

        def compiled(body: Sequence[Statement]) -> Callable[..., Any]:
            entry = translate(
                replace(program, inputs=[*program.inputs, self._meters], body=body), processor()
            )
            constants = [*interface.constants, self._readings]
            return Loaded(entry, graph.symbols).builtin(interface._replace(constants=constants))

        self._plain, self._timing, self._counting = map(
            compiled, (program.body, timed, self._counted(program.body))
        )

    def _add(self, meter: int, value: Expr) -> Store:
        return Store(self._meters, index.index(meter % self._meters.size), value, scalar.all_of(), "add")

    def _between(self, meter: int, statements: Sequence[Statement]) -> list[Statement]:
        start, end = (node("clock", dtypes.INT64, (), (meter, side)) for side in (0, 1))
        return [self._add(meter, -start), *statements, self._add(meter, end)]

    def _timed(self, statements: Sequence[Statement]) -> list[Statement]:
        timed: list[Statement] = []
        for is_small, group in groupby(
            statements, lambda each: isinstance(each, Store | Copy) and type(each) is not Swap
        ):
            for run in [list(group)] if is_small else [[statement] for statement in group]:
                if _is_opened(run[0]):
                    timed.append(run[0].with_bodies(self._timed))
                elif isinstance(run[0], Swap) or not list(_leaves(run)):
                    timed += run
                else:
                    self.kernels.append(Measured(run, leaves=list(_leaves(run))))
                    timed += self._between(len(self.kernels) - 1, run)
        return timed

    def _counted(self, statements: Sequence[Statement], devices: Loop | None = None) -> list[Statement]:
        """Return the statements with a counter for each. One thread counts, and one device does for all."""
        counted: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Loop) and statement.together:
                counted.append(statement.with_bodies(partial(self._counted, devices=statement)))
            elif is_control_flow(statement):
                statement = statement.with_bodies(partial(self._counted, devices=devices))
                counted.append(
                    replace(statement, threaded=False) if isinstance(statement, Loop) else statement
                )
            else:
                counter = self._add(
                    self._leaves[statement][0], constant(devices.steps if devices else 1, dtypes.INT64)
                )
                counter = replace(counter, guard=devices.variable < 1) if devices else counter
                counted += [statement] if isinstance(statement, Swap) else [counter, statement]
        return counted

    def _read(
        self, native: Callable[..., Any], args: Sequence[Any], seconds: float
    ) -> tuple[float, NDArray[Any]]:
        """Run a program for a while. Return the median time of a call, and the median readings."""
        times, readings, end = list[float](), list[NDArray[Any]](), perf_counter() + seconds
        while not times or (perf_counter() < end and len(times) < 1000):
            self._readings[:] = 0
            start = perf_counter()
            native(*args)
            times.append(perf_counter() - start)
            readings.append(self._readings.copy())
        return float(np.median(times)), np.median(readings, axis=0)

    def measure(self, args: Sequence[Any], run: Callable[..., Any]) -> float:
        """Fill in the kernels' figures. Their times add up to the result, that of a call without meters."""
        counts = self._read(partial(run, self._counting), args, 0)[1].astype(np.int64).tolist()
        total, ticks = (
            self._read(partial(run, self._plain), args, _SECONDS)[0],
            self._read(partial(run, self._timing), args, _SECONDS)[1],
        )
        for number, kernel in enumerate(self.kernels):
            figures = [
                (counts[at], flops, size) for at, flops, size in map(self._leaves.__getitem__, kernel.leaves)
            ]
            kernel.runs = (
                min(count for count, _, _ in figures) if not is_control_flow(kernel.statements[0]) else 1
            )
            kernel.flops, kernel.bytes = (sum(each[0] * each[at] for each in figures) for at in (1, 2))
            kernel.seconds = max(ticks[number] - kernel.runs * ticks[-1], bool(ticks[number]))
        whole = sum(kernel.seconds for kernel in self.kernels) or 1
        for kernel in self.kernels:
            kernel.seconds *= total / whole
        return total
