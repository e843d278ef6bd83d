"""Elides copies by letting tensors share memory. This is what makes updates and loop carries in place."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from pullback.compiler.graph import Tensor
from pullback.compiler.statements import (
    Copy,
    Loop,
    Moves,
    Statement,
    Store,
    Swap,
    Switch,
    descendants,
    is_control_flow,
    is_nest,
)
from pullback.core.dimensions import typical

_SMALLEST_SWAPPED = 2048


def reuse_dead_sources(statements: Sequence[Statement], granted: Collection[Tensor] = ()) -> list[Statement]:
    """Drop each copy whose source is not needed afterwards, or of which neither side changes afterwards.

    A block may reuse what it writes itself, and the storages `granted` to it by the statement around it.
    """
    *body, moves = statements
    assert isinstance(moves, Moves)
    last_use: dict[Tensor, int] = {}
    last_write: dict[Tensor, int] = {}
    for position, statement in enumerate(body):
        for tensor, _, is_write in statement.accesses:
            last_use[tensor.storage] = position
            if is_write:
                last_write[tensor.storage] = position
    last_use.update({source.storage: len(body) for _, source in moves.pairs})
    owned = {*last_write, *[tensor.storage for tensor in granted]}
    kept: list[Statement] = []
    for position, statement in enumerate(body):
        if isinstance(statement, Copy):
            target, source = statement.target.storage, statement.source.storage
            is_dead = source in owned and last_use[source] == position
            if is_dead or last_write[target] == position > last_write.get(source, -1):
                last_use[source] = max(last_use[source], last_use[target])
                last_write[source] = last_write[target] if last_write[target] > position else -1
                target.share(source)
                continue
        elif isinstance(statement, Switch):
            for output, source in _passed_through(statement):
                if source in owned and last_use[source] == position and last_write.get(source, -1) < position:
                    last_use[source], last_write[source] = last_use[output], last_write[output]
                    output.share(source)
        kept.append(statement)
    return [
        *[_with_own_blocks(statement) if is_control_flow(statement) else statement for statement in kept],
        moves,
    ]


def _with_own_blocks(statement: Statement) -> Statement:
    def reuse(body: Sequence[Statement]) -> list[Statement]:
        assert isinstance(body[-1], Moves)
        return reuse_dead_sources(body, [target for target, _ in body[-1].pairs])

    return statement.with_bodies(reuse)


def _passed_through(switch: Switch) -> list[tuple[Tensor, Tensor]]:
    """Return each output with the storage outside the branches that one of them starts it as a copy of."""
    origins: dict[Tensor, Tensor] = {}
    for *body, moves in switch.branches:
        assert isinstance(moves, Moves)
        copied = {each.target.storage: each.source.storage for each in body if isinstance(each, Copy)}
        written = {access.tensor.storage for each in body for access in each.accesses if access.is_write}
        for output, result in moves.pairs:
            origin = result.storage
            while origin in copied:
                origin = copied[origin]
            if origin not in written:
                origins.setdefault(output.storage, origin)
    return [
        (output, origin) for origin, output in {origin: output for output, origin in origins.items()}.items()
    ]


def compute_results_in_place(statements: Sequence[Statement], in_loop: bool = False) -> list[Statement]:
    """Let each block compute its results where they go, and order the moves that remain."""
    *body, moves = statements
    assert isinstance(moves, Moves)
    first_use: dict[Tensor, int] = {}
    last_use: dict[Tensor, int] = {}
    written: set[Tensor] = set()
    for position, statement in enumerate(body):
        for tensor, _, is_write in statement.accesses:
            first_use.setdefault(tensor.storage, position)
            last_use[tensor.storage] = position
            if is_write:
                written.add(tensor.storage)
    targets = {target.storage for target, _ in moves.pairs}
    sources = {source.storage for _, source in moves.pairs}
    for target, source in moves.pairs:
        old, new = target.storage, source.storage
        if new in written and new not in targets and old not in sources:
            start, end = first_use[new], last_use.get(old, -1)
            if end < start or (end == start and _replaces_element_by_element(body[start], old, new)):
                new.share(old)
    body = [
        statement.with_bodies(partial(compute_results_in_place, in_loop=not isinstance(statement, Switch)))
        if is_control_flow(statement)
        else statement
        for statement in body
    ]
    pending = [(target, source) for target, source in moves.pairs if target.storage is not source.storage]
    readers = Counter(source.storage for _, source in pending)
    # A large result that only one carry takes trades places with it.
    own = {
        x for x in written - targets if in_loop and readers[x] == 1 and typical(x.nbytes) >= _SMALLEST_SWAPPED
    }
    copies = _in_safe_order([pair for pair in pending if pair[1].storage not in own])
    return [*body, *copies, *[Swap(*pair) for pair in pending if pair[1].storage in own]]


def _in_safe_order(pairs: list[tuple[Tensor, Tensor]]) -> list[Statement]:
    """Order copies so that each reads its source before it is overwritten, saving one value of each cycle."""
    readers = Counter(source.storage for _, source in pairs)
    waiting = {target.storage: (target, source) for target, source in pairs}
    ready = [storage for storage in waiting if not readers[storage]]
    copies: list[Statement] = []
    restores: list[Statement] = []
    while waiting:
        target, source = waiting.pop(ready.pop()) if (is_free := bool(ready)) else waiting.popitem()[1]
        copies.append(Copy(target if is_free else (saved := source.like()), source))
        if not is_free:
            restores.append(Copy(target, saved))
        readers[source.storage] -= 1
        if not readers[source.storage] and source.storage in waiting:
            ready.append(source.storage)
    return copies + restores


def _replaces_element_by_element(statement: Statement, old: Tensor, new: Tensor) -> bool:
    """Tell whether each element of `old` is last read just before that of `new` is written."""
    if not is_nest(statement) and not isinstance(statement, Store):
        return False
    both = [access for access in statement.accesses if access.tensor.storage in (old, new)]
    writes = [access for access in both if access.is_write]
    if (
        len(writes) != 1
        or writes[0].tensor.storage is not new
        or any(access.offset is not writes[0].offset for access in both)
    ):
        return False
    if any(access.tensor.storage is old for access in both[both.index(writes[0]) :]):
        return False
    # The accesses must also be in one and the same loop, which runs once for each element.
    for inner in descendants([statement]):
        if isinstance(inner, Loop) and any(
            access.tensor.storage is new and access.is_write for access in inner.accesses
        ):
            if inner.grain != 1 or sum(
                access.tensor.storage in (old, new) for access in inner.accesses
            ) < len(both):
                return False
    return True
