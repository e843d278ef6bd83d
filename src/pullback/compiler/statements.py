"""The loop IR after fusion: loops over stores into memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from pullback.compiler import index
from pullback.compiler.expression import Expr, walk
from pullback.compiler.graph import Tensor, weight
from pullback.core.dimensions import typical

Rewrite = Callable[[Expr], Expr]
# The number of steps assumed of a loop whose length is not known.
_TYPICAL_STEPS = 16


class Access(NamedTuple):
    """A read or a write of one element, or, without an offset, of any part of a tensor."""

    tensor: Tensor
    offset: Expr | None
    is_write: bool


class Statement:
    """One step of a program."""

    @property
    def children(self) -> Sequence[Statement]:
        return ()

    def own_accesses(self) -> Iterable[Access]:
        """Return the accesses that are not those of a nested statement."""
        return ()

    @cached_property
    def accesses(self) -> list[Access]:
        return [*self.own_accesses(), *[access for child in self.children for access in child.accesses]]

    @property
    def writes(self) -> frozenset[Tensor]:
        """The storages that the statement writes."""
        return frozenset([access.tensor.storage for access in self.accesses if access.is_write])

    @cached_property
    def work(self) -> int:
        """An estimate of the scalar instructions that running the statement takes, perhaps symbolic."""
        return sum([child.work for child in self.children])

    @cached_property
    def length(self) -> int:
        """An estimate of the instructions in the statement's code."""
        return 4 + sum([child.length for child in self.children])

    def heading(self, text: Callable[[Expr | Tensor], str]) -> str:
        """Return the first line of the text of a statement that a back end defines. `body` follows it."""
        raise NotImplementedError

    def rewritten(self, rewrite: Rewrite) -> Statement:
        """Return the statement with each expression passed through `rewrite`."""
        return self

    def with_bodies(self, change: Callable[[Sequence[Statement]], Sequence[Statement]]) -> Statement:
        """Return the statement with each nested sequence of statements passed through `change`."""
        return self


def _loads(parts: Iterable[Expr]) -> list[Access]:
    return [Access(part.attribute, part.args[0], False) for part in parts if part.op == "load"]


@dataclass(eq=False)
class Store(Statement):
    """Where `guard` holds, puts `value` at `offset`, or joins it to what is there by `combine`."""

    tensor: Tensor
    offset: Expr
    value: Expr
    guard: Expr
    combine: str | None = None

    @cached_property
    def parts(self) -> list[Expr]:
        return walk([self.value, self.offset, self.guard])

    def own_accesses(self) -> Iterable[Access]:
        return [*_loads(self.parts), Access(self.tensor, self.offset, True)]

    @cached_property
    def work(self) -> int:
        return weight(self.parts) + len(self.accesses)

    @cached_property
    def length(self) -> int:
        return self.work + len(self.accesses)

    def rewritten(self, rewrite: Rewrite) -> Store:
        return Store(
            self.tensor, rewrite(self.offset), rewrite(self.value), rewrite(self.guard), self.combine
        )


@dataclass(eq=False)
class Copy(Statement):
    """Copies a whole tensor. It disappears if the two can share their memory."""

    target: Tensor
    source: Tensor

    def own_accesses(self) -> Iterable[Access]:
        return Access(self.source, None, False), Access(self.target, None, True)

    @cached_property
    def work(self) -> int:
        return self.target.size


class Swap(Copy):
    """Ends a step of a loop: a copy after which the source is dead, so the two may trade places instead."""


@dataclass(eq=False)
class Moves(Statement):
    """Ends a block: copies each result, the second of a pair, to the first, all at once."""

    pairs: Sequence[tuple[Tensor, Tensor]]

    def own_accesses(self) -> Iterable[Access]:
        return [access for pair in self.pairs for access in Copy(*pair).own_accesses()]


class Fence(Statement):
    """Keeps the loops before it apart from those after it."""


@dataclass(eq=False)
class Loop(Statement):
    """Runs `body` for each value of `variable`."""

    variable: Expr
    body: Sequence[Statement]
    # Runs of this many steps are independent of each other; 0 if steps must follow one another.
    grain: int = 0
    # Whether neighbouring steps may share a vector: they are independent or only accumulate.
    vectorisable: bool = False
    # Whether this is a loop of the user's, whose body is a whole block with carries.
    is_block: bool = False
    # The schedule: steps in one vector, and whether threads share the steps.
    lanes: int = 1
    threaded: bool = False
    # The number of steps, where it is known only at run time and may be less than the variable's extent.
    limit: Expr | None = None
    # Whether threads are worth waking, where that depends on symbolic sizes.
    shared_if: Expr | None = None
    # Whether each step is a device, and so needs a thread of its own.
    together: bool = False

    @property
    def children(self) -> Sequence[Statement]:
        return self.body

    @property
    def steps(self) -> int:
        return index.extent(self.variable)

    @cached_property
    def work(self) -> int:
        return self.steps * sum([child.work for child in self.body])

    def rewritten(self, rewrite: Rewrite) -> Loop:
        return replace(self, body=[child.rewritten(rewrite) for child in self.body])

    def with_bodies(self, change: Callable[[Sequence[Statement]], Sequence[Statement]]) -> Loop:
        return replace(self, body=change(self.body))


@dataclass(eq=False)
class While(Statement):
    """Runs `body` for as long as the scalar `flag` is true."""

    flag: Tensor
    body: Sequence[Statement]

    @property
    def children(self) -> Sequence[Statement]:
        return self.body

    def own_accesses(self) -> Iterable[Access]:
        return [Access(self.flag, None, False)]

    @cached_property
    def work(self) -> int:
        return _TYPICAL_STEPS * sum([child.work for child in self.body])

    def rewritten(self, rewrite: Rewrite) -> While:
        return While(self.flag, [child.rewritten(rewrite) for child in self.body])

    def with_bodies(self, change: Callable[[Sequence[Statement]], Sequence[Statement]]) -> While:
        return While(self.flag, change(self.body))


@dataclass(eq=False)
class Switch(Statement):
    """Runs the branch that the scalar `selector` numbers, or the last if there is none such."""

    selector: Tensor
    branches: Sequence[Sequence[Statement]]

    @property
    def children(self) -> Sequence[Statement]:
        return [child for branch in self.branches for child in branch]

    def own_accesses(self) -> Iterable[Access]:
        return [Access(self.selector, None, False)]

    def rewritten(self, rewrite: Rewrite) -> Switch:
        return self.with_bodies(lambda branch: [child.rewritten(rewrite) for child in branch])

    def with_bodies(self, change: Callable[[Sequence[Statement]], Sequence[Statement]]) -> Switch:
        return Switch(self.selector, [change(branch) for branch in self.branches])


class Level(NamedTuple):
    """One loop of a tile's sum: its number of steps, and how far each step moves in the two operands."""

    steps: Expr
    left_stride: Expr | int
    right_stride: int


@dataclass(eq=False)
class Tile(Statement):
    """A block of a matrix product, summed in registers. Its columns are adjacent in `right` and `out`."""

    out: Tensor
    left: Tensor
    right: Tensor
    offsets: tuple[Expr, Expr, Expr]
    rows: int
    columns: int
    out_row_stride: Expr | int
    left_row_stride: Expr | int
    levels: tuple[Level, ...]
    # The rows and the columns that exist, where sizes are symbolic and so the block may not be whole.
    real: tuple[Expr, Expr] | None = None

    def own_accesses(self) -> Iterable[Access]:
        return Access(self.left, None, False), Access(self.right, None, False), Access(self.out, None, True)

    @cached_property
    def work(self) -> int:
        return self.rows * self.columns * prod(level.steps.high for level in self.levels)

    def rewritten(self, rewrite: Rewrite) -> Tile:
        out, left, right = map(rewrite, self.offsets)
        levels = tuple(level._replace(steps=rewrite(level.steps)) for level in self.levels)
        real = self.real and (rewrite(self.real[0]), rewrite(self.real[1]))
        return replace(self, offsets=(out, left, right), levels=levels, real=real)


class Axis(NamedTuple):
    """A loop of a contraction, with the distance of one step in each tensor."""

    extent: int
    left: int
    right: int
    out: int

    def swapped(self) -> Axis:
        return Axis(self.extent, self.right, self.left, self.out)


@dataclass(eq=False)
class Contraction(Statement):
    """A whole sum of products, for a back end that tiles it itself. The operands begin at `starts`."""

    out: Tensor
    left: Tensor
    right: Tensor
    starts: tuple[Expr, ...]
    kept: Sequence[Axis]
    summed: Sequence[Axis]

    def own_accesses(self) -> Iterable[Access]:
        return Access(self.left, None, False), Access(self.right, None, False), Access(self.out, None, True)

    @cached_property
    def work(self) -> int:
        return 4 * prod(axis.extent for axis in (*self.kept, *self.summed))

    def offsets(self, indices: Sequence[Expr], axes: Sequence[Axis]) -> tuple[Expr, ...]:
        """Return the offsets in `left`, `right` and `out` at these indices along these axes."""
        moves = [index.linear(zip(indices, [axis[side] for axis in axes], strict=True)) for side in (1, 2, 3)]
        return moves[0] + self.starts[0], moves[1] + self.starts[1], moves[2]

    def swapped(self) -> Contraction:
        """Return the same contraction with the operands in the other order."""
        kept, summed = ([axis.swapped() for axis in axes] for axes in (self.kept, self.summed))
        return Contraction(self.out, self.right, self.left, self.starts[::-1], kept, summed)

    def heading(self, text: Callable[[Expr | Tensor], str]) -> str:
        operands = [f"{text(x)} from {text(at)}" for x, at in zip((self.left, self.right), self.starts)]
        kept, summed = (list(map(tuple, axes)) for axes in (self.kept, self.summed))
        return f"{text(self.out)} = contract {' and '.join(operands)} keeping {kept} summing {summed}"


@dataclass(eq=False)
class Transposition(Statement):
    """Copies a square block, transposed. Offsets and strides are the target's, then the source's."""

    target: Tensor
    source: Tensor
    offsets: tuple[Expr, Expr]
    size: int
    row_strides: tuple[int, int]
    # The source's rows and columns that exist, where sizes are symbolic and so the block may not be whole.
    real: tuple[Expr, Expr] | None = None

    def own_accesses(self) -> Iterable[Access]:
        return Access(self.source, None, False), Access(self.target, None, True)

    @cached_property
    def work(self) -> int:
        return 8 * self.size**2


@dataclass(eq=False)
class HostCall(Statement):
    """Calls the program's Python function with this number."""

    number: int
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def own_accesses(self) -> Iterable[Access]:
        reads = [Access(tensor, None, False) for tensor in self.inputs]
        return reads + [Access(tensor, None, True) for tensor in self.outputs]

    @cached_property
    def work(self) -> int:
        return 10_000


@dataclass(eq=False)
class Exchange(Statement):
    """Sends `source` to other devices, and fills each row of `target` with what one device sent.

    `routes[device]` has the source of each row and then as many readers, with -1 for none. If it `deals`,
    each reader gets its own row of `source`.
    """

    source: Tensor
    target: Tensor
    routes: Tensor
    deals: bool

    def own_accesses(self) -> Iterable[Access]:
        reads = Access(self.source, None, False), Access(self.routes, None, False)
        return *reads, Access(self.target, None, True)

    @cached_property
    def work(self) -> int:
        return self.target.size + 2000 * self.routes.shape[-1]


@dataclass(eq=False)
class LibraryCall(Statement):
    """Calls a native function with the addresses of `arguments`, as Fortran does. It writes to `outputs`."""

    symbol: str
    arguments: tuple[Tensor, ...]
    # Each with the tensor that it starts as a copy of, if any.
    outputs: tuple[tuple[Tensor, Tensor | None], ...]
    # A function that sets the library's number of threads and returns the old one, if the call is to use just
    # one.
    set_threads: str | None

    def own_accesses(self) -> Iterable[Access]:
        written = dict(self.outputs)
        read = [written.get(tensor, tensor) for tensor in self.arguments]
        return [Access(x, None, False) for x in read if x] + [Access(x, None, True) for x in written]

    @cached_property
    def work(self) -> int:
        return sum(int(typical(tensor.size) ** 1.5) for tensor in self.arguments)


@dataclass(eq=False)
class NativeCall(Statement):
    """Calls a C function and stores the `int` that it returns in `status`.

    An expression is passed as a word, a tensor by its address, and a tuple as an array of the addresses of
    words. The function may read and write the tensors.
    """

    symbol: str
    operands: tuple[Expr | Tensor | tuple[Expr, ...], ...]
    status: Tensor

    def own_accesses(self) -> Iterable[Access]:
        words = [x for each in self.operands for x in (each if isinstance(each, tuple) else [each])]
        written = [Access(x, None, True) for x in (*words, self.status) if isinstance(x, Tensor)]
        return *_loads(walk([x for x in words if isinstance(x, Expr)])), *written

    @cached_property
    def work(self) -> int:
        return 1_000_000

    @cached_property
    def length(self) -> int:
        return 6 * len(self.accesses) + 10


@dataclass
class Program:
    """Statements, and the tensors whose memory the caller supplies."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    body: Sequence[Statement]
    # The tensors of which each thread has its own, with the vector lanes that each element is repeated for.
    private: dict[Tensor, int] = field(default_factory=dict)


def is_nest(statement: Statement) -> bool:
    """Tell whether a statement is a loop over the elements of arrays, rather than one of the user's."""
    return isinstance(statement, Loop) and not statement.is_block


def is_control_flow(statement: Statement) -> bool:
    """Tell whether a statement is one of the user's loops or branches."""
    return isinstance(statement, Loop | While | Switch) and not is_nest(statement)


def descendants(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Yield the statements and all that they contain."""
    for statement in statements:
        yield statement
        yield from descendants(statement.children)
