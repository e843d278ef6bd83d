"""Turns a jaxpr into lines of index notation, about one for each equation. Loops become recurrences."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import Size
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal
from pullback.core.lists import cut
from pullback.core.primitive import builtin_primitives
from pullback.core.tracing import Tracer
from pullback.core.types import ShapedArray
from pullback.inspect.latex.addressing import ADDRESSING_RULES
from pullback.inspect.latex.arithmetic import INFINITY, ZERO, add, as_term, last, literal, multiply, subtract
from pullback.inspect.latex.binding import read, reduce, reduce_range, substitute
from pullback.inspect.latex.bounds import bound
from pullback.inspect.latex.elementwise import elementwise_formula, numbered_cases
from pullback.inspect.latex.functions import call, clamp, negate
from pullback.inspect.latex.idioms import flooring_division, increment_of, is_accumulator
from pullback.inspect.latex.structure import STRUCTURE_RULES, broadcast, shape_of
from pullback.inspect.latex.terms import (
    INTEGER,
    NUMBER,
    TRUTH,
    Formula,
    Line,
    Operator,
    Symbol,
    Term,
    depends_on_data,
    element,
    index,
)
from pullback.primitives.elementwise import Elementwise
from pullback.transforms.calls import Call
from pullback.transforms.custom_calls import CustomCall
from pullback.transforms.solves import LinearCall

# A term this light, such as `x + y` or `exp(-x)`, is quicker to read again than to look up.
LIGHT = 3
# Arithmetic on subscripts stays in sight for longer, since the rules for indexing look into it.
_LIGHT_SUBSCRIPT = 16


def kind_of(aval: ShapedArray) -> int:
    """Return the kind of an array's elements."""
    return TRUTH if aval.dtype == dtypes.BOOL else INTEGER if aval.dtype in dtypes.INTEGER else NUMBER


def whole(symbol: Symbol, *steps: Term) -> Formula:
    """Return a named array as a formula."""
    at = tuple(map(index, symbol.shape))
    return Formula(at, element(symbol, *steps, *at))


def line_of(symbol: Symbol, value: Formula, *steps: Term) -> Line:
    """Return the line that gives a named array its value. An axis of size 1 needs no index."""
    at = [ZERO if each.data.size == 1 else each for each in value.indices]
    return Line(element(symbol, *steps, *at), read(value, at))


def _varies_by_step(term: Term, x: Formula) -> bool:
    return any(step.free.intersection(x.indices) for step in term.args[: term.data.steps])


class Translation:
    """Collects the lines and the constants of one function."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._constants: dict[Any, tuple[Any, Formula]] = {}
        self._named: dict[Any, Symbol] = {}
        self._definitions: dict[Symbol, Formula] = {}
        self._placeholders: dict[Any, Term] = {}
        self._steps: list[Term] = []

    def run(self, jaxpr: Jaxpr, operands: Sequence[Formula]) -> list[Formula]:
        """Return the program's results."""
        values = dict(zip(jaxpr.all_invars, [*map(self._constant, jaxpr.consts), *operands], strict=True))

        def value(atom: Atom) -> Formula:
            return self._constant(atom.val) if isinstance(atom, Literal) else values[atom]

        sources = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
        for eqn in filter(attrgetter("outvars"), jaxpr.eqns):
            if division := flooring_division(var := eqn.outvars[0], sources):
                at, (name, *atoms) = tuple(map(index, var.aval.shape)), division
                body = call(name, *[broadcast(value(atom), at) for atom in atoms])
                values[var] = self._kept_small(at, body, var.aval.dtype in dtypes.INTEGER)
            else:
                values.update(
                    zip(eqn.outvars, self._equation(eqn, list(map(value, eqn.invars))), strict=True)
                )
        return list(map(value, jaxpr.outvars))

    def _constant(self, array: Any) -> Formula:
        aval = array.aval
        contents = None if isinstance(array, Tracer) or aval.dtype not in dtypes.ANY else np.asarray(array)
        key = id(array) if contents is None else (aval.shape, aval.dtype, contents.tobytes())
        if key not in self._constants:
            symbol = Symbol("constant", aval.shape, kind_of(aval), contents=contents, varies=contents is None)
            at, body = whole(symbol)
            if aval.dtype == dtypes.float0:
                body = ZERO
            elif contents is not None and contents.size:
                if contents.size == 1 or (contents == contents.flat[0]).all():
                    body = literal(contents.flat[0])
                elif symbol.kind == INTEGER:
                    symbol.bounds = int(contents.min()), int(contents.max())
            self._constants[key] = array, Formula(at, body)  # Keeping the array keeps its id its own.
        return self._constants[key][1]

    def _placeholder(self, place: Any, like: Term) -> Term:
        return self._placeholders.setdefault((place, like.data.size), index(like.data.size))

    def _standardised(self, term: Term, renamed: dict[Term, Term], depth: int = 0) -> Term:
        """Return the term with indices that are the same in all terms that differ only in their indices."""
        if term.op == "reduce":
            renamed, depth = (
                renamed | {term.args[0]: self._placeholder(("bound", depth), term.args[0])},
                depth + 1,
            )
        if not term.args:
            return renamed.get(term, term)
        args = tuple([self._standardised(arg, renamed, depth) for arg in term.args])
        return Term(term.op, args, term.data, term.kind)

    def _define(self, at: Sequence[Term], body: Term, role: str = "local") -> Term:
        """Return an element of the array that has this body. Equal arrays get one name."""
        steps = [step for step in self._steps if step in body.free]
        own = [self._placeholder(place, each) for place, each in enumerate(at)]
        indices, body = (*steps, *own), self._standardised(body, dict(zip(at, own)))
        if (key := (role, indices, body)) not in self._named:
            symbol = Symbol(role, tuple([each.data.size for each in at]), body.kind, len(steps))
            symbol.varies = depends_on_data(body)
            symbol.bounds = bound(body, False), bound(body, True)
            self._named[key], self._definitions[symbol] = symbol, Formula(indices, body)
            self.lines.append(Line(element(symbol, *indices), body))
        return element(self._named[key], *steps, *at)

    def _assume(self, subscript: Term, size: Size) -> Term:
        """Return a subscript that is in range. The condition gets a line, as its uses may simplify away."""
        if not depends_on_data(subscript):
            return clamp(subscript, size - 1)
        assumed = call("assumed", subscript, size)
        if assumed.is_call("assumed"):
            own = [each for each in assumed.walk() if each in assumed.free and each not in self._steps]
            self._define(list(dict.fromkeys(own)), assumed, "condition")
        return assumed

    def _kept_small(self, at: Sequence[Term], body: Term, is_integer: bool = False) -> Formula:
        body = substitute(body, {each: ZERO for each in at if each.data.size == 1})
        is_plain = not any(each.op in ("reduce", "operator") for each in body.walk())
        if not (is_plain and body.weight <= (_LIGHT_SUBSCRIPT if is_integer else LIGHT)):
            body = self._define([each for each in at if each in body.free], body)
        return Formula(tuple(at), body)

    def _equation(self, eqn: JaxprEqn, operands: list[Formula]) -> list[Formula]:
        primitive, params = eqn.primitive, eqn.params
        if isinstance(primitive, Call | CustomCall):
            return self.run(params["jaxpr" if isinstance(primitive, Call) else "call_jaxpr"], operands)
        if isinstance(primitive, LinearCall):
            return self.run(params["jaxprs"][0], operands)
        # A user's primitive may have the name of one of ours.
        name = primitive.name if builtin_primitives.get(primitive.name) is primitive else ""
        if name in ("scan", "while", "cond"):
            return {"scan": self._scan, "while": self._while, "cond": self._cond}[name](params, operands)
        on_integers = any(atom.aval.dtype in dtypes.INTEGER for atom in eqn.invars)
        results = []
        for position, var in enumerate(eqn.outvars):
            at = tuple(map(index, var.aval.shape))
            body = self._element(name, eqn, position, at, operands)
            is_integer = var.aval.dtype in dtypes.INTEGER or (on_integers and var.aval.dtype == dtypes.BOOL)
            results.append(self._kept_small(at, body, is_integer))
        return results

    def _element(
        self, name: str, eqn: JaxprEqn, position: int, at: tuple[Term, ...], operands: list[Formula]
    ) -> Term:
        body, kind = None, kind_of(eqn.outvars[position].aval)
        if isinstance(eqn.primitive, Elementwise):
            elements = [broadcast(operand, at) for operand in operands]
            if name in ("eq", "ne"):
                elements = self._with_extreme_shown(*elements)
            body = elementwise_formula(eqn, elements) if name else None
            return body or Term("operator", tuple(elements), Operator(eqn, position), kind)
        if name in STRUCTURE_RULES:
            body = STRUCTURE_RULES[name](eqn, at, *operands)
        elif name in ADDRESSING_RULES:
            body = ADDRESSING_RULES[name](self._assume, eqn, at, *operands)
        return body or Term("operator", (*map(self._as_array, operands), *at), Operator(eqn, position), kind)

    def _with_extreme_shown(self, left: Term, right: Term) -> list[Term]:
        """Undo the naming of `max(x, y)` in `x == max(x, y)`, which its derivative asks and is `x >= y`."""
        if right.op == "element" and right.data in self._definitions:
            shown = read(self._definitions[right.data], right.args)
            if shown.is_call("max", "min") and left in shown.args:
                return [left, shown]
        return [left, right]

    def _as_array(self, x: Formula) -> Term:
        """Return an operand of a primitive that has no formula."""
        if not x.indices:
            return x.body
        term = x.body
        own = tuple([ZERO if each.data.size == 1 else each for each in x.indices])
        is_whole = term.op == "element" and term.args[term.data.steps :] in (x.indices, own)
        if not is_whole or list(term.data.shape) != shape_of(x) or _varies_by_step(term, x):
            term = self._define(x.indices, term)
        return Term("array", term.args[: term.data.steps], term.data, term.kind)

    def _cond(self, params: dict[str, Any], operands: list[Formula]) -> list[Formula]:
        branches = [self.run(branch, operands[1:]) for branch in params["branches"]]
        results = []
        for options in zip(*branches):
            at = options[0].indices
            body = numbered_cases(operands[0].body, [read(option, at) for option in options])
            results.append(self._kept_small(at, body))
        return results

    def _begin(self, body: Jaxpr, skipped: int, initial: list[Formula], first: Term) -> list[Symbol | int]:
        """Return for each carry the symbol of its recurrence, or its increment if it has a closed form."""
        states: list[Symbol | int] = []
        for start, entering, leaving in zip(initial, body.invars[skipped:], body.outvars):
            increment = increment_of(body, entering, leaving)
            symbol = Symbol("state", entering.aval.shape, kind_of(entering.aval), len(self._steps) + 1)
            if increment is None:
                self.lines.append(line_of(symbol, start, *self._steps, first))
            states.append(symbol if increment is None else increment)
        return states

    def _states_at(
        self, states: list[Symbol | int], initial: list[Formula], step: Term, taken: Term
    ) -> list[Formula]:
        return [
            whole(state, *self._steps, step)
            if isinstance(state, Symbol)
            else Formula(start.indices, add(start.body, multiply(state, taken)))
            for state, start in zip(states, initial)
        ]

    def _run_step(self, step: Term, jaxpr: Jaxpr, operands: list[Formula]) -> list[Formula]:
        self._steps.append(step)
        results = self.run(jaxpr, operands)
        self._steps.pop()
        return results

    def _advance(self, states: list[Symbol | int], step: Term, values: list[Formula]) -> None:
        for state, value in zip(states, values):
            if isinstance(state, Symbol):
                self.lines.append(line_of(state, value, *self._steps, step))

    def _scan(self, params: dict[str, Any], operands: list[Formula]) -> list[Formula]:
        consts, initial, xs = cut(operands, params["num_consts"], params["num_carry"])
        length: Size = params["length"]
        t, total = index(length, is_step=True), as_term(length)
        # A reversed scan counts its states down, so that `t` is always the position in `xs`.
        first, before, after, final, taken = ZERO, t, add(t, 1), total, t
        if params["reverse"]:
            first, before, after, final, taken = total, after, before, ZERO, subtract(last(length), t)
        body = params["jaxpr"]
        # A carry that is only added to is a sum over the steps, each of which is run from a carry of 0.
        summed = [
            is_accumulator(body, *pair)
            for pair in zip(body.invars[len(consts) :], body.outvars[: len(initial)])
        ]
        states = self._begin(body, len(consts), initial, first)
        slices = [Formula(x.indices[1:], substitute(x.body, {x.indices[0]: t})) for x in xs]
        entering = [
            Formula(carry.indices, ZERO) if is_sum else carry
            for carry, is_sum in zip(self._states_at(states, initial, before, taken), summed)
        ]
        leaving, ys = cut(self._run_step(t, body, consts + entering + slices), len(states))
        self._advance(states, after, leaving)
        results = self._states_at(states, initial, final, total)
        for place in compress(range(len(summed)), summed):
            at, start = initial[place]
            results[place] = self._kept_small(at, add(start, reduce("sum", [t], read(leaving[place], at))))
        row = index(length)
        return results + [Formula((row, *y.indices), substitute(y.body, {t: row})) for y in ys]

    def _while(self, params: dict[str, Any], operands: list[Formula]) -> list[Formula]:
        test_consts, consts, initial = cut(operands, params["cond_nconsts"], params["body_nconsts"])
        t = index(None, is_step=True)
        states = self._begin(params["body_jaxpr"], len(consts), initial, ZERO)
        carries = self._states_at(states, initial, t, t)
        self._advance(states, add(t, 1), self._run_step(t, params["body_jaxpr"], consts + carries))
        [goes_on] = self._run_step(t, params["cond_jaxpr"], test_consts + carries)
        count = element(Symbol("count", (), INTEGER, len(self._steps)), *self._steps)
        self.lines.append(Line(count, reduce_range("first", t, ZERO, INFINITY, negate(goes_on.body))))
        return self._states_at(states, initial, count, count)
