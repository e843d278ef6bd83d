"""Sizes that are known only when a program runs: integer polynomials in symbols of at least 1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from math import prod

from pullback.core.errors import InconclusiveDimensionOperation

Monomial = tuple[str, ...]


class Dimension:
    """A polynomial with at least one symbol. Arithmetic that cancels them all returns an `int`."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))

    @staticmethod
    def symbol(name: str) -> Dimension:
        """Return the dimension that is just the symbol `name`."""
        return Dimension({(name,): 1})

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        """Return the value for given sizes of the symbols."""
        return sum(factor * prod(sizes[name] for name in names) for names, factor in self.terms.items())

    def __add__(self, other: Dimension | int) -> Dimension | int:
        total = Counter(self.terms)
        total.update(_terms(other))
        return _from_terms(total)

    def __mul__(self, other: Dimension | int) -> Dimension | int:
        total: Counter[Monomial] = Counter()
        for left, left_factor in self.terms.items():
            for right, right_factor in _terms(other).items():
                total[tuple(sorted(left + right))] += left_factor * right_factor
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dimension | int:
        return self * -1

    def __sub__(self, other: Dimension | int) -> Dimension | int:
        return self + -other

    def __rsub__(self, other: int) -> Dimension | int:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dimension) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(tuple(self.terms.items()))

    def __ge__(self, other: Dimension | int) -> bool:
        if _never_negative(self - other):
            return True
        if _never_negative(other - self - 1):
            return False
        raise InconclusiveDimensionOperation(f"Whether {self} >= {other} depends on the symbols' values.")

    def __gt__(self, other: Dimension | int) -> bool:
        return self >= other + 1

    def __lt__(self, other: Dimension | int) -> bool:
        return not self >= other

    def __le__(self, other: Dimension | int) -> bool:
        return not self > other

    def __repr__(self) -> str:
        products = (
            "*".join([str(factor)] * (factor != 1 or not names) + list(names))
            for names, factor in self.terms.items()
        )
        return " + ".join(products).replace("+ -", "- ")


def _terms(size: Dimension | int) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Dimension) else {(): int(size)}


def _from_terms(terms: Mapping[Monomial, int]) -> Dimension | int:
    kept = {names: factor for names, factor in terms.items() if factor}
    return Dimension(kept) if any(kept) else kept.get((), 0)


def _never_negative(size: Dimension | int) -> bool:
    # With no negative factor on a symbol, the polynomial is least where every symbol is 1.
    terms = _terms(size)
    return all(factor > 0 for names, factor in terms.items() if names) and sum(terms.values()) >= 0
