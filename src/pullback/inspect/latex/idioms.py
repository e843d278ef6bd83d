"""Recognises groups of equations that mathematics has one sign for: `%`, `//`, counters and running sums."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal, Var
from pullback.core.primitive import builtin_primitives

# A pattern is an operand's name, a number, or a primitive's name followed by patterns for its operands.
_LEFT = ("rem", "x", "y")
_DIFFERS = ("and", ("ne", _LEFT, 0), ("ne", ("lt", _LEFT, 0), ("lt", "y", 0)))
_SIGNED_ZERO = ("select_n", ("lt", "y", 0), ("add", _LEFT, 0), ("neg", ("sub", 0, _LEFT)))
_FLOAT_LEFT = ("select_n", ("eq", _LEFT, 0), _LEFT, _SIGNED_ZERO)
_QUOTIENT = ("div", "x", "y")
_INEXACT = ("and", ("ne", _LEFT, 0), ("ne", ("sign", "x"), ("sign", "y")))
_UNDEFINED = ("mul", "x", ("convert_element_type", ("eq", "y", 0)))
_FLOAT_QUOTIENT = ("div", ("select_n", ("is_finite", _LEFT), _UNDEFINED, ("sub", "x", _LEFT)), "y")
_IDIOMS = [
    ("mod", ("select_n", _DIFFERS, _LEFT, ("add", _LEFT, "y"))),
    ("mod", ("select_n", _DIFFERS, _FLOAT_LEFT, ("add", _FLOAT_LEFT, "y"))),
    ("floor_divide", ("select_n", _INEXACT, _QUOTIENT, ("sub", _QUOTIENT, 1))),
    ("floor_divide", ("round", ("select_n", _DIFFERS, _FLOAT_QUOTIENT, ("sub", _FLOAT_QUOTIENT, 1)))),
]


def _matches(atom: Atom, pattern: Any, sources: Mapping[Var, JaxprEqn], found: dict[str, Atom]) -> bool:
    if isinstance(pattern, int):
        return isinstance(atom, Literal) and atom.val.item() == pattern
    if isinstance(pattern, str):
        first = found.setdefault(pattern, atom)
        if isinstance(first, Literal) and isinstance(atom, Literal):
            return bool(first.val.item() == atom.val.item())
        return first is atom
    if isinstance(atom, Literal) or atom not in sources:
        return False
    eqn, (name, *operands) = sources[atom], pattern
    if eqn.primitive is not builtin_primitives[name] or len(operands) != len(eqn.invars):
        return False
    return all(_matches(operand, inner, sources, found) for operand, inner in zip(eqn.invars, operands))


def flooring_division(var: Var, sources: Mapping[Var, JaxprEqn]) -> tuple[str, Atom, Atom] | None:
    """Return the function and the operands, if `var` is a quotient that is rounded down or its remainder."""
    for name, pattern in _IDIOMS:
        found: dict[str, Atom] = {}
        if _matches(var, pattern, sources, found):
            return name, found["x"], found["y"]
    return None


def increment_of(body: Jaxpr, entering: Var, leaving: Atom) -> int | None:
    """Return the whole number that each step adds to a carry, if that is all that happens to it."""
    if leaving is entering:
        return 0
    if entering.aval.dtype in (dtypes.INT32, dtypes.INT64):
        for eqn in body.eqns:
            if eqn.primitive is builtin_primitives["add"] and eqn.outvars[0] is leaving:
                if eqn.invars[0] is entering and isinstance(eqn.invars[1], Literal):
                    return int(eqn.invars[1].val)
    return None


def is_accumulator(body: Jaxpr, entering: Var, leaving: Atom) -> bool:
    """Tell whether each step adds something to a carry of floats, and nothing else reads it."""
    readers = [eqn for eqn in body.eqns for atom in eqn.invars if atom is entering or atom is leaving]
    returned = [atom for atom in body.outvars if atom is entering or atom is leaving]
    if len(readers) != 1 or len(returned) != 1 or entering.aval.dtype not in dtypes.INEXACT:
        return False
    [eqn] = readers
    return (
        eqn.primitive in (builtin_primitives["add"], builtin_primitives["add_any"])
        and eqn.outvars[0] is leaving
    )
