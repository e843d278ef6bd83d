"""Shape specifications such as "(2*n + m, 5)": reading them, and finding their symbols in real shapes."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from operator import add, floordiv, mod, mul, sub
from typing import Any, NamedTuple

from pullback.core.dimensions import (
    LARGEST_SYMBOL,
    Dimension,
    Size,
    Symbol,
    at_most,
    dimension,
    evaluate,
    is_symbolic,
    larger,
    linear_parts,
    smaller,
    symbols_in,
)
from pullback.core.types import Shape

# These bound what any text can spell.
LONGEST_SPECIFICATION = 2000
MOST_CONSTRAINTS = 32
_DEEPEST = 100
_MOST_TERMS = 64
_HIGHEST_DEGREE = 8
_MOST_SYMBOLS = 16
# A proof tries each combination of its symbols' bounds, once for each degree. 2**16 took over 3 seconds.
_MOST_COMBINATIONS = 1024

# Each name gets this prefix, so that Python's keywords can name dimensions.
_PREFIX = "size_"
_FUNCTIONS: dict[Any, Callable[[Size, Size], Size]] = {
    ast.Add: add,
    ast.Sub: sub,
    ast.Mult: mul,
    ast.FloorDiv: floordiv,
    ast.Mod: mod,
    "floordiv": floordiv,
    "mod": mod,
    "min": smaller,
    "max": larger,
}


def _syntax(text: str) -> ast.expr:
    if not isinstance(text, str):
        raise TypeError(f'A shape specification is a string such as "(n, 5)", but got {text!r}.')
    return _parsed(text)


@lru_cache(maxsize=256)
def _parsed(text: str) -> ast.expr:
    if len(text) > LONGEST_SPECIFICATION:
        raise _refusal(text[:40] + "...", f"is longer than {LONGEST_SPECIFICATION} characters")
    if not re.fullmatch(r"[\w\s.,()+\-*/%^<>=]*", text, re.ASCII) or re.search(
        r"\d[A-Za-z_]", re.sub(r"\b[A-Za-z_]\w*", "", text)
    ):
        raise _refusal(text, "cannot be read")
    try:
        # The text has no square brackets, so its own parentheses must pair up.
        prefixed = re.sub(r"\b(?=[A-Za-z_])", _PREFIX, text.replace("^", "**"))
        listed: Any = ast.parse(f"[{prefixed}]", mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise _refusal(text, "cannot be read") from None
    return listed.elts[0] if len(listed.elts) == 1 else ast.Tuple(listed.elts)


def _entries(text: str) -> tuple[Sequence[ast.expr], bool]:
    """Return the sizes of a shape, and whether it ends in an ellipsis."""
    syntax = _syntax(text)
    nodes = syntax.elts if isinstance(syntax, ast.Tuple) else [syntax]
    is_open = bool(nodes) and isinstance(nodes[-1], ast.Constant) and nodes[-1].value is ...
    return nodes[: len(nodes) - is_open], is_open


def _refusal(text: str, cause: str) -> ValueError:
    return ValueError(
        f"The shape specification {text!r} {cause}. Write sizes with ASCII names, integers, +, -, *, //, %, "
        'min and max, as in "(2*n + m, 5)".'
    )


def _name(node: ast.expr) -> str | None:
    return node.id.removeprefix(_PREFIX) if isinstance(node, ast.Name) else None


def _degree(size: Size) -> int:
    """Return the most symbols that a proof about a size multiplies. It clears a quotient by its divisor."""
    return max(
        sum(1 if isinstance(x, Symbol) else _degree(x.left) + _degree(x.right) for x in monomial)
        for monomial in (size.terms if isinstance(size, Dimension) else [()])
    )


def _combinations(sizes: Sequence[Size]) -> int:
    """Return in how many ways a proof can pick a bound for each symbol that it meets."""
    met, pending = set[Symbol](), list(sizes)
    while pending:
        new = set(symbols_in(pending.pop())) - met
        met |= new
        pending += [bound for symbol in new for bound in symbol.lower + symbol.upper]
    return prod(max(len(symbol.lower), len(symbol.upper)) for symbol in met)


def _size(text: str, node: ast.expr, named: Callable[[str], Size], depth: int = 0) -> Size:
    def inner(node: ast.expr) -> Size:
        return _size(text, node, named, depth + 1)

    def provable(*sizes: Size) -> tuple[Size, ...]:
        if _combinations(sizes) ** sum(map(_degree, sizes)) > _MOST_COMBINATIONS:
            raise ValueError(
                f"The shape specification {text!r} multiplies or divides symbols that constraints bound by "
                f"others: a proof would have more than {_MOST_COMBINATIONS} cases. Drop some constraints."
            )
        return sizes

    def applied(function: Callable[[Size, Size], Size], left: ast.expr, right: ast.expr) -> Size:
        operands = inner(left), inner(right)
        return bounded(function(*(operands if function in (add, sub) else provable(*operands))))

    def bounded(size: Size) -> Size:
        terms = size.terms if isinstance(size, Dimension) else {(): size}
        if len(terms) > _MOST_TERMS:
            raise _refusal(text, f"has a size that multiplies out to more than {_MOST_TERMS} terms")
        if len(str(size)) > LONGEST_SPECIFICATION:
            raise _refusal(text, f"has a size that expands to more than {LONGEST_SPECIFICATION} characters")
        if max(map(len, terms)) > _HIGHEST_DEGREE:
            raise _refusal(text, f"has a degree above {_HIGHEST_DEGREE}")
        if max(map(abs, terms.values())) >= 2**63:
            raise _refusal(text, "has a number of more than 63 bits")
        if len(set(symbols_in(size))) > _MOST_SYMBOLS:
            raise _refusal(text, f"has a size with more than {_MOST_SYMBOLS} symbols")
        return provable(size)[0]

    if depth > _DEEPEST:
        raise _refusal(text, f"nests more than {_DEEPEST} operations")
    try:
        match node:
            case ast.Constant(value=int(value)):
                return bounded(value)
            case ast.Name() if (name := _name(node)) != "_":
                return named(name or "")
            case ast.UnaryOp(op=ast.USub()):
                return -inner(node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return inner(node.operand)
            case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int(count))):
                if count > _HIGHEST_DEGREE:
                    raise _refusal(text, f"has a degree above {_HIGHEST_DEGREE}")
                power, base = 1, inner(node.left)
                for _ in range(count):
                    power = bounded(power * base)
                return power
            case ast.BinOp() if type(node.op) in _FUNCTIONS:
                return applied(_FUNCTIONS[type(node.op)], node.left, node.right)
            case ast.Call(args=[left, right], keywords=[]) if _name(node.func) in _FUNCTIONS:
                return applied(_FUNCTIONS[_name(node.func)], left, right)
    except ZeroDivisionError:
        raise _refusal(text, "divides by zero") from None
    raise _refusal(text, "cannot be read")


@dataclass(frozen=True, eq=False)
class _ConstrainedSymbol(Symbol):
    """A symbol that knows all constraints of its scope, since its bounds can say only some of them."""

    constraints: tuple[str, ...] = ()

    # The bounds follow from these two, and comparing them would visit each chain of earlier symbols.
    def __eq__(self, other: object) -> bool:
        return type(other) is _ConstrainedSymbol and (self.name, self.constraints) == (
            other.name,
            other.constraints,
        )

    def __hash__(self) -> int:
        return hash((self.name, self.constraints))


class SymbolicScope:
    """The symbols that obey some constraints, such as "n >= 4", "n <= m" or "k == 2*n".

    Symbols with the same name and the same constraints are the same, whichever scope made them.
    """

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        if not isinstance(constraints_str, list | tuple) or len(constraints_str) > MOST_CONSTRAINTS:
            raise ValueError(
                f'constraints must be a sequence of up to {MOST_CONSTRAINTS} strings such as "n >= 4".'
            )
        self.constraints = tuple(constraints_str)
        self._sizes: dict[str, Size] = {}
        # Each with its text: sizes, in symbols without constraints, that must not be negative.
        self._facts: list[tuple[str, Size]] = []
        comparisons = [(text, self._comparison(text)) for text in self.constraints]
        definitions: dict[str, Size] = {}

        def plain(name: str) -> Size:
            return definitions[name] if name in definitions else dimension(Symbol(name))

        used: set[str] = set()
        for text, (left, relation, right) in comparisons:
            if relation is ast.Eq:
                size = _size(text, right, plain)
                used.update(symbol.name for symbol in symbols_in(size))
                if (name := _name(left)) is None or name in used or name in definitions:
                    raise ValueError(
                        f"The constraint {text!r} is not supported. An equality defines the one symbol on "
                        'its left, before any other equality uses it: write "n == 2*k" for an even n.'
                    )
                definitions[name] = size
                if not at_most(1, size):  # A symbol is at least 1, however it is defined.
                    self._require(text, size - 1)
        for text, (left, relation, right) in comparisons:
            if relation is not ast.Eq:
                difference = _size(text, left, plain) - _size(text, right, plain)
                difference *= 1 if relation in (ast.Gt, ast.GtE) else -1
                self._require(text, difference - (relation in (ast.Gt, ast.Lt)))
        combinations = 1
        for name in sorted(used | _names_in(fact for _, fact in self._facts)):
            symbol = self._bounded(name)
            combinations *= max(len(symbol.lower), len(symbol.upper))
            if combinations > _MOST_COMBINATIONS:
                raise ValueError(
                    f"The constraints {list(self.constraints)} bound too many symbols by others: a proof "
                    f"would have more than {_MOST_COMBINATIONS} cases. Keep those that the function needs."
                )
            self._sizes[name] = dimension(symbol)
        for text, fact in self._facts:
            if at_most(evaluate(fact, self._sizes), -1):
                raise ValueError(f"The constraint {text!r} cannot hold along with the others. Correct one.")
        self._sizes |= {name: evaluate(size, self._sizes) for name, size in definitions.items()}

    def __repr__(self) -> str:
        return f"SymbolicScope({list(self.constraints)})"

    def _require(self, text: str, fact: Size) -> None:
        if at_most(fact, -1):
            raise ValueError(f"The constraint {text!r} cannot hold for symbols of at least 1.")
        self._facts.append((text, fact))

    @staticmethod
    def _comparison(text: str) -> tuple[ast.expr, type, ast.expr]:
        match _syntax(text):
            case ast.Compare(left=left, ops=[relation], comparators=[right]):
                return left, type(relation), right
        raise ValueError(
            f'The constraint {text!r} must compare two sizes with >=, <= or ==, as "n >= 4" does.'
        )

    def _bounded(self, name: str) -> Symbol:
        """Return the symbol with the bounds of the constraints in which it comes last and is linear."""
        lower, upper = [1], [LARGEST_SYMBOL]
        for _, fact in self._facts:
            slope, rest = linear_parts(fact, Symbol(name))
            if type(slope) is int and slope and all(symbol.name < name for symbol in symbols_in(rest)):
                rest = evaluate(rest, self._sizes)
                (lower if slope > 0 else upper).append(-(rest // slope) if slope > 0 else rest // -slope)
        return _ConstrainedSymbol(name, _merged(lower, max), _merged(upper, min), self.constraints)

    def size(self, text: str) -> Size:
        """Return the one size that `text` spells."""
        return _size(text, _syntax(text), self._named)

    def _named(self, name: str) -> Size:
        if name in self._sizes:
            return self._sizes[name]
        return dimension(
            _ConstrainedSymbol(name, constraints=self.constraints) if self.constraints else Symbol(name)
        )

    def shape(self, text: str, like: Sequence[Size] | None = None) -> Shape:
        """Return the shape that `text` spells. `_` takes one size from `like`, and a last `...` the rest."""
        nodes, is_open = _entries(text)
        if like is None and (is_open or "_" in map(_name, nodes)):
            raise ValueError(
                f"The shape specification {text!r} has a placeholder, but there is no shape to fill it from. "
                "Spell out each size."
            )
        if like is not None and (len(like) < len(nodes) if is_open else len(like) != len(nodes)):
            raise ValueError(
                f"The shape specification {text!r} has {'at least ' * is_open}{len(nodes)} dimensions, "
                f"but the shape {tuple(like)} has {len(like)}."
            )
        like = () if like is None else like
        sizes = [
            like[at] if _name(node) == "_" else _size(text, node, self._named)
            for at, node in enumerate(nodes)
        ]
        sizes += like[len(nodes) :]
        if any(size is None or at_most(size, -1) for size in sizes):
            raise _refusal(text, "has a size that is negative or missing")
        return tuple(sizes)

    def describes(self, text: str, shape: Shape) -> bool:
        """Tell whether `text` spells this shape."""
        nodes, is_open = _entries(text)
        return (len(nodes) <= len(shape) if is_open else len(nodes) == len(shape)) and self.shape(
            text, shape
        ) == shape

    def broken_constraint(self, values: Mapping[str, Size]) -> str | None:
        """Return a constraint that these values of the symbols are not known to obey, if there is one."""
        for text, fact in self._facts:
            # Programs rely on a constraint that links their symbols to others, so it cannot be passed over.
            if (names := _names_in([fact])) & values.keys() and not (
                names <= values.keys() and _is_known(evaluate(fact, values))
            ):
                return text
        return None


def _is_known(fact: Size) -> bool:
    """Tell whether a size is never negative, by its symbols' bounds or by one of their constraints."""
    scopes = map(_scope, _constraints_of([fact]))
    assumed = (evaluate(other, scope._sizes) for scope in scopes for _, other in scope._facts)
    return at_most(0, fact) or any(at_most(other, fact) for other in assumed)


def _merged(bounds: Sequence[Size], tightest: Callable[[Iterable[int]], int]) -> tuple[Size, ...]:
    """Return the bounds with one number for all that are numbers, since a proof tries each."""
    symbolic = dict.fromkeys(filter(is_symbolic, bounds))
    return (tightest(bound for bound in bounds if not is_symbolic(bound)), *symbolic)


def _names_in(sizes: Iterable[Size]) -> set[str]:
    return {symbol.name for size in sizes for symbol in symbols_in(size)}


def _constraints_of(sizes: Iterable[Size]) -> set[tuple[str, ...]]:
    return {getattr(symbol, "constraints", ()) for size in sizes for symbol in symbols_in(size)}


_scope = lru_cache(maxsize=64)(SymbolicScope)


def scope_of(call: str, sizes: Iterable[Size]) -> SymbolicScope:
    """Return the one scope that all symbols in the sizes come from."""
    first, *others = sorted(_constraints_of(sizes)) or [()]
    if others:
        raise ValueError(
            f"{call}: Invalid mixing of symbolic scopes: some sizes have the constraints {list(first)} and "
            f"others {list(others[0])}. Make one SymbolicScope, and pass it to each symbolic_shape."
        )
    return _scope(first)


class Argument(NamedTuple):
    """What messages call an array, the shape that it should have, and the one that it has."""

    # It becomes text only for an error.
    name: object
    specified: Shape
    actual: Shape


def solve(call: str, arguments: Sequence[Argument], scope: SymbolicScope) -> dict[str, Size]:
    """Return the value of each symbol, or raise an error that names the argument and dimension at fault."""
    values: dict[str, Size] = {}
    origins: dict[str, tuple[int, object]] = {}

    def known(*sizes: Size) -> str:
        names = sorted(values.keys() & _names_in(sizes))
        listed = "; ".join("{} = {} from dimension {} of {}".format(x, values[x], *origins[x]) for x in names)
        return f" ({listed})" * bool(names)

    def misfit(argument: Argument, cause: str) -> ValueError:
        return ValueError(
            f"{call}: the argument {argument.name} has the shape {argument.actual}, which does not fit its "
            f"specification {argument.specified}: {cause}. Pass another shape, or change the specification."
        )

    for argument in arguments:
        if len(argument.specified) != len(argument.actual):
            raise misfit(argument, f"it should have {len(argument.specified)} dimensions")
    pending = [(argument, axis) for argument in arguments for axis in range(len(argument.actual))]
    while pending:
        unsolved = []
        for argument, axis in pending:
            size, actual = argument.specified[axis], argument.actual[axis]
            unknown = {symbol for symbol in symbols_in(size) if symbol.name not in values}
            if len(unknown) == 1:
                [symbol] = unknown
                parts = linear_parts(size, symbol)
                slope, rest = (evaluate(part, values) for part in parts)
                if slope != 0 and not any(symbol in symbols_in(part) for part in parts):
                    value = (actual - rest) // slope
                    if slope * value + rest != actual or not at_most(1, value):
                        raise misfit(
                            argument,
                            f"dimension {axis} is {actual}, which {size} is for no whole {symbol.name} >= 1"
                            + known(size),
                        )
                    if not is_symbolic(value) and value > LARGEST_SYMBOL:
                        raise misfit(
                            argument, f"dimension {axis} makes {symbol.name} larger than {LARGEST_SYMBOL}"
                        )
                    values[symbol.name], origins[symbol.name] = value, (axis, argument.name)
                    continue
            if unknown:
                unsolved.append((argument, axis))
            elif evaluate(size, values) != actual:
                cause = f"dimension {axis} is {actual}, not {evaluate(size, values)}"
                raise misfit(argument, cause + known(size))
        if len(unsolved) == len(pending):
            argument, axis = pending[0]
            raise ValueError(
                f"{call}: the symbols in {argument.specified[axis]}, dimension {axis} of the argument "
                f"{argument.name}, cannot be found from the arguments' shapes. Let each appear in some "
                "dimension as the only new symbol, times a factor and plus an offset."
            )
        pending = unsolved
    if text := scope.broken_constraint(values):
        raise ValueError(
            f"{call}: the arguments' shapes do not obey the constraint {text!r}"
            f"{known(*[size for argument in arguments for size in argument.specified])}. "
            "They must give each of its symbols a value, and values for which it is known to hold."
        )
    return values
