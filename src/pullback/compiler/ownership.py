"""Tells which step of a loop touches an element. Merging loops and sharing memory both rest on it."""

from collections.abc import Iterable
from typing import NamedTuple

from pullback.compiler import index
from pullback.compiler.expression import Expr, per_session
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Access
from pullback.core.dimensions import at_most, divide


class Rows(NamedTuple):
    """Step `i` touches the `abs(stride)` elements at `start + i * stride`, or those a whole loop further."""

    stride: int
    start: Expr


@per_session
def rows_of(offset: Expr | None, loop: Expr, enclosing: int) -> tuple[Rows, Expr] | None:
    """Return the rows that an access stays in and how many whole loops on it lies; None if steps may meet.

    `enclosing` holds the variables of the loops around `loop`.
    """
    stride = None if offset is None else index.stride(offset, loop)
    if not stride:
        return None
    assert offset is not None
    (terms, shift), width = index.split(offset), abs(stride)
    span, outer, planes, inner = width * index.extent(loop), [], [], []
    for atom, factor in terms.items():
        if not atom.variables & ~enclosing:
            outer.append((atom, factor))
        elif atom is loop:
            continue
        elif (parts := divide(factor, span))[1] == 0:
            planes.append((atom, parts[0]))
        else:
            inner.append((atom, factor))
    low, high = index.bounds(inner, shift)
    is_in_first = at_most(0, low) and at_most(high + 1, width)
    first, last = (0, 0) if is_in_first else index.quotient_bounds(low, high, width)
    if first != last:
        return None
    plane, start = divide(first * width, span)
    return Rows(stride, index.linear(outer, start)), index.linear(planes, plane)


def rows_by_storage(accesses: Iterable[Access], loop: Expr, enclosing: int) -> dict[Tensor, Rows | None]:
    """Return, for each storage, the rows that all its accesses agree on, or None."""
    found: dict[Tensor, Rows | None] = {}
    known: dict[Expr | None, Rows | None] = {}
    for tensor, offset, _ in accesses:
        if offset not in known:
            result = rows_of(offset, loop, enclosing)
            known[offset] = result and result[0]
        storage = tensor.storage
        if found.setdefault(storage, known[offset]) != known[offset]:
            found[storage] = None
    return found
