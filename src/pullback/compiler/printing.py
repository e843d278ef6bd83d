"""The loop IR as text. Equal programs print alike, so the text of a graph is also its key in the cache."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache

from pullback.compiler.expression import INDEX, Expr
from pullback.compiler.graph import (
    Body,
    Choice,
    Formula,
    Graph,
    Joined,
    Node,
    Repeat,
    Routine,
    Tensor,
    Update,
)
from pullback.compiler.index import index
from pullback.compiler.statements import (
    Copy,
    Exchange,
    Fence,
    HostCall,
    LibraryCall,
    Loop,
    Moves,
    Program,
    Statement,
    Store,
    Swap,
    Switch,
    Tile,
    Transposition,
    While,
)
from pullback.core.dtypes import DType

STAGES = ("jaxpr", "graph", "fused", "merged", "scheduled", "llvm", "assembly")
_capture: ContextVar[tuple[str, list[str]] | None] = ContextVar("capture", default=None)


@contextmanager
def captured(stage: str) -> Iterator[list[str]]:
    """Collect, instead of printing, the text of one stage of what a `with` block compiles."""
    texts: list[str] = []
    token = _capture.set((stage, texts))
    try:
        yield texts
    finally:
        _capture.reset(token)


def hidden() -> AbstractContextManager[object]:
    """Show no stage of what a `with` block compiles."""
    return captured("")


def show(stage: str, text: Callable[[], str]) -> None:
    """Print a stage of compilation to standard error, if `PULLBACK_PRINT` names it."""
    if (capture := _capture.get()) is not None:
        if stage == capture[0]:
            capture[1].append(text())
    elif stage in stages_to_show():
        print(f"--- {stage} ---\n{text()}", file=sys.stderr)


def stages_to_show() -> set[str]:
    """Return the stages that `PULLBACK_PRINT` names, or the one that is being captured."""
    if (capture := _capture.get()) is not None:
        return {capture[0]}
    named = set(filter(None, os.environ.get("PULLBACK_PRINT", "").split(",")))
    if not named <= {*STAGES, "all"}:
        raise ValueError(f"PULLBACK_PRINT names {sorted(named)}. Choose among all, {', '.join(STAGES)}.")
    return set(STAGES) if "all" in named else named


def graph_text(graph: Graph) -> str:
    """Return a graph as text that holds all that its machine code depends on."""
    printer = _Printer(lambda tensor: tensor)
    for symbol in graph.unknowns:
        printer.line(f"size {symbol.name} at least {list(symbol.lower)} at most {list(symbol.upper)}")
    printer.line(f"inputs {printer.tensors(graph.inputs)}")
    printer.body("program", graph.body)
    return "\n".join(printer.lines)


def program_text(program: Program) -> str:
    """Return statements as text. Tensors that share memory have one name."""
    printer = _Printer(lambda tensor: tensor.storage)
    printer.line(f"inputs {printer.tensors(program.inputs)}")
    printer.statements(f"outputs {printer.tensors(program.outputs)}", program.body)
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self, identify: Callable[[Tensor], Tensor]) -> None:
        self.identify = identify
        self.lines: list[str] = []
        self.indent = ""
        self.tensor_names: dict[Tensor, str] = {}
        self.names: dict[Expr, str] = {}

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def tensor(self, tensor: Tensor | None) -> str:
        """Return a tensor's name, with its type the first time."""
        if tensor is None:
            return "?"
        tensor = self.identify(tensor)
        if tensor in self.tensor_names:
            return self.tensor_names[tensor]
        name = self.tensor_names[tensor] = f"t{len(self.tensor_names)}"
        return f"{name}:{_dtype_name(tensor.dtype)}{list(tensor.shape)}"

    def tensors(self, tensors: Iterable[Tensor | None]) -> str:
        return ", ".join(map(self.tensor, tensors))

    def exprs(self, exprs: Iterable[Expr]) -> str:
        return ", ".join([self.names.get(expr) or self.expr(expr) for expr in exprs])

    def expr(self, expr: Expr) -> str:
        """Return the text of an expression. A long one gets a line and a name, so that it is written once."""
        if expr in self.names:
            return self.names[expr]
        op = expr.op
        if op == "constant":
            text = f"{expr.attribute}" if expr.dtype is INDEX else _constant_text(expr)
        elif op == "variable":
            text = f"{expr.attribute}<{expr.high + 1}>"
        elif op == "sum":
            factors, offset = expr.attribute
            terms = [
                f"{_factor_text(factor)}*" * (factor != 1) + self.expr(atom)
                for atom, factor in zip(expr.args, factors)
            ]
            text = f"({' + '.join(terms + [str(offset)] * bool(offset))})"
        elif op in ("read", "load"):
            text = f"{self.tensor(expr.attribute)}[{self.exprs(expr.args[: 1 if op == 'load' else None])}]"
        else:
            detail = _dtype_name(expr.dtype) if op in ("convert", "bitcast") else expr.attribute
            text = f"{op}{f'.{detail}' if detail else ''}({self.exprs(expr.args)})"
        if len(text) > 80:
            self.line(f"e{len(self.names)} = {text}")
            text = f"e{len(self.names)}"
        self.names[expr] = text
        return text

    def nested(self, head: str, fill: Callable[[], object]) -> None:
        self.line(f"{head}:")
        self.indent += "  "
        fill()
        self.indent = self.indent[:-2]

    def body(self, head: str, body: Body) -> None:
        def fill() -> None:
            for node in body.block.nodes:
                self.node(node)
            self.line(f"yield {self.tensors(body.results)}")

        self.nested(head, fill)

    def node(self, node: Node) -> None:
        if isinstance(node, Formula):
            self.line(f"{self.tensor(node)} = {self.expr(node.body)}")
        elif isinstance(node, Joined):
            self.line(f"{self.tensor(node)} = join {self.tensors(node.parts)} along {node.axis}")
        elif isinstance(node, Update):
            write = node.write
            distinct = [x for x in write.axes if x in write.distinct]
            self.line(
                f"{self.tensor(node)} = {self.tensor(node.base)} with [{self.exprs(write.target)}] "
                f"{write.combine or ''}= {self.expr(write.value)} if {self.expr(write.guard)} for "
                f"{self.exprs(write.axes)} distinct {self.exprs(distinct)}"
            )
        elif isinstance(node, Routine):
            kind = "effectful routine" if node.effectful else "routine"
            head = f"{self.tensors(node.outputs)} = {kind} of {self.tensors(node.inputs)}"
            self.statements(head, [node.statement])
        elif isinstance(node, Repeat):
            order = "together " if node.together else "independent " * node.independent
            kind = "while" if node.counter is None else f"{order}{self.expr(node.counter)}"
            carries = f"{self.tensors(node.carries)} from {self.tensors(node.initial)}"
            self.body(f"{self.tensors(node.outputs)} = repeat {kind} carrying {carries}", node.body)
        else:
            assert isinstance(node, Choice)
            self.line(f"{self.tensors(node.outputs)} = choose by {self.tensor(node.selector)}")
            for number, branch in enumerate(node.branches):
                self.body(f"case {number}", branch)

    def statements(self, head: str, statements: Sequence[Statement]) -> None:
        self.nested(head, lambda: list(map(self.statement, statements)))

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Store):
            guard = (
                ""
                if statement.guard.op == "constant" and statement.guard.attribute
                else f" if {self.expr(statement.guard)}"
            )
            target = f"{self.tensor(statement.tensor)}[{self.expr(statement.offset)}]"
            self.line(f"{target} {statement.combine or ''}= {self.expr(statement.value)}{guard}")
        elif isinstance(statement, Copy | Moves):
            pairs = (
                statement.pairs if isinstance(statement, Moves) else [(statement.target, statement.source)]
            )
            verb = "swap" if isinstance(statement, Swap) else "copy"
            self.line(f"{self.tensors(x for x, _ in pairs)} = {verb} {self.tensors(x for _, x in pairs)}")
        elif isinstance(statement, Loop):
            notes = [f"grain {statement.grain}"] * bool(statement.grain) + ["threaded"] * statement.threaded
            notes += [f"{statement.lanes} lanes"] * (statement.lanes > 1)
            notes += [f"up to {self.expr(statement.limit)}"] if statement.limit else []
            self.statements(" ".join(["for", self.expr(statement.variable), *notes]), statement.body)
        elif isinstance(statement, While):
            self.statements(f"while {self.tensor(statement.flag)}", statement.body)
        elif isinstance(statement, Switch):
            for number, branch in enumerate(statement.branches):
                self.statements(f"if {self.tensor(statement.selector)} is {number}", branch)
        elif isinstance(statement, Tile):
            tensors = self.tensors([statement.out, statement.left, statement.right])
            rows, *levels = (
                self.exprs(map(index, sizes))
                for sizes in ((statement.out_row_stride, statement.left_row_stride), *statement.levels)
            )
            head = f"tile {statement.rows}x{statement.columns} of {tensors}"
            head += f" of which {self.exprs(statement.real)}" if statement.real else ""
            self.line(f"{head} at {self.exprs(statement.offsets)} rows {rows} sum {'; '.join(levels)}")
        elif isinstance(statement, Transposition):
            tensors = self.tensors([statement.target, statement.source])
            offsets = self.exprs(statement.offsets)
            self.line(f"transpose {statement.size} of {tensors} at {offsets} rows {statement.row_strides}")
        elif isinstance(statement, Exchange):
            operands = self.tensors([statement.source, statement.routes])
            self.line(f"{self.tensor(statement.target)} = {'deal' if statement.deals else 'send'} {operands}")
        elif isinstance(statement, Fence):
            self.line("fence")
        elif isinstance(statement, LibraryCall):
            starts = [
                f"{self.tensor(output)} from {self.tensor(start)}" for output, start in statement.outputs
            ]
            call = f"{statement.symbol}({self.tensors(statement.arguments)})"
            self.line(f"{', '.join(starts)} = {call}{' alone' if statement.set_threads else ''}")
        elif isinstance(statement, HostCall):
            outputs, inputs = self.tensors(statement.outputs), self.tensors(statement.inputs)
            self.line(f"{outputs} = host {statement.number}({inputs})")
        else:
            head = statement.heading(lambda x: self.tensor(x) if isinstance(x, Tensor) else self.expr(x))
            if body := getattr(statement, "body", ()):
                self.statements(head, body)
            else:
                self.line(head)


def _factor_text(factor: int) -> str:
    return f"({factor})" if " " in str(factor) else str(factor)


def _constant_text(expr: Expr) -> str:
    value = expr.attribute
    sign = "-" if value != value and math.copysign(1, value) < 0 else ""
    return f"{sign}{value}:{_dtype_name(expr.dtype)}"


@cache
def _dtype_name(dtype: DType) -> str:
    return str(dtype.name)
