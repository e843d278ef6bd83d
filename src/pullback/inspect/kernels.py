"""`explain`: ties each kernel of a compiled function to the user's lines, and says why it stands alone."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from pullback.backends.cpu.native import processor
from pullback.backends.cpu.profiling import Measured, Profiler
from pullback.compiler import expression, index
from pullback.compiler.expression import INDEX, Expr, walk
from pullback.compiler.fusion import Fusion, fuse
from pullback.compiler.graph import Formula, Node, Tensor, Update, weight
from pullback.compiler.statements import (
    HostCall,
    LibraryCall,
    Loop,
    Store,
    Switch,
    Tile,
    Transposition,
    While,
    descendants,
)
from pullback.core.jaxpr import JaxprEqn
from pullback.core.source import Source, users_source
from pullback.core.tracing import Tracer, ambient
from pullback.inspect.report import Explanation, Kernel, Line
from pullback.runtime.executable import Executable
from pullback.runtime.lowering import Lowering
from pullback.runtime.translation import translation_of
from pullback.transforms.arguments import Function, name_of
from pullback.transforms.jit import PjitFunction, Tracing

_KINDS: dict[type, str] = {
    Tile: "matrix product",
    LibraryCall: "library call",
    HostCall: "Python call",
    Transposition: "transposition",
}


def _arithmetic(roots: Sequence[Expr]) -> int:
    return weight([part for part in walk(roots) if part.dtype is not INDEX])


class _Origin(NamedTuple):
    source: Source | None
    operation: str


class _TracedLowering(Lowering):
    """Notes which equation made each node, by the serial number at which it took over."""

    def __init__(self, source: Source | None) -> None:
        super().__init__(processor().machine)
        self.serials, self.origins = [0], [_Origin(source, "copy")]

    def _enter(self, origin: _Origin) -> None:
        self.serials.append(Node(self.root).serial)
        self.origins.append(origin)

    def _equation(self, eqn: JaxprEqn, operands: list[Tensor]) -> Sequence[Tensor]:
        outer = self.origins[-1]
        self._enter(_Origin(eqn.source_info or outer.source, eqn.primitive.name))
        results = super()._equation(eqn, operands)
        self._enter(outer)
        return results

    def origin_of(self, node: Node) -> _Origin:
        return self.origins[bisect_right(self.serials, node.serial) - 1]


class _Analysis:
    def __init__(self, lowering: _TracedLowering, fusion: Fusion, profiler: Profiler) -> None:
        self.lowering, self.fusion, self.kernels = lowering, fusion, profiler.kernels
        self.writes: dict[Tensor, list[Any]] = {}
        for kernels in fusion.kernels.values():
            for kernel in kernels:
                self.writes.setdefault(kernel.tensor, []).append(kernel.write)
        # For each kernel, the later ones that read what it wrote, each with one such tensor.
        self.readers: list[dict[int, Tensor]] = [{} for _ in self.kernels]
        writers: dict[Tensor, tuple[int, Tensor]] = {}
        for number, measured in enumerate(self.kernels):
            for tensor, _, is_write in [access for each in measured.statements for access in each.accesses]:
                writer, written = writers.get(tensor.storage, (number, tensor))
                if writer != number and (not is_write or isinstance(tensor, Update)):
                    self.readers[writer].setdefault(number, written)
                if is_write:
                    writers[tensor.storage] = number, tensor

    def _fused(self, roots: Sequence[Expr], seen: set[Expr]) -> Iterator[Tensor]:
        """Yield the formulas that are computed in place of reads."""
        pending = list(roots)
        while pending:
            for read in walk([pending.pop()]):
                if read in self.fusion.inlined and read not in seen:
                    seen.add(read)
                    pending.append(self.fusion.inlined[read])
                    yield read.attribute

    def costs(self, kernel: Measured) -> Counter[_Origin]:
        """Estimate how much of a kernel's work each of the user's operations is."""
        costs, seen = Counter[_Origin](), set[Expr]()
        for statement in descendants(kernel.statements):
            for written in [tensor for tensor, _, is_write in statement.own_accesses() if is_write]:
                tensor = written.stands_for or written
                origin = self.lowering.origin_of(tensor)
                if not isinstance(statement, Store):
                    costs[origin] += statement.work * (tensor.size if isinstance(statement, Tile) else 1)
                    continue
                costs.setdefault(origin, 0)
                for write in self.writes.get(tensor, ()):
                    size = prod(map(index.extent, write.axes))
                    roots = [write.value, write.guard, *write.target]
                    costs[origin] += size * (_arithmetic(roots) + bool(write.combine))
                    for formula in self._fused(roots, seen):
                        each = _arithmetic([formula.body] if isinstance(formula, Formula) else [])
                        costs[self.lowering.origin_of(formula)] += min(size, formula.size) * each
        # Views and copies are worth naming only where nothing is computed.
        return +costs or costs

    def kind(self, kernel: Measured) -> str:
        first, inner = kernel.statements[0], list(descendants(kernel.statements))
        if isinstance(first, While | Switch) or (isinstance(first, Loop) and first.is_block):
            is_map = isinstance(first, Loop) and first.together
            return "branch" if isinstance(first, Switch) else "map over devices" if is_map else "loop"
        if special := next((_KINDS[type(each)] for each in inner if type(each) in _KINDS), None):
            return special
        stores = [each for each in inner if isinstance(each, Store)]
        if any(store.combine for store in stores):
            return "reduction"
        return "copy" if all(store.value.op == "load" for store in stores) else "elementwise"

    def obstacle(self, number: int) -> tuple[int | None, str]:
        """Return the first kernel that reads this one's results, and why the two are not one."""
        if not self.readers[number]:
            return None, "no later kernel reads its results"
        reader, tensor = next(iter(self.readers[number].items()))
        kinds = [self.kind(self.kernels[at]) for at in (number, reader)]
        for kind, role in zip(kinds, ("writes its results to", "reads its operands from"), strict=True):
            if kind in (*_KINDS.values(), "loop", "branch", "map over devices"):
                return reader, f"a {kind} {role} memory"
        if reason := self.fusion.obstacles.get(tensor):
            return reader, reason
        if isinstance(tensor, Update):
            return reader, f"the {'reduction' if tensor.write.combine else 'update'} must be complete first"
        if isinstance(tensor, Formula) or tensor in self.writes:
            return reader, "its result is in memory anyway, and the two differ in shape or in their loops"
        return reader, "it lays out an operand for the vector lanes of that kernel"

    def described(self, number: int) -> Kernel:
        kernel, lines = self.kernels[number], dict[Any, Line]()
        for (source, operation), _ in self.costs(kernel).most_common():
            if source is not None:
                place = source.code.co_filename, source.line, source.is_derivative
                lines.setdefault(place, Line(*place, [])).operations.append(operation)
        loops = [each for each in descendants(kernel.statements) if isinstance(each, Loop)]
        return Kernel(
            number + 1,
            self.kind(kernel),
            kernel.seconds,
            kernel.flops,
            kernel.bytes,
            any(loop.threaded for loop in loops),
            list(lines.values()),
            [reader + 1 for reader in self.readers[number]],
            self.obstacle(number)[1],
        )


def explain(fun: Function, /, *args: Any, **kwargs: Any) -> Explanation:
    """Compile `fun` for these arguments, run it several times, and report its kernels, costliest first."""
    tracing = fun._tracing if isinstance(fun, PjitFunction) else Tracing("explain", fun)
    signature = tracing.signature(args, kwargs)
    arrays = tracing.arrays(signature)
    jaxpr, _ = tracing.trace(signature, [x.aval for x in arrays])
    if ambient.trace is not ambient.eager or any(isinstance(x, Tracer) for x in (*arrays, *jaxpr.consts)):
        raise TypeError(
            "explain runs a function, so it cannot be called inside a transformation. "
            "Pass it the transformed function instead."
        )
    with expression.session():
        lowering = _TracedLowering(users_source())
        graph, interface = translation_of(jaxpr, (), lowering)
        fusion = fuse(graph)
        profiler = Profiler(graph, fusion, interface)
        analysis = _Analysis(lowering, fusion, profiler)
        seconds = profiler.measure(arrays, lambda native, *xs: Executable(native, jaxpr.in_avals)(*xs))
        kernels = list(map(analysis.described, range(len(profiler.kernels))))
    return Explanation(name_of(fun), seconds, sorted(kernels, key=lambda kernel: -kernel.seconds))
