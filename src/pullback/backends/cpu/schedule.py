"""Chooses, for each nest, the loop whose steps share a vector and the loop whose steps threads share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from math import ceil

from pullback.backends.cpu.costs import Costs
from pullback.backends.cpu.packing import Packer, Surrounding, as_transposition
from pullback.compiler import index, scalar
from pullback.compiler.builder import Machine
from pullback.compiler.contracting import all_accesses, confinements, contract, count_accesses
from pullback.compiler.expression import Expr, variable
from pullback.compiler.graph import Tensor
from pullback.compiler.reshaping import substituted
from pullback.compiler.statements import (
    Copy,
    HostCall,
    LibraryCall,
    Loop,
    Program,
    Statement,
    Store,
    While,
    descendants,
    is_nest,
)
from pullback.core.dimensions import at_most, typical

# Sharing a loop costs about half a microsecond if the workers are awake, as they are in a program with much
# work, and ten times that if not. These are instructions.
_SMALLEST_SHARED = 12_000
_SMALLEST_SHARED_ALONE = 100_000
_MUCH_WORK = 4_000_000
_LONGEST_CHAINED = 8
_TERMS = 4
_SMALLEST_SHARED_COPY = 256 << 10
# The share of a nest's cost that its scalar statements may have before they get loops of their own, and the
# numbers of rows that those loops may take at a time.
_MOST_SCALAR_SHARE = 0.25
_STRIPS = (32, 16, 48, 64, 24, 40, 20, 25, 30, 50, 10, 8)


def schedule(program: Program, machine: Machine) -> Program:
    """Return the program with lanes and threads assigned, and its temporaries shrunk to suit."""
    scheduler = _Scheduler(program, machine)
    return replace(program, body=scheduler.block(program.body, (), True), private=scheduler.private)


class _Scheduler:
    def __init__(self, program: Program, machine: Machine) -> None:
        self.machine, self.totals = machine, all_accesses(program)
        self.private: dict[Tensor, int] = {}
        self.work = index.index(sum(statement.work for statement in program.body))

    def _repays_threads(self, work: int, factor: float = 1) -> Expr:
        """Return the test whether `work / factor` instructions are worth sharing. Often it is a constant."""
        awake, alone = (
            index.index(work) >= ceil(least * factor) for least in (_SMALLEST_SHARED, _SMALLEST_SHARED_ALONE)
        )
        return alone | (awake & (self.work >= _MUCH_WORK))

    def block(
        self, statements: Sequence[Statement], around: tuple[Surrounding, ...], may_share: bool
    ) -> list[Statement]:
        scheduled: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Loop) and is_nest(statement):
                scheduled += self._nest(statement, around, may_share)
            elif statement.children:
                scheduled += self._around_blocks(statement, around, may_share)
            elif (
                type(statement) is Copy
                and may_share
                and not at_most(statement.target.nbytes + 1, _SMALLEST_SHARED_COPY)
            ):
                at = variable("i0", statement.target.size)
                store = Store(statement.target, at, statement.source.load(at), scalar.all_of())
                scheduled += self._nest(Loop(at, [store], 1, True), around, may_share, is_copy=True)
            else:
                scheduled.append(statement)
        return scheduled

    def _around_blocks(
        self, statement: Statement, around: tuple[Surrounding, ...], may_share: bool
    ) -> list[Statement]:
        test = self._is_worth_sharing(statement) if may_share and isinstance(statement, Loop) else _never()
        if isinstance(statement, Loop) and statement.together:
            test = scalar.all_of()
        threaded = test is not _never()
        steps = typical(statement.work) // max(sum(typical(child.work) for child in statement.children), 1)
        place = Surrounding(
            steps, statement.variable.variables if isinstance(statement, Loop) else 0, statement.writes
        )
        scheduled = statement.with_bodies(
            lambda body: self.block(body, (*around, place), may_share and not threaded)
        )
        if threaded and isinstance(scheduled, Loop):
            _share(scheduled, test)
            before = count_accesses([statement])
            for storage in scheduled.writes:
                if before[storage] == self.totals[storage]:
                    self.private.setdefault(storage, 1)
        return [*self._copying(place, around, may_share), scheduled]

    def _copying(
        self, place: Surrounding, around: tuple[Surrounding, ...], may_share: bool
    ) -> list[Statement]:
        nests = [nest for nest in place.before if isinstance(nest, Loop)]
        return [
            statement for nest in nests for statement in self._nest(nest, around, may_share, is_copy=True)
        ]

    def _is_worth_sharing(self, loop: Loop) -> Expr:
        if not loop.grain or typical(loop.steps) < 4:
            return _never()
        kinds = {type(inner) for inner in descendants(loop.body)}
        if any(isinstance(inner, Loop) and inner.together for inner in descendants(loop.body)):
            return _never()
        # Libraries have threads of their own. Work counts in full where a loop's length is unknown.
        return (
            _never()
            if kinds & {HostCall, LibraryCall}
            else self._repays_threads(loop.work, 1 if While in kinds else 8)
        )

    def _costs(self, nest: Loop, around: tuple[Surrounding, ...], is_copy: bool = False) -> Costs:
        packer = Packer(self.machine, nest, around)
        if is_copy:
            packer.here.written = frozenset(count_accesses([nest]))
        enclosing = sum(place.variables for place in around)
        return Costs(
            self.machine, nest, {} if is_copy else confinements(nest, self.totals, enclosing), packer
        )

    def _nest(
        self, nest: Loop, around: tuple[Surrounding, ...], may_share: bool, is_copy: bool = False
    ) -> list[Statement]:
        nest = as_transposition(self.machine, nest) or nest
        costs = self._costs(nest, around, is_copy)
        if parts := self._distributed(nest, costs, around):
            return self.block(parts, around, may_share)
        for loop, lanes in costs.best.lanes.items():
            loop.lanes = lanes
        shared = dict(self._shared_loops(nest, costs)) if may_share else {}
        for loop, test in shared.items():
            _share(loop, test)
        # What a thread keeps to itself must not be read by the threads of a loop further in.
        confined = {
            x: where for x, where in costs.confined.items() if not shared or shared.keys() & where.loops
        }
        nest, private = contract(nest, confined)
        self.private.update(private)
        packed = _with_shorter_chains(costs.packer.packed(nest))
        return [*self._copying(costs.packer.here, around, may_share), packed]

    def _distributed(
        self, nest: Loop, costs: Costs, around: tuple[Surrounding, ...]
    ) -> list[Statement] | None:
        """Move the work that is done once for each row into loops of its own, if vectorising it pays."""
        scalars = typical(nest.steps) * sum(child.work for child in nest.body if isinstance(child, Store))
        if (
            not nest.vectorisable
            or nest in costs.best.lanes
            or scalars < _MOST_SCALAR_SHARE * costs.best.cost
        ):
            return None
        loops = [replace(nest, body=list(run)) for _, run in groupby(nest.body, type)]
        if (
            len(loops) == 1
            or sum(self._costs(loop, around).best.cost for loop in loops) > 0.85 * costs.best.cost
        ):
            return None
        rows = next(
            (rows for rows in _STRIPS if nest.steps % rows == 0 and typical(nest.steps) >= 4 * rows), None
        )
        if rows is None or nest.grain != 1:
            return list(loops)
        name = nest.variable.attribute
        strip, row = variable(f"{name}_strip", nest.steps // rows), variable(f"{name}_row", rows)
        loops = [
            replace(loop, variable=row, body=substituted(loop, {nest.variable: strip * rows + row}))
            for loop in loops
        ]
        return [Loop(strip, loops, 1)]

    def _shared_loops(self, loop: Loop, costs: Costs) -> Iterator[tuple[Loop, Expr]]:
        test = self._repays_threads(loop.work, max(typical(loop.work), 1) / max(costs.chosen[loop], 1))
        if test is _never():
            return
        if loop.grain and not at_most(loop.steps, loop.grain * loop.lanes):
            yield loop, test
        elif loop.lanes == 1:
            for child in loop.body:
                if isinstance(child, Loop):
                    yield from self._shared_loops(child, costs)


def _never() -> Expr:
    return ~scalar.all_of()


def _share(loop: Loop, test: Expr) -> None:
    loop.threaded, loop.shared_if = True, None if test is scalar.all_of() else test


def _with_shorter_chains(statement: Statement) -> Statement:
    """Let a short accumulating loop with no lanes of its own combine a few terms before they join the total.

    Otherwise each of its steps would wait for the last.
    """
    statement = statement.with_bodies(lambda body: list(map(_with_shorter_chains, body)))
    if (
        not isinstance(statement, Loop)
        or statement.grain
        or not statement.vectorisable
        or statement.lanes > 1
    ):
        return statement
    store, *others = statement.body
    if (
        others
        or not isinstance(store, Store)
        or store.length > _LONGEST_CHAINED
        or statement.steps % _TERMS
        or typical(statement.steps) < 8 * _TERMS
    ):
        return statement
    assert store.combine
    step = variable(f"{statement.variable.attribute}_terms", statement.steps // _TERMS)
    terms = [scalar.substitute(store.value, {statement.variable: step * _TERMS + at}) for at in range(_TERMS)]
    return replace(
        statement,
        variable=step,
        body=[replace(store, value=reduce(partial(scalar.apply, store.combine), terms))],
    )
