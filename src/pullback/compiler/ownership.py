"""Tells which step of a loop touches an element. Merging loops and sharing memory both rest on it."""

from collections.abc import Iterable
from typing import NamedTuple

from pullback.compiler import index
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Access


class Rows(NamedTuple):
    """Step `i` touches the `abs(stride)` elements from `start + i * stride` on, or those a whole loop further."""

    stride: int
    start: Expr


def rows_of(offset: Expr | None, loop: Expr, enclosing: int) -> tuple[Rows, bool] | None:
    """Return the rows that an access stays in, and whether each step has just one; None if steps may meet.

    `enclosing` holds the variables of the loops around `loop`.
    """
    stride = None if offset is None else index.stride(offset, loop)
    if not stride:
        return None
    assert offset is not None
    terms, low = index.split(offset)
    high, outer, single = low, [], True
    for atom, factor in terms.items():
        if not atom.variables & ~enclosing:
            outer.append((atom, factor))
        elif atom is loop:
            continue
        elif factor % (stride * index.extent(loop)) == 0:
            single = False
        else:
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
    width = abs(stride)
    if low // width != high // width:
        return None
    return Rows(stride, index.linear(outer, low // width * width)), single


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
