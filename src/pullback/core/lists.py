"""Cutting up and rejoining the flat lists of values that transformations pass around."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Flags = tuple[bool, ...]


def cut(items: Iterable[T], *lengths: int) -> list[list[T]]:
    """Return consecutive runs of the given lengths, and then the rest."""
    rest, runs = list(items), []
    for length in lengths:
        runs.append(rest[:length])
        rest = rest[length:]
    return [*runs, rest]


def partition(flags: Iterable[bool], items: Iterable[T]) -> tuple[list[T], list[T]]:
    """Return the items whose flag is false, and those whose flag is true."""
    sides: tuple[list[T], list[T]] = [], []
    for flag, item in zip(flags, items, strict=True):
        sides[flag].append(item)
    return sides


def interleave(flags: Iterable[bool], unflagged: Iterable[T], flagged: Iterable[T]) -> list[T]:
    """Undo `partition`."""
    sides = iter(unflagged), iter(flagged)
    return [next(sides[flag]) for flag in flags]


def as_flags(flags: bool | Sequence[bool], count: int) -> Flags:
    """Return `count` flags, given either all of them or the value that they share."""
    return (flags,) * count if isinstance(flags, bool) else tuple(flags)


def any_of(*rows: Sequence[bool]) -> Flags:
    """Return the flags that are set in at least one row."""
    return tuple(map(any, zip(*rows, strict=True)))


def settle(flags: Sequence[bool], spread: Callable[[Flags], Sequence[bool]]) -> Flags:
    """Return the fewest flags that include `flags` and all that `spread` leads to from them."""
    current = tuple(flags)
    while (grown := any_of(current, spread(current)[: len(current)])) != current:
        current = grown
    return current
