"""Reductions, which bind an index, and substitution, which must not capture one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pullback.inspect.latex.arithmetic import (
    ONE,
    ZERO,
    Operand,
    add,
    as_term,
    multiply,
    power,
    split,
    subtract,
    summands,
)
from pullback.inspect.latex.bounds import at_least
from pullback.inspect.latex.functions import between, call, cases, compare
from pullback.inspect.latex.terms import EQUAL, GREATER, INTEGER, TRUTH, Formula, Term, index

_POSITIONS = ("argmax", "argmin", "first")


def rebuild(term: Term, args: Sequence[Term]) -> Term:
    """Return the term with other operands, simplified again."""
    match term.op:
        case "sum":
            return add(*args)
        case "product":
            return multiply(term.data, *args)
        case "power":
            return power(*args)
        case "call":
            return call(term.data, *args)
        case "compare":
            return compare(args[0], term.data, args[1])
        case "cases":
            return cases(list(zip(args[::2], args[1::2])), args[-1])
        case "reduce":
            return reduce_range(term.data, *args)
    return Term(term.op, tuple(args), term.data, term.kind)


def substitute(term: Term, values: Mapping[Term, Term]) -> Term:
    """Return the term with values in place of some free indices, all at once."""
    values = {free: values[free] for free in term.free if values.get(free, free) != free}
    if not values:
        return term
    if term.op == "index":
        return values[term]
    if term.op == "reduce" and any(term.args[0] in value.free for value in values.values()):
        values[term.args[0]] = index(term.args[0].data.size, term.args[0].data.is_step)
    return rebuild(term, [substitute(arg, values) for arg in term.args])


def read(formula: Formula, subscripts: Sequence[Operand]) -> Term:
    """Return one element of an array."""
    return substitute(formula.body, dict(zip(formula.indices, map(as_term, subscripts), strict=True)))


def _solution(test: Term, unknown: Term) -> Term | None:
    """Return the one value of an index for which `test` holds, if it is an equation that plainly has one."""
    if test.op != "compare" or test.data != EQUAL or unknown not in test.free:
        return None
    difference = subtract(*test.args)
    for solution in (subtract(unknown, difference), add(unknown, difference)):
        if unknown not in solution.free and solution.kind <= INTEGER:
            return solution
    return None


def _collapses(term: Term, variable: Term) -> bool:
    return any(_solution(factor, variable) is not None for factor in split(term)[1])


def _sum(variable: Term, start: Term, stop: Term, body: Term) -> Term:
    coefficient, factors = split(body)
    for factor in factors:
        if (solution := _solution(factor, variable)) is not None:
            others = multiply(coefficient, *[each for each in factors if each is not factor])
            return multiply(between(start, solution, stop), substitute(others, {variable: solution}))
    inside = [factor for factor in factors if variable in factor.free]
    outside = multiply(coefficient, *[factor for factor in factors if variable not in factor.free])
    if not inside:
        return multiply(subtract(stop, start), outside)
    for factor in inside:
        if factor.op == "sum" and any(_collapses(part, variable) for part in summands(factor)):
            others = multiply(*[each for each in inside if each is not factor])
            parts = [_sum(variable, start, stop, multiply(part, others)) for part in factor.args]
            return multiply(outside, add(*parts))
    if start == ZERO and stop.op == "number":
        for each in body.walk():
            # A sum over a flattened array is one over its axes.
            if each.is_call("floor_divide") and each.args[0] == variable and each.args[1].op == "number":
                if (width := each.args[1].data) > 1 and stop.data % width == 0:
                    row, column = index(stop.data // width), index(width)
                    unflattened = substitute(body, {variable: add(multiply(width, row), column)})
                    return reduce("sum", [row, column], unflattened)
    summed = multiply(*inside)
    return multiply(
        outside, Term("reduce", (variable, start, stop, summed), "sum", max(INTEGER, summed.kind))
    )


def reduce_range(name: str, variable: Term, start: Term, stop: Term, body: Term) -> Term:
    """Return the reduction of `body` over `start <= variable < stop`."""
    count = subtract(stop, start)
    if count == ZERO and name in ("sum", "prod", "all", "any"):
        return as_term(name in ("prod", "all"))
    if count == ONE:
        return start if name in _POSITIONS else substitute(body, {variable: start})
    if name == "first" and body.op == "compare" and body.data == GREATER | EQUAL:
        least = subtract(variable, subtract(*body.args))
        if variable not in least.free and least.kind <= INTEGER:
            return call("max", least, start)
    if name == "sum":
        return _sum(variable, start, stop, body)
    if variable not in body.free and name in ("prod", "max", "min"):
        return power(body, count) if name == "prod" else body
    if variable not in body.free and name in ("all", "any") and at_least(count, 1):
        return body
    kind = INTEGER if name in _POSITIONS else TRUTH if name in ("all", "any") else body.kind
    return Term("reduce", (variable, start, stop, body), name, kind)


def reduce(name: str, variables: Sequence[Term], body: Term) -> Term:
    """Return the reduction of `body` over all values of some indices."""
    for variable in reversed(variables):
        body = reduce_range(name, variable, ZERO, as_term(variable.data.size), body)
    return body
