"""Merges sibling loops over the same variable, so that what one writes the next finds in cache or a register.

This is typed fusion (Kennedy and McKinley 1993). A statement's level is the number of dependences before it
that forbid merging, and the loops of one level and kind that share data become one.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import groupby
from math import lcm

from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.ownership import rows_by_storage
from pullback.compiler.statements import Fence, HostCall, Loop, Moves, Statement, Store, descendants, is_nest
from pullback.core.dimensions import at_most

# Estimated instructions in one merged loop; LLVM's time grows faster than the size of a function.
_LONGEST_MERGED = 1500
# Above this much work, loops that threads can share are kept apart from those that they cannot.
_WORTH_THREADS = 50_000
_SCALARS = "scalars"


class _Item:
    """A statement and its place in the graph of dependences."""

    def __init__(self, statement: Statement, position: int, enclosing: int) -> None:
        self.statement, self.position, self.enclosing = statement, position, enclosing
        self.kind: Hashable = _SCALARS if isinstance(statement, Store) else position
        self.rows = {}
        if isinstance(statement, Loop) and is_nest(statement):
            self.rows = rows_by_storage(statement.accesses, statement.variable, enclosing)
        # For each statement that must come before or after: whether the two may still share a loop.
        self.before: dict[_Item, bool] = {}
        self.after: dict[_Item, bool] = {}
        self.level = 0
        self.leader = self

    def depend_on(self, earlier: _Item | None, storage: Tensor | None) -> None:
        if earlier is None or earlier is self:
            return
        rows = self.rows.get(storage) if storage else None
        agree = self.kind == _SCALARS or (
            rows is not None and storage is not None and rows == earlier.rows.get(storage)
        )
        self.before[earlier] = earlier.after[self] = (
            self.kind == earlier.kind and agree and self.before.get(earlier, True)
        )

    def find_leader(self) -> _Item:
        item = self
        while item.leader is not item:
            item.leader = item = item.leader.leader
        return item


def merge_loops(
    statements: Sequence[Statement], enclosing: int = 0, in_nest: bool = False
) -> list[Statement]:
    """Return the statements of a block, or of a loop inside the loops `enclosing`, with fewer loops."""
    merged: list[Statement] = []
    for is_barrier, group in groupby(statements, lambda statement: isinstance(statement, Moves | Fence)):
        run = [statement for statement in group if not isinstance(statement, Fence)]
        if not is_barrier and sum(map(is_nest, run)) > 1:
            items = [_Item(statement, position, enclosing) for position, statement in enumerate(run)]
            _classify(items, in_nest)
            _find_levels(items)
            run = [_merged(group) for group in _in_order(_groups(items))]
        merged += [_merged_inside(statement, enclosing) for statement in run]
    return merged


def _merged_inside(statement: Statement, enclosing: int) -> Statement:
    inner = enclosing | statement.variable.variables if isinstance(statement, Loop) else enclosing
    return statement.with_bodies(lambda body: merge_loops(body, inner, is_nest(statement)))


def _classify(items: Sequence[_Item], in_nest: bool) -> None:
    loops = [
        (item, item.statement)
        for item in items
        if isinstance(item.statement, Loop) and is_nest(item.statement)
    ]
    work: Counter[Expr] = Counter()
    for _, loop in loops:
        work[loop.variable] += loop.work
    for item, loop in loops:
        shared = loop.grain > 0 and not in_nest and not at_most(work[loop.variable] + 1, _WORTH_THREADS)
        item.kind = (loop.variable, loop.vectorisable or loop.grain > 0, shared)


def _find_levels(items: Sequence[_Item]) -> None:
    writers: dict[Tensor, _Item] = {}
    readers: dict[Tensor, list[_Item]] = {}
    last_call = None
    for item in items:
        for tensor, _, is_write in item.statement.accesses:
            storage = tensor.storage
            item.depend_on(writers.get(storage), storage)
            if is_write:
                for reader in readers.pop(storage, ()):
                    item.depend_on(reader, storage)
                writers[storage] = item
            else:
                readers.setdefault(storage, []).append(item)
        if any(isinstance(inner, HostCall) for inner in descendants([item.statement])):
            item.depend_on(last_call, None)
            last_call = item
        item.level = max([earlier.level + (not merges) for earlier, merges in item.before.items()], default=0)
    # A loop that merges with none of its producers does better to wait for a consumer that it merges with.
    for item in reversed(items):
        if item.after and not any(
            merges and earlier.level == item.level for earlier, merges in item.before.items()
        ):
            latest = min([later.level - (not merges) for later, merges in item.after.items()])
            if any(merges and later.level == latest for later, merges in item.after.items()):
                item.level = latest


def _groups(items: Sequence[_Item]) -> list[list[_Item]]:
    first_to_touch: dict[Hashable, _Item] = {}
    for item in items:
        for storage, rows in item.rows.items():
            if rows is not None:
                other = first_to_touch.setdefault((item.level, item.kind, storage, rows), item)
                item.find_leader().leader = other.find_leader()
    groups: list[list[_Item]] = []
    growing: dict[_Item, tuple[list[_Item], int]] = {}
    for item in items:
        group, length = growing.get(item.find_leader(), ([], 0))
        if not group or length + item.statement.length > _LONGEST_MERGED:
            group, length = [], 0
            groups.append(group)
        group.append(item)
        growing[item.find_leader()] = group, length + item.statement.length
    return groups


def _in_order(groups: Sequence[list[_Item]]) -> list[list[_Item]]:
    """Order the groups by their dependences and otherwise as the program did, which keeps lifetimes short."""
    number = {item: at for at, group in enumerate(groups) for item in group}
    successors = [
        {number[later] for item in group for later in item.after} - {at} for at, group in enumerate(groups)
    ]
    waiting = Counter(later for each in successors for later in each)
    ready = [(group[-1].position, at) for at, group in enumerate(groups) if not waiting[at]]
    heapq.heapify(ready)
    ordered = []
    while ready:
        at = heapq.heappop(ready)[1]
        ordered.append(groups[at])
        for later in successors[at]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (groups[later][-1].position, later))
    assert len(ordered) == len(groups), "merged loops depend on each other"
    return ordered


def _merged(group: Sequence[_Item]) -> Statement:
    if len(group) == 1:
        return group[0].statement
    loops = [item.statement for item in group if isinstance(item.statement, Loop)]
    body = [statement for loop in loops for statement in loop.body]
    return Loop(
        loops[0].variable,
        body,
        lcm(*[loop.grain for loop in loops]),
        all(loop.vectorisable for loop in loops),
    )
