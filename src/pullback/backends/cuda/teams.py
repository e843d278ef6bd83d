"""Has the threads of one block run statements together, with barriers between those that depend on others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from pullback.backends.cuda.items import Items, Separator
from pullback.backends.cuda.kernels import WARP, Barrier, Shuffle, Spread, thread_number
from pullback.compiler import index, scalar
from pullback.compiler.contracting import count_accesses
from pullback.compiler.expression import Expr, variable
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Access, Loop, Statement, Store, descendants, is_nest

# A shorter sum is quicker on one thread than through shuffles.
_SHORTEST_SPREAD_SUM = 32


def width(statements: Sequence[Statement]) -> int:
    """Return how many threads the widest of the nests among these statements could keep busy."""

    def own(each: Statement) -> int:
        is_open = isinstance(each, Loop) and (each.grain or each.vectorisable)
        return (each.steps if is_open else 1) * width(each.children)  # type: ignore[attr-defined]

    return max(map(own, statements), default=1)


def _summing(statements: Sequence[Statement]) -> tuple[Items, list[Store]] | None:
    """Return the terms of a nest that only accumulates, and its stores, if each has a single total."""
    variables, body = list[Expr](), statements
    while len(body) == 1 and isinstance(loop := body[0], Loop) and loop.vectorisable and not loop.grain:
        variables, body = [*variables, loop.variable], loop.body
    terms, counts = Items(tuple(variables), body), count_accesses(statements)
    own = sum(each.variables for each in variables)
    inner = sum({each.variable.variables for each in descendants(body) if isinstance(each, Loop)})
    stores = [each for each in descendants(body) if isinstance(each, Store)]
    totals = [x for x in stores if any(not x.offset.variables & each.variables for each in variables)]
    is_plain = all(
        x.combine and counts[x.tensor.storage] == 1 and not x.offset.variables & (own | inner) for x in totals
    )
    return (terms, totals) if is_plain and terms.size >= _SHORTEST_SPREAD_SUM else None


class Team:
    """The threads of a block. `shared` and `private` collect the tensors that it makes."""

    def __init__(self, threads: int, separator: Separator) -> None:
        self.threads, self.thread, self.separator = threads, thread_number(threads), separator
        self.shared: list[Tensor] = []
        self.private: list[Tensor] = []
        self._slots: dict[tuple[object, int], Tensor] = {}

    def run(
        self, statements: Sequence[Statement], enclosing: int, pending: Sequence[Access] = ()
    ) -> list[Statement]:
        """Return one thread's statements, which end in a barrier. `pending` has not been waited for yet."""
        result: list[Statement] = []
        read, written = {x.tensor.storage for x in pending}, set[Tensor]()
        for statement in statements:
            touched = {access.tensor.storage for access in statement.accesses}
            if not (written.isdisjoint(touched) and read.isdisjoint(statement.writes)):
                result, read, written = _waiting(result), set(), set()
            result += self._statement(statement, enclosing)
            read, written = read | touched, written | statement.writes
        return _waiting(result)

    def _statement(self, statement: Statement, enclosing: int) -> list[Statement]:
        if isinstance(statement, Store):
            return [self._alone([statement])]
        if is_nest(statement):
            items = self.separator.items([statement], enclosing)
            if items.size > 1 and (4 * items.size >= self.threads or width(items.body) < 4 * items.size):
                item = self.separator.fresh("spread", items.size)
                return [Spread(item, self.thread, self.threads, items.numbered(item))]
            if items.size > 1:
                item = self.separator.fresh("turn", items.size)
                return [Loop(item, self.run(items.numbered(item), enclosing | item.variables))]
            if sums := _summing([statement]):
                return self._summed(*sums)
        if width([statement]) == 1:
            return [self._alone([statement])]
        enclosing |= statement.variable.variables if isinstance(statement, Loop) else 0
        # Each thread must have read a test before any changes it.
        return [statement.with_bodies(lambda body: self.run(body, enclosing, [*statement.own_accesses()]))]

    def _alone(self, body: Sequence[Statement]) -> Statement:
        return Spread(variable("first", 1), self.thread, self.threads, body)

    def _scalar(self, like: Tensor) -> Tensor:
        self.private.append(like.stand_in((1,)))
        return self.private[-1]

    def _summed(self, terms: Items, totals: Sequence[Store]) -> list[Statement]:
        """Each thread combines its terms, each warp its threads' by shuffles, and one thread the warps'."""
        zero, always, warps = index.index(0), scalar.all_of(), self.threads // WARP
        own = {store: self._scalar(store.tensor) for store in totals}
        before, after, last = list[Statement](), list[Statement](), list[Statement]()
        for number, (store, part) in enumerate(own.items()):
            assert store.combine
            before.append(Store(part, zero, scalar.neutral_element(store.combine, part.dtype), always))
            other = self._scalar(part)
            for distance in (16, 8, 4, 2, 1):
                after += [
                    Shuffle(other, part, distance),
                    Store(part, zero, other.load(zero), always, store.combine),
                ]
            total = part.load(zero)
            if warps > 1:
                if (slots := self._slots.get((part.dtype, number))) is None:
                    self.shared.append(
                        slots := self._slots.setdefault((part.dtype, number), part.stand_in((warps,)))
                    )
                after.append(Store(slots, self.thread // WARP, total, (self.thread % WARP).equals(0)))
                total = reduce(
                    partial(scalar.apply, store.combine), map(slots.load, map(index.index, range(warps)))
                )
            last.append(replace(store, value=total, guard=always))

        def diverted(body: Sequence[Statement]) -> list[Statement]:
            return [
                replace(x, tensor=own[x], offset=zero)
                if isinstance(x, Store) and x in own
                else x.with_bodies(diverted)
                for x in body
            ]

        term = self.separator.fresh("term", terms.size)
        spread = Spread(
            term, self.thread, self.threads, terms._replace(body=diverted(terms.body)).numbered(term)
        )
        if warps == 1:
            return [*before, spread, *after, self._alone(last)]
        return [*before, spread, *after, Barrier(), self._alone(last), Barrier()]


def _waiting(statements: list[Statement]) -> list[Statement]:
    return statements if statements and isinstance(statements[-1], Barrier) else [*statements, Barrier()]
