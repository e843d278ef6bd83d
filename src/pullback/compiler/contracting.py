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


class Confinement(NamedTuple):
    """The loops of a nest down to the one in a step of which a storage lives, and the rows of that step."""

    loops: tuple[Loop, ...]
    rows: Rows


def count_accesses(statements: Iterable[Statement]) -> Counter[Tensor]:
    """Return how many accesses each storage has."""
    return Counter([access.tensor.storage for statement in statements for access in statement.accesses])


def all_accesses(program: Program) -> Counter[Tensor]:
    """Like `count_accesses`, with one more for the tensors that the caller sees."""
    return count_accesses(program.body) + Counter(
        tensor.storage for tensor in (*program.inputs, *program.outputs)
    )


def confinements(nest: Loop, totals: Counter[Tensor], enclosing: int) -> dict[Tensor, Confinement]:
    """Return the innermost loop of a nest that each storage is confined to, for those that are."""
    found: dict[Tensor, Confinement] = {}

    def visit(loops: tuple[Loop, ...], enclosing: int) -> None:
        loop = loops[-1]
        by_storage: dict[Tensor, list[Access]] = {}
        for access in loop.accesses:
            by_storage.setdefault(access.tensor.storage, []).append(access)
        local = {storage: each for storage, each in by_storage.items() if len(each) == totals[storage]}
        for storage, accesses in local.items():
            rows = {
                rows_of(offset, loop.variable, enclosing) for offset in {access.offset for access in accesses}
            }
            if len(rows) == 1 and (only := rows.pop()) and only[1]:
                found[storage] = Confinement(loops, only[0])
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
            private[tensor] = Tensor(tensor.block, (abs(confined[tensor.storage].rows.stride),), tensor.dtype)
            if tensor.storage is not tensor:
                private[tensor].share(stand_in(tensor.storage))
        return private[tensor]

    def within_row(offset: Expr, where: Confinement) -> Expr:
        return index.linear(
            [(offset, 1), (where.loops[-1].variable, -where.rows.stride), (where.rows.start, -1)]
        )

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
