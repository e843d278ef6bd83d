"""The vocabulary in which primitives describe their results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pullback.compiler import index, scalar
from pullback.compiler.expression import Expr, constant, variable, walk
from pullback.compiler.graph import (
    ABORT,
    Block,
    Body,
    Choice,
    Formula,
    Hosted,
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
from pullback.compiler.statements import Fence, HostCall, LibraryCall, Statement
from pullback.core import dtypes
from pullback.core.dimensions import typical
from pullback.core.dtypes import DType
from pullback.core.jaxpr import Jaxpr
from pullback.core.types import Shape, ShapedArray, array_type

Indices = tuple[Expr, ...]
# Up to this many views are joined by selecting among them, which fuses; more are copied into place.
_MOST_SELECTED_PARTS = 3


class Machine(NamedTuple):
    """What the passes need to know of a processor."""

    vector_bytes: int
    vector_registers: int
    # Whether thousands of threads each take an element, rather than a few that each take vectors.
    is_gpu: bool = False


class Overwritten(NamedTuple):
    """An argument that a library function both reads and writes."""

    tensor: Tensor


class Builder:
    """Collects the nodes of a graph. Tensors have storage dtypes: a key is a `uint64`."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.root = self.block = Block(None)
        self.hosted: list[Hosted] = []
        self.symbols: dict[str, int] = {}
        # Inside a `shard_map`, the devices that run the current block.
        self.team: Any = None

    def inline(self, jaxpr: Jaxpr, operands: Sequence[Tensor]) -> list[Tensor]:
        """Add the equations of a program and return its results. The runtime supplies this."""
        raise NotImplementedError

    def apply(self, function: Callable[..., Sequence[Any]], *operands: Tensor) -> list[Tensor]:
        """Trace a function from arrays to a sequence of arrays, and inline it. The runtime supplies this."""
        raise NotImplementedError

    def table(self, contents: NDArray[Any]) -> Tensor:
        """Return a tensor with these contents. The runtime supplies this."""
        raise NotImplementedError

    def home(self, tensors: Iterable[Tensor], variables: int = 0) -> Block:
        """Return the outermost block where work on these operands can stand: invariants leave loops."""
        block, depth = self.block, max([tensor.block.depth for tensor in tensors], default=0)
        while block.parent and block.is_loop and block.depth > depth and not block.variables & variables:
            block = block.parent
        return block

    def _home_of(self, parts: Sequence[Expr], *others: Tensor) -> Block:
        variables = 0
        for part in parts:
            variables |= part.variables
        return self.home([*others, *[part.attribute for part in parts if part.op == "read"]], variables)

    def compute(self, shape: Shape, element: Callable[[Indices], Expr]) -> Tensor:
        """Return the tensor whose element at each tuple of indices is `element(indices)`."""
        axes = index.axes_of(shape)
        body = element(axes)
        if body.op == "read" and body.args == axes and body.attribute.shape == shape:
            body.attribute.factors = None
            return body.attribute  # type: ignore[no-any-return]
        parts = walk([body])
        block = self._home_of(parts)
        if (formula := block.formulas.get((shape, body))) is None:
            formula = block.formulas[shape, body] = Formula(block, shape, body, parts)
            block.nodes.append(formula)
        return formula

    def full(self, shape: Shape, value: Any, dtype: DType) -> Tensor:
        """Return a tensor with one constant everywhere."""
        return self.compute(shape, lambda _: constant(value, dtypes.storage_dtype(dtype)))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Return the same elements, in row-major order, under another shape."""
        if not x.size:
            return self.full(shape, 0, x.dtype)
        return self.compute(shape, lambda at: x[index.unflatten(index.flatten(at, shape), x.shape)])

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """Return the tensors laid end to end."""
        parts = [part for part in parts if part.size]
        shape = (*parts[0].shape[:axis], sum(part.shape[axis] for part in parts), *parts[0].shape[axis + 1 :])

        def element(at: Indices, parts: Sequence[Tensor] = parts) -> Expr:
            first, length = parts[0][at], parts[0].shape[axis]
            if len(parts) == 1:
                return first
            later = element((*at[:axis], at[axis] - length, *at[axis + 1 :]), parts[1:])
            return scalar.select(at[axis] < length, first, later)

        if len(parts) == 1 or (len(parts) <= _MOST_SELECTED_PARTS and all(map(is_view, parts))):
            return self.compute(shape, element)
        joined = Joined(self.home(parts), shape, parts, axis)
        joined.block.nodes.append(joined)
        return joined

    def update(
        self,
        base: Tensor | ShapedArray,
        domain: Shape,
        write: Callable[[Indices], tuple[Sequence[Expr], Expr, Expr | None]],
        combine: str | None = None,
        distinct: Iterable[int] = (),
    ) -> Tensor:
        """Return `base` with one element written for each point of `domain`, in row-major order.

        `write` gives the target's indices, the value, and a guard or None. Where the guard holds, the
        target must be in bounds. `combine` names the operation that joins the value to the old element.
        `distinct` lists the axes of the domain along which targets are known never to coincide. A `base`
        that is given as a type starts unspecified.
        """
        start, dtype = base if isinstance(base, Tensor) else None, dtypes.storage_dtype(base.dtype)
        if 0 in domain:
            return start or self.full(base.shape, 0, dtype)
        axes = index.axes_of(domain)
        target, value, guard = write(axes)
        guard = guard or scalar.all_of()
        # The base may be overwritten, so an update leaves a loop only together with all that it reads.
        home = self._home_of(walk([*target, value, guard]), start) if start else self.block
        update = Update(home, base.shape, dtype, start)
        update.write = Write(
            axes, tuple(target), value, combine, guard, frozenset(axes[at] for at in distinct)
        )
        if start:
            self._overwrites(update, start)
        update.block.nodes.append(update)
        return update

    def abort_if(self, failed: Tensor) -> None:
        """Stop the program with an `ArithmeticError` if any element is true. The test fuses like a store."""
        flag, axes = array_type((), dtypes.BOOL), range(len(failed.shape))
        self.update(flag, failed.shape, lambda at: ((), failed[at], None), ABORT, axes)

    def accumulate(self, op: str, x: Tensor, axis: int) -> Tensor:
        """Return the running combination of `x` by `op` along `axis`, from the first element on."""
        result, axes = Running(self.home([x]), x.shape, x.dtype, None), index.axes_of(x.shape)
        result.write = Write(axes, axes, x[axes], op, scalar.all_of(), frozenset(axes) - {axes[axis]})
        result.block.nodes.append(result)
        return result

    @staticmethod
    def _overwrites(node: Node, base: Tensor) -> None:
        if base.overwritten_at is None:
            base.overwritten_at = node.serial

    def routine(
        self,
        inputs: Sequence[Tensor],
        types: Sequence[tuple[Shape, DType]],
        statement: Callable[[Sequence[Tensor]], Statement],
        *,
        pinned: bool = False,
        effectful: bool = False,
    ) -> list[Tensor]:
        """Return new tensors of the given types, filled by the statement made for them."""
        block = self.block if pinned else self.home(inputs)
        outputs = [Tensor(block, shape, dtypes.storage_dtype(dtype)) for shape, dtype in types]
        block.nodes.append(Routine(block, inputs, outputs, statement(outputs), effectful))
        return outputs

    def fence(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return the same tensors such that work on them starts here and shares nothing with earlier work."""
        arrays = [x for x in dict.fromkeys(tensors) if typical(x.size) > 1]
        aliases = self.routine(arrays, [(x.shape, x.dtype) for x in arrays], lambda _: Fence(), pinned=True)
        for alias, x in zip(aliases, arrays, strict=True):
            alias.share(x)
        renamed = dict(zip(arrays, aliases, strict=True))
        return [renamed.get(x, x) for x in tensors]

    def call_host(
        self,
        function: Callable[..., None],
        inputs: Sequence[Tensor],
        types: Sequence[ShapedArray],
        effectful: bool = False,
        takes_sizes: bool = False,
    ) -> list[Tensor]:
        """Return the tensors that Python's `function(inputs, outputs)` fills. It must not keep the arrays."""
        both: list[Tensor | ShapedArray] = [*inputs, *types]
        types_of_all = [(x.shape, dtypes.storage_dtype(x.dtype)) for x in both]
        self.hosted.append(Hosted(function, types_of_all, len(inputs), takes_sizes))
        number = len(self.hosted) - 1
        return self.routine(
            inputs,
            [(aval.shape, aval.dtype) for aval in types],
            lambda outputs: HostCall(number, tuple(inputs), tuple(outputs)),
            pinned=True,
            effectful=effectful,
        )

    def call_library(
        self,
        name: str,
        address: int,
        arguments: Sequence[Tensor | Overwritten | ShapedArray],
        set_threads: int = 0,
    ) -> list[Tensor]:
        """Call a native function that takes only pointers, and return the arguments that it writes.

        Those are the `Overwritten` ones, which are copied first, and the ones given as types. Given the
        address of `int set_threads(int)`, which returns the old number, the library is held to one thread for
        the call.
        """
        self.symbols[symbol := f"library_{name}"] = address
        if setter := "library_set_threads" if set_threads else None:
            self.symbols[setter] = set_threads
        written = [
            x.tensor if isinstance(x, Overwritten) else x for x in arguments if not isinstance(x, Tensor)
        ]
        starts = [x if isinstance(x, Tensor) else None for x in written]

        def call(outputs: Sequence[Tensor]) -> Statement:
            remaining = iter(outputs)
            passed = tuple(x if isinstance(x, Tensor) else next(remaining) for x in arguments)
            return LibraryCall(symbol, passed, tuple(zip(outputs, starts, strict=True)), setter)

        inputs = [x for x in (*arguments, *starts) if isinstance(x, Tensor)]
        return self.routine(inputs, [(x.shape, x.dtype) for x in written], call)

    @contextmanager
    def _nested(self, is_loop: bool) -> Iterator[Body]:
        outer, self.block = self.block, Block(self.block, is_loop)
        try:
            yield Body(self.block)
        finally:
            self.block = outer

    def repeat(
        self,
        steps: int | None,
        initial: Sequence[Tensor | ShapedArray],
        step: Callable[[Expr, list[Tensor]], Sequence[Tensor]],
        independent: bool = False,
        together: bool = False,
    ) -> list[Tensor]:
        """Return the carries after `steps` calls of `step(counter, carries)`.

        With None for `steps`, loop while the first carry is true. A carry given as a type starts unspecified.
        """
        with self._nested(is_loop=True) as body:
            counter = variable(f"step{body.block.depth}", steps or 2**62)
            body.block.variables = counter.variables
            carries = [Tensor(body.block, x.shape, dtypes.storage_dtype(x.dtype)) for x in initial]
            body.results = step(counter, carries)
        starts = [x if isinstance(x, Tensor) else None for x in initial]
        loop = Repeat(self.block, counter if steps else None, starts, carries, body, independent, together)
        for start in filter(None, starts):
            self._overwrites(loop, start)
        self.block.nodes.append(loop)
        return loop.outputs

    def choose(self, selector: Tensor, branches: Sequence[Callable[[], Sequence[Tensor]]]) -> list[Tensor]:
        """Return the results of the branch that the scalar `selector` numbers, or of the last if none."""
        if (known := selector[()]).op == "constant":
            return list(branches[known.attribute if 0 <= known.attribute < len(branches) else -1]())
        bodies = []
        for branch in branches:
            with self._nested(is_loop=False) as body:
                body.results = branch()
            bodies.append(body)
        choice = Choice(self.block, selector, bodies)
        self.block.nodes.append(choice)
        return choice.outputs
