"""Rebuilds programs from a file's tables, and trusts nothing in them."""

import reprlib
from collections.abc import Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import Size, evaluate, is_symbolic, symbols_in
from pullback.core.errors import InconclusiveDimensionOperation
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in
from pullback.core.primitive import as_list
from pullback.core.shape_specs import SymbolicScope
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array, zeros
from pullback.export.catalogue import lookup
from pullback.export.container import FormatError, require
from pullback.export.kinds import ANYTHING, COUNT, LARGEST_SIZE, NAME, many, record, row
from pullback.export.writer import TYPE

T = TypeVar("T")

# The compiler recurses into each program, and compiles it anew for each call of it.
DEEPEST_PROGRAMS = 64
MOST_EQUATIONS = 10_000_000

_NUMBERS = many(COUNT)
_PROGRAM = record(
    constants=_NUMBERS,
    arguments=_NUMBERS,
    equations=many(row(NAME, _NUMBERS, ANYTHING, _NUMBERS)),
    results=_NUMBERS,
)
# What type rules and the arithmetic of sizes raise for values that do not fit together.
MISFITS = (TypeError, ValueError, IndexError, ArithmeticError, RecursionError, InconclusiveDimensionOperation)


def _picked(table: Sequence[T], numbers: Sequence[int], what: str) -> list[T]:
    require(all(number < len(table) for number in numbers), f"it refers to {what} that does not come before")
    return [table[number] for number in numbers]


def is_too_large(shape: Shape, values: dict[str, Size]) -> bool:
    """Tell whether a shape is known to pass the format's limit. An empty axis excuses no other."""
    sizes = [evaluate(size, values) for size in shape]
    return prod(max(abs(size), 1) for size in sizes if not is_symbolic(size)) > LARGEST_SIZE


class Reader:
    """Holds the `programs`, and the `symbols` and the symbolic `shapes` that they use."""

    def __init__(self, scope: SymbolicScope, tables: dict[str, Any], data: memoryview) -> None:
        self.symbols: set[str] = set()
        self.shapes: set[Shape] = set()
        self.programs: list[Jaxpr] = []
        self._scope, self._sizes = scope, dict[str, Size]()
        # For each program, how deep it nests, and its equations with those of all its calls.
        self._extents: dict[Jaxpr, tuple[int, int]] = {}
        self.types: Sequence[ShapedArray] = many(TYPE).read(tables["types"], self)
        for aval in self.types:
            require(all(is_symbolic(size) or size >= 0 for size in aval.shape), f"{aval} has a negative size")
            self.bound(aval.shape)
        self._arrays = self._read_arrays(_NUMBERS.read(tables["arrays"], self), data)
        for number, program in enumerate(many(ANYTHING).read(tables["programs"], self)):
            try:
                self.programs.append(self._read_program(**_PROGRAM.read(program, self)))
            except FormatError as error:
                raise FormatError(f"in program {number}, {error}") from None

    def size(self, text: str) -> Size:
        """Return the symbolic size that a text spells."""
        if text not in self._sizes:
            self._sizes[text] = self._scope.size(text)
            self.symbols.update(symbol.name for symbol in symbols_in(self._sizes[text]))
        return self._sizes[text]

    def bound(self, shape: Shape) -> None:
        """Check that a shape is within the limit, or note that each call must."""
        require(not is_too_large(shape, {}), f"the shape {shape} is too large: the limit is {LARGEST_SIZE}")
        if is_symbolic(*shape):
            self.shapes.add(shape)

    def program(self, number: Any) -> Jaxpr:
        """Return a program that has been read."""
        return _picked(self.programs, [COUNT.read(number, self)], "a program")[0]

    def _read_arrays(self, types: Sequence[int], data: memoryview) -> list[Array]:
        arrays, start = [], 0
        for aval in _picked(self.types, types, "a type"):
            require(not is_symbolic(*aval.shape), f"an array has the symbolic type {aval}")
            end = start + aval.size * aval.dtype.itemsize
            require(end <= len(data), "its arrays need more bytes than it has")
            contents, start = np.frombuffer(data[start:end], np.uint8).copy(), end
            require(aval.dtype is not dtypes.BOOL or contents.max(initial=0) <= 1, "a boolean is not 0 or 1")
            if aval.dtype is dtypes.float0:
                arrays.append(zeros(aval))
            else:
                arrays.append(
                    Array(aval, contents.view(dtypes.storage_dtype(aval.dtype)).reshape(aval.shape))
                )
        require(start == len(data), "it has bytes that belong to no array")
        return arrays

    def _read_program(self, constants: Any, arguments: Any, equations: Any, results: Any) -> Jaxpr:
        arrays = _picked(self._arrays, constants, "an array")
        values: list[Atom] = [Var(x.aval) if x.ndim else Literal(x, x.aval) for x in arrays]
        constvars = [value for value in values if isinstance(value, Var)]
        invars = list(map(Var, _picked(self.types, arguments, "a type")))
        values += invars
        eqns = []
        for position, (name, operands, params, types) in enumerate(equations):
            try:
                eqns.append(self._read_equation(name, _picked(values, operands, "a value"), params, types))
            except MISFITS as error:
                raise FormatError(f"equation {position}, {reprlib.repr(name)}: {error}") from None
            values += eqns[-1].outvars
        outvars = _picked(values, results, "a value")
        jaxpr = Jaxpr(constvars, invars, outvars, eqns, consts=[x for x in arrays if x.ndim])
        inner = [self._extents[each] for eqn in eqns for each in jaxprs_in(eqn.params)]
        depth = 1 + max((depth for depth, _ in inner), default=0)
        count = len(eqns) + sum(count + 1 for _, count in inner)
        require(depth <= DEEPEST_PROGRAMS, f"programs nest deeper than the limit of {DEEPEST_PROGRAMS}")
        require(count <= MOST_EQUATIONS, f"calls expand to more than the limit of {MOST_EQUATIONS} equations")
        self._extents[jaxpr] = depth, count
        return jaxpr

    def _read_equation(self, name: str, operands: list[Atom], stored: Any, types: Sequence[int]) -> JaxprEqn:
        if (found := lookup(name)) is None:
            raise FormatError("the format has no such primitive")
        (primitive, entry), avals = found, [atom.aval for atom in operands]
        require(
            len(avals) >= entry.operands if entry.is_variadic else len(avals) == entry.operands,
            f"it needs {entry.operands}{' or more' * entry.is_variadic} operands, but has {len(avals)}",
        )
        params = entry.params.read(stored, self) | dict(entry.implied)
        if entry.condition is not None:
            entry.condition(self, avals, **params)
        found_types = as_list(primitive, primitive.result_type(*avals, **params))
        results = _picked(self.types, types, "a type")
        if len(results) != len(found_types) or not all(map(ShapedArray.matches, results, found_types)):
            raise FormatError(f"it gives {list(map(str, found_types))}, not {list(map(str, results))}")
        return JaxprEqn(operands, list(map(Var, results)), primitive, params)
