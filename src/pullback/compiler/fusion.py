"""Decides which tensors exist in memory. Every other one is computed where it is read.

One pass runs from the results to the inputs. Each tensor meets all requests for its elements, and either
answers them with its formula, whose own reads become requests, or becomes a kernel that fills it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, walk
from pullback.compiler.graph import (
    ABORT,
    Block,
    Choice,
    Formula,
    Graph,
    Joined,
    Node,
    Repeat,
    Routine,
    Running,
    Tensor,
    Update,
    Write,
    is_view,
)
from pullback.core.dimensions import at_most, is_symbolic, typical

# A kernel over this few elements is written out, so that all its indices are constants.
_LARGEST_UNROLLED = 4
# Operations in one kernel. This bounds the depth of expressions and the time that LLVM takes for a block.
_HEAVIEST_KERNEL = 400
# Up to this many operations on this many large arrays cost less to repeat than to store and load again.
_CHEAP_WEIGHT = 6
_CHEAP_STREAMS = 2
_MOST_REPEATS = 8
_MOST_REPEATED_WORK = 12
# Reading a formula at several indices repeats its code, even if no element is computed twice.
_MOST_REPEATED_CODE = 18
# Padding and overlapping slices evaluate a few elements more than there are, which is not recomputation.
_SLACK = 1.3


class Kernel:
    """One loop nest that writes into `tensor`."""

    def __init__(self, tensor: Tensor, at: Node, write: Write) -> None:
        self.tensor, self.block, self.serial, self.write = tensor, at.block, at.serial, write
        self.weight = 0

    def evaluations(self, expr: Expr) -> int:
        """Return how often `expr` is evaluated, once it has left the loops that it does not depend on."""
        count = steps = 1
        for axis in self.write.axes:
            steps *= typical(index.extent(axis))
            if axis.variables & expr.variables:
                count = steps
        return count


class Fusion(NamedTuple):
    """The kernels of each node, and the expression for each read of a tensor that does not exist."""

    kernels: dict[Node, list[Kernel]]
    inlined: dict[Expr, Expr]
    # Why a formula is stored, where reading it was a choice.
    obstacles: dict[Tensor, str]


class _Cost(NamedTuple):
    """What one element of a formula takes, together with the producers that would fuse into it."""

    weight: int
    streams: frozenset[Tensor]

    @property
    def is_cheap(self) -> bool:
        return self.weight <= _CHEAP_WEIGHT and len(self.streams) <= _CHEAP_STREAMS


def fuse(graph: Graph) -> Fusion:
    """Return the kernels that compute a graph."""
    nodes = list(all_nodes(graph.body.block))
    tests = [node for node in nodes if isinstance(node, Update) and node.write.combine == ABORT]
    fuser = _Fuser(nodes, [*graph.body.results, *tests])
    fuser.visit_block(graph.body.block)
    return Fusion(fuser.kernels, fuser.inlined, fuser.obstacles)


def all_nodes(block: Block) -> Iterator[Node]:
    """Yield the nodes of a block and of those inside it, producers first."""
    for node in block.nodes:
        bodies = (
            [node.body] if isinstance(node, Repeat) else node.branches if isinstance(node, Choice) else []
        )
        for body in bodies:
            yield from all_nodes(body.block)
        yield node


def _reads(roots: Iterable[Expr]) -> list[Expr]:
    return [part for part in walk(roots) if part.op == "read"]


def _sources(node: Node) -> set[Tensor]:
    if isinstance(node, Formula):
        return {read.attribute for read in node.reads}
    if isinstance(node, Update):
        reads = _reads([node.write.value, node.write.guard, *node.write.target])
        return {*[read.attribute for read in reads], *filter(None, [node.base])}
    if isinstance(node, Repeat):
        return {*filter(None, node.initial), *node.body.results}
    if isinstance(node, Choice):
        return {node.selector, *[result for branch in node.branches for result in branch.results]}
    return set(node.inputs if isinstance(node, Routine) else node.parts if isinstance(node, Joined) else ())


def plain_write(axes: tuple[Expr, ...], target: tuple[Expr, ...], value: Expr) -> Write:
    """Return the write that puts one value in each of its targets."""
    return Write(axes, target, value, None, scalar.all_of(), frozenset(axes))


def _written_out(write: Write) -> list[Write]:
    extents = list(map(index.extent, write.axes))
    if is_symbolic(*extents) or not 1 < prod(extents) <= _LARGEST_UNROLLED:
        return [write]
    writes = []
    for point in product(*map(range, extents)):
        values = dict(zip(write.axes, map(index.index, point), strict=True))
        value, guard, *target = (
            scalar.substitute(x, values) for x in (write.value, write.guard, *write.target)
        )
        writes.append(replace(write, axes=(), target=tuple(target), value=value, guard=guard))
    return writes


class _Fuser:
    def __init__(self, nodes: Sequence[Node], results: Sequence[Tensor]) -> None:
        self.requests: dict[Tensor, dict[Expr, set[Kernel]]] = {}
        self.stored = set(results)
        self.kernels: dict[Node, list[Kernel]] = {}
        self.inlined: dict[Expr, Expr] = {}
        self.obstacles: dict[Tensor, str] = {}
        self.costs: dict[Tensor, _Cost] = {}
        readers = Counter(results)
        for node in reversed(nodes):
            if not isinstance(node, Tensor) or node in readers:
                readers.update(_sources(node))
        for node in nodes:
            if isinstance(node, Formula) and node in readers:
                self.costs[node] = self._cost(node, readers)

    def _cost(self, formula: Formula, readers: Counter[Tensor]) -> _Cost:
        # Most tests of a padded view fold away under the indices that it is read with.
        weight, streams = min(formula.weight, 2) if is_view(formula) else formula.weight, set[Tensor]()
        for read in formula.reads:
            source = read.attribute
            if typical(source.size) * _MOST_REPEATS < typical(formula.size):
                continue
            cost = self.costs.get(source)
            if (
                cost
                and source.block is formula.block
                and (cost.is_cheap or readers[source] == 1 or is_view(source))
            ):
                weight += cost.weight
                streams.update(list(cost.streams)[: _CHEAP_STREAMS + 1])
            else:
                streams.add(source)
        return _Cost(min(weight, _HEAVIEST_KERNEL), frozenset(streams))

    def visit_block(self, block: Block) -> None:
        for node in reversed(block.nodes):
            if isinstance(node, Tensor):
                self._visit_tensor(node)
            elif isinstance(node, Routine):
                if node.effectful or any(out in self.requests or out in self.stored for out in node.outputs):
                    self.stored.update([*node.inputs, *node.outputs])
                    self.kernels[node] = []
            elif isinstance(node, Repeat):
                self.stored.update(node.body.results)
                self.visit_block(node.body.block)
                for carry, start in zip(node.carries, node.initial, strict=True):
                    self._fill(node, carry, start)
            else:
                assert isinstance(node, Choice)
                self.stored.add(node.selector)
                for branch in node.branches:
                    self.stored.update(branch.results)
                    self.visit_block(branch.block)

    def _visit_tensor(self, tensor: Tensor) -> None:
        requests = self.requests.pop(tensor, {})
        if requests and self._answers(tensor, requests):
            requests = {}
        if not requests and tensor not in self.stored:
            return
        self.stored.add(tensor)
        if isinstance(tensor, Formula):
            self._add_kernel(tensor, tensor, plain_write(tensor.axes, tensor.axes, tensor.body))
        elif isinstance(tensor, Joined):
            start = 0
            for part in tensor.parts:
                axes, axis = index.axes_of(part.shape), tensor.axis
                target = (*axes[:axis], axes[axis] + start, *axes[axis + 1 :])
                self._add_kernel(tensor, tensor, plain_write(axes, target, part[axes]))
                start += part.shape[axis]
        else:
            assert isinstance(tensor, Update)
            self._fill(tensor, tensor, tensor.base)
            self._add_kernel(tensor, tensor, tensor.write, unroll=not isinstance(tensor, Running))

    def _fill(self, at: Node, target: Tensor, source: Tensor | None) -> None:
        """Give `target` the contents of `source`, by a copy that may later be elided if `source` exists."""
        if source is not None and source.size:
            axes = index.axes_of(source.shape)
            self._add_kernel(
                at, target, plain_write(axes, axes, source[axes]), isinstance(source, Formula | Joined)
            )

    def _add_kernel(self, at: Node, tensor: Tensor, write: Write, unroll: bool = True) -> None:
        if not tensor.size:
            return
        for part in _written_out(write) if unroll else [write]:
            kernel = Kernel(tensor, at, part)
            self.kernels.setdefault(at, []).append(kernel)
            self._request(_reads([part.value, part.guard, *part.target]), {kernel})

    def _request(self, reads: Iterable[Expr], kernels: set[Kernel]) -> None:
        for read in reads:
            self.requests.setdefault(read.attribute, {}).setdefault(read, set()).update(kernels)

    def _answers(self, tensor: Tensor, requests: dict[Expr, set[Kernel]]) -> bool:
        """Replace all reads of `tensor` by expressions, if that is possible and pays."""
        answers: list[Expr | None] = [None]
        if isinstance(tensor, Formula) and (obstacle := self._obstacle(tensor, requests)):
            self.obstacles[tensor] = obstacle
        elif isinstance(tensor, Formula):
            answers = [
                tensor.body if read.args == tensor.axes else tensor.instance(read.args) for read in requests
            ]
        elif isinstance(tensor, Joined) and tensor not in self.stored:
            answers = [_read_from_part(tensor, read) for read in requests]
        if None in answers:
            return False
        weight = tensor.weight + 1 if isinstance(tensor, Formula) else 1
        for (read, kernels), answer in zip(requests.items(), answers, strict=True):
            assert answer is not None
            self.inlined[read] = answer
            self._request(
                tensor.reads if isinstance(tensor, Formula) and answer is tensor.body else _reads([answer]),
                kernels,
            )
            for kernel in kernels:
                kernel.weight += weight
        return True

    def _obstacle(self, formula: Formula, requests: dict[Expr, set[Kernel]]) -> str | None:
        """Return why a formula should not be computed where it is read, or None if it should."""
        kernels = set[Kernel]().union(*requests.values())
        heaviest = _HEAVIEST_KERNEL * (4 if is_view(formula) else 1)
        if any(kernel.weight > heaviest for kernel in kernels):
            return "the two together would be too long to compile quickly"
        if _outlives_its_source(formula, kernels):
            return "it reads an array that is updated in place in between"
        is_light = formula not in self.stored and self.costs[formula].weight <= _MOST_REPEATED_WORK
        if is_view(formula) and (formula.body.op == "read" or is_light):
            return None
        if formula in self.stored:
            return "its result must be in memory, as an output or for a product, a call or a loop"
        if any(kernel.block is not formula.block for kernel in kernels):
            return "it is read inside a loop or a branch, which it stays out of"
        evaluations = sum([kernel.evaluations(read) for read, users in requests.items() for kernel in users])
        size, cost = typical(formula.size) or 1, self.costs[formula]
        if evaluations <= size * _SLACK:
            is_short = (len(requests) - 1) * cost.weight <= _MOST_REPEATED_CODE or size <= _LARGEST_UNROLLED
            return (
                None
                if is_short
                else f"it is read in {len(requests)} places, which would each repeat its code"
            )
        repeats = evaluations / size
        if cost.is_cheap and repeats <= _MOST_REPEATS and (repeats - 1) * cost.weight <= _MOST_REPEATED_WORK:
            return None
        return f"each element is read {repeats:.3g} times, and costs more to compute again than to store"


def _outlives_its_source(formula: Formula, kernels: set[Kernel]) -> bool:
    """Tell whether reading a small part of an array late would stop an earlier update in place."""
    for read in formula.reads:
        source = read.attribute
        if source.overwritten_at is not None and typical(source.size) >= 2 * typical(formula.size):
            if any(kernel.serial > source.overwritten_at > formula.serial for kernel in kernels):
                return True
    return False


def _read_from_part(joined: Joined, read: Expr) -> Expr | None:
    """Return the same element of one of the parts, if it is always the same part."""
    position, start = read.args[joined.axis], 0
    for part in joined.parts:
        end = start + part.shape[joined.axis]
        if at_most(position.high + 1, end):
            at = (*read.args[: joined.axis], position - start, *read.args[joined.axis + 1 :])
            return part[at] if at_most(start, position.low) else None
        start = end
    return None
