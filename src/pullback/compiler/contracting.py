"""Shrinks each tensor that lives within one step of a loop to the part that the step uses."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, node
from pullback.compiler.graph import Tensor
from pullback.compiler.ownership import Rows, rows_of
from pullback.compiler.statements import Access, Loop, Program, Statement, Store
from pullback.core.dimensions import is_symbolic, larger, smaller, typical

_MOST_PLANES = 256


class Confinement(NamedTuple):
    """The loops of a nest down to the one in a step of which a storage lives, and the rows of that step."""

    loops: tuple[Loop, ...]
    rows: Rows
    # A step has one row in each of these runs of the whole loop.
    planes: range
    enclosing: int

    @property
    def size(self) -> int:
        return abs(self.rows.stride) * len(self.planes)


def count_accesses(statements: Iterable[Statement]) -> Counter[Tensor]:
    """Return how many accesses each storage has."""
    return Counter([access.tensor.storage for statement in statements for access in statement.accesses])


def all_accesses(program: Program) -> Counter[Tensor]:
    """Like `count_accesses`, with one more for the tensors that the caller sees."""
    return count_accesses(program.body) + Counter(
        tensor.storage for tensor in (*program.inputs, *program.outputs)
    )


def confinements(nest: Loop, totals: Counter[Tensor], enclosing: int) -> dict[Tensor, Confinement]:
    """Return the loop of a nest that confines each storage to the least space, for those that any does."""
    found: dict[Tensor, Confinement] = {}

    def visit(loops: tuple[Loop, ...], enclosing: int) -> None:
        loop = loops[-1]
        by_storage: dict[Tensor, list[Access]] = {}
        for access in loop.accesses:
            by_storage.setdefault(access.tensor.storage, []).append(access)
        local = {storage: each for storage, each in by_storage.items() if len(each) == totals[storage]}
        for storage, accesses in local.items():
            places = [
                rows_of(offset, loop.variable, enclosing) for offset in {access.offset for access in accesses}
            ]
            known = list(filter(None, places))
            if len(known) == len(places) and len({rows for rows, _ in known}) == 1:
                low, high = (
                    smaller(*[plane.low for _, plane in known]),
                    larger(*[plane.high for _, plane in known]),
                )
                if not is_symbolic(low, high) and high - low < _MOST_PLANES:
                    where = Confinement(loops, known[0][0], range(low, high + 1), enclosing)
                    if typical(where.size) <= typical(found.get(storage, where).size):
                        found[storage] = where
        for child in loop.body if local else ():
            if isinstance(child, Loop):
                visit((*loops, child), enclosing | loop.variable.variables)

    visit((nest,), enclosing)
    return found


def contract(nest: Loop, confined: dict[Tensor, Confinement]) -> tuple[Loop, dict[Tensor, int]]:
    """Return the nest with small private tensors in place of the confined ones, and the lanes of each."""
    if not confined:
        return nest, {}
    private: dict[Tensor, Tensor] = {}

    def stand_in(tensor: Tensor) -> Tensor:
        if tensor not in private:
            private[tensor] = tensor.stand_in((confined[tensor.storage].size,))
            if tensor.storage is not tensor:
                private[tensor].share(stand_in(tensor.storage))
        return private[tensor]

    def within_row(offset: Expr, where: Confinement) -> Expr:
        loop, (stride, start) = where.loops[-1].variable, where.rows
        place = rows_of(offset, loop, where.enclosing)
        assert place is not None
        in_row = offset - loop * stride - start - place[1] * (abs(stride) * index.extent(loop))
        return in_row + (place[1] - where.planes.start) * abs(stride)

    done: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        if expr.args and expr not in done:
            if expr.op == "load" and (where := confined.get(expr.attribute.storage)):
                # The further operands record that the value differs from one step to the next.
                args = (rewrite(within_row(expr.args[0], where)), *[loop.variable for loop in where.loops])
                done[expr] = node("load", expr.dtype, args, stand_in(expr.attribute))
            else:
                done[expr] = scalar.with_operands(expr, tuple([rewrite(arg) for arg in expr.args]))
        return done.get(expr, expr)

    def visit(statements: Sequence[Statement]) -> list[Statement]:
        rewritten: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Store) and (where := confined.get(statement.tensor.storage)):
                statement = replace(
                    statement, tensor=stand_in(statement.tensor), offset=within_row(statement.offset, where)
                )
            rewritten.append(
                statement.with_bodies(visit) if statement.children else statement.rewritten(rewrite)
            )
        return rewritten

    lanes = {
        stand_in(storage): max(loop.lanes for loop in where.loops) for storage, where in confined.items()
    }
    return nest.with_bodies(visit), lanes
