"""The loop IR before fusion: each array is defined by a formula for its elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any, NamedTuple

from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, constant, node, walk
from pullback.core import dtypes
from pullback.core.dimensions import (
    Symbol,
)
from pullback.core.dtypes import DType
from pullback.core.types import Shape

_serials = count()
# In place of an operation that combines: the write stores nothing, and stops the program on a true value.
ABORT = "abort"


class Block:
    """The nodes of a program, a loop body or a branch, in the order in which they run."""

    def __init__(self, parent: Block | None, is_loop: bool = False) -> None:
        self.parent, self.is_loop = parent, is_loop
        self.depth: int = parent.depth + 1 if parent else 0
        self.nodes: list[Node] = []
        # The loop's counter, as a set of variables.
        self.variables = 0
        self.formulas: dict[tuple[Shape, Expr], Formula] = {}


class Node:
    """A step of a block. Serial numbers grow in the order of execution."""

    def __init__(self, block: Block) -> None:
        self.block, self.serial = block, next(_serials)


class Tensor(Node):
    """An array that never changes. A plain `Tensor` is filled by the caller or by another node."""

    # For one that a pass made: the tensor of the graph whose elements it holds.
    stands_for: Tensor | None = None

    def __init__(self, block: Block, shape: Shape, dtype: DType) -> None:
        super().__init__(block)
        self.shape, self.dtype, self.size = shape, dtype, prod(shape)
        # The two tensors of which this is the product, while an addition may absorb the multiplication.
        self.factors: tuple[Tensor, Tensor] | None = None
        # The serial of the first node that could reuse this tensor's memory.
        self.overwritten_at: int | None = None
        # A tensor whose memory this one shares, once copies have been elided.
        self.shares: Tensor | None = None

    @property
    def storage(self) -> Tensor:
        """The one tensor that stands for all that share this one's memory."""
        if self.shares is None:
            return self
        owner = self.shares
        while owner.shares is not None:
            owner = owner.shares
        self.shares = owner
        return owner

    def share(self, other: Tensor) -> None:
        """Use the memory of `other`, as do all that share this tensor's."""
        if self.storage is not other.storage:
            self.storage.shares = other.storage

    def like(self, block: Block | None = None) -> Tensor:
        """Return a new plain tensor of this shape and dtype."""
        return self.stand_in(self.shape, block)

    def stand_in(self, shape: Shape, block: Block | None = None) -> Tensor:
        """Return a new plain tensor for some or all of this one's elements."""
        tensor = Tensor(block or self.block, shape, self.dtype)
        tensor.stands_for = self.stands_for or self
        return tensor

    @property
    def nbytes(self) -> int:
        itemsize: int = self.dtype.itemsize
        return self.size * itemsize

    def __getitem__(self, indices: Sequence[Expr | int]) -> Expr:
        """Return an element. An axis of size 1 ignores its index, and a scalar ignores them all."""
        if not self.size:
            return constant(0, self.dtype)
        pairs = zip(indices, self.shape, strict=bool(self.shape))
        return self._element(tuple([index.index(0 if size == 1 else at) for at, size in pairs]))

    def _element(self, indices: tuple[Expr, ...]) -> Expr:
        return node("read", self.dtype, indices, self)

    def load(self, offset: Expr) -> Expr:
        """Return the element at an offset in this tensor's memory."""
        return node("load", self.dtype, (offset,), self)

    def __repr__(self) -> str:
        return f"t{self.serial}"


class Formula(Tensor):
    """A tensor whose element at `axes` is `body`."""

    # Formulas in indices alone, such as iotas and constants, are repeated at each use up to this length,
    # unless they weigh more than this in floating-point operations.
    _LONGEST_REPEATED = 12
    _HEAVIEST_REPEATED = 3

    def __init__(self, block: Block, shape: Shape, body: Expr, parts: Sequence[Expr]) -> None:
        super().__init__(block, shape, body.dtype)
        self.axes, self.body = index.axes_of(shape), body
        self.reads = [part for part in parts if part.op == "read"]
        self.weight = weight(parts)
        self._is_repeated = not self.reads and len(parts) <= self._LONGEST_REPEATED
        if self._is_repeated and self.weight > self._HEAVIEST_REPEATED:
            self._is_repeated = (
                weight([part for part in parts if part.dtype in dtypes.INEXACT]) <= self._HEAVIEST_REPEATED
            )

    def instance(self, indices: Sequence[Expr]) -> Expr:
        """Return the formula for one element."""
        return scalar.substitute(self.body, dict(zip(self.axes, indices, strict=True)))

    def _element(self, indices: tuple[Expr, ...]) -> Expr:
        return self.instance(indices) if self._is_repeated else super()._element(indices)


class Joined(Tensor):
    """Tensors laid end to end along `axis`."""

    def __init__(self, block: Block, shape: Shape, parts: Sequence[Tensor], axis: int) -> None:
        super().__init__(block, shape, parts[0].dtype)
        self.parts, self.axis = parts, axis


@dataclass(frozen=True)
class Write:
    """For each value of `axes`, in order: where `guard` holds, put or combine `value` at `target`."""

    axes: tuple[Expr, ...]
    target: tuple[Expr, ...]
    value: Expr
    combine: str | None
    guard: Expr
    # The axes whose steps never write the same element, although `target` does not show it.
    distinct: frozenset[Expr]


class Update(Tensor):
    """`base`, or unspecified values, with some elements written. Reductions and scatters are updates."""

    write: Write

    def __init__(self, block: Block, shape: Shape, dtype: DType, base: Tensor | None) -> None:
        super().__init__(block, shape, dtype)
        self.base = base


class Running(Update):
    """The running combination of its write's values, along the one axis that is not `distinct`."""


class Routine(Node):
    """Ready-made statements that read `inputs` from memory and fill `outputs`."""

    def __init__(
        self,
        block: Block,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        statement: Any,
        effectful: bool,
    ) -> None:
        super().__init__(block)
        self.inputs, self.outputs, self.statement, self.effectful = inputs, outputs, statement, effectful


@dataclass
class Body:
    """A block and the tensors that it yields."""

    block: Block
    results: Sequence[Tensor] = field(default_factory=list)


class Repeat(Node):
    """A loop: once for each value of `counter`, or, without one, for as long as the first carry is true.

    A carry whose initial value is None starts unspecified. `outputs` are the carries after the last step.
    """

    def __init__(
        self,
        block: Block,
        counter: Expr | None,
        initial: Sequence[Tensor | None],
        carries: Sequence[Tensor],
        body: Body,
        independent: bool,
        together: bool,
    ) -> None:
        super().__init__(block)
        self.counter, self.initial, self.carries, self.body = counter, initial, carries, body
        # Whether the steps touch separate parts of the carries, and so may run on several threads.
        self.independent = independent
        # Whether they must all run at once, as devices that exchange arrays.
        self.together = together
        self.outputs = [Tensor(block, carry.shape, carry.dtype) for carry in carries]


class Choice(Node):
    """Runs the one branch that `selector` numbers."""

    def __init__(self, block: Block, selector: Tensor, branches: Sequence[Body]) -> None:
        super().__init__(block)
        self.selector, self.branches = selector, branches
        self.outputs = [Tensor(block, result.shape, result.dtype) for result in branches[0].results]


class Hosted(NamedTuple):
    """A Python function of `(inputs, outputs)` that native code calls, with the types of both in one list.

    One that `takes_sizes` also gets the values of the program's symbols.
    """

    function: Callable[..., None]
    types: Sequence[tuple[Shape, DType]]
    input_count: int
    takes_sizes: bool


@dataclass
class Graph:
    """A whole program. `hosted` holds the Python functions that its host calls number."""

    inputs: list[Tensor]
    body: Body
    hosted: list[Hosted]
    # The addresses of the library functions that it calls.
    symbols: dict[str, int]
    # The symbolic sizes, with their bounds. With any, the last input holds all sizes that the code needs.
    unknowns: Sequence[Symbol] = ()


# Roughly the machine instructions in an operation, where that is not one.
_WEIGHTS = {"div": 4, "sqrt": 4, "rem": 30, "library": 100, "floordiv": 4, "mod": 5} | dict.fromkeys(
    ("constant", "variable", "read", "load", "sum", "bitcast", "complex", "real", "imag"), 0
)
_DEFINED_WEIGHT = 20


def weight(parts: Sequence[Expr]) -> int:
    """Estimate the instructions that these operations take."""
    defined = scalar.REAL_DEFINITIONS
    return sum([_DEFINED_WEIGHT if part.op in defined else _WEIGHTS.get(part.op, 1) for part in parts])


def is_view(tensor: Tensor) -> bool:
    """Tell whether a tensor only rearranges another's elements, perhaps with padding around them."""
    if not isinstance(tensor, Formula):
        return False
    body = tensor.body
    if body.op == "select" and not any(part.op == "read" for part in walk([body.args[0]])):
        return all(arm.op == "constant" or _is_plain_read(arm) for arm in body.args[1:])
    return _is_plain_read(body)


def _is_plain_read(expr: Expr) -> bool:
    # An index that is read from an array and varies along the axes makes a gather, which is not free.
    return expr.op == "read" and not any(
        part.op == "read" and part.variables for part in walk(expr.args) if part.dtype in dtypes.INTEGER
    )
