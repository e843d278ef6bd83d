"""Decides which lines keep their names: those that are read twice, and enough others to keep lines short."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict

from pullback.inspect.latex.arithmetic import ONE, ZERO, multiply, split
from pullback.inspect.latex.binding import read, rebuild
from pullback.inspect.latex.functions import negate
from pullback.inspect.latex.terms import EQUAL, TRUTH, Formula, Line, Symbol, Term, depends_on_data
from pullback.inspect.latex.translation import LIGHT

# A line of this weight about fills the width of a page.
_HEAVIEST = 36
# Inlining simplifies, which leaves names with fewer readers. After this many passes little changes.
_PASSES = 3
# Only the nearest guards are remembered, so that a long list of cases takes linear time.
_MOST_FACTS = 6


def symbols_in(term: Term) -> list[Symbol]:
    """Return the symbol of each mention of an array."""
    return [each.data for each in term.walk() if each.op in ("element", "array")]


def _live(lines: list[Line]) -> list[Line]:
    bodies = defaultdict(list)
    for line in lines:
        bodies[line.symbol].append(line.body)
    pending = [line.symbol for line in lines if line.symbol.role == "result"]
    pending += [
        line.symbol for line in lines if line.symbol.role == "condition" and line.body.is_call("assumed")
    ]
    live = set(pending)
    while pending:
        found = {symbol for body in bodies[pending.pop()] for symbol in symbols_in(body)} - live
        live |= found
        pending += found
    return [line for line in lines if line.symbol in live]


def _decided(term: Term, facts: tuple[Term, ...]) -> Term:
    """Return a truth value as 0 or 1, if one of the facts settles it."""
    for fact in facts if term.kind == TRUTH else ():
        if (together := multiply(fact, term)) == fact:
            return ONE
        if together == ZERO or term == negate(fact):
            return ZERO
    return term


def _expanded(
    term: Term, formulas: dict[Symbol, Formula], facts: tuple[Term, ...] = (), is_whole_line: bool = False
) -> Term:
    """Return the term with formulas for their names. The `facts` hold wherever its value matters."""
    if term.op == "reduce":
        facts = tuple([fact for fact in facts if term.args[0] not in fact.free])
    args: list[Term] = []
    for place, arg in enumerate(term.args):
        known = facts
        if term.op == "product" and arg.kind != TRUTH:
            known += tuple([each for each in term.args if each.kind == TRUTH])
        elif term.op == "cases":
            known += (
                tuple(map(negate, args[: place - place % 2 : 2][-_MOST_FACTS:]))
                + split(args[-1] if place % 2 else ONE)[1]
            )
        args.append(_expanded(arg, formulas, known[-_MOST_FACTS:]))
    if term.op == "element" and term.data in formulas:
        value = _expanded(read(formulas[term.data], args), {}, facts)
        if value.op != "cases" or is_whole_line:
            return value
        # A brace within a formula is hard to read, so it becomes an indicator or keeps its line.
        if len(value.args) == 3 and value.args[2] == ZERO:
            return multiply(*value.args[:2])
    return _decided(term if all(map(operator.is_, args, term.args)) else rebuild(term, args), facts)


def _is_light(body: Term) -> bool:
    """Tell whether a term is better repeated than named. A delta is, since it takes a sum away."""
    if any(each.op in ("operator", "reduce") for each in body.walk()):
        return False
    has_delta = any(
        each.op == "compare" and each.data == EQUAL and any(side.op == "index" for side in each.args)
        for each in split(body)[1]
    )
    return body.weight <= (3 * LIGHT if has_delta or not depends_on_data(body) else LIGHT)


def _unassuming(term: Term) -> Term:
    """Return the term with plain subscripts, now that no more is to be learnt from their ranges."""
    args = list(map(_unassuming, term.args))
    if term.is_call("assumed"):
        return args[0]
    return term if all(map(operator.is_, args, term.args)) else rebuild(term, args)


def _inlined_once(lines: list[Line]) -> list[Line]:
    readers = Counter(symbol for line in lines for symbol in symbols_in(line.body))
    operands = {each.data for line in lines for each in line.body.walk() if each.op == "array"}
    available: dict[Symbol, Formula] = {}
    rewritten = []
    for target, body in lines:
        mentions = Counter(symbol for symbol in symbols_in(body) if symbol in available)
        chosen, weight = {}, body.weight
        for symbol in sorted(mentions, key=lambda symbol: available[symbol].body.weight):
            growth = mentions[symbol] * (available[symbol].body.weight - 1)
            if weight + growth <= _HEAVIEST or growth == 0 or body.op == "element":
                chosen[symbol], weight = available[symbol], weight + growth
        expanded = _expanded(body, chosen, is_whole_line=True)
        # Subscripts are copied to each place that uses them, which the estimate does not count.
        is_plain = body.op == "element" and all(not arg.args for arg in body.args)
        body = (
            expanded if is_plain or expanded.weight <= max(body.weight, _HEAVIEST) + _HEAVIEST // 2 else body
        )
        rewritten.append(Line(target, body))
        if target.data.role == "local" and target.data not in operands:
            if readers[target.data] == 1 or _is_light(body):
                available[target.data] = Formula(target.args, body)
    return _live(rewritten)


def inlined(lines: list[Line]) -> list[Line]:
    """Return the lines that a reader needs."""
    lines = _live(lines)
    for _ in range(_PASSES):
        lines = _inlined_once(lines)
    return [
        line if line.symbol.role == "condition" else Line(line.target, _unassuming(line.body))
        for line in lines
    ]
