"""Lays lines out under one another, with names for the arrays that have none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from pullback.core.dimensions import Dimension
from pullback.inspect.latex.arithmetic import as_term, literal
from pullback.inspect.latex.inlining import symbols_in
from pullback.inspect.latex.naming import Heading
from pullback.inspect.latex.printing import Printer, range_is_plain
from pullback.inspect.latex.spelling import variable
from pullback.inspect.latex.terms import Line, Symbol, Term

# None of these is a letter for indices.
_LETTERS = {"local": "uvwzabdgyUVZABDG", "state": "hgHGS", "count": "TNM", "constant": "cCK"}
_MOST_SHOWN = 8
_GIVEN = r"\text{given } "


def _candidates(role: str) -> Iterator[str]:
    yield from _LETTERS[role]
    yield from (variable(f"{_LETTERS[role][0]}{number}") for number in count(1))


def _aside(notes: list[str]) -> str:
    return r" \qquad (" + r",\; ".join(notes) + ")" if notes else ""


class Page:
    """The lines of one function."""

    def __init__(
        self, lines: list[Line], arguments: Sequence[Symbol], headings: Mapping[Symbol, Heading]
    ) -> None:
        self._lines = [line for line in lines if line.symbol.role != "condition"]
        self._conditions = [line for line in lines if line.symbol.role == "condition"]
        self._headings = headings
        mentioned = [symbol for line in lines for term in line for symbol in symbols_in(term)]
        symbols = list(dict.fromkeys([*arguments, *mentioned]))
        self._constants = [symbol for symbol in symbols if symbol.role == "constant"]
        sizes = [size for symbol in symbols for size in symbol.shape if isinstance(size, Dimension)]
        terms = [*map(as_term, sizes), *[line.body for line in lines]]
        self._used = {variable(str(each.data)) for term in terms for each in term.walk() if each.op == "size"}
        self._names = {symbol: self._distinct(variable(symbol.name)) for symbol in symbols if symbol.name}
        titles = dict.fromkeys(heading.name for heading in headings.values())
        self._titles = {name: self._distinct(variable(name)) for name in titles}
        supply = {role: _candidates(role) for role in _LETTERS}
        for symbol in sorted(symbols, key=lambda symbol: symbol.role == "local"):
            if not symbol.name and symbol.role in _LETTERS:
                free = (name for name in supply[symbol.role] if name not in self._used)
                self._names[symbol] = self._distinct(next(free))
        self._taken = frozenset(self._used)

    def _distinct(self, name: str) -> str:
        while name in self._used:
            name = rf"\tilde{{{name}}}"
        self._used.add(name)
        return name

    def _heading(self, printer: Printer, target: Term) -> str:
        name, by, is_aligned = self._headings[target.data]
        title, at = self._titles[name], list(target.args)
        if not by:
            return printer.subscripted(title, at)
        if not is_aligned:
            nablas = " ".join(rf"\nabla_{{{self._names[symbol]}}}" for symbol in reversed(by))
            return printer.subscripted(f"({nablas} {title})", at)
        denominators = []
        for symbol in reversed(by):
            cut = len(at) - len(symbol.shape)
            denominators.append(rf"\partial {printer.subscripted(self._names[symbol], at[cut:])}")
            del at[cut:]
        order = f"^{{{len(by)}}}" if len(by) > 1 else ""
        below = r" \, ".join(reversed(denominators))
        return rf"\frac{{\partial{order} {printer.subscripted(title, at)}}}{{{below}}}"

    def _row(self, line: Line) -> tuple[str, str, list[str]]:
        """Return a line's two sides, and the ranges that they leave unsaid."""
        printer, (target, body) = Printer(self._names, self._taken), line
        indices = list(dict.fromkeys(each for each in target.walk() if each.op == "index"))
        letters = list(map(printer.bind, indices))
        is_result = line.symbol.role == "result"
        left, right = (
            self._heading(printer, target) if is_result else printer.text(target),
            printer.text(body),
        )
        # A derivative has the axes of its argument.
        heading = self._headings.get(line.symbol)
        known = sum(len(each.shape) for each in heading.by) if heading and heading.is_aligned else 0
        ranges: dict[str, list[str]] = {}
        for index, letter in zip(indices, letters):
            if index in target.args[len(target.args) - known :] or (
                index.data.is_step and line.symbol.role != "state"
            ):
                continue
            if index.data.size is not None and (index.data.is_step or not range_is_plain(index, body)):
                ranges.setdefault(printer.text(as_term(index.data.size)), []).append(letter)
        return left, right, [rf"0 \le {', '.join(letters)} < {size}" for size, letters in ranges.items()]

    def _condition(self, line: Line) -> str:
        printer = Printer(self._names, self._taken)
        for index in line.target.args:
            printer.bind(index)
        return rf"0 \le {printer.text(line.body.args[0])} < {printer.text(line.body.args[1])}"

    def _constant_row(self, symbol: Symbol) -> tuple[str, str, list[str]]:
        printer, contents = Printer(self._names, self._taken), symbol.contents
        if contents is None or not contents.size or contents.ndim > 2 or max(contents.shape) > _MOST_SHOWN:
            shape = r" \times ".join(printer.text(as_term(size)) for size in symbol.shape)
            return (
                self._names[symbol],
                r"\text{a constant}" + (rf"\text{{ of shape }} {shape}" if shape else ""),
                [],
            )
        rows = [
            [printer.text(literal(each)) for each in row] for row in contents.reshape(-1, contents.shape[-1])
        ]
        if contents.ndim == 1:
            return self._names[symbol], rf"\left({', '.join(rows[0])}\right)", []
        matrix = r" \\ ".join(" & ".join(row) for row in rows)
        return self._names[symbol], rf"\begin{{pmatrix}} {matrix} \end{{pmatrix}}", []

    def source(self, is_anonymous: bool) -> str:
        """Return the LaTeX. One line of a function that has no name is just its right side."""
        rows = [self._constant_row(symbol) for symbol in self._constants if not symbol.name]
        rows += map(self._row, self._lines)
        conditions = list(dict.fromkeys(map(self._condition, self._conditions)))
        if len(rows) == 1 and len(conditions) < 2:
            left, right, notes = rows[0]
            if is_anonymous and not notes and not self._headings[self._lines[0].symbol].by:
                return right + _aside([_GIVEN + each for each in conditions])
            return f"{left} = {right}" + _aside(notes + [_GIVEN + each for each in conditions])
        texts = [f"{left} &= {right}{_aside(notes)}" for left, right, notes in rows]
        texts += [rf"&\quad {_GIVEN}{each}" for each in conditions]
        return "\\begin{aligned}\n" + " \\\\\n".join(texts) + "\n\\end{aligned}"
