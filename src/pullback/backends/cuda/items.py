"""Finds the items of a job: the combinations of loop variables that never touch what another one writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from math import gcd, prod
from typing import NamedTuple

from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, variable
from pullback.compiler.graph import Tensor
from pullback.compiler.ownership import Rows, rows_by_storage
from pullback.compiler.reshaping import substituted
from pullback.compiler.statements import (
    Contraction,
    Copy,
    Loop,
    Statement,
    Store,
    Switch,
    While,
    descendants,
    is_nest,
)

# What all lanes of a loop have in common, each thread works out for itself, up to this many elements.
_LARGEST_REPEATED = 64


class Items(NamedTuple):
    """`body` runs once for each combination of the variables, in any order."""

    variables: tuple[Expr, ...]
    body: Sequence[Statement]

    @property
    def size(self) -> int:
        return prod(map(index.extent, self.variables))

    def numbered(self, number: Expr) -> list[Statement]:
        """Return the body for the item with this number. Neighbours touch neighbouring elements."""
        order = sorted(self.variables, key=lambda each: -spacing(self.body, each))
        values = index.unflatten(number, tuple(map(index.extent, order)))
        rewrite = scalar.substitution(dict(zip(order, values, strict=True)))
        return [statement.rewritten(rewrite) for statement in self.body]


def spacing(body: Sequence[Statement], loop: Expr) -> float:
    """Return how far apart, on average and up to a warp's width, two steps of a loop access memory."""
    offsets = [access.offset for each in body for access in each.accesses if access.offset is not None]
    strides = [index.stride(offset, loop) for offset in offsets]
    moving = [32 if stride is None else min(abs(stride), 32) for stride in strides if stride != 0]
    return sum(moving) / len(moving) if moving else 32


def loops_over(shape: Sequence[int], name: str) -> list[Expr]:
    """Return an index for each size: a new variable, or 0."""
    return [variable(f"{name}{at}", size) if size > 1 else index.index(0) for at, size in enumerate(shape)]


def nested(axes: Sequence[Expr], body: Sequence[Statement], grain: int = 1) -> Sequence[Statement]:
    """Return the body inside loops over those of the axes that are variables."""
    for axis in reversed(axes):
        body = [Loop(axis, body, grain, True)] if axis.op == "variable" else body
    return body


def copying(target: Tensor, source: Tensor) -> Sequence[Statement]:
    """Return a copy as a loop."""
    [at] = loops_over([target.size], "copied")
    return nested([at], [Store(target, at, source.load(at), scalar.all_of())])


def as_loops(statements: Sequence[Statement], copies: bool = True) -> list[Statement]:
    """Write out contractions and, unless told not to, copies."""
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Contraction):
            kept = loops_over([axis.extent for axis in statement.kept], "kept")
            summed = loops_over([axis.extent for axis in statement.summed], "summed")
            left, right, out = statement.offsets([*kept, *summed], [*statement.kept, *statement.summed])
            term = scalar.product(statement.left.load(left), statement.right.load(right))
            start = Store(statement.out, out, scalar.identity("add", term.dtype), scalar.all_of())
            result += nested(kept, [start, *nested(summed, [replace(start, value=term, combine="add")], 0)])
        elif isinstance(statement, Copy) and copies:
            result += copying(statement.target, statement.source)
        else:
            result.append(statement.with_bodies(lambda body: as_loops(body, copies)))
    return result


class Separator:
    """Moves independent loops outward. It names the variables that it makes apart."""

    def __init__(self) -> None:
        self._numbers = count()

    def fresh(self, name: str, extent: int) -> Expr:
        """Return a variable that no loop has yet."""
        return variable(f"{name}{next(self._numbers)}", extent)

    def items(self, body: Sequence[Statement], enclosing: int) -> Items:
        """Return as many items as nests have."""
        variables: list[Expr] = []
        while all(isinstance(each, Loop | Store) and not getattr(each, "is_block", 0) for each in body):
            if (
                len(body) == 1
                and isinstance(loop := body[0], Loop)
                and loop.grain
                and loop.steps % loop.grain == 0
            ):
                if loop.steps > loop.grain:
                    item, body = self._runs(loop)
                    variables.append(item)
                    enclosing |= item.variables
                    continue
            found = (self.lanes(body, extent, enclosing, False) for extent in lane_counts(body))
            if (separated := next(filter(None, found), None)) is None:
                break
            variables.append(separated[0].variables[0])
            body, enclosing = separated[0].body, enclosing | variables[-1].variables
        return Items(tuple(variables), body)

    def _runs(self, loop: Loop) -> tuple[Expr, Sequence[Statement]]:
        item = self.fresh("item", loop.steps // loop.grain)
        if loop.grain == 1:
            return item, substituted(loop, {loop.variable: item})
        step = self.fresh("within", loop.grain)
        return item, [Loop(step, substituted(loop, {loop.variable: item * loop.grain + step}))]

    def lanes(
        self, body: Sequence[Statement], extent: int, enclosing: int, may_repeat: bool
    ) -> tuple[Items, list[Tensor]] | None:
        """Make one variable of all independent loops of this extent, if each step keeps to its own elements.

        With `may_repeat`, steps may also compute small tensors that are the same for all. They are returned.
        """
        lane = self.fresh("lane", extent)
        body = _without_loops(body, lane)
        stores = [each for each in descendants(body) if isinstance(each, Store)]
        rows = rows_by_storage([x for store in stores for x in store.accesses], lane, enclosing)
        body = _copying_rows(body, lane, rows)
        rows = rows_by_storage([x for each in body for x in each.accesses], lane, enclosing)
        repeated: dict[Tensor, None] = {}
        for store in descendants(body):
            if isinstance(store, Store) and rows[store.tensor.storage] is None:
                varies = (
                    store.offset.variables | store.value.variables | store.guard.variables
                ) & lane.variables
                if varies or not may_repeat or store.tensor.size > _LARGEST_REPEATED:
                    return None
                repeated[store.tensor.storage] = None
        return Items((lane,), body), list(repeated)


def lane_counts(body: Sequence[Statement]) -> list[int]:
    """Return the extents of the independent loops, the largest first."""
    loops = [
        each for each in descendants(body) if isinstance(each, Loop) and is_nest(each) and each.grain == 1
    ]
    return sorted({loop.steps for loop in loops}, reverse=True)[:4]


def _without_loops(statements: Sequence[Statement], lane: Expr) -> list[Statement]:
    result: list[Statement] = []
    for each in statements:
        if isinstance(each, Loop) and is_nest(each) and each.grain == 1 and each.steps == index.extent(lane):
            result += substituted(each, {each.variable: lane})
        else:
            result.append(each.with_bodies(lambda body: _without_loops(body, lane)))
    return result


def _copying_rows(
    statements: Sequence[Statement], lane: Expr, rows: Mapping[Tensor, Rows | None]
) -> list[Statement]:
    """Write out each copy as that of one lane's elements, where either side has such."""
    result: list[Statement] = []
    for each in statements:
        if not isinstance(each, Copy):
            result.append(each.with_bodies(lambda body: _copying_rows(body, lane, rows)))
            continue
        own = rows.get(each.target.storage) or rows.get(each.source.storage)
        span = abs(own.stride) * index.extent(lane) if own else 0
        if not own or each.target.size % span:
            result += copying(each.target, each.source)
            continue
        plane, column = axes = loops_over([each.target.size // span, abs(own.stride)], "copied")
        at = plane * span + lane * abs(own.stride) + column
        result += nested(axes, [Store(each.target, at, each.source.load(at), scalar.all_of())])
    return result


class Place(NamedTuple):
    """A tensor that takes another's place: the element at `origin + scale * i` moves to `start + i`."""

    tensor: Tensor
    origin: Expr
    scale: int
    start: Expr


def whole_place(storage: Tensor) -> Place:
    """Return a new place for all elements of a storage."""
    return Place(storage.stand_in((storage.size,)), index.index(0), 1, index.index(0))


def local_places(body: Sequence[Statement], totals: Counter[Tensor], outer: int) -> dict[Tensor, Place]:
    """Return the least place for each storage that only one run of `body` needs, in `outer` loops."""
    offsets: dict[Tensor, list[Expr | None]] = {}
    for statement in body:
        for tensor, offset, _ in statement.accesses:
            offsets.setdefault(tensor.storage, []).append(offset)
    places = {}
    for storage, found in offsets.items():
        if len(found) == totals[storage]:
            places[storage] = _least_place(
                storage, [x or index.index(0) for x in dict.fromkeys(found)], outer
            )
    return places


def _least_place(storage: Tensor, offsets: Sequence[Expr], outer: int) -> Place:
    origins = {
        index.linear(
            [
                term
                for term in index.split(x)[0].items()
                if not term[0].variables & ~outer and term[0].variables
            ]
        )
        for x in offsets
    }
    if len(origins) > 1:
        return whole_place(storage)
    origin = origins.pop()
    rests = [x - origin for x in offsets]
    low, high = min(x.low for x in rests), max(x.high for x in rests)
    parts = [index.split(x - low) for x in rests]
    scale = gcd(*[number for terms, shift in parts for number in (*terms.values(), shift)]) or 1
    if (size := (high - low) // scale + 1) >= storage.size:
        return whole_place(storage)
    return Place(storage.stand_in((size,)), origin + low, scale, index.index(0))


def relocated(statements: Sequence[Statement], places: Mapping[Tensor, Place]) -> list[Statement]:
    """Return the statements with some storages in new places."""

    def moved(offset: Expr, place: Place) -> Expr:
        return (offset - place.origin) // place.scale + place.start

    def load(expr: Expr) -> Expr:
        place = places.get(expr.attribute.storage)
        return place.tensor.load(moved(expr.args[0], place)) if place else expr

    def renamed(tensor: Tensor) -> Tensor:
        return places[tensor.storage].tensor if tensor.storage in places else tensor

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Store):
            store = statement.rewritten(rewriter.rewrite)
            place = places.get(store.tensor.storage)
            return replace(store, tensor=place.tensor, offset=moved(store.offset, place)) if place else store
        statement = statement.with_bodies(lambda body: list(map(visit, body)))
        if isinstance(statement, While):
            return While(renamed(statement.flag), statement.body)
        return (
            Switch(renamed(statement.selector), statement.branches)
            if isinstance(statement, Switch)
            else statement
        )

    rewriter = scalar.Rewriter("load", load)
    return list(map(visit, statements)) if places else list(statements)
