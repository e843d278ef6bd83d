"""What the sizes of the axes prove about an integer term."""

from __future__ import annotations

from math import prod

from pullback.core.dimensions import Size, at_most, larger, smaller
from pullback.inspect.latex.arithmetic import Operand, as_term, subtract
from pullback.inspect.latex.terms import INTEGER, TRUTH, Term


def _never_negative(size: Size | None) -> bool:
    return size is not None and at_most(0, size)


def bound(term: Term, upper: bool) -> Size | None:
    """Return a value that an integer term never exceeds, or never falls below; None if there is no such."""
    if upper not in term.bounds:
        term.bounds[upper] = _bound(term, upper)
    return term.bounds[upper]


def _bound(term: Term, upper: bool) -> Size | None:
    if term.kind > INTEGER:
        return None
    if term.op in ("number", "size"):
        return term.data
    if term.kind == TRUTH:
        return int(upper)
    if term.op == "index":
        return 0 if not upper else None if term.data.size is None else term.data.size - 1
    if term.op == "element":
        return term.data.bounds[upper]
    if term.op == "reduce" and term.data in ("argmax", "argmin"):
        return bound(term.args[0], upper)
    if term.op in ("sum", "product"):
        is_product = term.op == "product"
        if is_product and len(term.args) > 1 and not all(at_least(factor, 0) for factor in term.args):
            return None
        found = [bound(arg, upper != (is_product and term.data < 0)) for arg in term.args]
        known: list[Size] = [each for each in found if each is not None]
        if len(known) < len(found):
            return None
        return prod(known, start=term.data) if is_product else sum(known)
    if term.is_call("mod", "assumed") and at_least(term.args[1], 1):
        limit = bound(term.args[1], True)
        return 0 if not upper else None if limit is None else limit - 1
    if (
        term.is_call("floor_divide")
        and term.args[1].op == "number"
        and term.args[1].kind <= INTEGER
        and term.args[1].data > 0
    ):
        inner = bound(term.args[0], upper)
        return None if inner is None else inner // term.args[1].data
    if term.is_call("max", "min"):
        found = [bound(arg, upper) for arg in term.args]
        known = [each for each in found if each is not None]
        if known and (len(known) == len(found) or upper == (term.data == "min")):
            return larger(*known) if term.data == "max" else smaller(*known)
    return None


def at_least(left: Operand, right: Operand) -> bool:
    """Tell whether `left >= right` is certain."""
    difference = as_term(left) if right == 0 else subtract(left, right)
    if difference.op == "number":
        return bool(difference.data >= 0)
    return _never_negative(bound(difference, False))


def within(term: Term, size: Operand) -> bool:
    """Tell whether `0 <= term < size` is certain."""
    return at_least(term, 0) and at_least(subtract(size, 1), term)
