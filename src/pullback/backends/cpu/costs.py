"""Estimates the instructions that each way of vectorising a nest would run, and picks the best."""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.backends.cpu.packing import LONGEST_SHUFFLED_STRIDE, Packer
from pullback.compiler import index
from pullback.compiler.builder import Machine
from pullback.compiler.contracting import Confinement
from pullback.compiler.graph import ABORT, Tensor
from pullback.compiler.statements import Loop, Statement, Store, Tile, Transposition, descendants
from pullback.core import dtypes
from pullback.core.dimensions import typical

# The costs of one lane of a gather, of combining the lanes of a vector, and of a vector that was transposed.
_GATHERED_LANE = 3
_ACROSS_LANES = 14
_TRANSPOSED = 14
_MOST_PRIVATE_BYTES = 256 << 10


class Choice(NamedTuple):
    """A cost, and the loops that are vectorised for it, with their lanes."""

    cost: float
    lanes: dict[Loop, int]


class Costs:
    """The choices for one nest. `chosen` holds the cost of the best for each loop."""

    def __init__(
        self, machine: Machine, nest: Loop, confined: dict[Tensor, Confinement], packer: Packer
    ) -> None:
        self.machine, self.confined, self.packer = machine, confined, packer
        self.chosen: dict[Loop, float] = {}
        self.best = self._best(nest, ())

    def _best(self, statement: Statement, outer: tuple[Loop, ...]) -> Choice:
        if not isinstance(statement, Loop):
            is_block = isinstance(statement, Tile | Transposition)
            lanes = (
                self.machine.vector_bytes // statement.accesses[0].tensor.dtype.itemsize if is_block else 1
            )
            return Choice(typical(statement.work) / lanes, {})
        loops = (*outer, statement)
        inner = [self._best(child, loops) for child in statement.body]
        choice = Choice(
            typical(statement.steps) * (1 + sum(each.cost for each in inner)),
            {loop: lanes for each in inner for loop, lanes in each.lanes.items()},
        )
        if statement.vectorisable and (lanes := self._lanes(statement)):
            step = 1 + sum(self._vector_cost(child, statement, lanes, loops) for child in statement.body)
            cost = -(-typical(statement.steps) // lanes) * step + _ACROSS_LANES * (not statement.grain)
            if cost < choice.cost:
                choice = Choice(cost, {statement: _unrolled(statement, lanes)})
        self.chosen[statement] = choice.cost
        return choice

    def _lanes(self, loop: Loop) -> int:
        """Return how many steps fill a vector register, or 0 if the loop's private data gets too large."""
        sizes = [4]
        for store in descendants(loop.body):
            if isinstance(store, Store):
                floats = {part.dtype for part in store.parts} & dtypes.FLOATING
                sizes += [dtype.itemsize for dtype in floats or [dtypes.real_dtype(store.tensor.dtype)]]
        lanes = min(self.machine.vector_bytes // max(sizes), typical(loop.steps))
        private = sum(
            typical(where.size) * x.dtype.itemsize
            for x, where in self.confined.items()
            if loop in where.loops
        )
        return lanes if private * lanes <= _MOST_PRIVATE_BYTES else 0

    def _vector_cost(self, statement: Statement, vector: Loop, lanes: int, loops: Sequence[Loop]) -> float:
        if isinstance(statement, Loop):
            inner = [self._vector_cost(child, vector, lanes, (*loops, statement)) for child in statement.body]
            return typical(statement.steps) * (1 + sum(inner))
        cost: float = statement.work
        for tensor, offset, is_write in statement.accesses:
            assert offset is not None
            where, stride = self.confined.get(tensor.storage), index.stride(offset, vector.variable)
            if (where and vector in where.loops) or stride in (1, -1):
                continue
            if stride == 0:
                inside = any(
                    loop.variable.variables & offset.variables for loop in loops[loops.index(vector) :]
                )
                cost += _ACROSS_LANES * (is_write and inside)
            elif uses := self.packer.uses_of_copy(tensor, offset, vector, loops):
                cost += _TRANSPOSED / uses
            else:
                stride = stride and typical(stride) * (1 + (tensor.dtype in dtypes.COMPLEX))
                shuffled = stride is not None and abs(stride) <= LONGEST_SHUFFLED_STRIDE
                cost += (1.5 * abs(stride or 0) if shuffled else _GATHERED_LANE * lanes) * (1 + is_write)
        return cost


def _unrolled(loop: Loop, lanes: int) -> int:
    """Return the lanes of several registers, where a short body would wait for its own last step."""
    stores = [store for store in descendants(loop.body) if isinstance(store, Store)]
    length = sum(store.length for store in stores)
    is_plain = all(store.combine is None or store.tensor.dtype not in dtypes.COMPLEX for store in stores)
    most = (
        (4 if length <= 16 else 2 if length <= 48 else 1)
        if is_plain and any(store.combine not in (None, ABORT) for store in stores)
        else 1
    )
    # LLVM makes slow code of a vector that is several registers wide but not a power of two.
    steps = typical(loop.steps)
    while most > 1 and steps % (lanes * most) and steps < 8 * lanes * most:
        most //= 2
    return lanes * most
