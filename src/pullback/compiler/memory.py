"""Places each temporary tensor. Those whose lifetimes do not overlap share bytes."""

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Program, Statement, Swap, Switch, is_nest
from pullback.core.dimensions import (
    Symbol,
    dimension,
    is_symbolic,
)

Key = TypeVar("Key")

ALIGNMENT = 64
_HALF_PAGE = 2048
# Tensors of up to this many bytes go on the stack, where they may become registers, until that holds the
# total.
_LARGEST_ON_STACK = 256
_MOST_ON_STACK = 128 << 10


class Demand(NamedTuple):
    """The first and the last step at which a tensor holds a value, and its bytes."""

    first: int
    last: int
    size: int


class Area(NamedTuple):
    """The tensors that share one block of memory."""

    offsets: dict[Tensor, int]
    size: int
    # If any size is symbolic, each offset is a symbol too, which `place` works out from these for each call.
    demands: dict[str, Demand]


class Plan(NamedTuple):
    """The program's arena, each thread's scratch area, and the tensors on the stack."""

    arena: Area
    scratch: Area
    stack: set[Tensor]


def aligned(size: int) -> int:
    """Round a number of bytes up to whole cache lines."""
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_memory(program: Program) -> Plan:
    """Return a place for each storage that the caller does not supply."""
    spans = lifetimes(program.body)
    for tensor in (*program.inputs, *program.outputs):
        spans.pop(tensor.storage, None)
    sizes = {tensor: tensor.nbytes * program.private.get(tensor, 1) for tensor in spans}
    stack, used = set(), 0
    for tensor, size in sizes.items():
        if not is_symbolic(size) and size <= _LARGEST_ON_STACK and used < _MOST_ON_STACK:
            stack.add(tensor)
            used += size
    demands: list[dict[Tensor, Demand]] = [{}, {}]
    for tensor, (first, last) in spans.items():
        if tensor not in stack:
            demands[tensor in program.private][tensor] = Demand(first, last, sizes[tensor])
    return Plan(_area("arena", demands[0]), _area("scratch", demands[1]), stack)


def _area(name: str, demands: dict[Tensor, Demand]) -> Area:
    if not is_symbolic(*[demand.size for demand in demands.values()]):
        return Area(*place(demands), {})
    # No symbol of a user's has a dot in its name.
    names = {tensor: f"{name}.{number}" for number, tensor in enumerate(demands)}
    offsets = {tensor: dimension(Symbol(names[tensor], (0,), ())) for tensor in demands}
    return Area(offsets, 0, {names[tensor]: demand for tensor, demand in demands.items()})


def lifetimes(body: Sequence[Statement]) -> dict[Tensor, list[int]]:
    """Return the first and the last step at which each storage holds a value."""
    spans: dict[Tensor, list[int]] = {}
    clock = 0

    def visit(statements: Sequence[Statement]) -> None:
        nonlocal clock
        for statement in statements:
            clock += 1
            start = clock
            is_block = bool(statement.children) and not is_nest(statement)
            for tensor, _, _ in statement.own_accesses() if is_block else statement.accesses:
                spans.setdefault(tensor.storage, [clock, clock])[1] = clock
            if is_block:
                visit(statement.children)
                if not isinstance(statement, Switch):
                    loops.append((start, clock, statement))

    loops: list[tuple[int, int, Statement]] = []
    visit(body)
    # What crosses the edge of a loop is needed in each of its steps.
    for start, end, loop in loops:
        for swap in loop.children:
            if isinstance(swap, Swap):
                spans[swap.source.storage][0] = start
        for tensor, _, _ in loop.accesses:
            span = spans[tensor.storage]
            if span[0] <= start or span[1] > end:
                span[:] = min(span[0], start), max(span[1], end)
    return spans


def place(demands: Mapping[Key, Demand]) -> tuple[dict[Key, int], int]:
    """Give each tensor, in order of birth, the smallest gap that holds it. Return the offsets and the top."""
    events = [(demand[end], end, number) for number, demand in enumerate(demands.values()) for end in (0, 1)]
    tensors, offsets = list(demands), dict[Key, int]()
    gaps: list[tuple[int, int]] = []
    top = 0
    for _, is_death, number in sorted(events):
        tensor = tensors[number]
        size = aligned(demands[tensor].size)
        # Arrays that lie whole pages apart would compete for the same few places in the first-level cache.
        size += 3 * ALIGNMENT * (size % _HALF_PAGE == 0)
        if is_death:
            _release(gaps, offsets[tensor], offsets[tensor] + size)
        elif fitting := [gap for gap in gaps if gap[1] - gap[0] >= size]:
            start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
            at = bisect.bisect_left(gaps, (start, end))
            gaps[at : at + 1] = [(start + size, end)] * (start + size < end)
            offsets[tensor] = start
        else:
            offsets[tensor] = gaps.pop()[0] if gaps and gaps[-1][1] == top else top
            top = offsets[tensor] + size
    return offsets, top


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    first = last = bisect.bisect_left(gaps, (start, end))
    if first and gaps[first - 1][1] == start:
        first -= 1
        start = gaps[first][0]
    if last < len(gaps) and gaps[last][0] == end:
        end = gaps[last][1]
        last += 1
    gaps[first:last] = [(start, end)]
