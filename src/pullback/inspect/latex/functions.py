"""Comparisons, choices and functions of numbers, each built in its simplest form."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from pullback.inspect.latex.arithmetic import (
    INFINITY,
    ONE,
    ZERO,
    Operand,
    add,
    as_term,
    is_counting,
    mirrored,
    multiply,
    split,
    square_root,
    subtract,
    summands,
)
from pullback.inspect.latex.bounds import at_least, within
from pullback.inspect.latex.terms import EQUAL, GREATER, INTEGER, LESS, NUMBER, TRUTH, Term

_ALWAYS = LESS | EQUAL | GREATER
_TESTS = frozenset({"not", "or", "xor", "isnan", "is_finite"})
_KEEPING_INTEGERS = frozenset({"max", "min", "abs", "sign", "mod", "rem", "wrapped", "assumed"})
_ROUNDINGS = frozenset({"floor", "ceil", "trunc", "round", "round_away"})
_AT_ZERO = dict.fromkeys(["sin", "tan", "tanh", "sinh"], ZERO) | {"exp": ONE, "cos": ONE}


def _possible_outcomes(left: Term, right: Term) -> int:
    difference = subtract(left, right)
    if difference.op == "number":
        return LESS if difference.data < 0 else GREATER if difference.data > 0 else EQUAL
    if at_least(difference, 0):
        return GREATER if at_least(difference, 1) else GREATER | EQUAL
    if at_least(0, difference):
        return LESS if at_least(-1, difference) else LESS | EQUAL
    return _ALWAYS


def _multiples(term: Term, divisor: Term, is_nearest: bool = False) -> tuple[Term, Term]:
    """Return `quotient` and `rest` such that `term = quotient * divisor + rest`.

    A summand goes to one of them whole, or with `is_nearest` leaves the least rest that it can.
    """
    scale, symbols = split(divisor)
    quotient = []
    for part in summands(term):
        coefficient, factors = split(part)
        if (is_nearest or coefficient % scale == 0) and set(symbols) <= set(factors):
            others = [each for each in factors if each not in symbols]
            quotient.append(multiply(round(Fraction(coefficient) / scale), *others))
    return add(*quotient), subtract(term, add(*[multiply(part, divisor) for part in quotient]))


def _counting_comparison(difference: Term, outcomes: int) -> Term:
    """Compare arithmetic on indices with 0, with each summand on the side where it is positive."""
    moving = [part for part in summands(difference) if part.free]
    radix = max((abs(int(split(part)[0])) for part in moving), default=1)
    if outcomes == EQUAL and radix > 1 and len(moving) > 2:
        # Flat positions are equal when each of their digits is.
        quotient, rest = _multiples(difference, as_term(radix))
        if at_least(rest, 1 - radix) and at_least(radix - 1, rest):
            return multiply(compare(quotient, EQUAL, 0), compare(rest, EQUAL, 0))
    left = add(*[part for part in moving if split(part)[0] > 0])
    if left == ZERO and moving:
        return _counting_comparison(multiply(-1, difference), mirrored(outcomes))
    return Term("compare", (left, subtract(left, difference)), outcomes, TRUTH)


def compare(left: Operand, outcomes: int, right: Operand) -> Term:
    """Return whether comparing the two has one of the `outcomes`."""
    left, right = as_term(left), as_term(right)
    if left == right and left.kind == NUMBER and left.op != "number" and outcomes in (EQUAL, LESS | GREATER):
        return negate(call("isnan", left)) if outcomes == EQUAL else call("isnan", left)
    possible = _possible_outcomes(left, right)
    if not possible & outcomes or not possible & ~outcomes:
        return ONE if possible & outcomes else ZERO
    if left.op == "number":
        left, outcomes, right = right, mirrored(outcomes), left
    if left.kind == TRUTH and right.op == "number":
        return left if compare(1, outcomes, right) == ONE else negate(left)
    if outcomes in (EQUAL, LESS | GREATER):
        for own, extreme in ((left, right), (right, left)):
            if extreme.is_call("max", "min") and own in extreme.args:
                other = extreme.args[extreme.args[0] == own]
                attains = compare(own, EQUAL | (GREATER if extreme.data == "max" else LESS), other)
                return attains if outcomes == EQUAL else negate(attains)
    if left.is_call("mod") and left.kind == INTEGER and right == ZERO and outcomes == EQUAL:
        rest = _multiples(left.args[0], left.args[1], is_nearest=True)[1]
        if within(add(rest, left.args[1], -1), add(multiply(2, left.args[1]), -1)):
            return compare(rest, EQUAL, 0)
    if is_counting(left) and is_counting(right):
        return _counting_comparison(subtract(left, right), outcomes)
    return Term("compare", (left, right), outcomes, TRUTH)


def between(start: Operand, term: Term, stop: Operand) -> Term:
    """Return whether `start <= term < stop`."""
    return multiply(compare(term, GREATER | EQUAL, start), compare(term, LESS, stop))


def negate(test: Term) -> Term:
    """Return the opposite truth value."""
    if test.op == "number":
        return subtract(1, test)
    if test.op == "compare":
        return Term("compare", test.args, _ALWAYS ^ test.data, TRUTH)
    return test.args[0] if test.is_call("not") else Term("call", (test,), "not", TRUTH)


def both(left: Term, right: Term) -> Term:
    """Return the conjunction."""
    for equality, other in ((left, right), (right, left)):
        # What equals a number is finite. Derivatives that guard against infinities leave this test behind.
        if equality.op == "compare" and equality.data == EQUAL and equality.args[1].op == "number":
            if other == negate(call("is_finite", equality.args[0])):
                return ZERO
    return multiply(left, right)


def where(test: Term, if_true: Term, if_false: Term) -> Term:
    """Return one value or the other, by indicators."""
    if if_true == if_false:
        return if_true
    if if_true.kind == if_false.kind == TRUTH:
        return call("or", multiply(test, if_true), multiply(negate(test), if_false))
    if if_false.kind == INTEGER and test.op != "number" and test == compare(if_false, LESS, 0):
        size = subtract(if_true, if_false)
        if is_counting(size) and not size.free and at_least(size, 1):
            return call("wrapped", if_false, size)
    return add(multiply(test, if_true), multiply(negate(test), if_false))


def cases(branches: Sequence[tuple[Term, Term]], default: Term) -> Term:
    """Return the value of the first branch whose test holds."""
    kept: list[Term] = []
    for test, value in branches:
        if test == ONE:
            default = value
            break
        if test != ZERO:
            kept += [test, value]
    while kept and kept[-1] == default:
        del kept[-2:]
    if not kept:
        return default
    args = (*kept, *(default.args if default.op == "cases" else [default]))
    return Term("cases", args, None, max(arg.kind for arg in args))


def _whole_division(name: str, term: Term, divisor: Term) -> Term | None:
    if term.kind > INTEGER or divisor.kind > INTEGER or not at_least(divisor, 1):
        return None
    if term.op == divisor.op == "number":
        return as_term(divmod(term.data, divisor.data)[name == "mod"])
    for is_nearest in (True, False):
        quotient, rest = _multiples(term, divisor, is_nearest)
        if within(rest, divisor):
            return rest if name == "mod" else quotient
    if quotient == ZERO:
        return None
    return call(name, rest, divisor) if name == "mod" else add(quotient, call(name, rest, divisor))


def _simplified(name: str, args: tuple[Term, ...]) -> Term | None:
    first, second = args[0], args[-1]
    if name == "not":
        return negate(first)
    if name == "or" and (ZERO in args or ONE in args or first == second):
        return ONE if ONE in args else second if first == ZERO else first
    if name in ("isnan", "is_finite") and first.op == "number":
        return as_term(name == "is_finite")
    if name in ("max", "min"):
        harmless = multiply(-1 if name == "max" else 1, INFINITY)
        for own, other in (args, args[::-1]):
            if other == harmless or (at_least(own, other) if name == "max" else at_least(other, own)):
                return own
    if name in ("floor_divide", "mod"):
        return _whole_division(name, first, second)
    if name in ("quotient", "rem") and at_least(first, 0) and at_least(second, 1):
        return call("mod" if name == "rem" else "floor_divide", first, second)
    if name == "wrapped" and at_least(first, 0):
        return first
    if name == "wrapped" and within(add(first, second), multiply(2, second)):
        return call("mod", first, second)
    if name == "assumed":
        if within(first, second):
            return first
        return call(name, first.args[0], second) if first.is_call("wrapped") else None
    if (name in _ROUNDINGS and first.kind <= INTEGER) or (name == "abs" and at_least(first, 0)):
        return first
    if name == "sign" and first.op == "number":
        return as_term((first.data > 0) - (first.data < 0))
    if name == "sqrt":
        return square_root(first)
    if name == "log" and first == ONE:
        return ZERO
    return _AT_ZERO.get(name) if first == ZERO else None


def call(name: str, *operands: Operand) -> Term:
    """Return a function of numbers.

    Two serve subscripts. `wrapped(k, n)` adds `n` to a negative `k`. `assumed(k, n)` is `k`, given that
    `0 <= k < n`.
    """
    args = tuple(map(as_term, operands))
    if (simpler := _simplified(name, args)) is not None:
        return simpler
    kind = TRUTH if name in _TESTS else NUMBER
    if name in _ROUNDINGS or name in ("floor_divide", "quotient"):
        kind = INTEGER
    elif name in _KEEPING_INTEGERS:
        kind = max(INTEGER, *[arg.kind for arg in args])
    return Term("call", args, name, kind)


def clamp(term: Term, greatest: Operand) -> Term:
    """Return the nearest value from 0 to `greatest`."""
    return ZERO if as_term(greatest) == ZERO else call("min", call("max", term, 0), greatest)
