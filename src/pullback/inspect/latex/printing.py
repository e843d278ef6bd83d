"""Writes one term as LaTeX, with only the parentheses that it needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import count

from pullback.inspect.latex.arithmetic import (
    ZERO,
    Scalar,
    add,
    as_term,
    base_and_exponent,
    divide,
    is_counting,
    multiply,
    split,
    subtract,
)
from pullback.inspect.latex.functions import compare
from pullback.inspect.latex.notation import (
    ATOM,
    BIG,
    CONSTANTS,
    FENCES,
    FUNCTIONS,
    LOOSE,
    OPEN,
    PRODUCT,
    RELATIONS,
    SCRIPTED,
    SUM,
    TRIGONOMETRIC,
    Text,
    fenced,
    is_tall,
    juxtaposed,
    number_text,
    settings_text,
)
from pullback.inspect.latex.spelling import escaped, upright, variable
from pullback.inspect.latex.terms import EQUAL, GREATER, LESS, TRUTH, Symbol, Term

INDEX_LETTERS, STEP_LETTERS = "ijklmnpqr", "ts"


def _in_scope(subscript: Term, term: Term) -> Iterator[Term]:
    if subscript in term.free:
        yield term
        for arg in term.args:
            yield from _in_scope(subscript, arg)


def range_is_plain(subscript: Term, term: Term) -> bool:
    """Tell whether the axes that an index runs along in `term` say how far it runs."""
    sizes = set()
    for each in _in_scope(subscript, term):
        if each.op == "element":
            sizes |= {
                size for size, at in zip(each.data.shape, each.args[each.data.steps :]) if at == subscript
            }
        elif each.op == "operator" and subscript in each.args[len(each.data.eqn.invars) :]:
            shape = each.data.eqn.outvars[each.data.position].aval.shape
            sizes |= {
                size for size, at in zip(shape, each.args[len(each.args) - len(shape) :]) if at == subscript
            }
    return sizes == {subscript.data.size}


def _is_plain(reduction: Term) -> bool:
    subscript, start, stop, body = reduction.args
    return start == ZERO and stop == as_term(subscript.data.size) and range_is_plain(subscript, body)


class Printer:
    """Writes the terms of one line."""

    def __init__(self, names: Mapping[Symbol, str], taken: frozenset[str]) -> None:
        self._names, self._taken = names, taken
        self._letters: dict[Term, str] = {}

    def _candidates(self, is_step: bool) -> Iterator[str]:
        yield from (STEP_LETTERS if is_step else "") + INDEX_LETTERS
        yield from (f"{'t' if is_step else 'i'}_{{{number}}}" for number in count(1))

    def bind(self, index: Term, is_step: bool = False) -> str:
        """Give an index a letter that means nothing else here."""
        used = {*self._letters.values()}
        candidates = self._candidates(is_step or index.data.is_step)
        self._letters[index] = next(
            each for each in candidates if each not in used and each not in self._taken
        )
        return self._letters[index]

    def text(self, term: Term, least: int = LOOSE) -> str:
        """Return the term, in parentheses if it holds together less tightly than `least`."""
        text, tightness = self._written(term)
        return text if tightness >= least else fenced(text)

    def subscripted(self, name: str, subscripts: Sequence[Term]) -> str:
        """Return a name with subscripts, which commas separate unless each is a letter."""
        texts = list(map(self.text, subscripts))
        separator = "" if all(len(text) == 1 and text.isalpha() for text in texts) else ","
        return f"{name}_{{{separator.join(texts)}}}" if texts else name

    def _written(self, term: Term) -> Text:
        match term.op:
            case "number":
                return number_text(term.data)
            case "constant":
                return (
                    r"\mathrm{pi}" if term.data == "pi" and r"\pi" in self._taken else CONSTANTS[term.data]
                ), ATOM
            case "size":
                return variable(str(term.data)), ATOM
            case "index":
                return self._letters[term], ATOM
            case "element" | "array":
                steps = term.data.steps
                name = self.subscripted(self._names[term.data], term.args[steps:])
                return (
                    (f"{name}^{{({','.join(map(self.text, term.args[:steps]))})}}", SCRIPTED)
                    if steps
                    else (name, ATOM)
                )
            case "sum":
                return self._sum(term), SUM
            case "power" if base_and_exponent(term)[1] > 0:
                return self._power(*term.args), SCRIPTED
            case "product" | "power":
                return self._product(*split(term))
            case "compare":
                return self._indicators([term])[0], ATOM
            case "cases":
                return self._cases(term.args), OPEN
            case "reduce":
                return self._reduction(term)
            case "operator":
                return self._operator(term), SCRIPTED
        return self._call(term)

    def _sum(self, term: Term) -> str:
        parts = list(term.args)
        if is_counting(term):
            parts.sort(key=lambda part: part.op == "number")
        parts.insert(0, parts.pop(next((at for at, part in enumerate(parts) if split(part)[0] > 0), 0)))
        text = self.text(parts[0], SUM)
        for part in parts[1:]:
            is_negative = split(part)[0] < 0
            text += (
                " - " + self.text(multiply(-1, part), OPEN) if is_negative else " + " + self.text(part, SUM)
            )
        return text

    def _power(self, base: Term, exponent: Term) -> str:
        is_ratio = exponent.op == "number" and isinstance(exponent.data, Fraction)
        raised = f"^{{{exponent.data if is_ratio else self.text(exponent)}}}"
        if base.is_call(*TRIGONOMETRIC) and exponent.op == "number" and exponent.data > 1:
            return TRIGONOMETRIC[base.data] + raised + fenced(self.text(base.args[0]))
        return self.text(base, ATOM) + raised

    def _factors(self, factors: Sequence[Term], is_alone: bool = False) -> list[str]:
        if is_alone and len(factors) == 1:
            return [self.text(factors[0])]
        return [self.text(each, OPEN if each is factors[-1] else PRODUCT) for each in factors]

    def _product(self, coefficient: Scalar, factors: Sequence[Term]) -> Text:
        if coefficient < 0:
            return "-" + self.text(multiply(-coefficient, *factors), OPEN), SUM
        tests = [each for each in factors if each.op == "compare"]
        above = [each for each in factors if each.op != "compare" and base_and_exponent(each)[1] > 0]
        below = [divide(1, each) for each in factors if base_and_exponent(each)[1] < 0]
        # Constants lead, and functions and big operators follow what they could be taken to apply to.
        order = {"number": 0, "constant": 1, "size": 1, "index": 2, "element": 2, "reduce": 5, "cases": 5}
        above.sort(key=lambda each: order.get(base_and_exponent(each)[0].op, 3) if each.op != "reduce" else 6)
        below.sort(key=lambda each: order.get(each.op, 3))
        tail = [above.pop()] if above and above[-1].op == "reduce" else []
        top, bottom = (coefficient, 1) if isinstance(coefficient, float) else coefficient.as_integer_ratio()
        tops, bottoms = ([as_term(number)] * (number != 1) for number in (top, bottom))
        if below or (bottoms and not tail and not tests and sum(each.weight for each in above) <= 3):
            if tail and not above and any(each.op not in ("number", "size") for each in below):
                above, tail = tail, []
            halves = [juxtaposed(self._factors(half, True)) for half in (tops + above, bottoms + below)]
            texts = [*self._indicators(tests), rf"\frac{{{halves[0]}}}{{{halves[1]}}}", *self._factors(tail)]
        else:
            number = [number_text(coefficient)[0]] * (coefficient != 1)
            texts = [*number, *self._indicators(tests), *self._factors(above + tail)]
        is_open = tail or (above and not below and above[-1].op == "cases")
        return juxtaposed(texts), OPEN if is_open else PRODUCT

    def _indicators(self, tests: Sequence[Term]) -> list[str]:
        """Return Kronecker deltas for equations between indices, and one indicator for the other tests."""
        deltas = [
            test
            for test in tests
            if test.data == EQUAL
            and all(side.op == "index" for side in test.args)
            and r"\delta" not in self._taken
        ]
        texts = [
            self.subscripted(r"\delta", sorted(test.args, key=self._letters.__getitem__)) for test in deltas
        ]
        others = [test for test in tests if test not in deltas]
        return texts + ([self._indicator(multiply(*others))] if others else [])

    def _indicator(self, test: Term) -> str:
        return r"\mathbf{1}" + fenced(self.statement(test), "[", "]")

    def statement(self, test: Term, is_nested: bool = False) -> str:
        """Return a truth value as something that holds."""
        if test.op == "compare":
            return f"{self.text(test.args[0])} {RELATIONS[test.data]} {self.text(test.args[1])}"
        if test.op == "product":
            text = r" \land ".join(self._conjuncts(list(test.args)))
        elif test.is_call("or", "xor"):
            text = (r" \lor " if test.data == "or" else r" \oplus ").join(
                self.statement(x, True) for x in test.args
            )
        elif test.op == "reduce" and test.data in ("any", "all") and _is_plain(test):
            outer, quantifier = dict(self._letters), r"\exists" if test.data == "any" else r"\forall"
            text = f"{quantifier} {self.bind(test.args[0])} : {self.statement(test.args[3])}"
            self._letters = outer
        elif test.is_call("not"):
            inner = self.statement(test.args[0])
            return r"\lnot " + (inner if test.args[0].is_call("isnan", "is_finite") else fenced(inner))
        elif test.is_call("isnan", "is_finite"):
            return self._applied(test.data, test.args)
        else:
            return self.text(test, SUM) + " = 1"
        return fenced(text) if is_nested else text

    def _conjuncts(self, tests: list[Term]) -> Iterator[str]:
        while tests:
            test = tests.pop(0)
            if test.op == "compare" and test.data == GREATER | EQUAL and tests and tests[0].op == "compare":
                if tests[0].data == LESS and tests[0].args[0] == test.args[0]:
                    yield rf"{self.text(test.args[1], SUM)} \le {self.statement(tests.pop(0))}"
                    continue
            yield self.statement(test, True)

    def _cases(self, args: Sequence[Term]) -> str:
        rows = [
            rf"{self.text(value)} & \text{{if }} {self.statement(test)}"
            for test, value in zip(args[::2], args[1::2])
        ]
        rows.append(rf"{self.text(args[-1])} & \text{{otherwise}}")
        return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}"

    def _reduction(self, term: Term) -> Text:
        outer, name = dict(self._letters), term.data
        subscript, start, stop, body = term.args
        if name == "first":
            text = r"\min" + fenced(rf"{self.bind(subscript)} \ge 0 : {self.statement(body)}", r"\{", r"\}")
            self._letters = outer
            return text, SCRIPTED

        if _is_plain(term):
            letters = [self.bind(subscript)]
            while body.op == "reduce" and body.data == name and "arg" not in name and _is_plain(body):
                letters.append(self.bind(body.args[0]))
                body = body.args[3]
            limits = f"_{{{','.join(letters)}}}"
        else:
            low, high = self.text(start), self.text(subtract(stop, 1))
            letter = self.bind(subscript)
            is_sign = name in ("sum", "prod", "all", "any")
            limits = f"_{{{letter}={low}}}^{{{high}}}" if is_sign else rf"_{{{low} \le {letter} \le {high}}}"
        text = f"{BIG[name]}{limits} {self.text(body, OPEN)}"
        self._letters = outer
        return text, OPEN

    def _applied(self, name: str, operands: Sequence[Term]) -> str:
        if name == "logistic":
            head = r"\operatorname{sigmoid}" if r"\sigma" in self._taken else r"\sigma"
        else:
            head = FUNCTIONS.get(name) or rf"\operatorname{{{escaped(name)}}}"
        return head + fenced(", ".join(map(self.text, operands)))

    def _call(self, term: Term) -> Text:
        name, first, second = term.data, term.args[0], term.args[-1]
        if name == "not" and first.op == "element":
            return f"1 - {self.text(first)}", SUM
        if term.kind == TRUTH:
            return self._indicator(term), ATOM
        if name in FENCES:
            return fenced(self.text(first), *FENCES[name]), ATOM
        match name:
            case "sqrt" | "cbrt":
                return rf"\sqrt{'[3]' * (name == 'cbrt')}{{{self.text(first)}}}", SCRIPTED
            case "conj":
                return rf"\overline{{{self.text(first)}}}", SCRIPTED
            case "exp" if "e" not in self._taken and first.weight <= 5 and not is_tall(self.text(first)):
                return f"e^{{{self.text(first)}}}", SCRIPTED
            case "mod":
                return rf"{self.text(first, PRODUCT)} \bmod {self.text(second, SCRIPTED)}", LOOSE
            case "floor_divide" | "quotient":
                ratio = f"{self.text(first, PRODUCT)} / {self.text(second, SCRIPTED)}"
                if name == "quotient":
                    return r"\operatorname{trunc}" + fenced(ratio), SCRIPTED
                return fenced(ratio, *FENCES["floor"]), ATOM
            case "wrapped":
                return self._written(add(first, multiply(second, compare(first, LESS, 0))))
            case "assumed":
                return self._written(first)
        return self._applied(name, term.args), SCRIPTED if name in ("exp", "log", "log2", "log10") else ATOM

    def _operator(self, term: Term) -> str:
        eqn, position = term.data
        operands, subscripts = term.args[: len(eqn.invars)], term.args[len(eqn.invars) :]
        inside = r";\; ".join(filter(None, [", ".join(map(self.text, operands)), settings_text(eqn.params)]))
        name = upright(eqn.primitive.name) + (f"^{{[{position}]}}" if len(eqn.outvars) > 1 else "")
        return self.subscripted(name + fenced(inside), subscripts)
