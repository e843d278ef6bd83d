"""Sizes that are known only when a program runs: integer polynomials in symbols of at least 1.

A `Dimension` has an integer's arithmetic, so shapes are typed as tuples of `int`. Two are equal if they have
one normal form, and an order that depends on the symbols' values raises. So code that has not allowed for
symbols fails rather than guesses. It allows for them with `at_most` where it needs a fact, and with `typical`
where it only weighs costs.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from math import gcd, prod
from numbers import Integral
from typing import Any, ClassVar, TypeAlias

import numpy as np

from pullback.core.errors import InconclusiveDimensionOperation

# An `int` or a `Dimension`.
Size: TypeAlias = Any

# A position along such an axis fits in 32 bits, with room for a last vector.
LARGEST_SYMBOL = 2_000_000_000
_TYPICAL = 1000
# A proof may have two cases for each quotient and maximum, so none is tried for more than this many.
_MOST_OPERATIONS = 12


@dataclass(frozen=True)
class Symbol:
    """An unknown size. Its bounds mention only symbols that come before it in the alphabet."""

    name: str
    lower: tuple[Size, ...] = (1,)
    upper: tuple[Size, ...] = (LARGEST_SYMBOL,)

    @property
    def order(self) -> tuple[int, str]:
        return 0, self.name


@dataclass(frozen=True)
class Operation:
    """A `floordiv` or a `max` that is no polynomial, and so counts as one more unknown."""

    name: str
    left: Size
    right: Size

    @cached_property
    def order(self) -> tuple[int, str]:
        """The number of operations in it and its text, by which it comes after all that it is made of."""
        inner = sum(factor.order[0] for side in (self.left, self.right) for factor in _factors(side))
        return 1 + inner, f"{self.name}({self.left}, {self.right})"


Factor: TypeAlias = Symbol | Operation
Monomial: TypeAlias = tuple[Factor, ...]
_order = operator.attrgetter("order")


def _arithmetic(exact: Callable[[Size, Size], Size] | None, inexact: Callable[[Any, Any], Any]) -> Any:
    """Return a method and its reflection. With a float or an array, the dimension becomes a scalar array."""

    def method(x: Any, y: Any) -> Any:
        sizes = [int(each) if isinstance(each, Integral) else each for each in (x, y)]
        if exact and all(type(each) in (int, Dimension) for each in sizes):
            return exact(*sizes)
        if all(
            isinstance(each, int | float | complex | np.ndarray | np.generic | Dimension) for each in sizes
        ):
            return inexact(*[each.__jax_array__() if type(each) is Dimension else each for each in sizes])
        return NotImplemented

    return method, lambda y, x: method(x, y)


def _terms(size: Size) -> Mapping[Monomial, int]:
    return size.terms if type(size) is Dimension else {(): size} if size else {}


def _factors(size: Size) -> set[Factor]:
    return {factor for monomial in _terms(size) for factor in monomial}


def _from_terms(terms: Mapping[Monomial, int]) -> Size:
    kept = {monomial: count for monomial, count in terms.items() if count}
    return Dimension(kept) if any(kept) else kept.get((), 0)


@lru_cache(maxsize=1 << 14)
def _add(x: Size, y: Size) -> Size:
    total = Counter(_terms(x))
    total.update(_terms(y))
    return _from_terms(total)


@lru_cache(maxsize=1 << 14)
def _multiply(x: Size, y: Size) -> Size:
    total: Counter[Monomial] = Counter()
    for left, left_count in _terms(x).items():
        for right, right_count in _terms(y).items():
            total[tuple(sorted(left + right, key=_order))] += left_count * right_count
    return _from_terms(total)


def _power(x: Size, exponent: Size) -> Size:
    if type(exponent) is Dimension:
        return x ** exponent.__jax_array__()
    return x ** float(exponent) if exponent < 0 else prod([x] * exponent)


@lru_cache(maxsize=1 << 14)
def divide(x: Size, divisor: Size) -> tuple[Size, Size]:
    """Return polynomials with `x == quotient * divisor + rest`. For integers that is `divmod`."""
    if not is_symbolic(x, divisor):
        return x // divisor, x % divisor
    if type(divisor) is int:
        parts = {monomial: count // divisor for monomial, count in _terms(x).items()
                 if count % divisor == 0 or not monomial}  # fmt: skip
        return _from_terms(parts), x - _from_terms(parts) * divisor
    leading, leading_count = next(iter(divisor.terms.items()))
    for monomial, count in _terms(x).items():
        if count % leading_count == 0 and Counter(leading) <= Counter(monomial):
            part = _from_terms(
                {tuple((Counter(monomial) - Counter(leading)).elements()): count // leading_count}
            )
            quotient, rest = divide(x - part * divisor, divisor)
            return part + quotient, rest
    return 0, x


@lru_cache(maxsize=1 << 14)
def _floordiv(x: Size, divisor: Size) -> Size:
    if divisor != 0 and at_most(divisor, 0):
        x, divisor = -x, -divisor
    quotient, rest = divide(x, divisor)
    for whole in (0, -1):
        if rest == 0 or (at_most(whole * divisor, rest) and at_most(rest + 1, (whole + 1) * divisor)):
            return quotient + whole
    if type(divisor) is int:
        (leading, count), *others = rest.terms.items()
        if count < 0:  # This gives both spellings of a rounded-up quotient one form.
            return quotient - (divisor - 1 - rest) // divisor
        if (common := gcd(divisor, *[count for monomial, count in rest.terms.items() if monomial])) > 1:
            return quotient + divide(rest, common)[0] // (divisor // common)
        inner, shift = leading[0], rest.terms.get((), 0)
        if len(leading) == count == 1 and len(others) == bool(shift) and type(inner) is Operation:
            if inner.name == "floordiv" and at_most(1, inner.right):
                return quotient + (inner.left + shift * inner.right) // (inner.right * divisor)
    return quotient + Dimension({(Operation("floordiv", rest, divisor),): 1})


def _is_at_least(x: Size, y: Size) -> bool:
    if at_most(y, x) or at_most(x + 1, y):
        return at_most(y, x)
    raise InconclusiveDimensionOperation(
        f"Whether {x} >= {y} depends on the values of symbolic dimensions. Say more of them in the shape "
        "specification (as 'n + 3' says that a size is at least 4), or use jnp.where or lax.cond on "
        "jnp.asarray(size)."
    )


class Dimension:
    """A polynomial with at least one symbol. Arithmetic that cancels them all returns an `int`."""

    __slots__ = ("_hash", "terms")
    __array_priority__ = 90
    # `pullback.numpy` supplies this along with the operators of arrays.
    __jax_array__: ClassVar[Callable[[Dimension], Any]]

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), list(map(_order, term[0])))))
        self._hash = hash(tuple(self.terms.items()))

    __add__, __radd__ = _arithmetic(_add, operator.add)
    __sub__, __rsub__ = _arithmetic(lambda x, y: _add(x, -y), operator.sub)
    __mul__, __rmul__ = _arithmetic(_multiply, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_floordiv, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda x, y: x - x // y * y, operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(lambda x, y: (x // y, x % y), divmod)
    __truediv__, __rtruediv__ = _arithmetic(None, operator.truediv)
    __pow__, __rpow__ = _arithmetic(_power, operator.pow)
    __ge__, __le__ = _arithmetic(_is_at_least, operator.ge)
    __gt__, __lt__ = _arithmetic(lambda x, y: _is_at_least(x, y + 1), operator.gt)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __pos__(self) -> Dimension:
        return self

    def __abs__(self) -> Size:
        return larger(self, -self)

    def __eq__(self, other: Any) -> Any:
        if type(other) is Dimension:
            return self._hash == other._hash and self.terms == other.terms
        return False if type(other) is int else NotImplemented

    def __hash__(self) -> int:
        return self._hash

    def __index__(self) -> int:
        raise InconclusiveDimensionOperation(
            f"The symbolic dimension {self} has no value until the program runs, so Python cannot count, "
            "index or allocate with it. Use x.shape[0] for len(x), jax.numpy for NumPy and math, and "
            "lax.fori_loop or lax.scan for a loop."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Dimension, (self.terms,)

    def __repr__(self) -> str:
        def text(monomial: Monomial, count: int) -> str:
            names = [factor.order[1] for factor in monomial]
            return "-" * (count < 0) + "*".join([str(abs(count))] * (abs(count) != 1 or not names) + names)

        first, *others = [text(*term) for term in self.terms.items()]
        return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in others)


def dimension(factor: Factor) -> Size:
    """Return the size that is just this symbol."""
    return Dimension({(factor,): 1})


def is_symbolic(*sizes: object) -> bool:
    """Tell whether any of the sizes is known only when the program runs."""
    return Dimension in map(type, sizes)


def symbols_in(size: Size) -> Iterator[Symbol]:
    """Yield the symbols of a size, perhaps more than once."""
    for factor in sorted(_factors(size), key=_order):
        if isinstance(factor, Symbol):
            yield factor
        else:
            yield from (*symbols_in(factor.left), *symbols_in(factor.right))


def linear_parts(size: Size, factor: Factor) -> tuple[Size, Size]:
    """Return `slope` and `rest` such that `size == slope * factor + rest`."""
    return divide(size, dimension(factor))


def at_most(x: Size, y: Size) -> bool:
    """Tell whether `x <= y` can be shown to hold for all values of the symbols."""
    return x <= y if type(x) is type(y) is not Dimension else _is_never_negative(y - x)


def is_equal(x: Size, y: Size) -> bool:
    """Like `==`, but raises where the answer depends on the values of the symbols."""
    return bool(x == y or x <= y <= x)


@lru_cache(maxsize=1 << 16)
def _is_never_negative(size: Size) -> bool:
    """Eliminate the unknowns from the last to the first, each by the bound that makes the size least."""
    if type(size) is not Dimension:
        return bool(size >= 0)
    factors = _factors(size)
    if sum(factor.order[0] for factor in factors) > _MOST_OPERATIONS:
        return False
    # Trying both cases of a maximum loses nothing, so those that need it go first.
    subtracted = [
        x for x in factors if type(x) is Operation and x.name == "max" and size.terms.get((x,), 0) < 0
    ]
    factor = max(subtracted or factors, key=_order)
    slope, rest = linear_parts(size, factor)
    rises = _is_never_negative(slope)
    falls = not rises and _is_never_negative(-slope)

    def holds_at(value: Size) -> bool:
        return _is_never_negative(slope * value + rest)

    if isinstance(factor, Symbol):
        return (falls or any(map(holds_at, factor.lower))) and (rises or any(map(holds_at, factor.upper)))
    x, y = factor.left, factor.right
    if factor.name == "max":
        if rises and type(slope) is int and slope > 1 and _is_never_negative(x + (slope - 1) * y + rest):
            return True  # A maximum is no less than a mean, which shows that no `abs` is negative.
        return (any if rises else all)(map(holds_at, (x, y)))
    if not at_most(1, y) or not (rises or falls):
        return False
    # The quotient times `y` lies between `x - y + 1` and `x`, and an integer above -1 is not negative.
    if _is_never_negative(slope * (x - y + 1 if rises else x) + y * rest + y - 1):
        return True
    if falls:
        return at_most(0, x) and holds_at(x)
    return any(at_most(least * y, x) and holds_at(least) for least in (0, 1))


@lru_cache(maxsize=1 << 14)
def _positive_part(x: Size) -> Size:
    """Return `max(x, 0)`. Every minimum and maximum is written with it, which gives equal ones one form."""
    if at_most(0, x) or at_most(x, 0):
        return x if at_most(0, x) else 0
    if next(iter(x.terms.values())) < 0:
        return x + _positive_part(-x)
    common = gcd(*x.terms.values())
    return common * dimension(Operation("max", x // common, 0))


def _smaller(x: Size, y: Size) -> Size:
    return x - _positive_part(x - y)


def _larger(x: Size, y: Size) -> Size:
    return y + _positive_part(x - y)


def smaller(*sizes: Size) -> int:
    """Like `min`, for sizes whose order may not be known."""
    least: int = reduce(_smaller, sizes) if Dimension in map(type, sizes) else min(sizes)
    return least


def larger(*sizes: Size) -> int:
    """Like `max`, for sizes whose order may not be known."""
    most: int = reduce(_larger, sizes) if Dimension in map(type, sizes) else max(sizes)
    return most


def common_divisor(x: Size, y: Size) -> Size:
    """Return a divisor of both sizes: for integers, the greatest."""
    if not is_symbolic(x, y):
        return gcd(x, y)
    if type(x) is Dimension and divide(y, x)[1] == 0:
        return abs(x)
    terms = [*_terms(x).items(), *_terms(y).items()]
    shared = reduce(operator.and_, [Counter(monomial) for monomial, _ in terms])
    return abs(_from_terms({tuple(shared.elements()): gcd(*[count for _, count in terms])}))


# Only an empty loop divides by a size of 0, so any quotient will do.
_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {"floordiv": lambda x, y: y and x // y, "max": larger}


def _evaluate(size: Size, value_of: Callable[[Symbol], Size]) -> Size:
    if type(size) is not Dimension:
        return size
    total = 0
    for monomial, term in size.terms.items():
        for factor in monomial:
            if isinstance(factor, Symbol):
                term *= value_of(factor)
            else:
                term *= _OPERATIONS[factor.name](
                    _evaluate(factor.left, value_of), _evaluate(factor.right, value_of)
                )
        total += term
    return total


def evaluate(size: Size, values: Mapping[str, Size]) -> int:
    """Return the size with the symbols of these names replaced, all at once."""
    return _evaluate(size, lambda x: values[x.name] if x.name in values else dimension(x))  # type: ignore[no-any-return]


def typical(size: Size, assumed: int = _TYPICAL) -> int:
    """Return a value that the size might have, for weighing costs."""
    return _typical(size, assumed) if type(size) is Dimension else size  # type: ignore[no-any-return]


@lru_cache(maxsize=1 << 14)
def _typical(size: Dimension, assumed: int) -> Any:
    def value_of(symbol: Symbol) -> int:
        lower, upper = ([typical(x, assumed) for x in bounds] for bounds in (symbol.lower, symbol.upper))
        return max(*lower, min(assumed, *upper))

    # A size such as `m - n` may come out as nothing or less, which would spoil any estimate.
    value = _evaluate(size, value_of)
    return value if value > 0 or at_most(size, 0) else 1
