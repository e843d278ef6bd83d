"""Writes the elementary functions: in place where they run often, else as calls, which compile quickly."""

from collections.abc import Sequence

from pullback.backends.cpu.native import Processor
from pullback.backends.cpu.units import Effort, Functions
from pullback.backends.evaluation import Evaluator
from pullback.backends.scopes import ScopedWriter, Value
from pullback.backends.text import type_of
from pullback.compiler import scalar
from pullback.compiler.expression import Expr
from pullback.core.dtypes import FLOAT32, DType

# A call costs a few nanoseconds, and writing a function out costs a millisecond of compilation.
_FEWEST_RUNS_IN_PLACE = 64
_MOST_IN_PLACE = 80
_SHORT_DEFINITIONS = frozenset({"scale", "mantissa", "exponent", "nextafter", "rsqrt"})


class Definitions:
    """The elementary functions of one program."""

    def __init__(self, functions: Functions, target: Processor) -> None:
        self.functions, self.target = functions, target
        self.written_in_place = 0
        self._names: dict[tuple[str, DType, int], str] = {}

    def function(self, op: str, dtype: DType, lanes: int, arity: int) -> str:
        """Return the name of the function for an operation."""
        if (op, dtype, lanes) not in self._names:
            writer, kind = Mathematics(self, expands=True), type_of(dtype, lanes)
            operands = [writer.opaque(Value(f"%x{at}", dtype, lanes, 0)) for at in range(arity)]
            result = writer.operand(scalar.apply(op, *operands), lanes)
            head = f"({', '.join(f'{kind} %x{at}' for at in range(arity))}) nounwind {{"
            text = "\n".join([head, *writer.prologue, *writer.scopes[0].lines, f"  ret {kind} {result}", "}"])
            label = f"{op}_{dtype}x{lanes}"
            self._names[op, dtype, lanes] = self.functions.define(kind, text, Effort.SHARED, label)
        return self._names[op, dtype, lanes]


class Mathematics(Evaluator):
    """An evaluator for CPUs. With `expands`, it writes every definition in place."""

    def __init__(self, definitions: Definitions, expands: bool = False) -> None:
        super().__init__()
        self.definitions, self.expands = definitions, expands
        # How often the innermost scope runs in one call of the program.
        self.runs = 1

    def defined(self, expr: Expr) -> Value:
        lanes = max([self.value(arg).lanes for arg in expr.args])
        if (
            expr.op == "scale"
            and self.definitions.target.has("avx512f")
            and lanes * expr.dtype.itemsize in (64, 128)
        ):
            return self._scale(expr, lanes)
        # Vectors of odd lengths are passed to functions lane by lane.
        if self.expands or expr.op in _SHORT_DEFINITIONS or lanes & (lanes - 1):
            return super().defined(expr)
        if self.runs >= _FEWEST_RUNS_IN_PLACE and self.definitions.written_in_place < _MOST_IN_PLACE:
            self.definitions.written_in_place += 1
            self.expands = True
            value = super().defined(expr)
            self.expands = False
            return value
        function = self.definitions.function(expr.op, expr.dtype, lanes, len(expr.args))
        operands, operations, depth = self._prepare(expr.args, expr)
        typed = ", ".join([f"{operations.type} {x}" for x in operands])
        return Value(self.let(f"call {operations.type} {function}({typed})"), expr.dtype, lanes, depth)

    def _scale(self, expr: Expr, lanes: int) -> Value:
        operands, operations, depth = self._prepare(expr.args, expr)
        native, halves = 64 // expr.dtype.itemsize, []
        kind = type_of(expr.dtype, native)
        name = f"llvm.x86.avx512.mask.scalef.p{'s' if expr.dtype is FLOAT32 else 'd'}.512"
        for start in range(0, lanes, native):
            picks = range(start, start + native)
            x, power = (
                x if lanes == native else self.shuffle(operations.type, x, "poison", picks) for x in operands
            )
            arguments = f"{kind} {x}, {kind} {power}, {kind} poison, i{native} -1, i32 4"
            halves.append(self.let(f"call {kind} @{name}({arguments})"))
        text = halves[0] if lanes == native else self.shuffle(kind, halves[0], halves[1], range(lanes))
        return Value(text, expr.dtype, lanes, depth)

    def library_call(self, name: str, operands: Sequence[str], dtype: DType, lanes: int) -> str:
        name, element, vector = name + "f" * (dtype is FLOAT32), type_of(dtype), type_of(dtype, lanes)
        if lanes == 1:
            return self.let(f"call {element} @{name}({element} {operands[0]})")
        writer = ScopedWriter()
        slot = writer.let(f"alloca {vector}")
        writer.do(f"store {vector} %x, ptr {slot}")
        with writer.counting("0", str(lanes), 1) as lane:
            at = writer.let(f"getelementptr {element}, ptr {slot}, i64 {lane}")
            x = writer.let(f"load {element}, ptr {at}")
            writer.do(f"store {element} {writer.let(f'call {element} @{name}({element} {x})')}, ptr {at}")
        writer.do(f"ret {vector} {writer.let(f'load {vector}, ptr {slot}')}")
        # This convention saves the caller's registers here, where it is rare, and not in the caller's loop.
        text = "\n".join([f"({vector} %x) nounwind {{", *writer.lines, "}"])
        label = f"{name}_{lanes}"
        function = self.definitions.functions.define(f"preserve_allcc {vector}", text, Effort.SHARED, label)
        return self.let(f"call preserve_allcc {vector} {function}({vector} {operands[0]})")
