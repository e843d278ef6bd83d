"""The loop IR as a GPU runs it: launches of kernels, whose statements are those of one thread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pullback.compiler import index
from pullback.compiler.expression import Expr, variable, walk
from pullback.compiler.graph import Tensor
from pullback.compiler.statements import Access, Loop, Rewrite, Statement, Store, descendants

WARP = 32


@dataclass(eq=False)
class Spread(Statement):
    """Runs `body` for every `step`th value of `variable` from `first` on, which may be none."""

    variable: Expr
    first: Expr
    step: int
    body: Sequence[Statement]

    @property
    def children(self) -> Sequence[Statement]:
        return self.body

    def rewritten(self, rewrite: Rewrite) -> Spread:
        return self.with_bodies(lambda body: [child.rewritten(rewrite) for child in body])

    def with_bodies(self, change: Callable[[Sequence[Statement]], Sequence[Statement]]) -> Spread:
        return replace(self, body=change(self.body))

    def heading(self, text: Callable[[Expr | Tensor], str]) -> str:
        return f"for {text(self.variable)} from {text(self.first)} by {self.step}"


class Barrier(Statement):
    """Waits for all threads of the block, whose earlier writes can be read afterwards."""

    def heading(self, text: Callable[[Expr | Tensor], str]) -> str:
        return "barrier"


@dataclass(eq=False)
class Shuffle(Statement):
    """Sets each thread's scalar `target` to the `source` of the one `distance` further in its warp."""

    target: Tensor
    source: Tensor
    distance: int

    def own_accesses(self) -> Iterable[Access]:
        return Access(self.source, None, False), Access(self.target, None, True)

    def heading(self, text: Callable[[Expr | Tensor], str]) -> str:
        return f"{text(self.target)} = {text(self.source)} of the thread {self.distance} further"


def block_number(blocks: int) -> Expr:
    """Return the number of a thread's block."""
    return variable("block", blocks) if blocks > 1 else index.index(0)


def thread_number(threads: int) -> Expr:
    """Return a thread's number in its block."""
    return variable("thread", threads) if threads > 1 else index.index(0)


@dataclass(eq=False)
class Launch(Statement):
    """Runs `body` on each thread of a grid. Each block has its own of `shared`, each thread of `private`."""

    blocks: int
    threads: int
    body: Sequence[Statement]
    shared: Sequence[Tensor]
    private: Sequence[Tensor]

    def own_accesses(self) -> Iterable[Access]:
        local = {*self.shared, *self.private}
        return [
            access for child in self.body for access in child.accesses if access.tensor.storage not in local
        ]

    @cached_property
    def parameters(self) -> list[Tensor | Expr]:
        """The storages in the device's memory that it touches, and then the variables of the host's loops."""
        inner = list(descendants(self.body))
        bound = {each.variable for each in inner if isinstance(each, Loop | Spread)}
        roots = [
            x for each in inner if isinstance(each, Store) for x in (each.value, each.offset, each.guard)
        ]
        free = [x for x in walk(roots) if x.op == "variable" and x.attribute not in ("block", "thread")]
        storages = dict.fromkeys(access.tensor.storage for access in self.accesses)
        return [*storages, *[each for each in free if each not in bound]]

    @property
    def cooperates(self) -> bool:
        """Whether threads read what others of the launch write."""
        return any(isinstance(each, Barrier) for each in descendants(self.body))

    def heading(self, text: Callable[[Expr | Tensor], str]) -> str:
        spaces = {"shared": self.shared, "private": self.private}
        notes = [f", {name} {', '.join(map(text, tensors))}" for name, tensors in spaces.items() if tensors]
        return f"launch {self.blocks} blocks of {self.threads} threads{''.join(notes)}"
