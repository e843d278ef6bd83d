"""Turns a fused graph into statements: a loop nest for each kernel."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, walk
from pullback.compiler.fusion import Fusion, Kernel, plain_write
from pullback.compiler.graph import Body, Choice, Graph, Node, Repeat, Routine, Running, Tensor, Update, Write
from pullback.compiler.layout import Layouts
from pullback.compiler.statements import Copy, Loop, Moves, Program, Statement, Store, Switch, While
from pullback.core.dimensions import is_symbolic, typical


def build_program(graph: Graph, fusion: Fusion) -> Program:
    """Return the statements that run a graph's kernels."""
    layouts = Layouts(graph)
    outputs = [layouts.keep_row_major(result.like(graph.body.block)) for result in graph.body.results]
    return Program(graph.inputs, outputs, _Nests(fusion, layouts).body(graph.body, outputs))


class _Span(NamedTuple):
    start: int
    length: int


class _Nests:
    def __init__(self, fusion: Fusion, layouts: Layouts) -> None:
        self.fusion, self.layouts = fusion, layouts
        self.resolved: dict[Expr, Expr] = {}

    def resolve(self, expr: Expr) -> Expr:
        """Return `expr` with each read replaced by a formula or a load."""
        if not expr.args and expr.op != "read":
            return expr
        result = self.resolved.get(expr)
        if result is None:
            if expr in self.fusion.inlined:
                result = self.resolve(self.fusion.inlined[expr])
            elif expr.op == "read":
                result = expr.attribute.load(self.offset(expr.attribute, expr.args))
            else:
                result = scalar.with_operands(expr, tuple([self.resolve(arg) for arg in expr.args]))
            self.resolved[expr] = result
        return result

    def offset(self, tensor: Tensor, indices: Sequence[Expr]) -> Expr:
        return self.layouts.offset(tensor, [self.resolve(position) for position in indices])

    def body(self, body: Body, targets: Sequence[Tensor]) -> list[Statement]:
        statements = [statement for node in body.block.nodes for statement in self.node(node)]
        moves = []
        for target, result in zip(targets, body.results, strict=True):
            if target.size and self.layouts.order(target) != self.layouts.order(result):
                axes = index.axes_of(result.shape)
                reordered = self.layouts.keep_row_major(result.like(body.block))
                value = result.load(self.offset(result, axes))
                store = Store(reordered, self.offset(reordered, axes), value, scalar.all_of())
                statements.append(_nest(plain_write(axes, axes, value), store))
                result = reordered
            moves += [(target, result)] * bool(target.size)
        return [*statements, Moves(moves)]

    def node(self, node: Node) -> list[Statement]:
        kernels = self.fusion.kernels.get(node, [])
        if isinstance(node, Routine):
            return [node.statement] if node in self.fusion.kernels else []
        if isinstance(node, Choice):
            return [Switch(node.selector, [self.body(branch, node.outputs) for branch in node.branches])]
        if isinstance(node, Running) and kernels:
            return self.running(node)
        if isinstance(node, Update) and node.base is not None and kernels:
            return self.update(node, kernels)
        statements = list(map(self.kernel, kernels))
        if isinstance(node, Repeat):
            for output, carry in zip(node.outputs, node.carries, strict=True):
                output.share(carry)
            body = self.body(node.body, node.carries)
            if node.counter is None:
                return [*statements, While(node.carries[0], body)]
            loop = Loop(node.counter, body, int(node.independent), is_block=True, together=node.together)
            return [*statements, loop]
        return statements

    def kernel(self, kernel: Kernel) -> Statement:
        tensor, write = kernel.tensor, kernel.write
        store = self.store(tensor, write)
        value = store.value
        if value.op == "load" and value.args[0] is store.offset and _covers(write, tensor):
            if value.attribute.size == tensor.size and write is not getattr(tensor, "write", None):
                return Copy(tensor, value.attribute)
        return _nest(write, store)

    def store(self, tensor: Tensor, write: Write) -> Store:
        value, guard = self.resolve(write.value), self.resolve(write.guard)
        return Store(tensor, self.offset(tensor, write.target), value, guard, write.combine)

    def running(self, tensor: Running) -> list[Statement]:
        """Return the statements that keep a total for each line, and copy it out after each term."""
        write, store = tensor.write, self.store(tensor, tensor.write)
        assert write.combine
        lines = tuple(axis for axis in write.axes if axis in write.distinct)
        totals = tensor.stand_in(tuple(map(index.extent, lines)))
        offset = index.flatten(lines, totals.shape)
        start = scalar.neutral_element(write.combine, tensor.dtype)
        body: list[Statement] = [
            Store(totals, offset, store.value, store.guard, write.combine),
            Store(tensor, store.offset, totals.load(offset), store.guard),
        ]
        for axis in reversed([axis for axis in write.axes if axis.op == "variable"]):
            body = [Loop(axis, body, int(axis in lines), axis in lines)]
        return [_nest(plain_write(lines, lines, start), Store(totals, offset, start, store.guard)), *body]

    def update(self, update: Update, kernels: Sequence[Kernel]) -> list[Statement]:
        """Return an update's statements, such that its writes do not read the memory that it may reuse."""
        first = self.kernel(kernels[0])
        if not isinstance(first, Copy):
            return [first, *map(self.kernel, kernels[1:])]
        before: list[Statement] = []
        writes: list[Statement] = []
        for kernel in kernels[1:]:
            write, store = kernel.write, self.store(update, kernel.write)
            loads = [
                part for part in walk([store.value]) if part.op == "load" and part.attribute is first.source
            ]
            if (
                loads
                and len(kernels) == 2
                and loads[0].args[0] is store.offset
                and len(loads) == 1
                and _is_one_to_one(write)
            ):
                old = update.like()
                old.share(update)
                rewriter = scalar.Rewriter("load", lambda x: old.load(x.args[0]) if x in loads else x)  # noqa: B023
                store = Store(update, store.offset, rewriter.rewrite(store.value), store.guard, store.combine)
            elif loads and len(kernels) == 2 and (box := _large_box(write, update)):
                return self.beside(update, first.source, write, store, box)
            elif loads:
                values = update.stand_in(tuple(map(index.extent, write.axes)))
                offset = self.offset(values, write.axes)
                saving = Store(values, offset, store.value, scalar.all_of())
                before.append(_nest(plain_write(write.axes, write.axes, store.value), saving))
                store = Store(update, store.offset, values.load(offset), store.guard, store.combine)
            writes.append(_nest(write, store))
        return [*before, first, *writes]

    def beside(
        self, update: Update, base: Tensor, write: Write, store: Store, box: Sequence[_Span]
    ) -> list[Statement]:
        """Return an update of most of an array (a stencil's) as new values in a box, old ones around it."""
        value = (
            scalar.apply(write.combine, base.load(store.offset), store.value)
            if write.combine
            else store.value
        )
        statements = [_nest(write, Store(update, store.offset, value, store.guard))]
        for axis, size in enumerate(update.shape):
            end = box[axis].start + box[axis].length
            for edge in (_Span(0, box[axis].start), _Span(end, size - end)):
                if not edge.length:
                    continue
                slab = [*box[:axis], edge, *[_Span(0, length) for length in update.shape[axis + 1 :]]]
                axes = index.axes_of(tuple([span.length for span in slab]))
                offset = self.offset(update, [at + span.start for at, span in zip(axes, slab, strict=True)])
                old = base.load(offset)
                statements.append(
                    _nest(plain_write(axes, axes, old), Store(update, offset, old, store.guard))
                )
        return statements


def _large_box(write: Write, tensor: Tensor) -> list[_Span] | None:
    """Return the box that a write fills, if it has a fixed place and holds over half of the tensor."""
    box = [_Span(position.low, position.high + 1 - position.low) for position in write.target]
    moving = [
        atom for position in write.target for atom, factor in index.split(position)[0].items() if factor == 1
    ]
    count = prod(span.length for span in box)
    is_filled = moving == [axis for axis in write.axes if axis.op == "variable"] and count == prod(
        map(index.extent, moving)
    )
    return (
        box
        if is_filled and write.guard is scalar.all_of() and 2 * typical(count) > typical(tensor.size)
        else None
    )


def _covers(write: Write, tensor: Tensor) -> bool:
    whole = write.axes == write.target == index.axes_of(tensor.shape)
    return whole and write.combine is None and write.guard is scalar.all_of()


def _is_one_to_one(write: Write) -> bool:
    return all(_independence(write, axis) == (1, True) for axis in write.axes if axis.op == "variable")


def _independence(write: Write, axis: Expr) -> tuple[int, bool]:
    """Return the `grain` of the loop over `axis`, and whether it is vectorisable."""
    if axis in write.distinct:
        return 1, True
    own = sum({each.variables for each in write.axes})
    moving = [position for position in write.target if position.variables & axis.variables]
    if not moving:
        return 0, write.combine is not None and write.guard is scalar.all_of()
    for position in moving:
        if position.variables & own == axis.variables:
            if index.stride(position, axis):
                return 1, True
            if (
                position.op == "floordiv"
                and position.args[0] is axis
                and not is_symbolic(position.args[1].attribute)
            ):
                return position.args[1].attribute, False
    return 0, False


def _nest(write: Write, store: Store) -> Statement:
    statement: Statement = store
    for axis in reversed(write.axes):
        if axis.op == "variable":
            statement = Loop(axis, [statement], *_independence(write, axis))
    return statement
