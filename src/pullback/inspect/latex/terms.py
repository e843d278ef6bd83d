"""Expressions in index notation, and the lines that give them names.

| `op`       | `args`                     | `data`                                        |
|------------|----------------------------|-----------------------------------------------|
| number     |                            | an int, a `Fraction` or a finite float        |
| constant   |                            | "pi", "imaginary", "infinity" or "nan"        |
| size       |                            | a `Dimension` that is one symbol              |
| index      |                            | an `Index`                                    |
| element    | steps, then subscripts     | a `Symbol`                                    |
| array      | steps                      | a `Symbol`, meant as a whole                  |
| sum        | summands                   |                                               |
| product    | factors                    | the coefficient                               |
| power      | base, exponent             |                                               |
| call       | operands                   | the name of a function of numbers             |
| compare    | left, right                | the outcomes for which it holds, as bits      |
| cases      | test, value, ..., default  |                                               |
| reduce     | index, start, stop, body   | "sum", "prod", "max", "argmax" and so on      |
| operator   | operands, then subscripts  | an `Operator`                                 |

A truth value is the number 0 or 1, so a conjunction is a product. A false factor makes a product 0 even where
the other factors mean nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pullback.core.dimensions import Size
from pullback.core.jaxpr import JaxprEqn

# The kinds of value, each within the next.
TRUTH, INTEGER, NUMBER = range(3)
LESS, EQUAL, GREATER = 1, 2, 4


@dataclass(eq=False)
class Index:
    """A variable that counts from 0 and stays below `size`, if that is known."""

    size: Size | None
    is_step: bool = False


@dataclass(eq=False)
class Symbol:
    """An array with a name. One that is defined in loops has a value for each of their `steps`."""

    role: str  # "argument", "constant", "local", "state", "count", "condition" or "result"
    shape: tuple[Size, ...]
    kind: int = NUMBER
    steps: int = 0
    name: str = ""
    contents: Any = field(default=None, repr=False)
    varies: bool = True  # Whether it may change with the function's arguments.
    # The least and the greatest value of integers, where they are known.
    bounds: tuple[Size | None, Size | None] = (None, None)


class Operator(NamedTuple):
    """One result of a primitive that has no formula."""

    eqn: JaxprEqn
    position: int


class Term:
    """An immutable expression. Those that differ only in the order of summands or factors are equal."""

    __slots__ = ("_hash", "_key", "args", "bounds", "data", "free", "kind", "nodes", "op", "weight")

    def __init__(self, op: str, args: tuple[Term, ...] = (), data: Any = None, kind: int = NUMBER) -> None:
        self.op, self.args, self.data, self.kind = op, args, data, kind
        self._key = op, frozenset(Counter(args).items()) if op in ("sum", "product") else args, data
        self._hash = hash(self._key)
        self.bounds: dict[bool, Size | None] = {}  # What `bounds.bound` has found.
        free: frozenset[Term] = frozenset([self] if op == "index" else ()).union(*[arg.free for arg in args])
        self.free: frozenset[Term] = free - {args[0]} if op == "reduce" else free
        # Roughly the room that it takes on the page, where subscripts are small.
        inner = sum(arg.weight for arg in args)
        self.weight: int = 1 + ((inner - len(args)) // 3 if op == "element" else inner)
        self.nodes: int = 1 + sum(arg.nodes for arg in args)
        self.weight = max(self.weight, self.nodes // 4)  # Or subscripts could nest without end.
        if op == "operator":
            self.weight += 3 + 2 * len(data.eqn.params)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self._hash == other._hash and self._key == other._key

    def is_call(self, *names: str) -> bool:
        """Tell whether this applies one of the named functions."""
        return self.op == "call" and self.data in names

    def walk(self) -> Iterator[Term]:
        """Yield this term and all within it, from left to right."""
        pending = [self]
        while pending:
            yield (term := pending.pop())
            pending.extend(reversed(term.args))


class Formula(NamedTuple):
    """An array, as the value of its element at `indices`."""

    indices: tuple[Term, ...]
    body: Term


class Line(NamedTuple):
    """`target = body`, for all values of the indices in `target`."""

    target: Term
    body: Term

    @property
    def symbol(self) -> Symbol:
        return self.target.data  # type: ignore[no-any-return]


def index(size: Size | None, is_step: bool = False) -> Term:
    """Return a new index."""
    return Term("index", (), Index(size, is_step), INTEGER)


def element(symbol: Symbol, *subscripts: Term) -> Term:
    """Return one element of a named array."""
    return Term("element", subscripts, symbol, symbol.kind)


def depends_on_data(term: Term) -> bool:
    """Tell whether the value may change with the function's arguments."""
    return any(each.op == "operator" or (each.op == "element" and each.data.varies) for each in term.walk())
