"""Numbers, sums, products and powers, each built in its simplest form."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from pullback.core.dimensions import Dimension, Factor, Operation, Size, dimension
from pullback.inspect.latex.terms import EQUAL, GREATER, INTEGER, LESS, NUMBER, TRUTH, Term

Scalar: TypeAlias = int | Fraction | float
Operand: TypeAlias = Term | Scalar | Dimension

# Exact coefficients become floats beyond this, so that a long chain of products cannot grow their digits.
_LARGEST_EXACT = 1 << 128


def _plain(value: Scalar) -> Scalar:
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 1e6 else value
    if max(abs(value.numerator), value.denominator) > _LARGEST_EXACT:
        return float(value)
    return value.numerator if value.denominator == 1 else value


def _unknown(factor: Factor) -> Term:
    if isinstance(factor, Operation):
        name = "floor_divide" if factor.name == "floordiv" else factor.name
        return Term("call", (as_term(factor.left), as_term(factor.right)), name, INTEGER)
    return Term("size", (), dimension(factor), INTEGER)


def as_term(value: Operand) -> Term:
    """Return a number or a size as a term."""
    if isinstance(value, Term):
        return value
    if isinstance(value, Dimension):
        return add(*[multiply(count, *map(_unknown, factors)) for factors, count in value.terms.items()])
    return _number(_plain(value if isinstance(value, float | Fraction) else int(value)))


@lru_cache(maxsize=1024, typed=True)
def _number(value: Scalar) -> Term:
    kind = NUMBER if not isinstance(value, int) else TRUTH if value in (0, 1) else INTEGER
    return Term("number", (), value, kind)


ZERO, ONE = as_term(0), as_term(1)
PI, IMAGINARY, INFINITY, NAN = (Term("constant", (), name) for name in ("pi", "imaginary", "infinity", "nan"))


def split(term: Term) -> tuple[Scalar, tuple[Term, ...]]:
    """Return the coefficient and the other factors."""
    return (term.data, term.args) if term.op in ("product", "number") else (1, (term,))


def summands(term: Term) -> tuple[Term, ...]:
    """Return the terms that add up to `term`."""
    return term.args if term.op == "sum" else (term,)


def base_and_exponent(factor: Term) -> tuple[Term, int]:
    """Return a factor as a whole power."""
    if factor.op == "power" and factor.args[1].op == "number" and isinstance(factor.args[1].data, int):
        return factor.args[0], factor.args[1].data
    return factor, 1


def is_counting(term: Term) -> bool:
    """Tell whether the term is arithmetic on indices and sizes alone."""
    return term.kind <= INTEGER and not any(each.op in ("element", "operator") for each in term.walk())


def _product(coefficient: Scalar, factors: tuple[Term, ...]) -> Term:
    number = as_term(coefficient)
    if not factors or coefficient == 0:
        return number
    if coefficient == 1 and len(factors) == 1:
        return factors[0]
    return Term("product", factors, number.data, max(each.kind for each in (number, *factors)))


def add(*operands: Operand) -> Term:
    """Return the sum, with like terms collected."""
    totals: dict[frozenset[Term], Term] = {}
    for operand in operands:
        for summand in summands(as_term(operand)):
            coefficient, factors = split(summand)
            like = frozenset(factors)
            if like in totals:
                summand = _product(split(totals[like])[0] + coefficient, split(totals[like])[1] or factors)
            totals[like] = summand
    parts = [part for part in totals.values() if part != ZERO]
    if len(parts) < 2:
        return parts[0] if parts else ZERO
    return Term("sum", tuple(parts), None, max(INTEGER, *[part.kind for part in parts]))


def subtract(left: Operand, right: Operand) -> Term:
    """Return the difference."""
    return add(left, multiply(-1, right))


def mirrored(outcomes: int) -> int:
    """Return the relation that holds with its sides exchanged."""
    return outcomes & EQUAL | (GREATER if outcomes & LESS else 0) | (LESS if outcomes & GREATER else 0)


def _in_range(number: Scalar, exponent: int = 1) -> bool:
    return number != 0 and abs(math.log10(math.fabs(number)) * exponent) < 150


def multiply(*operands: Operand) -> Term:
    """Return the product, with like factors collected."""
    coefficient: Scalar = 1
    exponents: dict[Term, int] = {}
    relations: dict[tuple[Term, ...], int] = {}
    for operand in operands:
        number, factors = split(as_term(operand))
        if number == 0:
            return ZERO
        if coefficient in (1, -1) or number in (1, -1) or (_in_range(coefficient) and _in_range(number)):
            coefficient = _plain(coefficient * number)
        else:
            factors = (as_term(number), *factors)
        for factor in factors:
            if factor.op == "compare":
                sides, outcomes = factor.args, factor.data
                if sides[::-1] in relations:
                    sides, outcomes = sides[::-1], mirrored(outcomes)
                relations[sides] = relations.get(sides, outcomes) & outcomes
            else:
                base, exponent = base_and_exponent(factor)
                exponents[base] = exponents.get(base, 0) + exponent
    if not all(relations.values()):
        return ZERO
    tests = [Term("compare", sides, outcomes, TRUTH) for sides, outcomes in relations.items()]
    return _tidied(coefficient, [*tests, *[_raised(*pair) for pair in exponents.items() if pair[1]]])


def _raised(base: Term, exponent: int) -> Term:
    if exponent == 1 or (base.kind == TRUTH and exponent > 0):
        return base
    return Term("power", (base, as_term(exponent)), None, base.kind if exponent > 0 else NUMBER)


def _compared(term: Term) -> set[frozenset[Term]]:
    return {frozenset(factor.args) for factor in split(term)[1] if factor.op == "compare"}


def _tidied(coefficient: Scalar, factors: list[Term]) -> Term:
    """Return the product, multiplied out where that is shorter."""
    for at, factor in enumerate(factors):
        if factor.op != "sum":
            continue
        others = factors[:at] + factors[at + 1 :]
        if not others and (coefficient == -1 or (isinstance(coefficient, int) and is_counting(factor))):
            return add(*[multiply(coefficient, part) for part in factor.args])
        for test in others:
            if test.op == "compare" and all(frozenset(test.args) in _compared(part) for part in factor.args):
                others.remove(test)
                return multiply(coefficient, add(*[multiply(test, part) for part in factor.args]), *others)
        if len(factor.args) == 2 and factor.args[0].op == "number":
            first, second = factor.args
            if (conjugate := subtract(first, second)) in others:
                others.remove(conjugate)
                return multiply(coefficient, *others, subtract(power(first, 2), power(second, 2)))
    return _product(coefficient, tuple(factors))


def power(base: Term, exponent: Operand) -> Term:
    """Return `base` raised to `exponent`."""
    exponent = as_term(exponent)
    if exponent.op == "number" and isinstance(whole := exponent.data, int):
        coefficient, factors = split(base)
        if whole in (0, 1):
            return base if whole else ONE
        if coefficient == 0:
            return ZERO if whole > 0 else INFINITY
        if _in_range(coefficient, whole):
            raised = [_raised(inner, own * whole) for inner, own in map(base_and_exponent, factors)]
            if isinstance(coefficient, float) and whole < 0:  # x / 0.3 is not to become 3.33333 x.
                return multiply(_raised(as_term(coefficient), whole), *raised)
            exact = coefficient if isinstance(coefficient, float) else Fraction(coefficient)
            return multiply(exact**whole, *raised)
    if exponent.op == "number" and abs(exponent.data) == 0.5:
        return power(square_root(base), int(2 * exponent.data))
    return Term("power", (base, exponent))


def square_root(term: Term) -> Term:
    """Return the root, as a number if that is whole."""
    if term.op == "number" and term.kind <= INTEGER and math.isqrt(abs(term.data)) ** 2 == term.data:
        return as_term(math.isqrt(term.data))
    return Term("call", (term,), "sqrt")


def divide(numerator: Operand, denominator: Operand) -> Term:
    """Return the exact quotient."""
    return multiply(numerator, power(as_term(denominator), -1))


def last(size: Size) -> Term:
    """Return the greatest index of an axis."""
    return add(size, -1)


def _famous_numbers() -> list[tuple[float, Term]]:
    exact = [(math.pi, PI), (2 * math.pi, multiply(2, PI)), (math.pi / 2, divide(PI, 2))]
    exact += [(2 / math.pi, divide(2, PI)), (2, as_term(2)), (3, as_term(3)), (10, as_term(10))]
    roots = [(math.sqrt(value), power(term, 0.5)) for value, term in exact]
    logarithms = [(math.log(value), Term("call", (term,), "log")) for value, term in exact]
    plain = exact[:3] + roots + logarithms
    return (
        plain
        + [(value / 2, divide(term, 2)) for value, term in plain]
        + [(value * 2, multiply(2, term)) for value, term in plain]
        + [(top / value, divide(top, term)) for top in (1, 2) for value, term in plain]
    )


_FAMOUS = _famous_numbers()


def literal(value: Any) -> Term:
    """Return a NumPy scalar as the simplest number that rounds to it."""
    if value.dtype.kind in "biu":
        return as_term(int(value))
    if value.dtype.kind == "c":
        return add(literal(value.real), multiply(literal(value.imag), IMAGINARY))
    if np.isnan(value):
        return NAN
    if value < 0:
        return multiply(-1, literal(-value))
    if np.isinf(value):
        return INFINITY
    rounded, exact = value.dtype.type, float(value)
    with np.errstate(over="ignore"):
        digits = next(count for count in range(1, 18) if rounded(float(f"{exact:.{count}g}")) == value)
    # Half precision has too few digits to tell a famous number from a coincidence.
    if digits > 5:
        for approximation, term in _FAMOUS:
            if math.isclose(approximation, exact, rel_tol=1e-6) and rounded(approximation) == value:
                return term
    ratio = Fraction(exact).limit_denominator(100)
    if rounded(float(ratio)) == value and (digits > 5 or ratio.denominator in (2, 4, 8)):
        return as_term(ratio)
    if digits > 5 and 1e-5 < exact < 1 and rounded(1 / round(1 / exact)) == value:
        return as_term(Fraction(1, round(1 / exact)))
    return as_term(float(f"{exact:.{digits}g}"))
