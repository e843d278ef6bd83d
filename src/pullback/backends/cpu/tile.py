"""Kernels that work on a block in registers. Strides are arguments, so one function serves many arrays."""

from functools import cache

from pullback.backends.scopes import ScopedWriter
from pullback.backends.text import type_of, vector_literal
from pullback.core import dtypes
from pullback.core.dtypes import DType


class _BlockWriter(ScopedWriter):
    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.element, self.align = type_of(dtype), f"align {dtype.itemsize}"

    def moved(self, pointer: str, steps: object, stride: object) -> str:
        offset = self.let(f"mul i64 {steps}, {stride}")
        return self.let(f"getelementptr {self.element}, ptr {pointer}, i64 {offset}")

    def load(self, pointer: str, lanes: int, real: int) -> str:
        """Return a vector of which only the first `real` lanes are read."""
        vector = f"<{lanes} x {self.element}>"
        if real >= lanes:
            return self.let(f"load {vector}, ptr {pointer}, {self.align}")
        arguments = f"ptr {self.align} {pointer}, {_mask(lanes, real)}, {vector} zeroinitializer"
        return self.let(f"call {vector} @llvm.masked.load({arguments})")

    def store(self, value: str, pointer: str, lanes: int, real: int) -> None:
        vector = f"<{lanes} x {self.element}>"
        if real >= lanes:
            self.do(f"store {vector} {value}, ptr {pointer}, {self.align}")
        else:
            arguments = f"{vector} {value}, ptr {self.align} {pointer}, {_mask(lanes, real)}"
            self.do(f"call void @llvm.masked.store({arguments})")

    def function(self, parameters: str) -> str:
        body = [*self.prologue, *self.scopes[0].lines, "  ret void"]
        return "\n".join([f"({parameters}) nounwind {{", *body, "}"])


def _mask(lanes: int, real: int) -> str:
    return f"<{lanes} x i1> {vector_literal('i1', [int(lane < real) for lane in range(lanes)])}"


@cache
def tile_function(dtype: DType, rows: int, columns: int, lanes: int, levels: int) -> str:
    """Return the parameters and the body of the innermost function of matrix products and convolutions.

    It takes the three addresses, the row strides of the result and the left operand, and the steps and the
    two strides of each level of the sum.
    """
    writer, lanes = _BlockWriter(dtype), min(lanes, 1 << (columns - 1).bit_length())
    vector, starts = type_of(dtype, lanes), range(0, columns, lanes)
    totals = [[writer.in_prologue(f"alloca {vector}") for _ in starts] for _ in range(rows)]
    for row_totals in totals:
        for total in row_totals:
            writer.do(f"store {vector} zeroinitializer, ptr {total}")

    def add_terms(level: int, left: str, right: str) -> None:
        if level < levels:
            with writer.counting("0", f"%steps{level}", 1) as step:
                next_left = writer.moved(left, step, f"%left{level}")
                next_right = writer.moved(right, step, f"%right{level}")
                add_terms(level + 1, next_left, next_right)
            return
        factors = [writer.load(writer.moved(right, start, 1), lanes, columns - start) for start in starts]
        for row, row_totals in enumerate(totals):
            pointer = writer.moved(left, row, "%left_row")
            x = writer.splat(writer.let(f"load {writer.element}, ptr {pointer}"), dtype, lanes)
            for y, total in zip(factors, row_totals, strict=True):
                before = writer.let(f"load {vector}, ptr {total}")
                if dtype in dtypes.FLOATING:
                    after = writer.let(
                        f"call {vector} @llvm.fma({vector} {x}, {vector} {y}, {vector} {before})"
                    )
                else:
                    product = writer.let(f"mul {vector} {x}, {y}")
                    after = writer.let(f"add {vector} {product}, {before}")
                writer.do(f"store {vector} {after}, ptr {total}")

    add_terms(0, "%left", "%right")
    for row, row_totals in enumerate(totals):
        first = writer.moved("%out", row, "%out_row")
        for start, total in zip(starts, row_totals, strict=True):
            result = writer.let(f"load {vector}, ptr {total}")
            writer.store(result, writer.moved(first, start, 1), lanes, columns - start)
    sizes = "".join(f", i64 %steps{level}, i64 %left{level}, i64 %right{level}" for level in range(levels))
    return writer.function(f"ptr %out, ptr %left, ptr %right, i64 %out_row, i64 %left_row{sizes}")


@cache
def transposition_function(dtype: DType, size: int) -> str:
    """Return the function that transposes a square block, given both addresses and both row strides."""
    writer, vector, half = _BlockWriter(dtype), type_of(dtype, size), size // 2
    rows = [writer.load(writer.moved("%source", row, "%source_row"), size, size) for row in range(size)]
    # Each perfect shuffle rotates the bits of an element's number by one, so these swap row and column.
    for _ in range(size.bit_length() - 1):
        rows = [
            writer.shuffle(
                vector, rows[row], rows[row + half], [start + at // 2 + at % 2 * size for at in range(size)]
            )
            for row in range(half)
            for start in (0, half)
        ]
    for number, row_value in enumerate(rows):
        writer.store(row_value, writer.moved("%target", number, "%target_row"), size, size)
    return writer.function("ptr %target, ptr %source, i64 %target_row, i64 %source_row")
