"""Kernels that work on a block in registers. Strides are arguments, so one function serves many arrays."""

from contextlib import nullcontext
from functools import cache

from pullback.backends.scopes import ScopedWriter
from pullback.backends.text import type_of, vector_literal
from pullback.core import dtypes
from pullback.core.dtypes import DType

_REAL = ", i64 %rows, i64 %columns"


class _BlockWriter(ScopedWriter):
    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.element, self.align = type_of(dtype), f"align {dtype.itemsize}"

    def moved(self, pointer: str, steps: object, stride: object) -> str:
        offset = self.let(f"mul i64 {steps}, {stride}")
        return self.let(f"getelementptr {self.element}, ptr {pointer}, i64 {offset}")

    def mask(self, lanes: int, real: int | str, skipped: int = 0) -> str:
        """Return the typed mask of the lanes below `real`, counting from `skipped`, or "" for all."""
        numbers = range(skipped, skipped + lanes)
        if isinstance(real, int):
            text = vector_literal("i1", [int(number < real) for number in numbers])
            return f"<{lanes} x i1> {text}" * (numbers[-1] >= real)
        limit = self.splat(self.let(f"trunc i64 {real} to i32"), dtypes.INT32, lanes)
        return f"<{lanes} x i1> " + self.let(
            f"icmp slt <{lanes} x i32> {vector_literal('i32', numbers)}, {limit}"
        )

    def load(self, pointer: str, lanes: int, mask: str) -> str:
        vector = f"<{lanes} x {self.element}>"
        if not mask:
            return self.let(f"load {vector}, ptr {pointer}, {self.align}")
        arguments = f"ptr {self.align} {pointer}, {mask}, {vector} zeroinitializer"
        return self.let(f"call {vector} @llvm.masked.load({arguments})")

    def store(self, value: str, pointer: str, lanes: int, mask: str) -> None:
        vector = f"<{lanes} x {self.element}>"
        if mask:
            self.do(f"call void @llvm.masked.store({vector} {value}, ptr {self.align} {pointer}, {mask})")
        else:
            self.do(f"store {vector} {value}, ptr {pointer}, {self.align}")

    def clamped(self, number: int, count: str) -> str:
        """Return `number`, or the last of `count` if there are too few."""
        return self.let(f"call i64 @llvm.smin(i64 {number}, i64 {self.let(f'sub i64 {count}, 1')})")

    def function(self, parameters: str) -> str:
        body = [*self.prologue, *self.scopes[0].lines, "  ret void"]
        return "\n".join([f"({parameters}) nounwind {{", *body, "}"])


@cache
def tile_function(
    dtype: DType, rows: int, columns: int, lanes: int, levels: int, ragged: tuple[bool, bool] | None
) -> str:
    """Return the parameters and the body of the innermost function of matrix products and convolutions.

    It takes the three addresses, the row strides of the result and the left operand, and the steps and the
    two strides of each level of the sum. With `ragged` a sum may be empty, and it also takes the numbers of
    rows and of columns that exist, of which it heeds those that `ragged` flags.
    """
    writer, lanes = _BlockWriter(dtype), min(lanes, 1 << (columns - 1).bit_length())
    vector, starts = type_of(dtype, lanes), range(0, columns, lanes)
    totals = [[writer.in_prologue(f"alloca {vector}") for _ in starts] for _ in range(rows)]
    for row_totals in totals:
        for total in row_totals:
            writer.do(f"store {vector} zeroinitializer, ptr {total}")

    # A row that does not exist repeats the last that does.
    numbers = [writer.clamped(row, "%rows") if ragged and ragged[0] else row for row in range(rows)]
    masks = [writer.mask(lanes, "%columns" if ragged and ragged[1] else columns, start) for start in starts]
    left_rows = [writer.let(f"mul i64 {number}, %left_row") for number in numbers]

    def add_terms(level: int, left: str, right: str) -> None:
        if level < levels:
            guard = writer.when(writer.let(f"icmp sgt i64 %steps{level}, 0")) if ragged else nullcontext()
            with guard, writer.counting("0", f"%steps{level}", 1) as step:
                next_left = writer.moved(left, step, f"%left{level}")
                next_right = writer.moved(right, step, f"%right{level}")
                add_terms(level + 1, next_left, next_right)
            return
        factors = [
            writer.load(writer.moved(right, start, 1), lanes, mask) for start, mask in zip(starts, masks)
        ]
        for left_row, row_totals in zip(left_rows, totals, strict=True):
            pointer = writer.moved(left, left_row, 1)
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
    for number, row_totals in zip(numbers, totals, strict=True):
        first = writer.moved("%out", number, "%out_row")
        for start, mask, total in zip(starts, masks, row_totals, strict=True):
            result = writer.let(f"load {vector}, ptr {total}")
            writer.store(result, writer.moved(first, start, 1), lanes, mask)
    sizes = "".join(f", i64 %steps{level}, i64 %left{level}, i64 %right{level}" for level in range(levels))
    sizes += _REAL * bool(ragged)
    return writer.function(f"ptr %out, ptr %left, ptr %right, i64 %out_row, i64 %left_row{sizes}")


@cache
def transposition_function(dtype: DType, size: int, is_ragged: bool) -> str:
    """Return the function that transposes a square block, given both addresses and both row strides.

    A ragged one also takes the numbers of the source's rows and columns that exist.
    """
    writer, vector, half = _BlockWriter(dtype), type_of(dtype, size), size // 2
    reads, writes = (writer.mask(size, count if is_ragged else size) for count in ("%columns", "%rows"))

    def start_of(side: str, number: int, count: str) -> str:
        return writer.moved(
            f"%{side}", writer.clamped(number, count) if is_ragged else number, f"%{side}_row"
        )

    rows = [writer.load(start_of("source", number, "%rows"), size, reads) for number in range(size)]
    # Each perfect shuffle rotates the bits of an element's number by one, so these swap row and column.
    for _ in range(size.bit_length() - 1):
        rows = [
            writer.shuffle(
                vector, rows[row], rows[row + half], [start + at // 2 + at % 2 * size for at in range(size)]
            )
            for row in range(half)
            for start in (0, half)
        ]
    # Rows that do not exist land on the last that does, which is written after them.
    for number in reversed(range(size)) if is_ragged else range(size):
        writer.store(rows[number], start_of("target", number, "%columns"), size, writes)
    return writer.function("ptr %target, ptr %source, i64 %target_row, i64 %source_row" + _REAL * is_ragged)
