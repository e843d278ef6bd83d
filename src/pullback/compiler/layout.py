"""Chooses the order of each temporary's axes in memory.

Vector lanes go along a long axis, so an array of points, shape (n, 3), is better kept as three rows of n.
"""

from collections.abc import Iterable, Sequence
from math import prod

from pullback.compiler import index
from pullback.compiler.expression import Expr, walk
from pullback.compiler.fusion import all_nodes
from pullback.compiler.graph import Choice, Formula, Graph, Joined, Repeat, Routine, Tensor, Update
from pullback.core.dimensions import typical
from pullback.core.types import Shape

# The last axes move in front of a long one if each, and all together, are no longer than this.
_LONGEST_MOVED = 12
_MOST_MOVED = 81
_SHORTEST_LONG = 24


def _order(shape: Shape) -> tuple[int, ...] | None:
    """Return the axes in their better order, or None if row-major order is as good."""
    shape = tuple(map(typical, shape))
    long = max((axis for axis, size in enumerate(shape) if size > _LONGEST_MOVED), default=None)
    if long is None or shape[long] < _SHORTEST_LONG or not 1 < prod(shape[long + 1 :]) <= _MOST_MOVED:
        return None
    return (*range(long), *range(long + 1, len(shape)), long)


class Layouts:
    """The order of every tensor of a graph. Those that may come to share memory have the same."""

    def __init__(self, graph: Graph) -> None:
        self._leaders: dict[Tensor, Tensor] = {}
        row_major, carried = list(graph.inputs), []
        for node in all_nodes(graph.body.block):
            if isinstance(node, Routine):
                row_major += [*node.inputs, *node.outputs]
            elif isinstance(node, Formula):
                row_major += [read.attribute for read in node.reads if _is_looked_up(read)]
            elif isinstance(node, Update):
                if node.base is None or _goes_row_by_row(node):
                    row_major.append(node)
                if (
                    node.base is not None
                    and not isinstance(node.base, Formula | Joined)
                    and node.base not in graph.inputs
                ):
                    self._join([node, node.base])
            elif isinstance(node, Repeat):
                for group in zip(node.carries, node.body.results, node.outputs, strict=True):
                    self._join(group)
                carried += [
                    carry
                    for carry, start in zip(node.carries, node.initial, strict=True)
                    if start is not None
                ]
            elif isinstance(node, Choice):
                for group in zip(node.outputs, *[branch.results for branch in node.branches], strict=True):
                    self._join(group)
        # A result is written straight to the caller's memory, unless a loop works on it first.
        in_loops = set(map(self._leader, carried))
        row_major += [result for result in graph.body.results if self._leader(result) not in in_loops]
        self._row_major = set(map(self._leader, row_major))

    def _leader(self, tensor: Tensor) -> Tensor:
        path = []
        while tensor in self._leaders:
            path.append(tensor)
            tensor = self._leaders[tensor]
        self._leaders.update(dict.fromkeys(path, tensor))
        return tensor

    def _join(self, tensors: Iterable[Tensor]) -> None:
        first, *others = dict.fromkeys(map(self._leader, tensors))
        self._leaders.update(dict.fromkeys(others, first))

    def keep_row_major(self, tensor: Tensor) -> Tensor:
        """Fix the order of a new tensor, and return it."""
        self._row_major.add(tensor)
        return tensor

    def order(self, tensor: Tensor) -> tuple[int, ...] | None:
        """Return a tensor's axes in the order of memory, or None if that is row-major."""
        return (
            None if len(tensor.shape) < 2 or self._leader(tensor) in self._row_major else _order(tensor.shape)
        )

    def offset(self, tensor: Tensor, indices: Sequence[Expr]) -> Expr:
        """Return where an element lies."""
        if order := self.order(tensor):
            return index.flatten(
                [indices[axis] for axis in order], tuple([tensor.shape[axis] for axis in order])
            )
        return index.flatten(indices, tensor.shape)


def _is_looked_up(read: Expr) -> bool:
    """Tell whether a read fetches one of several rows whose numbers are data."""
    order = _order(read.attribute.shape)
    return order is not None and any(part.op == "read" for part in walk([read.args[order[-1]]]))


def _goes_row_by_row(update: Update) -> bool:
    """Tell whether an update, such as a scatter, picks its place on the long axis instead of sweeping it."""
    order = _order(update.shape)
    return order is not None and not any(
        index.stride(update.write.target[order[-1]], axis)
        for axis in update.write.axes
        if axis.op == "variable"
    )
