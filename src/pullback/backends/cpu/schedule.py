"""Chooses, for each nest, the loop whose steps share a vector and the loop whose steps threads share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from pullback.compiler import index, scalar
from pullback.compiler.builder import Machine
from pullback.compiler.contracting import Confinement, all_accesses, confinements, contract, count_accesses
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import (
    Access,
    HostCall,
    LibraryCall,
    Loop,
    Program,
    Statement,
    Store,
    Tile,
    While,
    descendants,
    is_nest,
)
from pullback.core import dtypes

# Up to this stride, wide accesses and shuffles are quicker than a gather or a scatter.
LONGEST_SHUFFLED_STRIDE = 4
# Costs are in instructions: of one lane of a gather, and of combining the lanes of a vector.
_GATHERED_LANE = 4
_ACROSS_LANES = 14
# Sharing a loop costs about half a microsecond if the workers are awake, as they are in a program with much
# work, and ten times that if not.
_SMALLEST_SHARED = 12_000
_SMALLEST_SHARED_ALONE = 100_000
_MUCH_WORK = 4_000_000
# A strided load that is repeated this often is first copied into the order of the lanes.
_FEWEST_PACKED_USES = 8
_MOST_PRIVATE_BYTES = 256 << 10


class _Choice(NamedTuple):
    cost: float
    # The vectorised loops, with their lanes.
    lanes: dict[Loop, int]


def schedule(program: Program, machine: Machine) -> Program:
    """Return the program with lanes and threads assigned, and its temporaries shrunk to suit."""
    scheduler = _Scheduler(program, machine)
    return replace(program, body=scheduler.block(program.body, 0, True), private=scheduler.private)


class _Scheduler:
    def __init__(self, program: Program, machine: Machine) -> None:
        self.machine, self.totals = machine, all_accesses(program)
        self.private: dict[Tensor, int] = {}
        work = sum(statement.work for statement in program.body)
        self.smallest_shared = _SMALLEST_SHARED if work >= _MUCH_WORK else _SMALLEST_SHARED_ALONE

    def block(self, statements: Sequence[Statement], enclosing: int, may_share: bool) -> list[Statement]:
        scheduled: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Loop) and is_nest(statement):
                scheduled += self._nest(statement, enclosing, may_share)
            else:
                scheduled.append(self._around_blocks(statement, enclosing, may_share))
        return scheduled

    def _around_blocks(self, statement: Statement, enclosing: int, may_share: bool) -> Statement:
        if not isinstance(statement, Loop):
            return statement.with_bodies(lambda body: self.block(body, enclosing, may_share))
        # A loop of unknown length cannot be vectorised across these steps, so its work counts in full.
        vectorised = 1 if any(isinstance(inner, While) for inner in descendants(statement.body)) else 8
        threaded = (
            may_share
            and statement.grain > 0
            and statement.steps >= 4
            and statement.work >= self.smallest_shared * vectorised
        )
        # Libraries have threads of their own, and need more stack than ours have.
        threaded &= not any(isinstance(inner, HostCall | LibraryCall) for inner in descendants(statement.body))
        body = self.block(statement.body, enclosing | statement.variable.variables, may_share and not threaded
        )
        if threaded:
            before = count_accesses(statement.body)
            for storage in count_accesses(body):
                if before[storage] == self.totals[storage]:
                    self.private.setdefault(storage, 1)
        return replace(statement, body=body, threaded=threaded)

    def _nest(self, nest: Loop, enclosing: int, may_share: bool) -> list[Statement]:
        confined = confinements(nest, self.totals, enclosing)
        costs = _Costs(self.machine, nest, confined)
        for loop, lanes in costs.best(nest, ()).lanes.items():
            loop.lanes = lanes
        shared = list(self._shared_loops(nest, costs)) if may_share else []
        for loop in shared:
            loop.threaded = True
        # What a thread keeps to itself must not be read by the threads of a loop further in.
        confined = {x: where for x, where in confined.items() if not shared or set(shared) & set(where.loops)}
        nest, private = contract(nest, confined)
        self.private.update(private)
        packing: list[Statement] = []
        packed = _packed(nest, (), costs, packing, set(private))
        return [*self.block(packing, enclosing, may_share), packed]

    def _shared_loops(self, loop: Loop, costs: "_Costs") -> Iterator[Loop]:
        if costs.chosen[loop] < self.smallest_shared:
            return
        if loop.grain and loop.steps > loop.grain * loop.lanes:
            yield loop
        elif loop.lanes == 1:
            for child in loop.body:
                if isinstance(child, Loop):
                    yield from self._shared_loops(child, costs)


class _Costs:
    """Estimates the instructions that each way of vectorising one nest would run."""

    def __init__(self, machine: Machine, nest: Loop, confined: dict[Tensor, Confinement]) -> None:
        self.machine, self.confined = machine, confined
        self.written = {access.tensor.storage for access in nest.accesses if access.is_write}
        self.chosen: dict[Loop, float] = {}

    def best(self, statement: Statement, outer: tuple[Loop, ...]) -> _Choice:
        if not isinstance(statement, Loop):
            lanes = (
                self.machine.vector_bytes // statement.out.dtype.itemsize
                if isinstance(statement, Tile)
                else 1
            )
            return _Choice(statement.work / lanes, {})
        inner = [self.best(child, (*outer, statement)) for child in statement.body]
        choice = _Choice(
            statement.steps * (1 + sum(each.cost for each in inner)),
            {loop: lanes for each in inner for loop, lanes in each.lanes.items()},
        )
        if statement.vectorisable and (lanes := self._lanes(statement)):
            step = 1 + sum(
                self._vector_cost(child, statement, lanes, (*outer, statement)) for child in statement.body
            )
            cost = -(-statement.steps // lanes) * step + _ACROSS_LANES * (not statement.grain)
            if cost < choice.cost:
                choice = _Choice(cost, {statement: self._unrolled(statement, lanes)})
        self.chosen[statement] = choice.cost
        return choice

    def _lanes(self, loop: Loop) -> int:
        """Return how many steps fill a vector register, or 0 if the loop's private data would grow too large."""
        sizes = [4]
        for store in descendants(loop.body):
            if isinstance(store, Store):
                floats = [part.dtype for part in store.parts if part.dtype in dtypes.FLOATING]
                sizes += [dtype.itemsize for dtype in floats or [dtypes.real_dtype(store.tensor.dtype)]]
        lanes = min(self.machine.vector_bytes // max(sizes), loop.steps)
        private = sum(
            abs(where.rows.stride) * x.dtype.itemsize
            for x, where in self.confined.items()
            if loop in where.loops
        )
        return lanes if private * lanes <= _MOST_PRIVATE_BYTES else 0

    def _unrolled(self, loop: Loop, lanes: int) -> int:
        """Return the lanes of several registers, where a short body would wait for its own last step."""
        stores = [store for store in descendants(loop.body) if isinstance(store, Store)]
        length = sum(store.length for store in stores)
        accumulates = any(store.combine for store in stores)
        most = (4 if length <= 24 else 2 if length <= 60 else 1) if accumulates else 2 if length <= 16 else 1
        if loop.steps <= lanes * most:
            return loop.steps
        while most > 1 and loop.steps % (lanes * most) and loop.steps < 8 * lanes * most:
            most //= 2
        return lanes * most

    def _vector_cost(self, statement: Statement, vector: Loop, lanes: int, loops: tuple[Loop, ...]) -> float:
        if isinstance(statement, Loop):
            inner = [self._vector_cost(child, vector, lanes, (*loops, statement)) for child in statement.body]
            return statement.steps * (1 + sum(inner))
        cost: float = statement.work
        for access in statement.accesses:
            where = self.confined.get(access.tensor.storage)
            assert access.offset is not None
            stride = index.stride(access.offset, vector.variable)
            if (where and vector in where.loops) or stride in (1, -1):
                continue
            if stride == 0:
                inside = any(
                    loop.variable.variables & access.offset.variables for loop in loops[loops.index(vector) :]
                )
                cost += _ACROSS_LANES * (access.is_write and inside)
            elif not self.is_packable(access, vector, loops):
                shuffled = stride is not None and 1 < stride <= LONGEST_SHUFFLED_STRIDE
                cost += (2 * (stride or 0) if shuffled else _GATHERED_LANE * lanes) * (1 + access.is_write)
        return cost

    def is_packable(self, access: Access, vector: Loop, loops: Sequence[Loop]) -> bool:
        """Tell whether a load would do better to read a copy that is laid out for the lanes."""
        offset = access.offset
        assert offset is not None
        if access.tensor.storage in self.written or index.stride(offset, vector.variable) in (0, 1, -1, None):
            return False
        if any(atom.op != "variable" for atom in index.split(offset)[0]):
            return False
        moving = [at for at, loop in enumerate(loops) if loop.variable.variables & offset.variables]
        return (
            prod(loop.steps for at, loop in enumerate(loops[: moving[-1]]) if at not in moving)
            >= _FEWEST_PACKED_USES
        )


def _packed(
    statement: Statement,
    loops: tuple[Loop, ...],
    costs: _Costs,
    packing: list[Statement],
    private: set[Tensor],
) -> Statement:
    """Redirect the packable loads in a nest to copies, and add the loops that make those to `packing`."""
    if isinstance(statement, Loop):
        return statement.with_bodies(
            lambda body: [_packed(child, (*loops, statement), costs, packing, private) for child in body]
        )
    vector = next((loop for loop in loops if loop.lanes > 1), None)
    if vector is None:
        return statement
    wanted = {
        access.tensor.load(access.offset)
        for access in statement.accesses
        if access.offset is not None
        and access.tensor.storage not in private
        and costs.is_packable(access, vector, loops)
    }

    def from_copy(load: Expr) -> Expr:
        if load not in wanted:
            return load
        axes = [
            loop.variable for loop in loops if loop is not vector and loop.variable.variables & load.variables
        ]
        axes.append(vector.variable)
        copy = Tensor(load.attribute.block, tuple(map(index.extent, axes)), load.dtype)
        offset = index.flatten(axes, copy.shape)
        nest: Statement = Store(copy, offset, load, scalar.all_of())
        for axis in reversed(axes):
            nest = Loop(axis, [nest], 1, True)
        packing.append(nest)
        return copy.load(offset)

    return statement.rewritten(scalar.Rewriter("load", from_copy).rewrite) if wanted else statement
